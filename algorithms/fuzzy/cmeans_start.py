"""What fuzzy c-means learns from a weighted sample before it reads all the rows: a start, a count, and m."""

from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.fuzzy.cmeans import center_gaps, center_sums, converge, rank_centers
from peakscale.algorithms.fuzzy.silhouette import pair_distances, silhouettes

# The values of 1 / (m - 1) that are tried. Whole powers are the quickest.
SHARPNESS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024)
MOST_DRIFT = 0.2  # Of the gap to the next centre.
COLLAPSED_GAP = 0.05  # Of the typical distance from a centre to its rows.
MOST_MERGED = 1024  # Merging is quadratic in the seeds.
TRIAL_ITERATIONS = 100
TRIAL_TOL = 1e-3
SEED_ITERATIONS = 10
COUNT_ITERATIONS = 3
ROWS_PER_CLUSTER = 8  # With fewer, any split looks good.
SILHOUETTE_MARGIN = 0.05
JUDGED_POINTS = 1024
JUDGED_PER_CLUSTER = 8


@dataclass
class Sample:
    points: Floats
    weights: Floats
    row_weight: float  # That of one sampled row. A heavier point stands for several equal rows.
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


class Starts:
    """k-means centres for any count up to `most`.

    Spare seeds are merged away, which seldom leaves two centres in one cluster and none in another.
    """

    def __init__(self, sample: Sample, most: int, seed: int) -> None:
        self.sample = sample
        count = min(len(sample.points), max(most, min(3 * most + 8, MOST_MERGED)))
        self.seeds = sample.settle(spread_seeds(sample, count, seed), 1, SEED_ITERATIONS)
        self.masses = np.bincount(sample.nearest(self.seeds)[0], sample.weights, count)
        self.levels = ward_levels(self.seeds, self.masses) if count <= MOST_MERGED else None

    def centers(self, count: int, max_iter: int = TRIAL_ITERATIONS) -> Floats:
        merged = self.seeds
        if self.levels is not None:
            groups = self.levels[count - 1]
            shares = (np.unique(groups)[:, None] == groups) * np.maximum(
                self.masses, 1e-12 * self.masses.max()
            )
            merged = shares @ self.seeds / shares.sum(axis=1, keepdims=True)
        return self.sample.settle(merged, 1, max_iter)


def choose_count(sample: Sample, most: int, seed: int) -> int:
    """Of the counts whose silhouette is close to the best, the one of highest Calinski-Harabasz index.

    The silhouette alone tends to join near clusters, and the index alone to split uneven ones.
    """
    n_rows = sample.weights.sum() / sample.row_weight
    most = min(most, len(sample.points), max(2, int(n_rows / ROWS_PER_CLUSTER)))
    if most <= 2:
        return most
    starts = Starts(sample, most, seed)
    n_judged = min(len(sample.points), max(JUDGED_POINTS, JUDGED_PER_CLUSTER * most))
    judged = np.arange(n_judged) * len(sample.points) // n_judged
    distances, weights = pair_distances(sample.points[judged]), sample.weights[judged]
    scatters, scores = np.zeros((2, most))
    for count in range(1, most + 1):
        labels, lengths = sample.nearest(starts.centers(count, COUNT_ITERATIONS))
        scatters[count - 1] = sample.weights @ lengths**2
        each = silhouettes(distances, labels[judged], weights, np.full(n_judged, sample.row_weight))
        scores[count - 1] = np.average(each, weights=weights)
    counts, within, scores = np.arange(2, most + 1), scatters[1:], scores[1:]
    index = (scatters[0] / np.maximum(within, 1e-100 * scatters[0]) - 1) * (n_rows - counts) / (counts - 1)
    # Along curves the silhouette climbs with the count. A true count's stands above a finer split's.
    scores = scores - scores[np.minimum((3 * counts + 1) // 2, most) - 2] / 2
    close = scores >= scores.max() - SILHOUETTE_MARGIN * abs(scores.max())
    return int(counts[close][np.argmax(index[close])])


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
