"""Exact search in few dimensions: packets of 16 nearby queries walk a KD-tree together, one to a lane.

Leaf i holds points 16 i to 16 i + 15. A node over leaves [first, last) splits at their middle. Nodes are
numbered in preorder, so its children are `node + 1` and `node + 2 * (middle - first)`.
"""

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import LANES, aligned, read_only
from peakscale.algorithms.neighbors.effort import Effort
from peakscale.algorithms.neighbors.request import NO_RANK, Queries, Targets, empty_lists

MAX_DEPTH = 32
# A packet's queries start within this many leaves of each other: sparser ones share too little work.
PACKET_LEAVES = 32


def build(points: Floats, seed: int) -> tuple[Ints, Floats, Arrays]:
    n_nodes = 2 * -(-len(points) // LANES) - 1
    keys = np.arange(len(points))
    spans, axes, cuts = np.zeros((n_nodes, 2), np.int64), np.zeros(n_nodes, np.int32), np.zeros(n_nodes)
    boxes = np.empty((n_nodes, 2, points.shape[1]))
    _split(read_only(points, np.float64), keys, spans, axes, cuts, boxes)
    order = keys & NO_RANK
    return order, points.take(order, axis=0), {"spans": spans, "axes": axes, "cuts": cuts, "boxes": boxes}


def self_neighbors(
    index: Arrays, targets: Targets, queries: Queries, k: int, effort: Effort | None
) -> tuple[Ints, Floats]:
    return _find(index, targets, queries, k, np.arange(len(queries.points)) // LANES)


def search(index: Arrays, targets: Targets, queries: Queries, k: int, exact: bool) -> tuple[Ints, Floats]:
    leaves = np.empty(len(queries.points), np.int64)
    spans, axes, cuts = (read_only(index[name]) for name in ("spans", "axes", "cuts"))
    _locate(spans, axes, cuts, read_only(queries.points, np.float64), leaves)
    return _find(index, targets, queries, k, leaves)


def _find(index: Arrays, targets: Targets, queries: Queries, k: int, leaves: Ints) -> tuple[Ints, Floats]:
    spans = read_only(index["spans"])
    found, distances = empty_lists(len(leaves), k)
    peaks = np.empty(len(spans) if len(targets.density) else 0)
    if len(peaks):
        peaks[spans[:, 1] - spans[:, 0] == 1] = np.maximum.reduceat(
            targets.density, np.arange(0, len(targets.density), LANES)
        )
    _walk(
        spans,
        read_only(index["boxes"]),
        peaks,
        targets._replace(points=read_only(targets.points, np.float64)),
        queries._replace(points=read_only(queries.points, np.float64)),
        np.sort(leaves << 32 | np.arange(len(leaves))),
        aligned((queries.points.shape[1] + 1 + LANES + MAX_DEPTH + 1, LANES), np.float64),
        aligned((k + 1 + MAX_DEPTH // LANES + 1, LANES), np.int64),
        found,
        distances,
    )
    return found, distances


@inner_kernel
def _select(keys: Ints, start: int, stop: int, nth: int) -> None:
    """Move the keys of [start, stop) that are less than its nth before that one. Keys are distinct."""
    state = start + stop
    while start < nth < stop:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        at = start + (state * (stop - start) >> 31)
        pivot, keys[at] = keys[at], keys[stop - 1]
        split = np.uint64(start)
        for i in range(np.uint64(start), np.uint64(stop - 1)):  # No branch: it would be a coin toss.
            key = keys[i]
            keys[i] = keys[split]
            keys[split] = key
            split += np.uint64(key < pivot)
        keys[stop - 1] = keys[split]
        keys[split] = pivot
        at = int(np.int64(split))
        start, stop = (at + 1, stop) if at < nth else (start, at)


@kernel
def _split(points: Floats, keys: Ints, spans: Ints, axes: Ints, cuts: Floats, boxes: Floats) -> None:
    """Order the points, whose indices are the low halves of `keys`, and describe the nodes."""
    n, n_features = points.shape
    spans[0, 1] = (n + LANES - 1) // LANES
    for node in range(len(spans)):
        first, last = spans[node, 0], spans[node, 1]
        if last - first == 1:
            continue
        start, stop, middle = first * LANES, min(last * LANES, n), (first + last) // 2
        stride = 1 + (stop - start) // 64
        widest, origin = -1.0, keys[start] & NO_RANK
        for axis in range(n_features):
            count = total = squares = 0.0
            for i in range(start, stop, stride):
                value = points[keys[i] & NO_RANK, axis] - points[origin, axis]
                count, total, squares = count + 1, total + value, squares + value * value
            if squares - total * total / count > widest:
                widest, axes[node] = squares - total * total / count, axis
        axis = axes[node]
        for i in range(start, stop):
            point = keys[i] & NO_RANK
            code = np.int64(
                lanes.reinterpret(np.float32(points[point, axis] - points[origin, axis]), np.int32)
            )
            keys[i] = (code ^ (code >> 31 & 0x7FFFFFFF)) << 32 | point  # Sorts as the float does.
        _select(keys, start, stop, middle * LANES)
        nearest = keys[middle * LANES]
        for i in range(middle * LANES, stop):
            nearest = min(nearest, keys[i])
        cuts[node] = points[nearest & NO_RANK, axis]
        right = node + 2 * (middle - first)
        spans[node + 1, 0], spans[node + 1, 1], spans[right, 0], spans[right, 1] = first, middle, middle, last
    for node in range(len(spans) - 1, -1, -1):
        first, last = spans[node, 0], spans[node, 1]
        right = node + 2 * ((last - first) // 2)
        for axis in range(n_features):
            low, high = np.inf, -np.inf
            if last - first == 1:
                for i in range(first * LANES, min(last * LANES, n)):
                    value = points[keys[i] & NO_RANK, axis]
                    low, high = min(low, value), max(high, value)
            else:
                low = min(boxes[node + 1, 0, axis], boxes[right, 0, axis])
                high = max(boxes[node + 1, 1, axis], boxes[right, 1, axis])
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high


@kernel
def _locate(spans: Ints, axes: Ints, cuts: Floats, queries: Floats, leaves: Ints) -> None:
    for query in range(len(queries)):
        node = 0
        while spans[node, 1] - spans[node, 0] > 1:
            node += (
                2 * ((spans[node, 1] - spans[node, 0]) // 2)
                if queries[query, axes[node]] >= cuts[node]
                else 1
            )
        leaves[query] = spans[node, 0]


@kernel
def _walk(
    spans: Ints,
    boxes: Floats,
    peaks: Floats,
    targets: Targets,
    queries: Queries,
    schedule: Ints,
    floats: Floats,
    ints: Ints,
    found: Ints,
    distances: Floats,
) -> None:
    """Answer the queries in the order of `schedule`, whose entries hold a leaf above a query.

    `peaks` has the highest density in each leaf, if density counts. The rows of `floats` are the packet's
    coordinates, its densities, its squared distances to a leaf's points, and those to the boxes on the
    stack. The rows of `ints` are its lists, its row ids, and the stack of nodes.
    """
    points, k = targets.points, found.shape[1]
    n, n_features = points.shape
    leaf_at, gaps_at = n_features + 1, n_features + 1 + LANES
    stack = ints[k + 1 :].reshape(-1)
    for node in range(len(peaks) - 1, -1, -1):
        n_leaves = spans[node, 1] - spans[node, 0]
        if n_leaves > 1:
            peaks[node] = max(peaks[node + 1], peaks[node + 2 * (n_leaves // 2)])
    start = 0
    while start < len(schedule):
        size = 1
        while (
            size < min(LANES, len(schedule) - start)
            and (schedule[start + size] >> 32) - (schedule[start] >> 32) < PACKET_LEAVES
        ):
            size += 1
        for lane in range(LANES):
            query = schedule[start + min(lane, size - 1)] & NO_RANK
            for axis in range(n_features):
                floats[axis, lane] = queries.points[query, axis]
            floats[n_features, lane] = queries.density[query] if len(peaks) else 0.0
            ints[0, lane], ints[k, lane] = queries.limits[query], queries.rows[query]
        worst, own_rows = lanes.load(ints, 0), lanes.load(ints, k * LANES)
        own_density = lanes.load(floats, n_features * LANES)
        for slot in range(k):
            lanes.store(ints, slot * LANES, worst)
        zero = lanes.splat(0.0)
        lanes.store(floats, gaps_at * LANES, zero)
        stack[0], top = 0, 1
        while top:
            top -= 1
            node = stack[top]
            # A little beyond the worst entry, for the distances that round down to it.
            reach = lanes.convert(
                lanes.reinterpret(lanes.convert(worst >> 32, np.int32), np.float32), np.float64
            )
            reach = lanes.multiply_add(reach, reach * (1 + 1e-6), 1e-75)
            if len(peaks):
                reach = lanes.where(own_density <= peaks[node], reach, -1.0)
            if not lanes.bits(lanes.load(floats, (gaps_at + top) * LANES) <= reach):
                continue
            while spans[node, 1] - spans[node, 0] > 1:
                right = node + 2 * ((spans[node, 1] - spans[node, 0]) // 2)
                left = node + 1
                to_left = to_right = zero
                for axis in range(n_features):
                    x = lanes.load(floats, axis * LANES)
                    gap = x - lanes.minimum(lanes.maximum(x, boxes[left, 0, axis]), boxes[left, 1, axis])
                    to_left = lanes.multiply_add(gap, gap, to_left)
                    gap = x - lanes.minimum(lanes.maximum(x, boxes[right, 0, axis]), boxes[right, 1, axis])
                    to_right = lanes.multiply_add(gap, gap, to_right)
                near = lanes.bits(lanes.minimum(to_left, to_right) <= reach)
                if not near:
                    break
                for_right = lanes.count_bits(lanes.bits(to_right < to_left) & near)
                if 2 * for_right > lanes.count_bits(near):
                    node, stack[top], to_right = right, left, to_left
                else:
                    node, stack[top] = left, right
                lanes.store(floats, (gaps_at + top) * LANES, to_right)
                top += lanes.bits(to_right <= reach) != 0
            if spans[node, 1] - spans[node, 0] > 1:
                continue
            first, hits = spans[node, 0] * LANES, 0
            for i in range(min(LANES, n - first)):
                squares = zero
                for axis in range(n_features):
                    gap = lanes.load(floats, axis * LANES) - points[first + i, axis]
                    squares = lanes.multiply_add(gap, gap, squares)
                lanes.store(floats, (leaf_at + i) * LANES, squares)
                hits |= (lanes.bits(squares <= reach) != 0) << i
            while hits:
                i = lanes.lowest_bit(hits)
                hits &= hits - 1
                row = targets.rows[first + i]
                counts = own_rows != row
                if len(peaks):
                    density = targets.density[first + i]
                    counts = (own_density < density) | ((own_density == density) & (own_rows > row))
                lengths = lanes.convert(lanes.sqrt(lanes.load(floats, (leaf_at + i) * LANES)), np.float32)
                key = (
                    lanes.convert(lanes.reinterpret(lengths, np.int32), np.int64) << 32
                    | targets.ranks[first + i]
                )
                key = lanes.where(counts, key, worst)
                for slot in range(k):
                    held = lanes.load(ints, slot * LANES)
                    worst, key = lanes.minimum(held, key), lanes.maximum(held, key)
                    lanes.store(ints, slot * LANES, worst)
        for lane in range(size):
            query = schedule[start + lane] & NO_RANK
            for slot in range(k):
                entry = ints[slot, lane]
                if entry & NO_RANK != NO_RANK:
                    found[query, slot] = targets.by_rank[entry & NO_RANK]
                    distances[query, slot] = lanes.reinterpret(np.int32(entry >> 32), np.float32)
        start += size
