"""Which cells each query scans: query q scans cell c if bit `c % 32` of `visits[c // 32, q]` is set."""

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.byte_product import STRIP
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import LANES, read_only
from peakscale.algorithms.neighbors.block_kernels import LAST_KEY, pair_distance


def visit_all(n_cells: int, n_queries: int) -> Ints:
    return np.full((-(-n_cells // STRIP), n_queries), -1, np.int32)


def visit_one(n_cells: int, chosen: Ints) -> Ints:
    visits = np.zeros((-(-n_cells // STRIP), len(chosen)), np.int32)
    visits[chosen // STRIP, np.arange(len(chosen))] = np.int32(1) << chosen % STRIP
    return visits


def without(visits: Ints, homes: Ints) -> Ints:
    """The visits, changed so that no query scans its home."""
    visits[homes // STRIP, np.arange(len(homes))] &= ~(np.int32(1) << homes % STRIP)
    return visits


def keep_nearest(visits: Ints, points: Floats, centers: Floats, sizes: Ints, budget: float) -> None:
    """Leave each query its nearest cells, up to the one with which they hold `budget` points."""
    if budget < sizes.sum():
        scratch = np.empty(len(centers) + LANES, np.int64)
        _keep_nearest(visits, read_only(points), read_only(centers), sizes, budget, scratch)


def drop_mirrored(visits: Ints, homes: Ints, sizes: Ints) -> None:
    """Where two cells' points visit each other so much that it is less work, let all of one visit the other.

    That is for scans that improve the lists of both sides. Every pair that met still does, and more.
    """
    asked = np.zeros((len(sizes), len(visits) * STRIP), np.int64)
    _count_visits(visits, read_only(homes), asked)
    pairs = asked[:, : len(sizes)] * sizes
    whole = pairs + pairs.T > np.outer(sizes, sizes)
    # The smaller cell's points travel, as each visit has a cost of its own.
    rank = sizes * len(sizes) + np.arange(len(sizes))
    for word, dropped, added in zip(
        visits, _as_bits(whole), _as_bits(whole & (rank[:, None] < rank)), strict=True
    ):
        word &= (~dropped).take(homes)
        word |= added.take(homes)


def _as_bits(table: Ints) -> Ints:
    padded = np.pad(table, ((0, 0), (0, -len(table) % STRIP)))
    return np.packbits(padded, axis=1, bitorder="little").view("<i4").T


@kernel
def _count_visits(visits: Ints, homes: Ints, asked: Ints) -> None:
    for word in range(len(visits)):
        for query in range(len(homes)):
            bits = np.int64(visits[word, query]) & 0xFFFFFFFF
            while bits:
                asked[homes[query], word * STRIP + lanes.lowest_bit(bits)] += 1
                bits &= bits - 1


@kernel
def _keep_nearest(
    visits: Ints, points: Floats, centers: Floats, sizes: Ints, budget: float, keys: Ints
) -> None:
    for query in range(len(points)):
        count = held = 0
        for word in range(len(visits)):
            bits = np.int64(visits[word, query]) & 0xFFFFFFFF
            while bits:
                keys[count] = word * STRIP + lanes.lowest_bit(bits)
                count, held, bits = count + 1, held + sizes[keys[count]], bits & (bits - 1)
        if held <= budget:
            continue
        for place in range(count):
            distance = pair_distance(points, query, centers, keys[place])
            keys[place] |= np.int64(lanes.reinterpret(distance, np.int32)) << 32
        lanes.store(keys, count, lanes.splat(np.int64(LAST_KEY)))
        for word in range(len(visits)):
            visits[word, query] = 0
        held, last = 0, -1
        while held < budget:
            least = lanes.splat(np.int64(LAST_KEY))
            for at in range(0, count, LANES):
                some = lanes.load(keys, at)
                least = lanes.minimum(least, lanes.where(some > last, some, least))
            nearest = lanes.least(least)
            cell, last = nearest & 0xFFFFFFFF, nearest
            visits[cell // STRIP, query] |= 1 << cell % STRIP
            held += sizes[cell]
