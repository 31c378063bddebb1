"""The second witness: where the clusters' rows lie, from a bounded sample on its principal axes."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.geometry.axes import principal_axes
from peakscale.algorithms.kernel import kernel

AXES = 32
AXES_ROWS = 2048
WITNESSES = 4096
WILD_LEVEL = 3.0  # A row this far below the lower quartile of the levels would drag a mean.
FLAT = 2.5  # In so few dimensions the lists show every valley, and need few checks.
TAIL_CROWDING = 2
BLUR = 0.2  # Of the way from the middle between two means to one of them.


class Positions(NamedTuple):
    """Sampled nodes, in an order that owes nothing to that of the rows."""

    leaf: Ints
    points: Floats
    weights: Floats
    dimension: float  # The intrinsic one, of all the nodes.


class Clearance(NamedTuple):
    """Each row lies on a line from the middle between its cluster's mean and the nearest other, to its own.

    Per cluster, these are weights of rows.
    """

    midway: Floats
    central: Floats
    nearest_own: Floats  # Those that are nearer to their own mean than to any other.
    total: Floats
    facing: Floats  # Other clusters' rows that are midway to this one.

    @property
    def crowding(self) -> float:
        """How full the space between the clusters is, beside their middles. At 1 there is no dip."""
        return float(self.midway.sum() / (self.central.sum() + 1e-3 * self.total.sum()))

    @property
    def tail_share(self) -> float:
        """Of the clusters, those that only thin out from their borders, as a skewed cloud's tails do."""
        return float(np.mean(self.midway / 2 + self.facing > TAIL_CROWDING * self.central))

    @property
    def roundness(self) -> float:
        return float(self.nearest_own.sum() / self.total.sum())


def place_sample(
    points: Floats, weights: Floats, leaves: Ints, density: Floats, dimension: float
) -> Positions:
    levels = density / dimension
    order = np.lexsort((levels, leaves))
    order = order[levels[order] > np.sort(levels)[len(levels) // 4] - WILD_LEVEL]
    some = points[order[:: -(-len(order) // AXES_ROWS)]]
    mean = some.mean(axis=0, dtype=np.float64).astype(points.dtype)
    if points.shape[1] > AXES:
        axes = principal_axes(some - mean, AXES, np.random.default_rng(0))
        points, mean = points @ axes, mean @ axes
    scale = np.abs(points[order] - mean).max() + np.finfo(np.float32).tiny
    return Positions(
        leaves[order], ((points[order] - mean) / scale).astype(np.float32), weights[order], dimension
    )


class Witnesses:
    """Some of the sample, and its squared distance to each mean. Few means change between cuts."""

    def __init__(self, positions: Positions, patch_of_leaf: Ints, most_clusters: int) -> None:
        chosen = slice(None, None, -(-len(positions.leaf) // WITNESSES))
        self._points = positions.points[chosen].astype(np.float64)
        self._patches, self._weights = patch_of_leaf[positions.leaf[chosen]], positions.weights[chosen]
        self._lengths = np.einsum("ij,ij->i", self._points, self._points)
        self._means = np.full((most_clusters, self._points.shape[1]), np.nan)
        self._squares = np.empty((most_clusters, len(self._points)))

    def clearance(self, labels: Ints, means: Floats, masses: Floats) -> Clearance:
        """`labels` is by patch. `masses` is the weight of the sample behind each mean."""
        count = len(means)
        moved = np.flatnonzero((self._means[:count] != means).any(axis=1))
        lengths = np.where(masses[moved] > 0, np.einsum("ij,ij->i", means[moved], means[moved]), np.inf)
        squares = -2 * means[moved] @ self._points.T
        squares += lengths[:, None]
        squares += self._lengths
        self._squares[moved], self._means[moved] = squares, means[moved]

        own, rows = labels[self._patches], np.arange(len(self._points))
        nearest, other = np.full(len(rows), np.inf), np.zeros(len(rows), np.int32)
        _nearest_other(self._squares[:count], own.astype(np.int32), nearest, other)
        # A row has drawn its own mean towards itself, which would flatter small clusters.
        rest = 1 - self._weights / masses[own]
        to_own = np.where(rest > 1e-9, self._squares[own, rows] / np.maximum(rest, 1e-9) ** 2, np.inf)
        apart = np.zeros(len(rows))
        _squares_between(means, own.astype(np.int32), other, apart)
        with np.errstate(invalid="ignore"):
            along = np.nan_to_num((nearest - to_own) / (apart + 1e-300)).clip(-9, 9)
        # Both clusters' rows crowd the middle, and only one's each mean.
        terms = 2 * np.exp(-0.5 * (along / BLUR) ** 2), np.exp(-0.5 * ((along - 1) / BLUR) ** 2), along > 0, 1
        facing = np.bincount(other, self._weights * terms[0] / 2, count)
        return Clearance._make([*(np.bincount(own, self._weights * term, count) for term in terms), facing])


@kernel
def _nearest_other(squares: Floats, own: Ints, nearest: Floats, other: Ints) -> None:
    for cluster in range(len(squares)):
        for row in range(len(own)):
            is_nearer = (squares[cluster, row] < nearest[row]) & (own[row] != cluster)
            nearest[row] = squares[cluster, row] if is_nearer else nearest[row]
            other[row] = cluster if is_nearer else other[row]


@kernel
def _squares_between(means: Floats, own: Ints, other: Ints, squares: Floats) -> None:
    for row in range(len(own)):
        one, two = means[own[row]], means[other[row]]
        for axis in range(len(one)):
            squares[row] += (one[axis] - two[axis]) ** 2
