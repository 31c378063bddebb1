"""Exact search in few dimensions."""

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.kernel import kernel


def build(points: Floats) -> tuple[Ints, Arrays]:
    if points.shape[1] > 16:
        return np.arange(len(points)), {"lower": np.zeros((0, 1))}
    depth = max(0, (len(points) - 1) // 32).bit_length()
    order = np.arange(len(points))
    lower = np.full((2 << depth, points.shape[1]), np.inf)
    upper = -lower
    spans = np.zeros((2 << depth, 2), np.int64)
    spans[1, 1] = len(points)
    for node in range(1, 2 << depth if len(points) else 0):
        start, stop = spans[node]
        block = points[order[start:stop]]
        lower[node], upper[node] = block.min(axis=0), block.max(axis=0)
        if node < 1 << depth:
            half = (stop - start) // 2
            values = block[:, np.argmax(upper[node] - lower[node])]
            order[start:stop] = order[start:stop][np.argpartition(values, half)]
            spans[2 * node : 2 * node + 2] = (start, start + half), (start + half, stop)
    return order, {"lower": lower, "upper": upper, "spans": spans}


def query(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    density: Floats,
    queries: Floats,
    query_rows: RowIds,
    query_density: Floats,
    k: int,
    radii: Floats,
) -> tuple[Ints, Floats]:
    found = np.full((len(queries), k), -1, np.int32)
    distances = np.full((len(queries), k), np.inf, np.float32)
    radii = radii.astype(np.float32)
    if len(points) and "spans" in index:
        tree = index["lower"], index["upper"], index["spans"]
        _walk(*tree, points, rows, density, queries, query_rows, query_density, radii, found, distances)
    elif len(points):
        norms = (points * points).sum(axis=1)
        for start in range(0, len(queries), 256):
            part = slice(start, start + 256)
            scores = norms - 2 * queries[part] @ points.T
            mine = query_density[part, None]
            if np.isfinite(mine).any():
                scores[(density < mine) | ((density == mine) & (rows >= query_rows[part, None]))] = np.inf
            width = min(k + 8, len(points))
            near = np.argpartition(scores, width - 1, axis=1)[:, :width]
            exact = np.linalg.norm(points[near] - queries[part, None], axis=2).astype(np.float32)
            exact[np.isinf(np.take_along_axis(scores, near, 1)) | (exact > radii[part, None])] = np.inf
            best = np.lexsort((rows[near], exact))[:, :k]
            distances[part, :width] = np.take_along_axis(exact, best, 1)
            found[part, :width] = np.take_along_axis(near, best, 1)
        found[np.isinf(distances)] = -1
    return found, distances


@kernel
def _walk(
    lower: Floats,
    upper: Floats,
    spans: Ints,
    points: Floats,
    rows: RowIds,
    density: Floats,
    queries: Floats,
    query_rows: RowIds,
    query_density: Floats,
    radii: Floats,
    found: Ints,
    distances: Floats,
) -> None:
    k = found.shape[1]
    stack = np.empty(128, np.int64)
    for q in range(len(queries)):
        stack[0], top = 1, 1
        while top:
            top -= 1
            node = stack[top]
            gap = 0.0
            for c in range(points.shape[1]):
                gap += max(lower[node, c] - queries[q, c], queries[q, c] - upper[node, c], 0.0) ** 2
            if np.float32(np.sqrt(gap)) > min(radii[q], distances[q, k - 1]):
                continue
            if 2 * node < len(spans):
                lean = 0.0
                for c in range(points.shape[1]):
                    lean += abs(lower[2 * node, c] + upper[2 * node, c] - 2 * queries[q, c])
                    lean -= abs(lower[2 * node + 1, c] + upper[2 * node + 1, c] - 2 * queries[q, c])
                stack[top], stack[top + 1] = 2 * node + (lean <= 0), 2 * node + (lean > 0)
                top += 2
                continue
            for p in range(spans[node, 0], spans[node, 1]):
                if density[p] < query_density[q] or (
                    density[p] == query_density[q] and rows[p] >= query_rows[q]
                ):
                    continue
                total = 0.0
                for c in range(points.shape[1]):
                    total += (points[p, c] - queries[q, c]) ** 2
                distance = np.float32(np.sqrt(total))
                if distance > radii[q]:
                    continue
                slot = k
                while slot and (
                    distance < distances[q, slot - 1]
                    or (distance == distances[q, slot - 1] and rows[p] < rows[found[q, slot - 1]])
                ):
                    if slot < k:
                        found[q, slot], distances[q, slot] = found[q, slot - 1], distances[q, slot - 1]
                    slot -= 1
                if slot < k:
                    found[q, slot], distances[q, slot] = p, distance
