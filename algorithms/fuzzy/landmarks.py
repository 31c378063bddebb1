"""The steps of AMMF-DSD on a bounded sample of landmarks, and the way from those to every node."""

import warnings
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.labels import membership_columns
from peakscale.algorithms.fuzzy.medoids import (
    Medoids,
    densest,
    group_seeds,
    memberships,
    seeds,
    settle_medoids,
)
from peakscale.algorithms.fuzzy.paths import (
    SHORTEST_EDGE,
    Edges,
    Reached,
    edges_of_matrix,
    join,
    spanning_tree,
)
from peakscale.algorithms.fuzzy.silhouette import merit, silhouettes

AFFINITY_NODES = 400
LANDMARKS_PER_CLUSTER = 20  # With fewer, any split has a fair silhouette.
CHUNK_VALUES = 1 << 16


@dataclass
class Landmarks:
    """In the order of their rows, which therefore breaks ties."""

    nodes: RowIds
    coordinates: Floats
    weights: Floats  # How many rows each stands for.
    distances: Floats  # Euclidean.

    def silhouettes(self, spans: Floats, labels: Ints) -> Floats:
        """The lightest is taken for one row, so that the weights' unit is free."""
        return silhouettes(spans, labels, self.weights, self.weights.min())


class Scored(NamedTuple):
    """The best clustering of the landmarks among the counts that were tried."""

    medoids: Medoids
    silhouettes: Floats  # Per landmark.
    merit: float
    scores: dict[int, float]  # The mean silhouette, by count.

    def distinctness(self, weights: Floats) -> Floats:
        labels = self.medoids.labels
        return np.clip(np.bincount(labels, weights * self.silhouettes) / np.bincount(labels, weights), 0, 1)


class CountSearch(NamedTuple):
    counts: range  # Those that may be chosen.
    tried: range  # With the higher ones that their merit looks at.
    by_merit: bool  # Or else by the plain silhouette.


def affinity_count(distances: Floats, seed: int) -> int:
    """How many exemplars affinity propagation finds, with its preference at the least similarity."""
    from sklearn.cluster import affinity_propagation

    chosen = np.random.default_rng(seed).permutation(len(distances))[:AFFINITY_NODES]
    similarities = -(distances[np.ix_(chosen, chosen)] ** 2)
    with warnings.catch_warnings(action="ignore"):  # A count that has not quite settled is still a bound.
        exemplars, _ = affinity_propagation(
            similarities, preference=similarities.min(), damping=0.9, convergence_iter=30, random_state=seed
        )
    return max(len(exemplars), 2)


def typical_distance(distances: Floats) -> float:
    return float(np.median(np.mean(distances, axis=1, dtype=np.float64, where=np.isfinite(distances))))


def connect(direct: Floats, distances: Floats, rate: float) -> Edges:
    """The edges of the `direct` spans between landmarks, with straight ones added so that all are joined."""
    direct, bridges = direct.copy(), spanning_tree(distances)
    direct[bridges] = np.minimum(direct[bridges], rate * np.maximum(distances[bridges], SHORTEST_EDGE))
    return edges_of_matrix(direct)


def covering(groups: Ints, size: int) -> Ints:
    """The places of `size` of these: the first of each group, and then the earliest of the rest."""
    is_later = np.ones(len(groups), np.bool_)
    is_later[np.unique(groups, return_index=True)[1]] = False
    return np.argsort(is_later, kind="stable")[:size]


def plan_counts(landmarks: Landmarks, given: int | None, k_max: int, extended: bool) -> CountSearch:
    count = len(landmarks.nodes)
    counts = tried = range(given or min(2, count), min(k_max, count) + 1)
    if extended and not given:
        room = count // LANDMARKS_PER_CLUSTER
        counts = range(counts[0], min(max(k_max, room), count) + 1)
        tried = range(counts[0], min(2 * counts[-1], count) + 1)
    return CountSearch(counts, tried, extended)


def best_medoids(
    landmarks: Landmarks,
    edges: Edges,
    spans: Floats,
    search: CountSearch,
    greedy: bool,
    m: float,
    max_iter: int,
) -> Scored:
    weights, (counts, tried, by_merit) = landmarks.weights, search
    first = densest(landmarks.distances, weights)
    start = np.array(list(islice(seeds(spans, weights, first, greedy), tried[-1])))
    found = {k: settle_medoids(edges, spans, weights, start[:k], m, max_iter) for k in tried}
    each = {k: landmarks.silhouettes(spans, found[k].labels) for k in tried}
    scores = {k: float(np.average(each[k], weights=weights)) for k in tried}
    merits = {
        k: merit(scores, np.bincount(found[k].labels, weights)) if by_merit else scores[k] for k in counts
    }
    best = max(counts, key=merits.__getitem__)
    return Scored(found[best], each[best], merits[best], scores)


def medoids_of_groups(
    landmarks: Landmarks, edges: Edges, spans: Floats, groups: Ints, greedy: bool, m: float, max_iter: int
) -> Scored:
    """As many as there are groups. Their merit is how well their clusters agree with those."""
    weights, count = landmarks.weights, int(groups.max()) + 1
    if greedy:
        start = group_seeds(spans, weights, groups)
    else:
        start = np.array(
            list(islice(seeds(spans, weights, densest(landmarks.distances, weights), False), count))
        )
    found = settle_medoids(edges, spans, weights, start, m, max_iter)
    each = landmarks.silhouettes(spans, found.labels)
    score = float(np.average(each, weights=weights))
    return Scored(found, each, _pair_agreement(groups, found.labels, weights), {count: score})


def _pair_agreement(one: Ints, other: Ints, weights: Floats) -> float:
    """Of the pairs that either labelling joins, the share that both do."""
    cells = np.unique(one.astype(np.int64) * len(other) + other, return_inverse=True)[1]
    first, second, both = (
        np.square(np.bincount(by, weights / weights.sum())).sum() for by in (one, other, cells)
    )
    return round(float(both / (first + second - both)), 9)


def through_landmarks(regions: Reached[Array], to_centers: Floats, labels: Ints) -> Reached[Array]:
    """Each node's path to a centre by way of its landmark. It is lengthened a hair, so that it loses ties."""
    clusters = labels[regions.source]
    spans = join(regions.span, to_centers[regions.source, clusters])
    return Reached(spans * (1 + 1e-12), clusters)


def label_nodes(
    nearest: Reached[Array], regions: Reached[Array], rows: RowIds, to_centers: Floats, m: float
) -> Arrays:
    """A node's span to its own centre is the shortest. Those to the others go by way of its landmark."""
    count = to_centers.shape[1]
    clusters, shares = np.full((3, len(rows)), -1, np.int32), np.zeros((3, len(rows)), np.float32)
    step = max(1, CHUNK_VALUES // count)
    for start in range(0, len(rows), step):
        part = slice(start, min(start + step, len(rows)))
        own_spans, best, nodes = nearest.span[part], nearest.source[part], np.arange(part.stop - start)
        spans = join(regions.span[part, None], to_centers[regions.source[part]])
        np.maximum(spans, own_spans[:, None], out=spans)
        spans[nodes, best] = own_spans
        every = memberships(spans.T, m)
        for rank in range(min(3, count)):
            clusters[rank, part], shares[rank, part] = best, every[best, nodes]
            spans[nodes, best] = np.inf
            best = spans.argmin(axis=1)
    return membership_columns(clusters, shares)
