"""Split space into shards with a tree of planes.

Node i sends a point x to `children[i, 1]` if `normals[i] @ x > offsets[i]`, and else to `children[i, 0]`.
A child c below zero is the shard `~c`.
"""

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.kernel import kernel


def build_partition(sample: Floats, n_shards: int, seed: int) -> Arrays:
    """Planes that cut the sample into `n_shards` parts of about equal size."""
    normals = np.zeros((n_shards - 1, sample.shape[1]))
    offsets = np.zeros(n_shards - 1)
    children = np.zeros((n_shards - 1, 2), np.int64)
    rng = np.random.default_rng(seed)

    def split(points: Floats, first: int, count: int, node: int) -> int:
        if count == 1:
            return ~first
        left = count // 2
        normal = rng.standard_normal(points.shape[1])
        if len(points) > 1:
            centred = points - points.mean(axis=0)
            for _ in range(6):
                normal = (centred @ normal.astype(points.dtype)) @ centred + 1e-20
                normal = normal.astype(np.float64) / np.abs(normal).max()
        normals[node] = normal / np.linalg.norm(normal)
        heights = points @ normals[node]
        offsets[node] = np.quantile(heights, left / count) if len(points) else 0
        above = heights > offsets[node]
        children[node, 0] = split(points[~above], first, left, node + 1)
        children[node, 1] = split(points[above], first + left, count - left, node + left)
        return node

    split(sample, 0, n_shards, 0)
    return {"normals": normals, "offsets": offsets, "children": children}


def home_shards(partition: Arrays, points: Floats) -> Ints:
    """The shard of each point. It depends on that point alone, so equal rows meet."""
    homes = np.zeros(len(points), np.int32)
    if len(partition["offsets"]):
        _descend(partition["normals"], partition["offsets"], partition["children"], points, homes)
    return homes


def shards_within(partition: Arrays, home: int, points: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """(point, shard) pairs: each shard but `home` that may hold a row within the point's radius."""
    pairs = [np.zeros((2, 0), np.int64)]
    reach = radii.astype(np.float64) * (1 + 1e-5) + 1e-12
    pending = [(0, np.arange(len(points)))] if len(partition["offsets"]) else []
    while pending:
        node, members = pending.pop()
        if node >= 0 and len(members):
            heights = points[members] @ partition["normals"][node] - partition["offsets"][node]
            pending.append((partition["children"][node, 0], members[heights <= reach[members]]))
            pending.append((partition["children"][node, 1], members[-heights <= reach[members]]))
        elif ~node != home:
            pairs.append(np.stack([members, np.full(len(members), ~node)]))
    members, shards = np.concatenate(pairs, axis=1)
    return members, shards.astype(np.int32)


def border_queries(
    partition: Arrays, home: int, points: Floats, neighbors: Ints, distances: Floats, exact: bool
) -> tuple[Ints, Ints]:
    """(point, shard) pairs: where to send each row to repair its local list."""
    return shards_within(partition, home, points, distances[:, -1])


@kernel
def _descend(normals: Floats, offsets: Floats, children: Ints, points: Floats, homes: Ints) -> None:
    for p in range(len(points)):
        node = 0
        while node >= 0:
            height = 0.0
            for c in range(points.shape[1]):
                height += normals[node, c] * points[p, c]
            node = children[node, int(height > offsets[node])]
        homes[p] = ~node
