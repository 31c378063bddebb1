"""What fuzzy c-means learns from a weighted sample before it reads all the rows: a start, and m."""

from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.fuzzy.cmeans import center_gaps, center_sums, converge, rank_centers

# The values of 1 / (m - 1) that are tried. Whole powers are the quickest.
SHARPNESS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
MOST_DRIFT = 0.2  # Of the gap to the next centre.
COLLAPSED_GAP = 0.05  # Of the typical distance from a centre to its rows.
MOST_MERGED = 1024  # Merging is quadratic in the seeds.
TRIAL_ITERATIONS = 100
TRIAL_TOL = 1e-3
SEED_ITERATIONS = 10


@dataclass
class Sample:
    points: Floats
    weights: Floats
    partial: bool = False

    def settle(
        self, centers: Floats, m: float, max_iter: int = TRIAL_ITERATIONS, tol: float = TRIAL_TOL
    ) -> Floats:
        return converge(lambda at: center_sums(self.points, self.weights, at, m), centers, max_iter, tol)[0]

    def nearest(self, centers: Floats) -> tuple[Ints, Floats]:
        ranked = rank_centers(self.points, centers, 1)
        return ranked.clusters[0], ranked.distance


def spread_seeds(sample: Sample, count: int, seed: int) -> Floats:
    """k-means++ (Arthur and Vassilvitskii, 2007)."""
    squares, chances = np.full(len(sample.points), np.inf), sample.weights
    chosen = []
    for draw in np.random.default_rng(seed).random(count):
        ladder = np.cumsum(chances)
        chosen.append(int(np.searchsorted(ladder, (1 - draw) * ladder[-1])))
        offsets = sample.points - sample.points[chosen[-1]]
        squares = np.minimum(squares, np.einsum("ij,ij->i", offsets, offsets))
        chances = squares * sample.weights
    return sample.points[chosen].astype(np.float64)


def ward_levels(centers: Floats, masses: Floats) -> Ints:
    """Row k - 1 gives each centre's group once they are merged into k, the cheapest pair first."""
    count, masses = len(centers), np.maximum(masses, 1e-12 * masses.max())
    squares = np.array([np.einsum("ij,ij->i", centers - center, centers - center) for center in centers])
    costs = squares / (1 / masses + 1 / masses[:, None])
    np.fill_diagonal(costs, np.inf)
    levels = np.tile(np.arange(count), (count, 1))
    for level in range(count - 2, -1, -1):
        kept, gone = divmod(int(np.argmin(costs)), count)
        merged = (masses[kept] + masses) * costs[kept] + (masses[gone] + masses) * costs[gone]
        masses[kept] += masses[gone]
        costs[kept] = costs[:, kept] = (merged - masses * costs[kept, gone]) / (masses[kept] + masses)
        costs[gone] = costs[:, gone] = np.inf
        levels[level] = np.where(levels[level + 1] == gone, kept, levels[level + 1])
    return levels


def spread_start(sample: Sample, count: int, seed: int) -> Floats:
    """k-means centres. Merging spare seeds away seldom leaves two in one cluster and none in another."""
    n_seeds = min(len(sample.points), max(count, min(3 * count + 8, MOST_MERGED)))
    centers = sample.settle(spread_seeds(sample, n_seeds, seed), 1, SEED_ITERATIONS)
    if n_seeds > count:
        masses = np.bincount(sample.nearest(centers)[0], sample.weights, n_seeds)
        masses = np.maximum(masses, 1e-12 * masses.max())
        centers = group_means(centers, masses, ward_levels(centers, masses)[count - 1])
    return sample.settle(centers, 1)


def group_means(points: Floats, weights: Floats, groups: Ints) -> Floats:
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    return np.array([np.average(points[own], axis=0, weights=weights[own]) for own in members])


def has_collapsed(gaps: Floats, radii: Floats) -> bool:
    """Whether two centres all but coincide. `radii` is the mean distance from each centre to its rows."""
    return bool(np.any(gaps <= COLLAPSED_GAP * radii))


def fit_fuzziness(sample: Sample, start: Floats) -> float:
    """The largest m, up to the usual 2, that leaves each centre near where k-means puts it, and
    the average row with most of its membership in one cluster.

    A larger m lets the rows of other clusters pull a centre away: in many dimensions, onto the mean.
    """
    hard = sample.settle(start, 1)
    allowed = MOST_DRIFT * center_gaps(hard)
    for sharpness in SHARPNESS:
        m = 1 + 1 / sharpness
        leading = rank_centers(sample.points, hard, m).memberships[0]
        if np.average(leading, weights=sample.weights) <= 0.5:
            continue
        if np.any(np.linalg.norm(sample.settle(hard, m) - hard, axis=1) > allowed):
            continue
        reached = sample.settle(start, m)
        clusters, distances = sample.nearest(reached)
        masses, lengths = (np.bincount(clusters, sample.weights * by, len(start)) for by in (1, distances))
        if not has_collapsed(center_gaps(reached), lengths / np.where(masses > 0, masses, 1)):
            break
    return m
