"""Sectors: a point belongs to the direction, among some hundreds, that it is most aligned with.

In many dimensions, any one plane cuts through most of many clusters. Sectors pass between them, as each
cluster gets directions of its own. Products are taken on bytes, so every CPU gets the same answer.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.byte_product import OFFSET, QUERY_ZERO, STEP, STRIP, TILE, estimate_strip, quantize
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import LANES, aligned, read_only

POINT_LEVELS, DIRECTION_LEVELS = 63.0, 127.0
MOST_DIRECTIONS, POINTS_PER_DIRECTION, STEPS = 512, 16, 6
RUNNERS_UP = 3
# Fewer directions cannot be split evenly, and hold so few clusters that planes pass between them.
LEAST_SPLIT = 24
BATCH_ROWS = 512


class Sectors(NamedTuple):
    """Region r holds the directions from `starts[r]` on, and is to be split into `n_shards[r]` shards."""

    directions: Floats
    starts: Ints
    n_shards: Ints
    scores: Floats  # Each sampled point's alignment with each region, as if it had not been in the sample.


class Directions:
    """Unit vectors, rounded to bytes. Rounding the `vectors` again leaves them as they are."""

    def __init__(self, vectors: Floats) -> None:
        (count, width), n_strips = vectors.shape, -(-len(vectors) // STRIP)
        whole = np.zeros((n_strips * STRIP, -(-width // 4) * 4), np.int8)
        peaks = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-30)
        whole[:count, :width] = np.rint(vectors * (DIRECTION_LEVELS / peaks))
        steps = 1 / np.sqrt(np.maximum(np.square(whole, dtype=np.int32).sum(axis=1), 1))
        self.vectors = whole[:count, :width] * steps[:count, None]
        self._codes = aligned((n_strips, whole.shape[1] // 4, STRIP, 4), np.int8)
        self._codes.view(np.int32)[..., 0] = whole.view(np.int32).reshape(n_strips, STRIP, -1).swapaxes(1, 2)
        self._terms = aligned((n_strips, 4, STRIP), np.float32)
        self._terms[:, STEP] = steps.reshape(n_strips, STRIP)
        self._terms.view(np.int32)[:, OFFSET] = QUERY_ZERO * whole.sum(axis=1).reshape(n_strips, STRIP)

    def heights(self, points: Floats) -> Floats:
        """How far each point reaches along each direction."""
        heights = aligned((-(-len(points) // TILE) * TILE, len(self._codes) * STRIP), np.float32)
        tile = aligned((TILE, -(-points.shape[1] // LANES) * LANES), np.int8)
        origin, factors = np.zeros((1, points.shape[1]), np.float32), np.zeros((TILE, 4), np.float32)
        _multiply(self._codes, self._terms, read_only(points, np.float32), origin, tile, factors, heights)
        return heights[: len(points), : len(self.vectors)]


@kernel
def _multiply(
    codes: Ints, terms: Floats, points: Floats, origin: Floats, tile: Ints, factors: Floats, heights: Floats
) -> None:
    for first in range(0, len(points), TILE):
        for row in range(min(TILE, len(points) - first)):
            _, step = quantize(points, first + row, origin, 0, POINT_LEVELS, float(QUERY_ZERO), tile, row)
            factors[row, 0] = step
        for strip in range(len(codes)):
            estimate_strip(
                codes, terms, strip, tile, factors, heights, first * heights.shape[1] + strip * STRIP
            )


def widest_gaps(points: Floats, radii: Floats) -> Floats:
    """How far below its best a point's height may be in the region of a point within its radius."""
    # A step gains at most its length along one direction, and loses at most as much along another.
    rounding = 0.51 * points.shape[1] ** 0.5 / POINT_LEVELS * (2 * np.abs(points).max(axis=1) + radii)
    return 2 * (radii + rounding)


def region_heights(vectors: Floats, starts: Ints, points: Floats) -> Iterator[tuple[slice, Floats]]:
    """In batches: how far each point reaches along each region's best direction."""
    directions = Directions(vectors)
    for start in range(0, len(points), BATCH_ROWS):
        part = slice(start, start + BATCH_ROWS)
        yield part, np.maximum.reduceat(directions.heights(points[part]), starts, axis=1)


def lengths_of(vectors: Floats) -> Floats:
    return np.sqrt(np.square(vectors).sum(axis=1))  # Not einsum, whose order of sums depends on the CPU.


def fit_sectors(sample: Floats, n_shards: int, leeway: float) -> Sectors:
    """No region gets over `1 + leeway` times its shards' share of the sample, which is in random order."""
    lengths = np.maximum(lengths_of(sample), 1e-30)[:, None]
    directions, scores = _spherical_kmeans(sample / lengths)
    affinities = _affinities(scores)
    sizes = np.bincount(scores.argmax(axis=1), minlength=len(directions))
    order = _chain(affinities, sizes)
    capacity = (1 + leeway) * len(sample) / n_shards
    regions = _regions(affinities[np.ix_(order, order)], sizes[order], 0, len(order), n_shards, capacity)
    starts, counts = np.array(regions).T
    best = np.maximum.reduceat(scores[:, order], starts, axis=1)
    return Sectors(directions[order], starts, counts, best * lengths)


def _spherical_kmeans(units: Floats) -> tuple[Floats, Floats]:
    """The directions, and each point's product with each.

    A point is left out of its own direction. In many dimensions it would otherwise never leave it.
    """
    count, everyone = min(MOST_DIRECTIONS, len(units) // POINTS_PER_DIRECTION), np.arange(len(units))
    scores = Directions(units[:count]).heights(units)
    for _ in range(STEPS):
        _, homes, sizes = np.unique(scores.argmax(axis=1), return_inverse=True, return_counts=True)
        groups = np.split(np.argsort(homes, kind="stable"), np.cumsum(sizes)[:-1])
        sums = np.array([units[group].sum(axis=0) for group in groups])
        directions, lengths = Directions(sums), lengths_of(sums)[homes]
        scores = directions.heights(units)
        with_sum = scores[everyone, homes] * lengths
        scores[everyone, homes] = (with_sum - 1) / np.sqrt(
            np.maximum(lengths * lengths - 2 * with_sum + 1, 1)
        )
    return directions.vectors, scores


def _affinities(scores: Floats) -> Floats:
    """How much each pair of directions competes for the same points."""
    scores, everyone, count = scores.copy(), np.arange(len(scores)), scores.shape[1]
    homes, table = scores.argmax(axis=1), np.zeros(count * count)
    best, rivals = np.maximum(scores[everyone, homes], 1e-3), homes
    for _ in range(RUNNERS_UP):
        scores[everyone, rivals] = 0
        rivals = scores.argmax(axis=1)
        closeness = np.square(np.square(scores[everyone, rivals] / best))
        table += np.bincount(homes * count + rivals, np.rint(1024 * closeness), len(table))
    table = table.reshape(count, count)
    return table + table.T


def _chain(affinities: Floats, sizes: Ints) -> Ints:
    """An order that keeps rivals together: the leaves of their tree by average linkage."""
    chains, masses = [[number] for number in range(len(sizes))], sizes + 1.0
    table = affinities / np.outer(masses, masses)
    np.fill_diagonal(table, -np.inf)
    kept = 0
    for _ in range(len(sizes) - 1):
        kept, gone = divmod(int(table.argmax()), len(sizes))
        total = masses[kept] + masses[gone]
        table[kept] = table[:, kept] = (masses[kept] * table[kept] + masses[gone] * table[gone]) / total
        table[gone] = table[:, gone] = -np.inf
        chains[kept], masses[kept] = chains[kept] + chains[gone], total
    return np.array(chains[kept])


def _regions(
    affinities: Floats, sizes: Ints, start: int, stop: int, n_shards: int, capacity: float
) -> list[tuple[int, int]]:
    """Cut a run of directions where little affinity crosses. Gives each part's start and its shards."""
    if n_shards == 1 or stop - start < LEAST_SPLIT:
        return [(start, n_shards)]
    total, below = sizes[start:stop].sum(), np.cumsum(sizes[start : stop - 1])
    shards = np.rint(below / max(total, 1) * n_shards).clip(1, n_shards - 1)
    loads = np.maximum(below / shards, (total - below) / (n_shards - shards))
    # Later cuts need some of the leeway too.
    most = capacity if n_shards == 2 else (capacity + total / n_shards) / 2
    allowed = np.flatnonzero((loads <= most) & (4 * np.minimum(shards, n_shards - shards) >= n_shards))
    if not len(allowed):
        return [(start, n_shards)]
    later = np.triu(affinities[start:stop, start:stop], 1)
    crossing = np.cumsum(later.sum(axis=1) - later.sum(axis=0))
    best = allowed[crossing[allowed].argmin()]
    cut, left = start + int(best) + 1, int(shards[best])
    return [
        *_regions(affinities, sizes, start, cut, left, capacity),
        *_regions(affinities, sizes, cut, stop, n_shards - left, capacity),
    ]


def crossing_slope(scores: Floats, tails: Ints, heads: Ints, lengths: Floats) -> float:
    """The s that best gives a link of length r odds of exp(-gap / (r s)) to end in a region.

    The gap is how much less its tail is aligned with that region than with its own.
    """
    gaps = (scores[tails].max(axis=1, keepdims=True) - scores[tails]) / np.maximum(lengths, 1e-30)[:, None]
    slopes = 0.003 * np.cumprod(np.full(24, 1.25))
    # Capped, or one link to a stray would outweigh all the others.
    taken = np.minimum(gaps[np.arange(len(tails)), scores[heads].argmax(axis=1)] / slopes[:, None], 8)
    totals = np.exp(-gaps / slopes[:, None, None]).sum(axis=2)
    return float(slopes[np.argmin((taken + np.log(totals)).sum(axis=1))])
