"""Clustering by density peaks (Rodriguez and Laio, Science 344, 2014)."""

from peakscale.algorithms.arrays import RowIds
from peakscale.pipeline.methods.evidence import find_groups
from peakscale.pipeline.methods.peaks.centers import (
    Peaks,
    assign_to_parents,
    centers_above,
    centers_at,
    lead_groups,
    nearest_denser,
    rank_peaks,
)
from peakscale.pipeline.methods.peaks.density import measure_density
from peakscale.pipeline.methods.peaks.labels import describe
from peakscale.pipeline.methods.peaks.options import DpcOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.stages.dataset import Clustering, Dataset


def fit(data: Dataset, options: DpcOptions) -> Clustering:
    """Centres are dense and far from any denser row. Every other row joins its nearest denser row."""
    given = centers_at(data, options.center_rows) if options.center_rows else None
    graph = data.graph(options.n_neighbors or DEFAULT_NEIGHBORS)
    density = measure_density(data, graph, options)
    parents = nearest_denser(data, graph, density)
    peaks = rank_peaks(data, graph, density, parents.parent, parents.delta, options.n_clusters)
    if given is not None:
        centers = given
    elif options.min_density is not None or options.min_delta is not None:
        centers = centers_above(peaks, options.min_density, options.min_delta)
    else:
        centers = best_peaks(peaks, options.n_clusters, options.n_neighbors)
    return describe(peaks, assign_to_parents(peaks, centers), centers, halo=True)


def best_peaks(peaks: Peaks, count: int | None, n_neighbors: int | None) -> RowIds:
    """The `count` highest gammas, or with no count, the densest node of each group."""
    return peaks.top.node[:count] if count else lead_groups(peaks, find_groups(peaks.data, n_neighbors))
