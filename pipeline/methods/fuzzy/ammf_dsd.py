"""AMMF-DSD (Wang, Wang and Du): fuzzy c-medoids on a density-sensitive distance, choosing its own count.

The graph is contracted onto a bounded sample of landmarks, and the paper's steps run on those. Small data
is all landmarks.
"""

from __future__ import annotations

import logging
import warnings
from dataclasses import dataclass
from itertools import islice

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.medoids import Medoids, densest, memberships, seeds, settle_medoids
from peakscale.algorithms.fuzzy.paths import SHORTEST_EDGE, all_pairs, edges_of_matrix, join, spanning_tree
from peakscale.algorithms.fuzzy.silhouette import merit, pair_distances, silhouettes
from peakscale.pipeline.methods.fuzzy.fcm import membership_columns
from peakscale.pipeline.methods.fuzzy.options import AmmfDsdOptions
from peakscale.pipeline.methods.fuzzy.paths import PathSearch
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph

# Values of r, as multiples of one over the typical distance between neighbours. Under the steep one a path's
# longest hop counts. Under the gentle one its length does, which shows the count of clusters that overlap.
GENTLE, STEEP = 0.25, 16.0
RATE_RANGE = (1e-60, 1e60)  # In working units. Beyond it the distances no longer change.
AFFINITY_NODES = 400
LANDMARKS_PER_CLUSTER = 20  # With fewer, any split has a fair silhouette.
CHUNK_VALUES = 1 << 16


@dataclass
class Landmarks:
    """In the order of their rows, which therefore breaks ties."""

    nodes: RowIds
    coordinates: Floats
    weights: Floats  # How many rows each stands for.
    counts: Ints  # How many rows are equal to it.
    distances: Floats  # Euclidean.


@dataclass
class Attempt:
    """The best clustering of the landmarks at one value of r."""

    search: PathSearch
    regions: Column
    spans: Floats
    medoids: Medoids
    silhouettes: Floats  # Per landmark.
    merit: float
    scores: dict[int, float]  # The mean silhouette, by count.


def fit(data: Dataset, options: AmmfDsdOptions) -> Clustering:
    graph = data.graph(options.n_neighbors)
    landmarks = _draw_landmarks(data, options.n_landmarks)
    k_max = options.n_clusters or _affinity_count(landmarks.distances, data.seed)
    attempts = (
        _attempt(PathSearch(data, graph, options.n_neighbors, rate), landmarks, k_max, options)
        for rate in _rates(data, graph, landmarks, options)
    )
    best = max(attempts, key=lambda attempt: attempt.merit)
    centers, labels, rate = best.medoids.centers, best.medoids.labels, best.search.rate
    if not best.medoids.settled:
        logging.getLogger("peakscale").warning(
            f"The centres were still moving after {options.max_iter} iterations. Raise max_iter."
        )
    space, weights = data.points.space, landmarks.weights
    return Clustering(
        _label_all(data, best, options.m),
        landmarks.nodes[centers],
        np.clip(np.bincount(labels, weights * best.silhouettes) / np.bincount(labels, weights), 0, 1),
        {"center": landmarks.coordinates[centers]},
        {
            "silhouette": np.array(list(best.scores.values())),
            "silhouette_k": np.array(list(best.scores)),
            "convergence": np.array(best.medoids.objectives) / rate**2 * space.unit * space.unit,
        },
        {
            "r": options.r or float(1 / space.to_metric(1 / rate)),
            "k_max": None if options.n_clusters else k_max,
            "silhouette": best.scores[len(centers)],
            "n_iter": len(best.medoids.objectives),
            "converged": best.medoids.settled,
            "n_landmarks": len(weights),
        },
    )


def _draw_landmarks(data: Dataset, count: int) -> Landmarks:
    sample = data.sample(count)
    order = np.argsort(sample.rows)
    nodes, coordinates = sample.nodes[order], sample.coordinates[order]
    [counts] = data.take(nodes, data.points.counts)
    return Landmarks(nodes, coordinates, sample.weights[order], counts, pair_distances(coordinates))


def _affinity_count(distances: Floats, seed: int) -> int:
    """How many exemplars affinity propagation finds, with its preference at the least similarity."""
    from sklearn.cluster import affinity_propagation

    chosen = np.random.default_rng(seed).permutation(len(distances))[:AFFINITY_NODES]
    similarities = -(distances[np.ix_(chosen, chosen)] ** 2)
    with warnings.catch_warnings(action="ignore"):  # A count that has not quite settled is still a bound.
        exemplars, _ = affinity_propagation(
            similarities, preference=similarities.min(), damping=0.9, convergence_iter=30, random_state=seed
        )
    return max(len(exemplars), 2)


def _rates(data: Dataset, graph: Graph, landmarks: Landmarks, options: AmmfDsdOptions) -> list[float]:
    """The values of r to try, in working units."""
    if options.r:
        lengths = [data.points.space.from_metric(1 / options.r)]
    elif len(landmarks.nodes) == 1:
        lengths = [1.0]
    else:
        k = options.n_neighbors
        in_graph = data.take(landmarks.nodes, graph.distances)[0][:, :k]
        lengths = [_typical(in_graph) / STEEP]
        if not options.n_clusters:
            lengths.append(_typical(np.sort(landmarks.distances, axis=1)[:, 1 : k + 1]) / GENTLE)
    return (1 / np.clip(lengths, *RATE_RANGE)).tolist()


def _typical(distances: Floats) -> float:
    return float(np.median(np.mean(distances, axis=1, dtype=np.float64, where=np.isfinite(distances))))


def _attempt(search: PathSearch, landmarks: Landmarks, k_max: int, options: AmmfDsdOptions) -> Attempt:
    count, weights = len(landmarks.nodes), landmarks.weights
    regions = search.regions(landmarks.nodes, landmarks.coordinates)
    direct = search.between_regions(regions, count)
    bridges = spanning_tree(landmarks.distances)
    bridge_spans = search.rate * np.maximum(landmarks.distances[bridges], SHORTEST_EDGE)
    direct[bridges] = np.minimum(direct[bridges], bridge_spans)
    edges = edges_of_matrix(direct)
    spans = all_pairs(edges)

    extended = options.count_search == "extended"
    counts = tried = range(options.n_clusters or min(2, count), min(k_max, count) + 1)
    if extended and not options.n_clusters:
        room = min(int(landmarks.counts.sum()), options.n_landmarks) // LANDMARKS_PER_CLUSTER
        counts = range(counts[0], min(max(k_max, room), count) + 1)
        tried = range(counts[0], min(2 * counts[-1], count) + 1)
    first = densest(landmarks.distances, weights)
    start = np.array(list(islice(seeds(spans, weights, first, options.seeding == "greedy"), tried[-1])))
    found = {k: settle_medoids(edges, spans, weights, start[:k], options.m, options.max_iter) for k in tried}
    each = {k: silhouettes(spans, found[k].labels, weights, weights / landmarks.counts) for k in tried}
    scores = {k: float(np.average(each[k], weights=weights)) for k in tried}
    merits = {
        k: merit(scores, np.bincount(found[k].labels, weights)) if extended else scores[k] for k in counts
    }
    best = max(counts, key=merits.__getitem__)
    return Attempt(search, regions, spans, found[best], each[best], merits[best], scores)


def _label_all(data: Dataset, found: Attempt, m: float) -> dict[str, Column]:
    to_centers = np.ascontiguousarray(found.spans[:, found.medoids.centers])
    nearest = data.job.map(_through_landmarks, found.regions, to_centers, found.medoids.labels)
    if data.points.n_nodes > len(to_centers):
        nearest = found.search.spread(nearest)
    labelled = data.job.map(_label, nearest, found.regions, data.points.rows, to_centers, m)
    return {name: labelled[name] for name in labelled.part(0)}


def _through_landmarks(regions: Arrays, to_centers: Floats, labels: Ints) -> Arrays:
    """Each node's path to a centre by way of its landmark. It is lengthened a hair, so that it loses ties."""
    clusters = labels[regions["source"]]
    spans = join(regions["span"], to_centers[regions["source"], clusters])
    return {"span": spans * (1 + 1e-12), "source": clusters}


def _label(nearest: Arrays, regions: Arrays, rows: RowIds, to_centers: Floats, m: float) -> Arrays:
    """A node's span to its own centre is the shortest. Those to the others go by way of its landmark."""
    count = to_centers.shape[1]
    clusters, shares = np.full((3, len(rows)), -1, np.int32), np.zeros((3, len(rows)), np.float32)
    step = max(1, CHUNK_VALUES // count)
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        own_spans, best, nodes = nearest["span"][part], nearest["source"][part], np.arange(part.stop - start)
        spans = join(regions["span"][part, None], to_centers[regions["source"][part]])
        np.maximum(spans, own_spans[:, None], out=spans)
        spans[nodes, best] = own_spans
        every = memberships(spans.T, m)
        for rank in range(min(3, count)):
            clusters[rank, part], shares[rank, part] = best, every[best, nodes]
            spans[nodes, best] = np.inf
            best = spans.argmin(axis=1)
    return membership_columns(clusters, shares)
