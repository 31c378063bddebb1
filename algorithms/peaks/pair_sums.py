"""Sums of a distance kernel over all pairs of some points and a bounded set of sources.

Packets of 16 points, one to a lane, meet the sources a tile at a time and always in the same order, so a
point's sum does not depend on which points came with it. A tile whose box is out of reach is skipped.

Where points have scales s, the distance d gives way to the self-tuned sqrt(1 - exp(-d^2 / (s_i s_j))) d.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel, vector_kernel
from peakscale.algorithms.lanes import LANES, aligned, read_only

TILE = 64
CUTOFF, GAUSSIAN, NEAREST = range(3)
LAST_EXPONENT = 700.0  # exp(-x) is a normal double up to here.
NEAR_EXPONENT = 42.0  # Terms beyond it, under 1e-18, only matter to sums under FAINT_SUM.
FAINT_SUM = 1e-3
# 2^x on [-1/2, 1/2], highest power first.
_SERIES = tuple(Chebyshev.interpolate(np.exp2, 8, (-0.5, 0.5)).convert(kind=Polynomial).coef[::-1])
_ROUNDER = 1.5 * 2**52  # Adding it leaves the nearest integer in a double's low bits.


class Tagged(NamedTuple):
    """Points with the whole number that decides which pairs count. `scales` may be empty."""

    points: Floats
    tags: Ints
    scales: Floats

    def take(self, chosen: Ints | slice) -> Tagged:
        return Tagged(*(field[chosen] if len(field) else field for field in self))


def tagged(points: Floats, tags: Ints, scales: Floats | None = None) -> Tagged:
    return Tagged(points, tags, np.empty(0) if scales is None else scales)


def tile_order(points: Floats) -> Ints:
    """An order of the sources in which each tile is compact."""
    order, spans = np.arange(len(points)), [(0, len(points))]
    while spans:
        start, stop = spans.pop()
        if stop - start > TILE:
            part, middle = order[start:stop], -(-(stop - start) // (2 * TILE)) * TILE
            axis = np.ptp(points[part[:: 1 + len(part) // 32]], axis=0).argmax()
            part[:] = part[np.argpartition(points[part, axis], middle)]
            spans += [(start, start + middle), (start + middle, stop)]
    return order


def weight_within(queries: Tagged, sources: Tagged, weights: Floats, radius: float) -> Floats:
    """The weight of the sources of another tag that are nearer than `radius`."""
    # A pair at the radius is outside, however its distance was rounded: on a grid there are many.
    margin = 1e-10 if queries.points.dtype == np.float64 else 1e-6
    return _scan(queries, sources, weights, CUTOFF, radius * radius * (1 - margin), 0.0)


def gaussian_sums(
    queries: Tagged, sources: Tagged, weights: Floats, radius: float, near: Floats | None = None
) -> Floats:
    """The sum of weight x exp(-(d / radius)^2) over the sources of another tag.

    `near` is the queries' total over `gaussian_stripe`, where that is known.
    """
    square = _square(radius)
    sums = (
        _scan(queries, sources, weights, GAUSSIAN, NEAR_EXPONENT * square, 1 / square)
        if near is None
        else near.copy()
    )
    faint = np.flatnonzero(sums < FAINT_SUM)
    sums[faint] = _scan(queries.take(faint), sources, weights, GAUSSIAN, LAST_EXPONENT * square, 1 / square)
    return sums


def gaussian_stripe(sources: Tagged, weights: Floats, radius: float, stripe: int, stripes: int) -> Floats:
    """One of several parts that add up to the sources' own near sums. Each pair is measured only once."""
    square = _square(radius)
    return _scan(sources, sources, weights, GAUSSIAN, NEAR_EXPONENT * square, 1 / square, stripe, stripes)


def _square(radius: float) -> float:
    return max(radius * radius, 1e-300)


def nearest_lower(queries: Tagged, sources: Tagged) -> Floats:
    """The distance to the nearest source of a lower tag; infinite if there is none."""
    return np.sqrt(_scan(queries, sources, np.ones(len(sources.tags)), NEAREST, np.inf, 0.0))


def self_tuned(distances: Floats, scale_products: Floats) -> Floats:
    return distances * np.sqrt(-np.expm1(-np.square(distances, dtype=np.float64) / (scale_products + 1e-200)))


def pair_quantile(sample: Tagged, weights: Floats, share: float) -> float:
    """The least distance that `share` of the weighted pairs of different points are within."""
    count = len(weights)
    if count < 2:
        return 0.0
    distances = np.empty(count * (count - 1) // 2)
    _pair_distances(read_only(sample.points), distances)

    def products(values: Floats) -> Floats:
        return np.concatenate([values[:later] * values[later] for later in range(count)])

    if len(sample.scales):
        distances = self_tuned(distances, products(sample.scales))
    if np.ptp(weights) == 0:
        place = max(int(np.ceil(share * len(distances))) - 1, 0)
        return float(np.partition(distances, place)[place])
    order = np.argsort(distances)
    within = np.cumsum(products(weights)[order])
    return float(distances[order[np.searchsorted(within, share * within[-1])]])


@vector_kernel
def _pair_distances(points: Floats, distances: Floats) -> None:
    pair = 0
    for later in range(len(points)):
        for earlier in range(later):
            square = 0.0
            for axis in range(points.shape[1]):
                gap = np.float64(points[later, axis]) - points[earlier, axis]
                square += gap * gap
            distances[pair] = np.sqrt(square)
            pair += 1


def _scan(
    queries: Tagged,
    sources: Tagged,
    weights: Floats,
    mode: int,
    reach: float,
    rate: float,
    stripe: int = 0,
    stripes: int = 0,
) -> Floats:
    count = len(queries.points)
    if not count:
        return np.empty(0)
    results = np.zeros(-(-count // TILE) * TILE)
    padding = np.minimum(np.arange(-(-len(weights) // TILE) * TILE), len(weights) - 1)
    sources, width = sources.take(padding), queries.points.shape[1]
    tiles, tags = sources.points.reshape(-1, TILE, width), sources.tags.reshape(-1, TILE)
    _scan_packets(
        _for_kernel(queries),
        _for_kernel(sources),
        np.append(weights, np.zeros(len(padding) - len(weights))),
        np.stack([tiles.min(axis=1), tiles.max(axis=1)], axis=1),
        np.column_stack([tags.min(axis=1), tags.max(axis=1)]).astype(np.float64),
        sources.scales.reshape(-1, TILE).max(axis=1).astype(np.float64),
        mode,
        float(reach),
        float(rate),
        stripe,
        stripes,
        aligned((width, LANES), queries.points.dtype),
        aligned((TILE + 2, LANES), np.float64),
        results,
    )
    return results[:count]


def _for_kernel(given: Tagged) -> Tagged:
    return Tagged(
        read_only(given.points), read_only(given.tags, np.float64), read_only(given.scales, np.float64)
    )


@inner_kernel
def _decay(values: Any, rate: float) -> Any:
    """exp(-rate x) in each lane, to about 1e-12. The C library's takes one value at a time."""
    powers = lanes.maximum(values * (-rate / np.log(2)), -LAST_EXPONENT / np.log(2))
    rounded = powers + _ROUNDER
    rest, series = powers - (rounded - _ROUNDER), lanes.splat(_SERIES[0])
    for coefficient in _SERIES[1:]:
        series = lanes.multiply_add(series, rest, coefficient)
    power = lanes.reinterpret(rounded, np.int64) << 52
    return lanes.reinterpret(lanes.reinterpret(series, np.int64) + power, np.float64)


@inner_kernel
def _tune(squares: Any, inverse_scales: Any, scale: float) -> Any:
    return squares - squares * _decay(squares * inverse_scales, 1 / (scale + 1e-100))


@kernel
def _scan_packets(
    queries: Tagged,
    sources: Tagged,
    weights: Floats,
    boxes: Floats,
    tag_ranges: Floats,
    widest_scales: Floats,
    mode: int,
    reach: float,
    rate: float,
    stripe: int,
    stripes: int,
    packet: Floats,
    scratch: Floats,
    results: Floats,
) -> None:
    """`reach` is a squared distance. `scratch` holds a tile's squares, then the packet's tags and scales.

    With `stripes`, the queries are the sources: a packet meets only its own tile and later ones, and adds to
    the sums at both ends.
    """
    points, width, tuned = sources.points, len(packet), len(sources.scales) > 0
    for start in range(0, len(queries.points), LANES):
        first_tile = start // TILE if stripes else 0
        if stripes and first_tile % stripes != stripe:
            continue
        own_weights = lanes.load(weights, start if stripes else 0)
        for lane in range(LANES):
            query = min(start + lane, len(queries.points) - 1)
            for axis in range(width):
                packet[axis, lane] = queries.points[query, axis]
            scratch[TILE, lane] = queries.tags[query]
            scratch[TILE + 1, lane] = 1 / (queries.scales[query] + 1e-100) if tuned else 0.0
        tags, inverse_scales = lanes.load(scratch, TILE * LANES), lanes.load(scratch, (TILE + 1) * LANES)
        zero = lanes.load(packet, 0) * 0
        sums, limits = lanes.splat(0.0), lanes.splat(reach)
        for tile in range(first_tile, len(boxes)):
            counts = tags > tag_ranges[tile, 0]
            if mode != NEAREST:
                counts = counts | (tags < tag_ranges[tile, 1])
            a = zero
            for axis in range(width):
                x = lanes.load(packet, axis * LANES)
                gap = x - lanes.minimum(lanes.maximum(x, boxes[tile, 0, axis]), boxes[tile, 1, axis])
                a = lanes.multiply_add(gap, gap, a)
            squares = lanes.convert(a, np.float64)
            if tuned:
                squares = _tune(squares, inverse_scales, widest_scales[tile])
            if not lanes.bits(counts & (squares < limits)):
                continue
            for i in range(0, TILE, 4):  # Four at once share the loads, and hide each other's latency.
                a = b = c = d = zero
                source = np.uint64(tile * TILE + i)
                for axis in range(width):
                    x = lanes.load(packet, axis * LANES)
                    gap = x - points[source, axis]
                    a = lanes.multiply_add(gap, gap, a)
                    gap = x - points[source + np.uint64(1), axis]
                    b = lanes.multiply_add(gap, gap, b)
                    gap = x - points[source + np.uint64(2), axis]
                    c = lanes.multiply_add(gap, gap, c)
                    gap = x - points[source + np.uint64(3), axis]
                    d = lanes.multiply_add(gap, gap, d)
                lanes.store(scratch, i * LANES, lanes.convert(a, np.float64))
                lanes.store(scratch, (i + 1) * LANES, lanes.convert(b, np.float64))
                lanes.store(scratch, (i + 2) * LANES, lanes.convert(c, np.float64))
                lanes.store(scratch, (i + 3) * LANES, lanes.convert(d, np.float64))
            for i in range(TILE):
                source = np.uint64(tile * TILE + i)
                squares = lanes.load(scratch, i * LANES)
                if tuned:
                    squares = _tune(squares, inverse_scales, sources.scales[source])
                if mode == NEAREST:
                    limits = lanes.where(tags > sources.tags[source], lanes.minimum(squares, limits), limits)
                else:
                    terms = _decay(squares, rate) if mode == GAUSSIAN else lanes.splat(1.0)
                    terms = lanes.where((tags != sources.tags[source]) & (squares < limits), terms, 0.0)
                    sums = lanes.multiply_add(terms, weights[source], sums)
                    if stripes and tile > first_tile:
                        results[source] += lanes.total(terms * own_weights)
        lanes.store(results, start, lanes.load(results, start) + (limits if mode == NEAREST else sums))
