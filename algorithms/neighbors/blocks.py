"""Scan blocks of points for near neighbours: bytes rule most points out, and exact distances rank the rest.

A point is coded as its offset from its block's origin, in steps of its own size, and so is each query that
visits the block. Rounding errors thus stay small beside the block, whatever lies elsewhere. An estimate is
lowered by its possible error, so where bytes cannot tell points apart they are all measured exactly.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.neighbors import lanes
from peakscale.algorithms.neighbors.byte_product import (
    LENGTH,
    OFFSET,
    SQUARE,
    STEP,
    STRIP,
    TILE,
    estimate_strip,
)
from peakscale.algorithms.neighbors.lanes import LANES, aligned, read_only
from peakscale.algorithms.neighbors.request import Queries, Targets, as_queries

QUERY_ZERO = 64
# Room for float32 rounding in a sum of squares.
SHRINK = 1 - 2e-5
# A dot product's rounding error, in steps times lengths, that about one pair in a thousand exceeds.
LIKELY_ERROR = 1.5


class Blocks(NamedTuple):
    """Block b holds points `starts[b]` to `starts[b + 1]`, coded in the strips from `strips[b]` on."""

    starts: Ints
    strips: Ints
    origins: Floats
    radii: Floats
    codes: Ints
    terms: Floats


def encode(points: Floats, starts: Ints, origins: Floats) -> Blocks:
    strips = np.concatenate([[0], np.cumsum(-(-np.diff(starts) // STRIP))])
    codes = aligned((strips[-1], -(-points.shape[1] // 4), STRIP, 4), np.int8)
    terms = aligned((strips[-1], 4, STRIP), np.float32)
    terms[:, SQUARE] = np.nan  # Lanes without a point pass no comparison.
    radii = np.zeros(len(origins), np.float32)
    layout = read_only(starts, np.int64), read_only(strips, np.int64), read_only(origins, points.dtype)
    tile = _tile(points)
    _encode(read_only(points), *layout, radii, codes.view(np.int32), terms, tile, tile.view(np.int32))
    return Blocks(*layout, read_only(radii), read_only(codes), read_only(terms))


def visit_all(n_blocks: int, n_queries: int) -> Ints:
    """Visits are bits: query q scans block b if bit `b % 32` of `visits[b // 32, q]` is set."""
    return np.full((-(-n_blocks // STRIP), n_queries), -1, np.int32)


def start_lists(queries: Queries, k: int) -> Ints:
    """Empty lists of keys, widened to whole vectors."""
    lists = aligned((len(queries.limits), -(-k // LANES) * LANES), np.int64)
    lists[:] = queries.limits[:, None]
    return lists


def read_lists(lists: Ints, k: int, targets: Targets) -> tuple[Ints, Floats]:
    ranks = lists[:, :k].astype(np.int32)
    found, distances = targets.by_rank.take(ranks), key_distances(lists[:, :k])
    missing = ranks < 0
    found[missing], distances[missing] = -1, np.inf
    return found, distances


def key_distances(keys: Ints) -> Floats:
    return (keys >> 32).astype(np.int32).view(np.float32)


def scan(
    blocks: Blocks,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    exact: bool,
    peaks: Floats | None = None,
) -> None:
    """Improve each query's list from the blocks that it visits. `peaks` is each block's highest density."""
    error = 1.01 * targets.points.shape[1] ** 0.5 if exact else LIKELY_ERROR
    _run(blocks, targets, queries, visits, lists, k, error, peaks, np.empty((0, 0), np.int32))


def within(blocks: Blocks, targets: Targets, queries: Queries) -> Ints:
    """Bits, laid out as visits are, for the points within about each query's radius. Strips must be full."""
    marks = np.zeros((len(blocks.codes), len(queries.points)), np.int32)
    visits = visit_all(len(blocks.origins), len(queries.points))
    _run(blocks, targets, queries, visits, start_lists(queries, 1), 1, LIKELY_ERROR, None, marks)
    return marks


def rank_candidates(targets: Targets, candidates: Ints, k: int) -> tuple[Ints, Floats]:
    """Each point's list of its k nearest candidates, leaving out -1 and itself."""
    lists = start_lists(as_queries(targets.points), k)
    _rank(targets.points, targets.ranks, read_only(candidates, np.int32), lists)
    return read_lists(lists, k, targets)


def _tile(points: Floats) -> Array:
    return aligned((TILE, -(-points.shape[1] // LANES) * LANES), np.int8)


def _run(
    blocks: Blocks,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    error: float,
    peaks: Floats | None,
    marks: Ints,
) -> None:
    widest = int(np.diff(blocks.strips).max()) * STRIP
    _scan(
        blocks,
        np.empty(0) if peaks is None else peaks,
        targets,
        queries,
        visits,
        lists,
        k,
        error,
        marks,
        np.empty(len(queries.points) + TILE, np.int64),
        _tile(targets.points),
        np.zeros((TILE, 4), np.float32),
        aligned((TILE, widest), np.float32),
        np.empty(widest, np.int64),
    )


@inner_kernel
def _quantize(
    points: Floats, point: int, origins: Floats, block: int, levels: float, zero: float, tile: Ints, row: int
) -> tuple[float, float]:
    """Write an offset as `zero` plus or minus up to `levels` steps; return its squared length and step."""
    width = points.shape[1]
    a, b, whole = point * width, block * width, (width - 1) // LANES * LANES
    ends = lanes.load_first(points, a + whole, width - whole) - lanes.load_first(
        origins, b + whole, width - whole
    )
    last = lanes.convert(ends, np.float32)
    squares, low, high = last * last, last, last
    for at in range(0, whole, LANES):
        offset = lanes.convert(lanes.load(points, a + at) - lanes.load(origins, b + at), np.float32)
        squares = squares + offset * offset
        low, high = lanes.minimum(low, offset), lanes.maximum(high, offset)
    step = max(lanes.greatest(lanes.maximum(high, low * -1)), 1e-30) / levels
    for at in range(0, width, LANES):
        offset = last
        if at < whole:
            offset = lanes.convert(lanes.load(points, a + at) - lanes.load(origins, b + at), np.float32)
        # Adding 1.5 * 2**23 leaves the nearest integer in a float32's lowest bits.
        rounded = lanes.reinterpret(lanes.multiply_add(offset, 1 / step, 12582912 + zero), np.int32)
        lanes.store(tile, row * tile.shape[1] + at, lanes.convert(rounded, np.int8))
    return lanes.total(squares), step


@kernel
def _encode(
    points: Floats,
    starts: Ints,
    strips: Ints,
    origins: Floats,
    radii: Floats,
    words: Ints,
    terms: Floats,
    tile: Ints,
    tile_words: Ints,
) -> None:
    for block in range(len(origins)):
        for i in range(starts[block + 1] - starts[block]):
            strip, lane = strips[block] + i // STRIP, i % STRIP
            square, step = _quantize(points, starts[block] + i, origins, block, 127.0, 0.0, tile, 0)
            sums = lanes.splat(np.int32(0))
            for at in range(0, tile.shape[1], LANES):
                sums = sums + lanes.convert(lanes.load(tile, at), np.int32)
            for group in range(words.shape[1]):
                words[strip, group, lane, 0] = tile_words[0, group]
            terms[strip, SQUARE, lane], terms[strip, STEP, lane] = square * SHRINK, step
            terms[strip, LENGTH, lane] = np.sqrt(square)
            terms[strip, OFFSET, lane] = lanes.reinterpret(
                np.int32(QUERY_ZERO * lanes.total(sums)), np.float32
            )
            radii[block] = max(radii[block], np.sqrt(square))


@inner_kernel
def _first_cut(estimates: Floats, start: int, stop: int, k: int) -> np.float32:
    """A bound under which about k estimates lie. Measuring those first spares most of the others."""
    low, high = lanes.splat(np.float32(np.inf)), lanes.splat(np.float32(-np.inf))
    for at in range(start, stop, LANES):
        values = lanes.load(estimates, at)
        low, high = lanes.minimum(values, low), lanes.maximum(values, high)
    too_few, enough = lanes.least(low), lanes.greatest(high)
    if k == 1:
        return too_few
    for _ in range(10):
        middle, count = np.float32(0.5 * (too_few + enough)), 0
        for at in range(start, stop, LANES):
            count += lanes.count_bits(lanes.bits(lanes.load(estimates, at) <= middle))
        too_few, enough = (too_few, middle) if count > k else (middle, enough)
        if k < count <= k + 3:
            break
    return enough


@inner_kernel
def _distance(first: Floats, i: int, second: Floats, j: int) -> float:
    width = first.shape[1]
    a, b, whole = i * width, j * width, (width - 1) // LANES * LANES
    ends = lanes.load_first(first, a + whole, width - whole) - lanes.load_first(
        second, b + whole, width - whole
    )
    gap = lanes.convert(ends, np.float32)
    squares = gap * gap
    for at in range(0, whole, LANES):
        gap = lanes.convert(lanes.load(first, a + at) - lanes.load(second, b + at), np.float32)
        squares = squares + gap * gap
    return np.sqrt(lanes.total(squares))


@inner_kernel
def _insert(lists: Ints, query: int, distance: float, rank: int) -> None:
    key = np.int64(lanes.reinterpret(distance, np.int32)) << 32 | rank
    before = lanes.splat(np.int64(0))
    for at in range(query * lists.shape[1], (query + 1) * lists.shape[1], LANES):
        held = lanes.load(lists, at)
        lanes.store(lists, at, lanes.minimum(held, lanes.maximum(lanes.shift_up(before, held), key)))
        before = held


@kernel
def _rank(points: Floats, ranks: Ints, candidates: Ints, lists: Ints) -> None:
    for point in range(len(points)):
        for column in range(candidates.shape[1]):
            other = candidates[point, column]
            if other >= 0 and other != point:
                _insert(lists, point, _distance(points, point, points, other), ranks[other])


@kernel
def _scan(
    blocks: Blocks,
    peaks: Floats,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    error: float,
    marks: Ints,
    visitors: Ints,
    tile: Ints,
    factors: Floats,
    estimates: Floats,
    hits: Ints,
) -> None:
    """Serve one block's visitors at a time, while it is cached. The arrays after `marks` are scratch."""
    n_queries, width = queries.points.shape
    for block in range(len(blocks.origins)):
        first_strip, n_strips = blocks.strips[block], blocks.strips[block + 1] - blocks.strips[block]
        n_visitors = 0
        for at in range(0, n_queries if n_strips else 0, LANES):
            words = lanes.load_first(visits, block // STRIP * n_queries + at, n_queries - at)
            wanted = lanes.bits(words & (1 << block % STRIP) != 0)
            while wanted:
                query = at + lanes.lowest_bit(wanted)
                wanted &= wanted - 1
                visitors[n_visitors] = query
                n_visitors += not len(peaks) or queries.density[query] <= peaks[block]
        n_rows = 0
        for visitor in range(n_visitors):
            query, ahead = visitors[visitor], visitors[min(visitor + 4, n_visitors - 1)]
            for at in range(0, min(width, 512), LANES):
                lanes.prefetch(queries.points, ahead * width + at)
            lanes.prefetch(lists, ahead * lists.shape[1] + k - 1)
            square, step = _quantize(
                queries.points, query, blocks.origins, block, 63.0, float(QUERY_ZERO), tile, n_rows
            )
            length = np.sqrt(square)
            worst = lanes.reinterpret(np.int32(lists[query, k - 1] >> 32), np.float32)
            if length * SHRINK <= worst + blocks.radii[block]:
                factors[n_rows, 0], factors[n_rows, 1] = -2 * step, -error * (length + step * error / 2)
                factors[n_rows, 2], factors[n_rows, 3] = -error * step, square * SHRINK
                visitors[n_rows] = query
                n_rows += 1
            if n_rows < TILE and (visitor + 1 < n_visitors or not n_rows):
                continue
            for strip in range(n_strips):
                estimate_strip(
                    blocks.codes, blocks.terms, first_strip + strip, tile, factors, estimates, strip * STRIP
                )
            for row in range(n_rows):
                query, start = visitors[row], row * estimates.shape[1]
                done = np.float32(-np.inf)
                while True:
                    worst = lanes.reinterpret(np.int32(lists[query, k - 1] >> 32), np.float32)
                    limit = cut = np.float32(worst * worst / SHRINK + 1e-36 - factors[row, 3])
                    if done == -np.inf and limit == np.inf and not len(marks):
                        cut = _first_cut(estimates, start, start + n_strips * STRIP, k)
                    n_hits = 0
                    for strip in range(n_strips):
                        low = lanes.load(estimates, start + strip * STRIP)
                        high = lanes.load(estimates, start + strip * STRIP + LANES)
                        near = lanes.bits((low <= cut) & (low > done))
                        near |= lanes.bits((high <= cut) & (high > done)) << LANES
                        if len(marks):
                            marks[first_strip + strip, query] = near
                            continue
                        while near:
                            hits[n_hits] = strip * STRIP + lanes.lowest_bit(near)
                            lanes.prefetch(targets.points, (blocks.starts[block] + hits[n_hits]) * width)
                            n_hits, near = n_hits + 1, near & (near - 1)
                    for hit in range(n_hits):
                        point = blocks.starts[block] + hits[hit]
                        if estimates[row, hits[hit]] > limit or targets.rows[point] == queries.rows[query]:
                            continue
                        if len(peaks) and not (
                            targets.density[point] > queries.density[query]
                            or (
                                targets.density[point] == queries.density[query]
                                and targets.rows[point] < queries.rows[query]
                            )
                        ):
                            continue
                        distance = _distance(queries.points, query, targets.points, point)
                        _insert(lists, query, distance, targets.ranks[point])
                        if n_hits > k + 3:
                            worst = lanes.reinterpret(np.int32(lists[query, k - 1] >> 32), np.float32)
                            limit = np.float32(worst * worst / SHRINK + 1e-36 - factors[row, 3])
                    if not cut < limit:
                        break
                    done = cut
            n_rows = 0
