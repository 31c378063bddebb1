"""Near copies: rows that lie far closer to each other than chance would put them.

A clump of copies is either shorter than a neighbour list, and shows as a jump within it, or fills it.
"""

import math
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.dimension import LEAST_DISTANCE
from peakscale.algorithms.geometry.intervals import ties_in
from peakscale.algorithms.kernel import kernel

SCALE_PLACE = 3  # The usual spacing is that of the fourth neighbour, so every row may come four times.
SCALE_QUANTILE = 0.75
WIDEST = 0.3  # Of the usual spacing. In few dimensions chance puts rows that close, and so the bar is lower:
CROWDING = 0.003  # the ball of copies holds at most this share of the usual ball's volume.
CHANCE = 1e-4  # Of a jump in one list.
LEAST_JUMP = 0.35
SURE_JUMP = 0.003  # So great a jump marks copies even if most rows are such.
SPARSE_NODES, SPARSE_PLACE = 256, 12
ROUNDED_TIES = 0.1
ELBOW_ROOM = 1.5
LARGE_CLUMP = 32  # A larger clump must be tighter, or it is a dense cluster.


class CopyScale(NamedTuple):
    radius: float  # Rows farther apart are not copies.
    clump_width: float  # The bar for a clump of LARGE_CLUMP rows.
    dimension: float
    n_nodes: int


def copy_scale(distances: Floats, points: Floats, n_nodes: int) -> CopyScale:
    """From a sample of the nodes, in random order, and of their lists."""
    spacings = np.sort(distances[:, SCALE_PLACE])
    spacing = float(np.nan_to_num(spacings[int(SCALE_QUANTILE * len(spacings))], posinf=0))
    dimension = _outer_dimension(distances, points.shape[1])
    least = SURE_JUMP * _sparse_spacing(points[:SPARSE_NODES], n_nodes)
    radius = max(spacing * min(WIDEST, CROWDING ** (1 / dimension)), least)
    if (is_tied := ties_in(distances)).mean() > ROUNDED_TIES:  # Rows that are a whole step apart differ.
        radius = min(radius, 0.9 * float(distances[:, 1:][is_tied].min()))
    return CopyScale(radius, max(WIDEST * spacing, least), dimension, n_nodes)


def _outer_dimension(distances: Floats, width: int) -> float:
    """From the far part of each list, which a few copies do not reach."""
    outer = distances[np.isfinite(distances[:, -1]), SCALE_PLACE + 1 :] + np.float32(LEAST_DISTANCE)
    places = np.arange(SCALE_PLACE + 2, distances.shape[1])
    expected = len(outer) * np.sum((places - SCALE_PLACE - 1) / places)
    return float(np.clip(expected / max(np.log(outer[:, -1:] / outer).sum(), 1e-9), 1, width))


def _sparse_spacing(sample: Floats, n_nodes: int) -> float:
    """The spacing that so many rows would have if none were a copy, from a sample too thin to hold many."""
    k = SPARSE_PLACE
    if len(sample) <= 4 * k:
        return 0.0
    offsets = sample.astype(np.float64)
    squares = np.einsum("ij,ij->i", offsets, offsets)
    pairs = squares[:, None] - 2 * offsets @ offsets.T + squares
    nearest = np.sqrt(np.maximum(np.partition(pairs, (k, 2 * k), axis=1)[:, (k, 2 * k)], 0))
    near, far = np.median(nearest, axis=0)
    if not 0 < near < far:
        return 0.0
    return float(near * (len(sample) / (k * n_nodes)) ** min(math.log2(far / near), 1))


def listed_originals(
    lists: Ints, distances: Floats, rows: RowIds, scale: CopyScale, k: int
) -> tuple[Ints, Bools]:
    """The place in each node's list of the nearest earlier row that it copies, or -1; and the nodes whose
    whole list is copies, all of them later. `rows` is by slot.
    """
    # Were the rows spread evenly, m of them would lie within t of the list's end at odds of C(k, m) t^(m D).
    counts = np.arange(1, k + 1)
    odds = np.array([math.comb(k, count) for count in counts], np.float64)
    shares = np.minimum((CHANCE / odds) ** (1 / (counts * scale.dimension)), LEAST_JUMP)
    sure_jump = min(SURE_JUMP, CHANCE ** (1 / scale.dimension))
    places, crowded = np.full(len(lists), -1, np.int32), np.zeros(len(lists), np.bool_)
    _find_originals(lists, distances, rows, scale.radius, shares, sure_jump, places, crowded)
    return places, crowded


@kernel
def _find_originals(
    lists: Ints,
    distances: Floats,
    rows: RowIds,
    radius: float,
    shares: Floats,
    sure_jump: float,
    places: Ints,
    crowded: Bools,
) -> None:
    for node in range(len(lists)):
        length = len(shares)
        while length and lists[node, length - 1] < 0:
            length -= 1
        if length < 2:
            continue
        end, copies = distances[node, length - 1], 0
        for place in range(length - 1):
            distance = distances[node, place]
            is_near = distance < radius and distance < shares[place] * end
            if is_near or distance < sure_jump * distances[node, place + 1]:
                copies = place + 1
        if end < radius:
            copies = length
        for place in range(copies):
            if rows[lists[node, place]] < rows[node]:
                places[node] = place
                break
        crowded[node] = copies == length and places[node] < 0


def bystanders(
    lists: Ints, distances: Floats, roots: RowIds, ids: RowIds, scale: CopyScale
) -> tuple[Ints, Ints]:
    """The nodes that lie close to a clump of others, and where in their lists that clump starts.

    `roots` and `ids` are by slot.
    """
    close = np.flatnonzero(distances[:, 0] < ELBOW_ROOM * scale.radius)
    listed = lists[close]
    is_copy = (roots[listed] != ids[listed]) & (roots[listed] != roots[close, None])
    is_copy &= distances[close] < ELBOW_ROOM * scale.radius
    seen = is_copy.any(axis=1)
    return close[seen], is_copy[seen].argmax(axis=1)


def clump_widths(sizes: Floats, sums: Floats, squares: Floats) -> Floats:
    """The usual distance between two rows, from the summed offsets from any point, and their squares."""
    scatter = squares - np.einsum("ij,ij->i", sums, sums) / sizes
    return np.sqrt(2 * np.maximum(scatter, 0) / np.maximum(sizes - 1, 1))


def is_clump(sizes: Floats, widths: Floats, n_bystanders: Floats, scale: CopyScale, k: int) -> Bools:
    """Whether so many rows are copies, and not part of a dense region. What fits in a list was judged there.

    `n_bystanders` counts the other rows within ELBOW_ROOM widths.
    """
    widest = np.minimum(scale.radius, scale.clump_width * np.sqrt(LARGE_CLUMP / sizes))
    is_the_data = (sizes <= k) & (2 * sizes > scale.n_nodes)  # Its lists jump to a wild row, not to its like.
    return ((widths <= widest) | (sizes <= k // 2)) & (2 * n_bystanders <= sizes) & ~is_the_data
