"""How unlike the fitted rows a new row is, on a scale that a sample of those rows sets."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds

NEIGHBORS = 10
LOCAL_SHARE = 0.4  # How far a loose cluster excuses a long gap. In full, the loosest would take in anything.
DISSENT_COST = 0.15  # In log distance. A new subject tends to fall between the known ones.
PRIOR_NODES = 5  # A cluster with few sampled nodes is taken to be as loose as the rest.
SHARES = np.linspace(0, 0.995, 200)
FLAGGED_SHARE = 0.047
# Below this intrinsic dimension a new subject lies far outside any cluster's reach, and no ordinary row need
# be flagged to catch it. Above it, distances differ so little that the two overlap.
FLAGGING_DIMENSION = 5.0


class Surroundings(NamedTuple):
    """Per row."""

    gap: Floats
    clusters: Ints  # Of its nearest rows, or of its centre; -1 where there are too few.


class Sample(NamedTuple):
    rows: RowIds
    gap: Floats
    clusters: Ints
    growth: Floats  # The log of its last neighbour's distance over that of the one half as far down the list.


class Scale(NamedTuple):
    looseness: Floats  # Per cluster: the log of its usual gap over the fit's.
    quantiles: Floats  # Of the fitted rows' scores, at SHARES. Empty if they have no gaps.
    limit: Floats  # One value: the novelty above which a row is noise.


def surroundings(distances: Floats, clusters: Ints) -> Surroundings:
    """From lists of the nearest fitted rows, nearest first. A copy of one has no gap."""
    distances = distances[:, :NEIGHBORS].astype(np.float64)
    gap = np.minimum(distances[:, :2].mean(axis=1), 2 * distances[:, 0])
    return Surroundings(gap, np.where(np.isfinite(distances), clusters[:, :NEIGHBORS], -1))


def around_centers(points: Floats, centers: Floats, clusters: Ints) -> Surroundings:
    return Surroundings(
        np.linalg.norm(points - centers[clusters].astype(np.float64), axis=1), clusters[:, None]
    )


def growth(distances: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.log(distances[:, NEIGHBORS - 1] / distances[:, NEIGHBORS // 2 - 1].astype(np.float64))


def _scores(gap: Floats, clusters: Ints, looseness: Floats) -> Floats:
    listed = clusters >= 0
    dissent = clusters != clusters[:, :1]
    shift = ((DISSENT_COST * dissent - LOCAL_SHARE * looseness[clusters]) * listed).sum(axis=1)
    return gap * np.exp(shift / np.maximum(listed.sum(axis=1), 1))


def fit_scale(sample: Sample, n_clusters: int) -> Scale:
    order = np.argsort(sample.rows)
    order = order[(sample.gap[order] > 0) & (sample.gap[order] < np.inf)]
    if not len(order):
        return Scale(np.zeros(n_clusters), np.empty(0), np.ones(1))
    gap, clusters, growths = sample.gap[order], sample.clusters[order], sample.growth[order]
    logs, nearest = np.log(gap), clusters[:, 0]
    sums = np.bincount(nearest, logs - logs.mean(), n_clusters)
    looseness = sums / (np.bincount(nearest, minlength=n_clusters) + PRIOR_NODES)
    growths = growths[np.isfinite(growths)]
    # In d dimensions, twice as many neighbours lie within 2^(1/d) times the distance.
    overlaps = len(growths) > 0 and np.median(growths) * FLAGGING_DIMENSION < np.log(2)
    quantiles = np.quantile(_scores(gap, clusters, looseness), SHARES)
    return Scale(looseness, quantiles, np.array([1 - FLAGGED_SHARE * overlaps]))


def novelty(found: Surroundings, scale: Scale) -> Floats:
    """The share of the fitted rows that lie closer to the others than this. Beyond them all it nears 1."""
    scores = _scores(*found, scale.looseness)
    if not len(scale.quantiles):
        return (scores > 0).astype(np.float32)
    top = scale.quantiles[-1]
    beyond = (1 - SHARES[-1]) * (1 - top / np.maximum(scores, top))
    # On a lattice all gaps are alike, and rounding must not put a row above its equals.
    return (np.interp(scores * (1 - 1e-6), scale.quantiles, SHARES) + beyond).astype(np.float32)
