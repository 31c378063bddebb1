"""DPC-FCM (Ren and Zhang): density peaks on a self-tuned distance give fuzzy c-means its start."""

from dataclasses import replace

from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.peaks.kernel_density import (
    ranked_by_density,
    tuned_to_nearest,
    tuned_to_parents,
)
from peakscale.algorithms.peaks.list_density import local_scales
from peakscale.pipeline.methods.fuzzy import fcm
from peakscale.pipeline.methods.fuzzy.fcm import predict
from peakscale.pipeline.methods.peaks.centers import nearest_denser, rank_peaks
from peakscale.pipeline.methods.peaks.density import (
    Density,
    count_sources,
    draw_sources,
    measure_density,
)
from peakscale.pipeline.methods.peaks.dpc import best_peaks
from peakscale.pipeline.methods.peaks.options import DpcFcmOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset

__all__ = ["fit", "predict"]


def fit(data: Dataset, options: DpcFcmOptions) -> Clustering:
    k = max(options.n_neighbors or DEFAULT_NEIGHBORS, options.scale_neighbor)
    graph = data.graph(k)
    scales = data.job.map(local_scales, graph.distances, options.scale_neighbor)
    density = measure_density(data, graph, options, scales, f"tuned-{options.scale_neighbor}")
    parents = nearest_denser(data, graph, density)
    delta = data.remember(f"{density.key}-delta", lambda: _tuned_delta(data, density, parents, scales))
    peaks = rank_peaks(data, graph, density, parents.parent, delta, options.n_clusters)
    seeds = best_peaks(peaks, options.n_clusters, k)
    start, seed_rows = data.take(seeds, data.points.coordinates, data.points.rows)
    found = fcm.iterate(data, start, options)
    return replace(
        found,
        columns=found.columns | {"density": density.values, "delta": delta},
        per_cluster=found.per_cluster | {"seed_row": seed_rows},
        arrays=found.arrays | {"gamma": peaks.curve},
        details=found.details | density.details(data) | {"knee": peaks.knee},
    )


def _tuned_delta(data: Dataset, density: Density, parents: Parents[Column], scales: Column) -> Column:
    """The self-tuned distance is no metric, so no index can search it.

    While all pairs are affordable it is searched in full. Beyond that it is measured to the nearest denser
    node by plain distance: the two distances differ only within a few local scales, and so not for centres.
    """
    points = data.points
    delta = data.job.map(tuned_to_parents, parents.delta, scales, data.lookup(scales, parents.parent))
    if max(count_sources(data), density.n_sources) < points.n_nodes:
        return delta
    everything = draw_sources(data, points.n_nodes, scales).in_tiles()
    ranked = ranked_by_density(everything, data.take(everything.nodes, density.values)[0])
    return data.job.map(tuned_to_nearest, delta, everything.nodes, ranked, points.first_nodes)
