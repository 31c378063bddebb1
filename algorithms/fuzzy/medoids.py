"""Fuzzy c-medoids on a bounded graph of weighted points. Ties go to the lower index."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.fuzzy.paths import Edges, nearest_sources

CUTOFF_QUANTILE = 0.02
DIGITS = 2.0**36  # Scores that agree this far are tied, whatever the rounding of their sums.


@dataclass
class Medoids:
    centers: Ints
    labels: Ints
    objectives: list[float]  # Before each iteration.
    settled: bool


def densest(distances: Floats, weights: Floats) -> int:
    """By the cut-off density."""
    if len(weights) == 1:
        return 0
    cutoff = np.quantile(distances[np.triu_indices(len(weights), 1)], CUTOFF_QUANTILE)
    return int(np.argmax(_rounded((distances <= cutoff * (1 + 1 / DIGITS)) @ weights)))


def seeds(spans: Floats, weights: Floats, first: int, greedy: bool) -> Iterator[int]:
    """Each next seed is the point that lowers the sum of the spans most, or else the farthest point."""
    nearest, seed, savings = np.full(len(spans), np.inf), first, np.empty_like(spans)
    for _ in range(len(spans)):
        yield seed
        nearest = np.minimum(nearest, spans[seed])
        scores = nearest
        if greedy:
            scores = np.maximum(np.subtract(nearest, spans, out=savings), 0, out=savings) @ weights
        seed = int(np.argmax(_rounded(scores)))


def group_seeds(spans: Floats, weights: Floats, groups: Ints) -> Ints:
    """In each group, the point with the least sum of spans to the others."""
    return _cheapest(np.where(groups[:, None] == groups, spans, 0) @ weights, groups)


def memberships(spans: Floats, m: float) -> Floats:
    """From the spans to the centres, which run along the first axis."""
    ratios = np.divide(spans.min(axis=0), spans, out=np.ones_like(spans), where=spans > 0)
    shares = ratios ** (2 / (m - 1))
    return shares / shares.sum(axis=0)


def settle_medoids(
    edges: Edges, spans: Floats, weights: Floats, centers: Ints, m: float, max_iter: int
) -> Medoids:
    """Move each centre to the member of its cluster with the least sum of w u^m span^2, until none moves."""
    objectives: list[float] = []
    labels, settled = nearest_sources(edges, centers)[1], False
    while len(objectives) < max_iter and not settled:
        pulls = weights * memberships(spans[centers], m) ** m
        costs = np.einsum("ij,ij,ij->i", pulls[labels], spans, spans)
        objectives.append(float(costs[centers].sum()))
        moved = _cheapest(costs, labels)
        settled = np.array_equal(moved, centers)
        centers, labels = moved, nearest_sources(edges, moved)[1]
    return Medoids(centers, labels, objectives, settled)


def _cheapest(costs: Floats, labels: Ints) -> Ints:
    order = np.lexsort((_rounded(costs), labels))
    return order[np.unique(labels[order], return_index=True)[1]]


def _rounded(values: Floats) -> Floats:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(mantissas * DIGITS), exponents)
