"""The compiled steps of `blocks`: coding points as bytes, and scanning them."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.byte_product import (
    LENGTH,
    OFFSET,
    QUERY_ZERO,
    SQUARE,
    STEP,
    STRIP,
    TILE,
    estimate_strip,
    quantize,
)
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import LANES
from peakscale.algorithms.neighbors.request import Queries, Targets

LAST_KEY = 2**63 - 1
# Room for float32 rounding in a sum of squares.
SHRINK = 1 - 2e-5


class CodedBlocks(NamedTuple):
    """Block b holds points `starts[b]` to `starts[b + 1]`, coded in the strips from `strips[b]` on."""

    starts: Ints
    strips: Ints
    origins: Floats
    radii: Floats
    codes: Ints
    terms: Floats


class Replies(NamedTuple):
    """The stored points' own lists, which take in the queries that they meet, each under its rank."""

    lists: Ints
    ranks: Ints


@inner_kernel
def fetch_row(points: Floats, point: int) -> None:
    width = points.shape[1]
    for at in range(0, min(width, 512), LANES):
        lanes.prefetch(points, point * width + at)
    lanes.prefetch(points, (point + 1) * width - 1)  # A row seldom starts on a cache line.


@kernel
def encode_blocks(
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
            square, step = quantize(points, starts[block] + i, origins, block, 127.0, 0.0, tile, 0)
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
def pair_distance(first: Floats, i: int, second: Floats, j: int) -> float:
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
def insert(lists: Ints, query: int, distance: float, rank: int) -> None:
    key = np.int64(lanes.reinterpret(distance, np.int32)) << 32 | rank
    before, repeated = lanes.splat(np.int64(0)), 0
    for at in range(query * lists.shape[1], (query + 1) * lists.shape[1], LANES):
        held = lanes.load(lists, at)
        repeated |= lanes.bits(held == key)  # A pair may meet twice, once as each side's query.
        fresh = key | -np.int64(repeated != 0) & LAST_KEY
        lanes.store(lists, at, lanes.minimum(held, lanes.maximum(lanes.shift_up(before, held), fresh)))
        before = held


@kernel
def rank_lists(points: Floats, ranks: Ints, candidates: Ints, lists: Ints) -> None:
    for point in range(len(points)):
        for column in range(candidates.shape[1]):
            other = candidates[point, column]
            if other >= 0 and other != point:
                insert(lists, point, pair_distance(points, point, points, other), ranks[other])


@inner_kernel
def _list_visitors(visits: Ints, block: int, peaks: Floats, density: Floats, visitors: Ints) -> int:
    count, n_queries = 0, visits.shape[1]
    for at in range(0, n_queries, LANES):
        words = lanes.load_first(visits, block // STRIP * n_queries + at, n_queries - at)
        wanted = lanes.bits(words & (1 << block % STRIP) != 0)
        while wanted:
            visitors[count] = at + lanes.lowest_bit(wanted)
            count += not len(peaks) or density[visitors[count]] <= peaks[block]
            wanted &= wanted - 1
    return count


@inner_kernel
def _limit(lists: Ints, query: int, k: int, square: float) -> np.float32:
    """The highest estimate that may still enter a list. Estimates leave out the query's own square."""
    worst = lanes.reinterpret(np.int32(lists[query, k - 1] >> 32), np.float32)
    return np.float32(worst * worst / SHRINK + 1e-36 - square)


@inner_kernel
def _between(estimates: Floats, at: int, above: np.float32, most: np.float32) -> int:
    """A bit for each of a strip's estimates that lies in (above, most]."""
    low, high = lanes.load(estimates, at), lanes.load(estimates, at + LANES)
    return lanes.bits((low <= most) & (low > above)) | lanes.bits((high <= most) & (high > above)) << LANES


@inner_kernel
def _within_limits(estimates: Floats, at: int, square: np.float32, limits: Floats, first: int) -> int:
    """A bit for each of a strip's points whose own list the query may enter."""
    low = lanes.load(estimates, at) + square <= lanes.load(limits, first)
    high = lanes.load(estimates, at + LANES) + square <= lanes.load(limits, first + LANES)
    return lanes.bits(low) | lanes.bits(high) << LANES


@kernel
def scan_blocks(
    blocks: CodedBlocks,
    peaks: Floats,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    error: float,
    replies: Replies,
    marks: Ints,
    visitors: Ints,
    tile: Ints,
    factors: Floats,
    estimates: Floats,
    near_strips: Ints,
    n_near: Ints,
    hits: Ints,
    limits: Floats,
) -> None:
    """Serve one block's visitors at a time, while it is cached. The arrays after `marks` are scratch."""
    width, rows, density = queries.points.shape[1], targets.rows, targets.density
    theirs, mutual = replies.lists, len(replies.lists) > 0
    for block in range(len(blocks.origins)):
        first_strip, n_strips = blocks.strips[block], blocks.strips[block + 1] - blocks.strips[block]
        n_visitors = _list_visitors(visits, block, peaks, queries.density, visitors) if n_strips else 0
        n_rows, first_point = 0, blocks.starts[block]
        for point in range(first_point, blocks.starts[block + 1] if mutual and n_visitors else 0):
            limits[point - first_point] = _limit(theirs, point, k, 0.0)
        for visitor in range(n_visitors):
            query, ahead = visitors[visitor], visitors[min(visitor + TILE, n_visitors - 1)]
            fetch_row(queries.points, ahead)
            lanes.prefetch(lists, ahead * lists.shape[1] + k - 1)
            square, step = quantize(
                queries.points, query, blocks.origins, block, 63.0, float(QUERY_ZERO), tile, n_rows
            )
            length = np.sqrt(square)
            if length * SHRINK <= np.sqrt(_limit(lists, query, k, 0.0)) + blocks.radii[block]:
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
                query, start, count = visitors[row], row * estimates.shape[1], 0
                done, limit = np.float32(-np.inf), _limit(lists, query, k, float(factors[row, 3]))
                for at in range(0, n_strips * STRIP, STRIP):
                    near = _between(estimates, start + at, done, limit)
                    if len(marks):
                        marks[first_strip + at // STRIP, query] = near
                        continue
                    if mutual:
                        near |= _within_limits(estimates, start + at, factors[row, 3], limits, at)
                    near_strips[row, count] = at << STRIP | near
                    count += near != 0  # No branch: it would be a coin toss.
                n_near[row] = count
                # Few points are near, and those are seldom cached: fetch the whole tile's at once.
                for strip in range(count if mutual else 0):
                    point = first_point + (near_strips[row, strip] >> STRIP)
                    point += lanes.lowest_bit(near_strips[row, strip])
                    fetch_row(targets.points, point)
                    fetch_row(theirs, point)
                    lanes.prefetch(lists, query * lists.shape[1])
            for row in range(n_rows):
                if not n_near[row]:
                    continue
                query, start, square = visitors[row], row * estimates.shape[1], float(factors[row, 3])
                done = np.float32(-np.inf)
                limit = cut = _limit(lists, query, k, square)
                if limit == np.inf:
                    cut = _first_cut(estimates, start, start + n_strips * STRIP, k)
                while done < cut:
                    n_hits = 0
                    for strip in range(n_near[row]):
                        at = near_strips[row, strip] >> STRIP
                        near = _between(estimates, start + at, done, cut)
                        if mutual:
                            near |= _within_limits(estimates, start + at, factors[row, 3], limits, at)
                        while near:
                            hits[n_hits] = at + lanes.lowest_bit(near)
                            lanes.prefetch(targets.points, (first_point + hits[n_hits]) * width)
                            n_hits, near = n_hits + 1, near & (near - 1)
                    for hit in range(n_hits):
                        point = first_point + hits[hit]
                        if mutual:
                            distance = pair_distance(queries.points, query, targets.points, point)
                            insert(lists, query, distance, targets.ranks[point])
                            insert(theirs, point, distance, replies.ranks[query])
                            limits[hits[hit]] = _limit(theirs, point, k, 0.0)
                            continue
                        counts = rows[point] != queries.rows[query]
                        if len(peaks):
                            counts = density[point] > queries.density[query] or (
                                density[point] == queries.density[query] and rows[point] < queries.rows[query]
                            )
                        if counts and estimates[row, hits[hit]] <= limit:
                            distance = pair_distance(queries.points, query, targets.points, point)
                            insert(lists, query, distance, targets.ranks[point])
                            if n_hits > k + 3:  # Among few hits, waiting for the new limit costs more.
                                limit = _limit(lists, query, k, square)
                    limit = _limit(lists, query, k, square)
                    done, cut = cut, limit
            n_rows = 0
