"""Find a plane that splits a sample in a wanted ratio and cuts few links between neighbours.

BLAS rounds differently on each CPU, and a plane that differs in its last bit can put a row in another shard.
So the work is in double precision, and whatever is compared or returned is first rounded to fewer digits.
"""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.geometry.axes import principal_axes

MAX_POINTS, MAX_AXES, N_LINKS = 2000, 32, 5
N_CANDIDATES = 48
TILE_ROWS = 48  # Their distances to all the points stay cached.
GRID = 2.0**22  # Products of points on it are exact, whatever the order of their sums.


def best_plane(
    sample: Floats, members: Ints, n_shards: int, slack: float, rng: np.random.Generator
) -> tuple[Floats, float, int, float]:
    """A unit normal, the slope of links along it, and the shards and share of the points that go below.

    Neither side's shards get more than `slack` times an even share.
    """
    points = sample[rng.choice(members, min(len(members), MAX_POINTS), replace=False)].astype(np.float64)
    points = points - np.median(points[:101], axis=0)
    # Far outliers are drawn in, or they alone would choose the axes.
    lengths = np.linalg.norm(points, axis=1)
    typical = np.median(lengths) or lengths.max() or 1
    points /= np.maximum(lengths / 4, typical)[:, None]
    points -= points.mean(axis=0)
    axes = principal_axes(points, min(MAX_AXES, max(3, len(points) // 16)), rng)
    projected = _on_grid(points @ axes)
    tails, heads = _links(projected)
    directions = _smooth_directions(projected, projected[heads] - projected[tails], rng)

    below, shares = _allowed_splits(n_shards, slack, len(points))
    heights = (directions.T @ projected.T).astype(np.float32)
    cuts = _cut_links(heights, tails, heads)[:, np.rint(shares * len(points)).astype(int)]
    # An uneven split cuts fewer links, but leaves more splitting to do.
    progress = -(shares * np.log(shares) + (1 - shares) * np.log(1 - shares))
    direction, split = np.unravel_index(np.argmin(((cuts + 1) / progress).astype(np.float32)), cuts.shape)
    normal = axes @ directions[:, direction]
    normal = _on_grid(normal / np.linalg.norm(normal))
    normal /= np.linalg.norm(normal)
    return normal, _slope(points, tails, heads, normal, shares[split]), int(below[split]), shares[split]


def _on_grid(values: Floats) -> Floats:
    return np.rint(values * GRID) / GRID


def _links(points: Floats) -> tuple[Ints, Ints]:
    everyone, doubled, lengths = np.arange(len(points)), -2 * points.T, (points * points).sum(axis=1)
    heads = np.empty((min(N_LINKS, len(points) - 1), len(points)), np.int64)
    for start in range(0, len(points), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        scores, taken = points[tile] @ doubled, everyone[tile]
        scores += lengths
        for nearest in heads:
            scores[np.arange(len(scores)), taken] = np.inf
            nearest[tile] = taken = scores.argmin(axis=1)
    return np.tile(everyone, len(heads)), heads.ravel()


def _smooth_directions(points: Floats, links: Floats, rng: np.random.Generator) -> Floats:
    """Directions along which the points spread widely and links are short."""
    within = links.T @ links / len(links)
    within += np.eye(len(within)) * (0.1 * np.trace(within) / len(within) + 1e-12)
    whiten = np.linalg.inv(np.linalg.cholesky(within)).T
    spreads, vectors = np.linalg.eigh(whiten.T @ (points.T @ points) @ whiten)
    best = whiten @ vectors[:, ::-1][:, :6]
    mixtures = rng.standard_normal((best.shape[1], N_CANDIDATES))
    spreads[spreads < 1e-9 * spreads[-1]] = 0  # Along those directions lies only rounding error.
    mixtures *= spreads[::-1][:6, None].clip(0) ** 0.5
    return np.hstack([best[:, :2], best @ mixtures])


def _allowed_splits(n_shards: int, slack: float, n_points: int) -> tuple[Ints, Floats]:
    below = np.unique(np.linspace(0.3 * n_shards, 0.7 * n_shards, 9).round().clip(1, n_shards - 1)).astype(
        int
    )
    room = (slack - 1) * np.minimum(below, n_shards - below)
    shares = (below[:, None] + room[:, None] * np.linspace(-1, 1, 5)) / n_shards
    return np.repeat(below, 5), shares.ravel().clip(0.1, 0.9)


def _cut_links(heights: Floats, tails: Ints, heads: Ints) -> Floats:
    """For each row of heights, the links cut with 0, 1, ... points below, averaged over nearby cuts."""
    n = heights.shape[1]
    cuts = np.empty((len(heights), n + 1))
    ranks, window = np.empty(n, np.int64), np.ones(n // 50 * 2 + 1)
    for row, order in enumerate(np.argsort(heights, axis=1, kind="stable")):
        ranks[order] = np.arange(1, n + 1)
        a, b = ranks[tails], ranks[heads]
        changes = np.bincount(np.minimum(a, b), minlength=n + 1) - np.bincount(
            np.maximum(a, b), minlength=n + 1
        )
        cuts[row] = np.convolve(np.cumsum(changes), window, "same") / len(window)
    return cuts


def _slope(points: Floats, tails: Ints, heads: Ints, normal: Floats, share: float) -> float:
    """The s for which a link of length r, from a height h, crosses the plane at odds of exp(-|h| / (r s))."""
    heights = (points * normal).sum(axis=1)
    heights -= np.quantile(heights, share)
    near = np.argsort(np.abs(heights), kind="stable")[: max(len(points) // 2, 200)]
    links = np.flatnonzero(np.isin(tails, near))[:: 1 + len(tails) // 5000]
    tails, heads = tails[links], heads[links]
    lengths = np.sqrt(np.maximum(((points[heads] - points[tails]) ** 2).sum(axis=1), 1e-30))
    # A plane through a gap shows few crossings to learn from; the links' rise still tells what to expect.
    rises = (heights[heads] - heights[tails]) / lengths
    slopes = max(np.sqrt(np.mean(rises**2)) / 1.7, 0.01) * _on_grid(np.geomspace(1, 8, 16))
    odds = np.abs(heights[tails]) / lengths / slopes[:, None]
    crossed = heights[tails] * heights[heads] < 0
    return float(slopes[np.argmin(np.logaddexp(0, np.where(crossed, odds, -odds)).sum(axis=1))])
