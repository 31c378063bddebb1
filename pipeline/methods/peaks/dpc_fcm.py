"""DPC-FCM (Ren and Zhang): density peaks on a self-tuned distance give fuzzy c-means its start."""

from dataclasses import replace

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.peaks.pair_sums import nearest_lower, self_tuned
from peakscale.pipeline.methods.fuzzy import fcm
from peakscale.pipeline.methods.fuzzy.fcm import predict
from peakscale.pipeline.methods.peaks.centers import nearest_denser, rank_peaks
from peakscale.pipeline.methods.peaks.density import (
    Density,
    as_tagged,
    count_sources,
    draw_sources,
    in_tiles,
    measure_density,
)
from peakscale.pipeline.methods.peaks.dpc import best_peaks
from peakscale.pipeline.methods.peaks.options import DpcFcmOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset

__all__ = ["fit", "predict"]


def fit(data: Dataset, options: DpcFcmOptions) -> Clustering:
    graph = data.graph(max(options.n_neighbors or DEFAULT_NEIGHBORS, options.scale_neighbor))
    scales = data.job.map(_local_scales, graph.distances, options.scale_neighbor)
    density = measure_density(data, graph, options, scales, f"tuned-{options.scale_neighbor}")
    parents = nearest_denser(data, graph, density)
    delta = data.remember(f"{density.key}-delta", lambda: _tuned_delta(data, density, parents, scales))
    peaks = rank_peaks(data, graph, density, parents.parent, delta, options.n_clusters)
    seeds = peaks.take(best_peaks(peaks, options.n_clusters))
    found = fcm.iterate(data, seeds["point"], options)
    return replace(
        found,
        columns=found.columns | {"density": density.values, "delta": delta},
        per_cluster=found.per_cluster | {"seed_row": seeds["row"]},
        arrays=found.arrays | {"gamma": peaks.curve},
        details=found.details | density.details(data) | {"knee": peaks.knee},
    )


def _local_scales(distances: Floats, neighbor: int) -> Floats:
    """The distance to that neighbour, or to the last of a shorter list."""
    nearest = distances[:, :neighbor]
    return np.where(np.isinf(nearest), 0, nearest).max(axis=1).astype(np.float64)


def _tuned_delta(data: Dataset, density: Density, parents: Parents[Column], scales: Column) -> Column:
    """The self-tuned distance is no metric, so no index can search it.

    While all pairs are affordable it is searched in full. Beyond that it is measured to the nearest denser
    node by plain distance: the two distances differ only within a few local scales, and so not for centres.
    """
    size, everything = count_sources(data, None), None
    if max(size, density.n_sources) == data.points.n_nodes:
        columns = {"scales": scales, "density": density.values}
        everything = in_tiles(draw_sources(data, data.points.n_nodes, columns))
        everything["rank"] = np.argsort(np.lexsort((everything["rows"], -everything["density"])))
    ends = scales, data.lookup(scales, parents.parent)
    return data.job.map(_measure_delta, parents.delta, *ends, everything, data.points.first_nodes)


def _measure_delta(
    plain: Floats, scales: Floats, parent_scales: Floats, everything: Arrays | None, first_node: int
) -> Floats:
    delta = self_tuned(plain, scales * parent_scales)
    if everything is not None:
        places, ranked = everything["nodes"] - first_node, as_tagged(everything, "rank")
        own = np.flatnonzero((places >= 0) & (places < len(delta)))
        delta[places[own]] = np.minimum(delta[places[own]], nearest_lower(ranked.take(own), ranked))
    return delta.astype(np.float32)
