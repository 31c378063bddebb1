"""ADPC (Xu, Xie, Zhang and Zhang): density peaks that pick their own centres."""

import numpy as np

from peakscale.algorithms.arrays import RowIds
from peakscale.algorithms.peaks.gamma import densest_first, far_apart
from peakscale.algorithms.peaks.votes import Seeds
from peakscale.algorithms.records import first_rows
from peakscale.pipeline.methods.evidence import find_groups
from peakscale.pipeline.methods.peaks.centers import (
    MAX_CANDIDATES,
    Peaks,
    count_candidates,
    lead_groups,
    nearest_denser,
    rank_peaks,
)
from peakscale.pipeline.methods.peaks.density import dimension, shared_neighbor_density, suited_neighbors
from peakscale.pipeline.methods.peaks.labels import assign_by_vote, describe
from peakscale.pipeline.methods.peaks.options import AdpcOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.stages.dataset import Clustering, Dataset


def fit(data: Dataset, options: AdpcOptions) -> Clustering:
    """Pick candidates at the knee of gamma, keep those that are apart, and grow clusters by vote."""
    graph, count = data.graph(options.n_neighbors or DEFAULT_NEIGHBORS), options.n_clusters
    density = shared_neighbor_density(data, graph, options.n_neighbors or suited_neighbors(data, graph))
    parents = nearest_denser(data, graph, density)
    peaks = rank_peaks(data, graph, density, parents.parent, parents.delta, count)
    n_candidates = max(count_candidates(peaks), count or 0)
    if options.separation is not None:
        centers = _far_apart(peaks, n_candidates, options.separation)
        seeds = _each_alone(centers)
    elif n_candidates > MAX_CANDIDATES:
        centers = peaks.top.node[:count]
        seeds = _each_alone(centers)
    else:
        groups = find_groups(data, options.n_neighbors, count)
        centers, candidates = lead_groups(peaks, groups), peaks.top.node[:n_candidates]
        nodes = np.append(centers, candidates[~np.isin(candidates, centers)])
        seeds = Seeds(nodes, data.take(nodes, groups.of_node)[0])
    details = {"dimension": dimension(data, graph), "n_candidates": n_candidates}
    return describe(peaks, assign_by_vote(peaks, seeds), centers, halo=False, **details)


def _far_apart(peaks: Peaks, n_candidates: int, share: float) -> RowIds:
    """The paper's rule: one distance that all the centres keep from each other."""
    candidates = first_rows(peaks.top, n_candidates)
    nodes = candidates.node[densest_first(candidates)]
    return nodes[far_apart(peaks.coordinates(nodes), share)]


def _each_alone(centers: RowIds) -> Seeds:
    return Seeds(centers, np.arange(len(centers), dtype=np.int32))
