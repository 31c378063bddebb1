"""AMMF-DSD (Wang, Wang and Du): fuzzy c-medoids on a density-sensitive distance, choosing its own count.

The graph is contracted onto a bounded sample of landmarks, and the paper's steps run on those. Small data
is all landmarks.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.fuzzy.landmarks import (
    Landmarks,
    Scored,
    affinity_count,
    best_medoids,
    connect,
    covering,
    label_nodes,
    medoids_of_groups,
    plan_counts,
    through_landmarks,
    typical_distance,
)
from peakscale.algorithms.fuzzy.paths import (
    Reached,
    all_pairs,
)
from peakscale.algorithms.fuzzy.silhouette import pair_distances
from peakscale.pipeline.methods.evidence import Groups, as_noise, find_groups, find_strays, weightless
from peakscale.pipeline.methods.fuzzy.options import AmmfDsdOptions
from peakscale.pipeline.methods.fuzzy.paths import PathSearch, mentions_in
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph

# Values of r, as multiples of one over the typical distance between neighbours. Under the steep one a path's
# longest hop counts. Under the gentle one its length does, which shows the count of clusters that overlap.
GENTLE, STEEP = 0.25, 16.0
RATE_RANGE = (1e-60, 1e60)  # In working units. Beyond it the distances no longer change.


@dataclass
class Attempt:
    """The best clustering of the landmarks at one value of r."""

    search: PathSearch
    regions: Reached[Column]
    spans: Floats
    found: Scored


def fit(data: Dataset, options: AmmfDsdOptions) -> Clustering:
    graph = data.graph(options.n_neighbors)
    strays = find_strays(data, options.n_clusters)
    groups = _groups(data, options)
    landmarks = _draw_landmarks(weightless(data, strays), options.n_landmarks, groups)
    loop: dict[str, Any] = {
        "greedy": options.seeding == "greedy",
        "m": options.m,
        "max_iter": options.max_iter,
    }
    if groups:
        k_max = len(groups.peaks)
        settle = partial(medoids_of_groups, groups=data.take(landmarks.nodes, groups.of_node)[0], **loop)
    else:
        k_max = options.n_clusters or affinity_count(landmarks.distances, data.seed)
        counts = plan_counts(landmarks, options.n_clusters, k_max, options.count_search != "bounded")
        settle = partial(best_medoids, search=counts, **loop)
    mentions = mentions_in(data, graph, options.n_neighbors)
    attempts = (
        _attempt(PathSearch(data, graph, options.n_neighbors, mentions, rate), landmarks, settle)
        for rate in _rates(data, graph, landmarks, options)
    )
    best = max(attempts, key=lambda attempt: attempt.found.merit)
    medoids, scores, rate = best.found.medoids, best.found.scores, best.search.rate
    centers = medoids.centers
    if not medoids.settled:
        logging.getLogger("peakscale").warning(
            f"The centres were still moving after {options.max_iter} iterations. Raise max_iter."
        )
    space, weights = data.points.space, landmarks.weights
    return Clustering(
        as_noise(data, _label_all(data, best, options.m), strays),
        landmarks.nodes[centers],
        best.found.distinctness(weights),
        {"center": landmarks.coordinates[centers]},
        {
            "silhouette": np.array(list(scores.values())),
            "silhouette_k": np.array(list(scores)),
            "convergence": np.array(medoids.objectives) / rate**2 * space.unit * space.unit,
        },
        {
            "r": options.r or float(1 / space.to_metric(1 / rate)),
            "k_max": None if options.n_clusters else k_max,
            "silhouette": scores[len(centers)],
            "n_iter": len(medoids.objectives),
            "converged": medoids.settled,
            "n_landmarks": len(weights),
        },
    )


def _groups(data: Dataset, options: AmmfDsdOptions) -> Groups | None:
    if options.n_clusters or options.count_search != "tree":
        return None
    groups = find_groups(data, options.n_neighbors)
    if len(groups.peaks) > options.n_landmarks:
        return find_groups(data, options.n_neighbors, options.n_landmarks)
    return groups


def _draw_landmarks(data: Dataset, count: int, groups: Groups | None) -> Landmarks:
    """A group that the sample misses is given its peak."""
    sample = data.sample(count)
    nodes, weights = sample.nodes, sample.weights
    if groups:
        [drawn] = data.take(nodes, groups.of_node)
        missed = np.setdiff1d(np.arange(len(groups.peaks)), drawn)
        kept = covering(np.append(drawn, missed), count)
        nodes = np.append(nodes, groups.peaks[missed])[kept]
        weights = np.append(weights, np.full(len(missed), weights.min()))[kept]
    rows, coordinates = data.take(nodes, data.points.rows, data.points.coordinates)
    order = np.argsort(rows)
    return Landmarks(nodes[order], coordinates[order], weights[order], pair_distances(coordinates[order]))


def _rates(data: Dataset, graph: Graph, landmarks: Landmarks, options: AmmfDsdOptions) -> list[float]:
    """The values of r to try, in working units."""
    if options.r:
        lengths = [data.points.space.from_metric(1 / options.r)]
    elif len(landmarks.nodes) == 1:
        lengths = [1.0]
    else:
        k = options.n_neighbors
        in_graph = data.take(landmarks.nodes, graph.distances)[0][:, :k]
        lengths = [typical_distance(in_graph) / STEEP]
        if not options.n_clusters:
            lengths.append(typical_distance(np.sort(landmarks.distances, axis=1)[:, 1 : k + 1]) / GENTLE)
    return (1 / np.clip(lengths, *RATE_RANGE)).tolist()


def _attempt(search: PathSearch, landmarks: Landmarks, settle: Callable[..., Scored]) -> Attempt:
    regions = search.regions(landmarks.nodes, landmarks.coordinates)
    edges = connect(search.between_regions(regions, len(landmarks.nodes)), landmarks.distances, search.rate)
    spans = all_pairs(edges)
    return Attempt(search, regions, spans, settle(landmarks, edges, spans))


def _label_all(data: Dataset, attempt: Attempt, m: float) -> dict[str, Column]:
    medoids = attempt.found.medoids
    to_centers = np.ascontiguousarray(attempt.spans[:, medoids.centers])
    nearest = data.job.map(through_landmarks, attempt.regions, to_centers, medoids.labels).split(Reached)
    if data.points.n_nodes > len(to_centers):
        nearest = attempt.search.spread(nearest)
    labelled = data.job.map(label_nodes, nearest, attempt.regions, data.points.rows, to_centers, m)
    return {name: labelled[name] for name in labelled.part(0)}
