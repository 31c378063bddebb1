"""The densities of the density-peak methods: from neighbour lists, or summed over a bounded set of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.peaks import list_density
from peakscale.algorithms.peaks.pair_sums import (
    Tagged,
    gaussian_stripe,
    gaussian_sums,
    pair_quantile,
    self_tuned,
    tagged,
    tile_order,
    weight_within,
)
from peakscale.pipeline.methods.peaks.options import PAPER_DC_QUANTILE, DensityOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import Graph

# With more dimensions, the nearest 2% of all pairs span whole clusters, and a kernel blurs them together.
KERNEL_DIMENSIONS = 4
PAIR_BUDGET = 1 << 30  # Every pair counts up to 32,768 nodes.
LEAST_SOURCES = 8192
SOURCE_VALUES = 1 << 25
QUANTILE_NODES = 2048
ERROR_NODES = 256
STRIPE_NODES = 8192
MAX_STRIPES = 32


@dataclass
class Density:
    kind: str
    values: Column
    key: str  # Names all that the values depend on.
    k: int = DEFAULT_NEIGHBORS  # How much of each neighbour list is its own.
    dc: float | None = None  # In working units.
    n_sources: int = 0
    error: float = 0.0

    def details(self, data: Dataset) -> dict[str, Any]:
        if self.dc is None:
            return {"density": self.kind, "n_neighbors": self.k}
        return {
            "density": self.kind,
            "dc": float(data.points.space.to_metric(self.dc)),
            "density_sample": self.n_sources,
            "density_error": self.error,
        }


def dimension(data: Dataset, graph: Graph) -> float:
    """How many dimensions the rows span, around a typical one."""

    def estimate() -> float:
        k = max(1, min(DEFAULT_NEIGHBORS, data.points.n_nodes - 1))
        sums = data.job.map(list_density.dimension_sums, graph.distances, k).total()
        return list_density.dimension_from(sums, data.points.width)

    return data.remember("peaks-dimension", estimate)


def suited_neighbors(data: Dataset, graph: Graph) -> int:
    return list_density.suited_neighbors(dimension(data, graph), data.points.n_nodes, DEFAULT_NEIGHBORS)


def shared_neighbors(data: Dataset, graph: Graph, k: int) -> Column:
    """Per edge to the k nearest: its count of "shared" neighbours, and whether it is "mutual"."""

    def count() -> Column:
        rows = data.around(graph, data.points.rows)
        members = data.job.map(list_density.neighborhoods, graph.neighbors, rows, k)
        return data.job.map(list_density.share_neighbors, graph.neighbors, data.around(graph, members))

    return data.remember(f"peaks-shared-{k}", count)


def knn_density(data: Dataset, graph: Graph, k: int, scales: Column | None = None) -> Column:
    """Per unit of the input's length. With `scales`, on the self-tuned distance."""
    return data.job.map(
        _knn_density,
        graph.neighbors,
        graph.distances,
        data.around(graph, data.points.weights),
        scales and data.around(graph, scales),
        k,
        dimension(data, graph),
        float(np.clip(data.points.space.unit, 1e-200, 1e200)),
    )


def _knn_density(
    neighbors: Ints,
    distances: Floats,
    weights: Floats,
    scales: Floats | None,
    k: int,
    span: float,
    unit: float,
) -> Floats:
    if scales is not None:
        own = scales[: len(neighbors)]
        tuned = np.empty((len(own), k), np.float32)
        for place in range(k):
            tuned[:, place] = self_tuned(distances[:, place], own * scales[neighbors[:, place]])
        distances = tuned
    return list_density.knn_density(neighbors, distances, weights, k, span) / unit


def shared_neighbor_density(data: Dataset, graph: Graph, k: int) -> Density:
    def build() -> Column:
        with data.job.progress.stage("density"):
            shared = shared_neighbors(data, graph, k)["shared"]
            return data.job.map(list_density.shared_neighbor_density, shared, knn_density(data, graph, k))

    key = f"peaks-shared-density-{k}"
    return Density("shared neighbours", data.remember(key, build), key, k)


def measure_density(
    data: Dataset, graph: Graph, options: DensityOptions, scales: Column | None = None, scales_key: str = ""
) -> Density:
    kind = options.asked_density() or _default_density(data, graph)
    k = options.n_neighbors or DEFAULT_NEIGHBORS
    key = f"peaks-{kind}-{k}-{options.dc}-{options.dc_quantile}-{options.density_sample}-{scales_key}"

    def build() -> dict[str, Any]:
        with data.job.progress.stage("density"):
            if kind == "knn":
                return {"values": knn_density(data, graph, k, scales)}
            return _kernel_density(data, kind, options, scales)

    return Density(kind, key=key, k=k, **data.remember(key, build))


def _default_density(data: Dataset, graph: Graph) -> str:
    """The paper's Gaussian where it is exact and sharp. The kNN density is both at any size."""
    is_exact = count_sources(data) == data.points.n_nodes
    return "gaussian" if is_exact and dimension(data, graph) <= KERNEL_DIMENSIONS else "knn"


def count_sources(data: Dataset, asked: int | None = None) -> int:
    n_nodes, affordable = data.points.n_nodes, SOURCE_VALUES // data.points.width
    if asked and min(asked, n_nodes) > affordable:
        raise InputError(f"density_sample can be at most {affordable:,} with this many features.")
    return min(n_nodes, asked or min(affordable, max(LEAST_SOURCES, PAIR_BUDGET // n_nodes)))


def draw_sources(data: Dataset, size: int, columns: Mapping[str, Column | None]) -> Arrays:
    """A weighted sample of nodes, in random order, with their values in those columns that exist."""
    sample = data.sample(size)._asdict()
    present = {name: column for name, column in columns.items() if column is not None}
    return (
        sample | dict(zip(present, data.take(sample["nodes"], *present.values()), strict=True))
        if present
        else sample
    )


def in_tiles(sources: Arrays) -> Arrays:
    order = tile_order(sources["coordinates"])
    return {name: values[order] for name, values in sources.items()}


def as_tagged(sources: Arrays, tag: str) -> Tagged:
    return tagged(sources["coordinates"], sources[tag], sources.get("scales"))


def _kernel_density(
    data: Dataset, kind: str, options: DensityOptions, scales: Column | None
) -> dict[str, Any]:
    points = data.points
    if options.dc is None:
        few = draw_sources(data, min(QUANTILE_NODES, count_sources(data)), {"scales": scales})
        dc = pair_quantile(as_tagged(few, "rows"), few["weights"], options.dc_quantile or PAPER_DC_QUANTILE)
    else:
        dc = points.space.from_metric(options.dc)
    size = count_sources(data, options.density_sample)
    own_weights = points.weights if size < points.n_nodes else None
    drawn = draw_sources(data, size, {"scales": scales, "own_weights": own_weights})
    sources = in_tiles(drawn)
    near = (
        _near_sums(data, sources, dc) if kind == "gaussian" and len(drawn["rows"]) == points.n_nodes else None
    )
    own = points.coordinates, points.rows, points.weights, scales
    values = data.job.map(_sum_kernel, *own, sources, kind, dc, near, points.first_nodes)
    if (
        options.dc is not None
        and points.n_nodes > 2
        and np.ptp(data.job.map(_extremes, values).gather()) == 0
    ):
        raise InputError(
            f"dc={options.dc:g} gives every row the same density, so there are no peaks. Its units are "
            f"those of the {points.space.metric} metric, after scaling. Leave it out to have one chosen."
        )
    error = 0.0 if own_weights is None else _relative_error(drawn, sources, kind, dc)
    return {"values": values, "dc": dc, "n_sources": size, "error": error}


def _extremes(values: Floats) -> Floats:
    return np.array([values.min(), values.max()] if len(values) else [])


def _near_sums(data: Dataset, everything: Arrays, dc: float) -> Floats:
    """By node id. The stripes follow from the count alone, so the sums do not depend on the sharding."""
    stripes = int(np.clip(len(everything["rows"]) // STRIPE_NODES * 2, 1, MAX_STRIPES))
    parts = data.job.map(_sum_stripe, everything, dc, Each(range(stripes)), stripes)
    return parts.total()[np.argsort(everything["nodes"])]


def _sum_stripe(everything: Arrays, dc: float, stripe: int, stripes: int) -> Floats:
    return gaussian_stripe(as_tagged(everything, "rows"), everything["weights"], dc, stripe, stripes)


def _sum_kernel(
    points: Floats,
    rows: RowIds,
    weights: Floats,
    scales: Floats | None,
    sources: Arrays,
    kind: str,
    dc: float,
    near: Floats | None = None,
    first_node: int = 0,
) -> Floats:
    pairs = tagged(points, rows, scales), as_tagged(sources, "rows"), sources["weights"]
    if kind == "cutoff":
        others = weight_within(*pairs, dc)
    else:
        others = gaussian_sums(*pairs, dc, None if near is None else near[first_node:][: len(rows)])
    return others + np.maximum(weights - 1, 0)  # A row's repeats are at no distance from it.


def _relative_error(drawn: Arrays, sources: Arrays, kind: str, dc: float) -> float:
    """A typical row's standard error over its density, by priority sampling's estimate of the variance."""
    some = {name: values[:ERROR_NODES] for name, values in drawn.items()}
    sums = _sum_kernel(
        some["coordinates"], some["rows"], some["own_weights"], some.get("scales"), sources, kind, dc
    )
    spreads = sources["weights"] * (sources["weights"] - sources["own_weights"])
    pairs = as_tagged(some, "rows"), as_tagged(sources, "rows"), spreads
    # The square of a Gaussian is a narrower Gaussian.
    variances = gaussian_sums(*pairs, dc / np.sqrt(2)) if kind == "gaussian" else weight_within(*pairs, dc)
    return float(np.median(np.divide(np.sqrt(variances), sums, out=np.ones(len(sums)), where=sums > 0)))
