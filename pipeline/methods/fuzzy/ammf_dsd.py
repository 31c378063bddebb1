"""AMMF-DSD (Wang, Wang and Du): fuzzy c-medoids on a density-sensitive distance, choosing its own count.

The graph is contracted onto a bounded sample of landmarks, and the paper's steps run on those. Small data
is all landmarks.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.fuzzy.landmarks import (
    CountSearch,
    Landmarks,
    Scored,
    affinity_count,
    best_medoids,
    connect,
    label_nodes,
    plan_counts,
    through_landmarks,
    typical_distance,
)
from peakscale.algorithms.fuzzy.paths import (
    Reached,
    all_pairs,
)
from peakscale.algorithms.fuzzy.silhouette import pair_distances
from peakscale.pipeline.methods.fuzzy.options import AmmfDsdOptions
from peakscale.pipeline.methods.fuzzy.paths import PathSearch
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
    landmarks = _draw_landmarks(data, options.n_landmarks)
    k_max = options.n_clusters or affinity_count(landmarks.distances, data.seed)
    extended = options.count_search == "extended"
    counts = plan_counts(landmarks, options.n_clusters, k_max, extended, options.n_landmarks)
    attempts = (
        _attempt(PathSearch(data, graph, options.n_neighbors, rate), landmarks, counts, options)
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
        _label_all(data, best, options.m),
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


def _draw_landmarks(data: Dataset, count: int) -> Landmarks:
    sample = data.sample(count)
    order = np.argsort(sample.rows)
    nodes, coordinates = sample.nodes[order], sample.coordinates[order]
    [counts] = data.take(nodes, data.points.counts)
    return Landmarks(nodes, coordinates, sample.weights[order], counts, pair_distances(coordinates))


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


def _attempt(
    search: PathSearch, landmarks: Landmarks, counts: CountSearch, options: AmmfDsdOptions
) -> Attempt:
    regions = search.regions(landmarks.nodes, landmarks.coordinates)
    edges = connect(search.between_regions(regions, len(landmarks.nodes)), landmarks.distances, search.rate)
    spans, greedy = all_pairs(edges), options.seeding == "greedy"
    found = best_medoids(landmarks, edges, spans, counts, greedy, options.m, options.max_iter)
    return Attempt(search, regions, spans, found)


def _label_all(data: Dataset, attempt: Attempt, m: float) -> dict[str, Column]:
    medoids = attempt.found.medoids
    to_centers = np.ascontiguousarray(attempt.spans[:, medoids.centers])
    nearest = data.job.map(through_landmarks, attempt.regions, to_centers, medoids.labels).split(Reached)
    if data.points.n_nodes > len(to_centers):
        nearest = attempt.search.spread(nearest)
    labelled = data.job.map(label_nodes, nearest, attempt.regions, data.points.rows, to_centers, m)
    return {name: labelled[name] for name in labelled.part(0)}
