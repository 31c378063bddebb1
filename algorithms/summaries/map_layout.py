"""Lays a few thousand points out in the plane, so that neighbours stay neighbours.

Neighbours attract and random pairs repel, as in LargeVis and UMAP, starting from the principal components.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.geometry.axes import principal_axes
from peakscale.algorithms.kernel import kernel, vector_kernel

COMPONENTS = 48
NEIGHBORS = 10
EPOCHS = 320
PULLS = 2  # Per point and epoch, as are the pushes.
PUSHES = 8
BLOCK_ROWS = 256


class MapLayout(NamedTuple):
    """The points' positions, and the mean and axes with which `add_to_layout` places more."""

    positions: Floats
    mean: Floats
    axes: Floats


def lay_out(points: Floats, seed: int) -> MapLayout:
    rng = np.random.default_rng(seed)
    mean = points.mean(axis=0, dtype=np.float64)
    axes = _map_axes(_centered(points, mean), rng)
    reduced = _centered(points, mean) @ axes
    # Ranks, so that an outlier cannot squeeze the rest into one spot.
    positions = np.argsort(np.argsort(reduced[:, :2], axis=0), axis=0) * (10 / len(points))
    return MapLayout(_settled(positions, _nearest(reduced, reduced, 0), rng), mean, axes)


def add_to_layout(layout: MapLayout, laid: Floats, added: Floats, seed: int) -> Floats:
    """Positions for `added`, among the points `laid`, which stay where `lay_out` put them."""
    if not len(added):
        return np.empty((0, 2), np.float32)
    rng = np.random.default_rng(seed)
    reduced, first = _centered(np.concatenate([laid, added]), layout.mean) @ layout.axes, len(laid)
    anchors = _nearest(reduced[first:], reduced[:first], first)[:, 0]
    start = layout.positions[anchors] + rng.normal(0, 0.1, (len(added), 2))
    positions = np.concatenate([layout.positions, start])
    return _settled(positions, _nearest(reduced[first:], reduced, first), rng)[first:]


def _centered(points: Floats, mean: Floats) -> Floats:
    return (points - mean.astype(points.dtype)).astype(np.float32, copy=False)


def _map_axes(centered: Floats, rng: np.random.Generator) -> Floats:
    """The principal components, widest first."""
    lengths = np.sqrt(np.einsum("ij,ij->i", centered, centered))
    usual = max(np.sort(lengths)[len(lengths) * 9 // 10], np.float32(1e-15))
    centered = centered / np.maximum(lengths, usual)[:, None]  # Or else a few outliers would set the axes.
    basis = principal_axes(centered, COMPONENTS, rng)
    reduced = centered @ basis
    return basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, ::-1]


def _nearest(queries: Floats, targets: Floats, first: int) -> Ints:
    """Each query's nearest targets, but for the one `first` places on: that is the query itself."""
    others = len(targets) - (first < len(targets))
    found = np.zeros((len(queries), min(NEIGHBORS, others)), np.int32)
    # With this extra column, one product gives the squared distance, less a constant per query.
    left = np.column_stack([-2 * queries, np.ones(len(queries), np.float32)])
    right = np.column_stack([targets, np.einsum("ij,ij->i", targets, targets)])
    for start in range(0, len(queries) if others else 0, BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        _keep_smallest(left[block] @ right.T, first + start, np.empty(NEIGHBORS, np.float32), found[block])
    return found


@kernel
def _keep_smallest(scores: Floats, first: int, held: Floats, found: Ints) -> None:
    last = found.shape[1] - 1
    for row in range(scores.shape[0]):
        for place in range(last + 1):
            held[place] = np.inf
        worst = held[last]
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score < worst and column != first + row:
                place = last
                while place > 0 and held[place - 1] > score:
                    held[place], found[row, place] = held[place - 1], found[row, place - 1]
                    place -= 1
                held[place], found[row, place] = score, column
                worst = held[last]


def _settled(positions: Floats, neighbors: Ints, rng: np.random.Generator) -> Floats:
    """Only the last points move: those that `neighbors` has lists for."""
    if not neighbors.size:
        return positions.astype(np.float32)
    x, y = np.array(positions.T, np.float32, order="C")
    _settle(x, y, neighbors, np.uint64(rng.integers(1 << 62)))
    return np.column_stack([x, y])


@vector_kernel
def _settle(x: Floats, y: Floats, neighbors: Ints, state: np.uint64) -> None:
    first = len(x) - len(neighbors)
    for epoch in range(EPOCHS):
        rate = 1 - epoch / EPOCHS
        # Weak at first, so that the parts of one cluster can pass through others to find each other.
        push = rate * min(1.0, 0.02 + (2 * epoch / EPOCHS) ** 3)
        for point in range(first, len(x)):
            step_x = step_y = 0.0
            for draw in range(PULLS + PUSHES):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                chance = np.int64(state >> np.uint64(40))
                if draw < PULLS:  # Squaring the chance favours the nearest.
                    other = neighbors[point - first, (chance * chance * neighbors.shape[1]) >> 48]
                else:
                    other = (chance * len(x)) >> 24
                gap_x, gap_y = x[other] - x[point], y[other] - y[point]
                square = gap_x * gap_x + gap_y * gap_y
                if draw < PULLS:
                    force = rate * 0.5 / (1 + 0.25 * square)
                    if other >= first:
                        x[other] -= force * gap_x
                        y[other] -= force * gap_y
                else:
                    force = -1.5 * push / ((0.1 + square) * (1 + square))
                step_x += force * gap_x
                step_y += force * gap_y
            x[point] += step_x
            y[point] += step_y
