"""The densities of the density-peak methods: from neighbour lists, or summed over a bounded set of rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.dimension import Growth, intrinsic_dimension, measure_growth
from peakscale.algorithms.peaks import list_density
from peakscale.algorithms.peaks.kernel_density import (
    Sources,
    extremes,
    relative_error,
    sum_kernel,
    sum_stripe,
)
from peakscale.algorithms.peaks.list_density import Sharing
from peakscale.algorithms.peaks.pair_sums import (
    pair_quantile,
    tile_order,
)
from peakscale.pipeline.methods.peaks.options import PAPER_DC_QUANTILE, DensityOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column, Each, totals
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import Graph

# With more dimensions, the nearest 2% of all pairs span whole clusters, and a kernel blurs them together.
KERNEL_DIMENSIONS = 4
MAX_DIMENSION = 100
PAIR_BUDGET = 1 << 30  # Every pair counts up to 32,768 nodes.
LEAST_SOURCES = 8192
SOURCE_VALUES = 1 << 25
QUANTILE_NODES = 2048
ERROR_NODES = 256
STRIPE_NODES = 8192
MAX_STRIPES = 32


class Density(NamedTuple):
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
        growth = totals(data.job.map(measure_growth, graph.distances, k).split(Growth))
        if growth.logs <= 0:  # No list's distances grow, so only the features are left to go by.
            return float(min(data.points.width, MAX_DIMENSION))
        return round(intrinsic_dimension(growth, MAX_DIMENSION), 2)

    return data.remember("peaks-dimension", estimate)


def suited_neighbors(data: Dataset, graph: Graph) -> int:
    return list_density.suited_neighbors(dimension(data, graph), data.points.n_nodes, DEFAULT_NEIGHBORS)


def shared_neighbors(data: Dataset, graph: Graph, k: int) -> Sharing[Column]:
    """For the edges to the k nearest."""

    def count() -> Sharing[Column]:
        rows = data.around(graph, data.points.rows)
        members = data.job.map(list_density.neighborhoods, graph.neighbors, rows, k)
        return data.job.map(list_density.share_neighbors, graph.neighbors, data.around(graph, members)).split(
            Sharing
        )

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
        distances = list_density.tuned_distances(neighbors, distances, scales, k)
    return list_density.knn_density(neighbors, distances, weights, k, span) / unit


def shared_neighbor_density(data: Dataset, graph: Graph, k: int) -> Density:
    def build() -> Column:
        with data.job.progress.stage("density"):
            shared = shared_neighbors(data, graph, k).shared
            return data.job.map(list_density.shared_neighbor_density, shared, knn_density(data, graph, k))

    key = f"peaks-shared-density-{k}"
    return Density("shared neighbours", data.remember(key, build), key, k)


def measure_density(
    data: Dataset, graph: Graph, options: DensityOptions, scales: Column | None = None, scales_key: str = ""
) -> Density:
    kind = options.asked_density() or _default_density(data, graph)
    k = options.n_neighbors or DEFAULT_NEIGHBORS
    key = f"peaks-{kind}-{k}-{options.dc}-{options.dc_quantile}-{options.density_sample}-{scales_key}"

    def build() -> Density:
        with data.job.progress.stage("density"):
            if kind == "knn":
                return Density(kind, knn_density(data, graph, k, scales), key, k)
            return _kernel_density(data, kind, key, k, options, scales)

    return data.remember(key, build)


def _default_density(data: Dataset, graph: Graph) -> str:
    """The paper's Gaussian where it is exact and sharp. The kNN density is both at any size."""
    is_exact = count_sources(data) == data.points.n_nodes
    return "gaussian" if is_exact and dimension(data, graph) <= KERNEL_DIMENSIONS else "knn"


def count_sources(data: Dataset, asked: int | None = None) -> int:
    n_nodes, affordable = data.points.n_nodes, SOURCE_VALUES // data.points.width
    if asked and min(asked, n_nodes) > affordable:
        raise InputError(f"density_sample can be at most {affordable:,} with this many features.")
    return min(n_nodes, asked or min(affordable, max(LEAST_SOURCES, PAIR_BUDGET // n_nodes)))


def draw_sources(data: Dataset, size: int, scales: Column | None = None) -> Sources:
    """A weighted sample of nodes, in random order."""
    sample = data.sample(size)
    return Sources(*sample, np.empty(0) if scales is None else data.take(sample.nodes, scales)[0])


def _kernel_density(
    data: Dataset, kind: str, key: str, k: int, options: DensityOptions, scales: Column | None
) -> Density:
    points = data.points
    if options.dc is None:
        few = draw_sources(data, min(QUANTILE_NODES, count_sources(data)), scales)
        dc = pair_quantile(few.tagged(), few.weights, options.dc_quantile or PAPER_DC_QUANTILE)
    else:
        dc = points.space.from_metric(options.dc)
    size = count_sources(data, options.density_sample)
    drawn = draw_sources(data, size, scales)
    order = tile_order(drawn.coordinates)
    sources = drawn.take(order)
    near = _near_sums(data, sources, dc) if kind == "gaussian" and len(order) == points.n_nodes else None
    own = points.coordinates, points.rows, points.weights, scales
    # A row does not count itself. The lightest node is taken for one row, so that the weights' unit is free.
    row_weight = float(data.job.map(extremes, points.weights).gather().min()) if points.has_mass else 1.0
    values = data.job.map(sum_kernel, *own, sources, kind, dc, row_weight, near, points.first_nodes)
    if options.dc is not None and points.n_nodes > 2 and np.ptp(data.job.map(extremes, values).gather()) == 0:
        raise InputError(
            f"dc={options.dc:g} gives every row the same density, so there are no peaks. Its units are "
            f"those of the {points.space.metric} metric, after scaling. Leave it out to have one chosen."
        )
    error = 0.0
    if size < points.n_nodes:
        [own_weights] = data.take(sources.nodes, points.weights)
        first_drawn = np.argsort(order)[:ERROR_NODES]
        error = relative_error(sources, own_weights, first_drawn, kind, dc, row_weight)
    return Density(kind, values, key, k, dc, size, error)


def _near_sums(data: Dataset, everything: Sources, dc: float) -> Floats:
    """By node id. The stripes follow from the count alone, so the sums do not depend on the sharding."""
    stripes = int(np.clip(len(everything.rows) // STRIPE_NODES * 2, 1, MAX_STRIPES))
    parts = data.job.map(sum_stripe, everything, dc, Each(range(stripes)), stripes)
    return parts.total()[np.argsort(everything.nodes)]
