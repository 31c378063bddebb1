"""Split space into shards with a tree of planes.

Node i sends a point x to `children[i, 1]` if `normals[i] @ x > offsets[i]`, and else to `children[i, 0]`.
A child c below zero is the shard `~c`. A link of length r from a point at a height h above or below the plane
crosses it at odds of about exp(-|h| / (r * slopes[i])).
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.geometry.planes import best_plane
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import LANES, read_only

# How far above the mean a shard's part of the sample may grow, to let a plane pass between clusters.
LEEWAY = 0.08
# What inexact border queries may expect to miss: a share of all links, and of those that leave the shard.
MISSED_LINKS, MISSED_CROSSINGS = 0.012, 0.03
# Where a link is also found if its other end asks, each end may miss up to this many times as much.
# It is not taken up while only a few links cross, as asking then costs little.
MUTUAL_LEEWAY, FEW_CROSSINGS = 4, 0.04


class Partition(NamedTuple):
    normals: Floats
    offsets: Floats
    slopes: Floats
    children: Ints

    @property
    def n_shards(self) -> int:
        return len(self.offsets) + 1


def build_partition(sample: Floats, n_shards: int, seed: int) -> Partition:
    """Planes that cut the sample into `n_shards` parts of about equal size, through few neighbour links."""
    normals = np.zeros((n_shards - 1, sample.shape[1]))
    offsets, slopes = np.zeros(n_shards - 1), np.ones(n_shards - 1)
    children = np.zeros((n_shards - 1, 2), np.int64)
    rng = np.random.default_rng(seed)
    per_shard = len(sample) / n_shards
    # Chance alone unbalances the shards of a small sample, so that gets less leeway.
    capacity = per_shard * (1 + LEEWAY * min(per_shard / 2000, 1))

    def split(members: Ints, first: int, count: int, node: int) -> int:
        if count == 1:
            return ~first
        left, above = count // 2, np.zeros(len(members), bool)
        normals[node, 0] = 1
        if len(members) > 1:
            slack = max(capacity * count / len(members), 1) ** (1 / np.log2(count))
            normals[node], slopes[node], left, share = best_plane(sample, members, count, slack, rng)
            points = sample if node == 0 else sample[members]
            heights = np.einsum("ij,j->i", points, normals[node])  # Not BLAS, whose sums depend on the CPU.
            n_below = min(max(round(share * len(members)), 1), len(members) - 1)
            offsets[node] = np.sort(heights)[n_below - 1 : n_below + 1].mean()
            above = heights > offsets[node]
        children[node, 0] = split(members[~above], first, left, node + 1)
        children[node, 1] = split(members[above], first + left, count - left, node + left)
        return node

    split(np.arange(len(sample)), 0, n_shards, 0)
    return Partition(normals, offsets, slopes, children)


def home_shards(partition: Partition, points: Floats) -> Ints:
    """The shard of each point. It depends on that point alone, so equal rows meet."""
    homes = np.zeros(len(points), np.int32)
    if partition.n_shards > 1:
        normals, offsets, _, children = map(read_only, partition)
        _descend(normals, offsets, children, read_only(points), homes)
    return homes


def shards_within(partition: Partition, home: int, points: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """(point, shard) pairs: each shard but `home` that may hold a row within the point's radius."""
    return _pairs(partition, home, points, radii, 0.0)[:2]


def border_queries(
    partition: Partition, home: int, points: Floats, radii: Floats, exact: bool, mutual: bool = False
) -> tuple[Ints, Ints]:
    """(point, shard) pairs: where to send each row to repair its local list, whose end is at its radius.

    Unless `exact`, the pairs least likely to yield a neighbour are left out: more of them if the search
    is `mutual`, and so improves the lists of the rows that are found too.
    """
    if exact or not len(points):
        return shards_within(partition, home, points, radii)
    stride = 1 + len(points) // 2000
    chances = np.sort(_pairs(partition, home, points[::stride], radii[::stride], 1e-4)[2])
    allowed = min(MISSED_LINKS * len(radii[::stride]), MISSED_CROSSINGS * chances.sum())
    leeway = (
        float(np.clip(chances.sum() / len(radii[::stride]) / FEW_CROSSINGS, 1, MUTUAL_LEEWAY))
        if mutual
        else 1
    )
    least_chance = chances[np.searchsorted(np.cumsum(chances), leeway * allowed)] if len(chances) else 1e-4
    return _pairs(partition, home, points, radii, min(float(least_chance), 0.05 * leeway))[:2]


def _pairs(
    partition: Partition, home: int, points: Floats, radii: Floats, least_chance: float
) -> tuple[Ints, Ints, Floats]:
    normals, offsets, slopes, children = map(read_only, partition)
    points, radii = read_only(points), read_only(radii, np.float64)
    stack, stack_chances = np.empty(len(offsets) + 2, np.int64), np.empty(len(offsets) + 2)
    parts: list[tuple[Array, ...]] = [(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))]
    point, room = 0, (1 << 16) + len(offsets)
    while point < len(points) and len(offsets):
        members, shards, chances = (np.empty(room, array.dtype) for array in parts[0])
        point, count = _reach(
            normals, offsets, slopes, children, int(home), points, radii, least_chance, point,
            stack, stack_chances, members, shards, chances,
        )  # fmt: skip
        parts.append((members[:count], shards[:count], chances[:count]))
    members, shards, chances = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return members, shards, chances


@inner_kernel
def _height(normals: Floats, node: int, points: Floats, point: int) -> float:
    # Summed in one fixed order, so that every machine puts a point on the same side.
    width = points.shape[1]
    whole = width - width % LANES
    height, sums = 0.0, lanes.splat(0.0)
    for at in range(0, whole, LANES):
        values = lanes.convert(lanes.load(points, point * width + at), np.float64)
        sums = sums + values * lanes.load(normals, node * width + at)
    for at in range(whole, width):
        height += normals[node, at] * points[point, at]
    return height + lanes.total(sums) if whole else height


@kernel
def _descend(normals: Floats, offsets: Floats, children: Ints, points: Floats, homes: Ints) -> None:
    for point in range(len(points)):
        node = 0
        while node >= 0:
            node = children[node, int(_height(normals, node, points, point) > offsets[node])]
        homes[point] = ~node


@kernel
def _reach(
    normals: Floats,
    offsets: Floats,
    slopes: Floats,
    children: Ints,
    home: int,
    points: Floats,
    radii: Floats,
    least_chance: float,
    first_point: int,
    stack: Ints,
    stack_chances: Floats,
    members: Ints,
    shards: Ints,
    chances: Floats,
) -> tuple[int, int]:
    """List pairs, with the chance that a given neighbour lies in the shard, until the room may run out.

    Returns the next point and the number of pairs.
    """
    count = 0
    for point in range(first_point, len(points)):
        if count + len(offsets) >= len(members):
            return point, count
        radius = radii[point] * (1 + 1e-5) + 1e-12
        stack[0], stack_chances[0], top = 0, 1.0, 1
        while top:
            top -= 1
            node, chance = stack[top], stack_chances[top]
            while node >= 0 and chance >= least_chance:
                height = _height(normals, node, points, point) - offsets[node]
                if abs(height) <= radius:
                    crossing = 0.0
                    if least_chance and radius < np.inf:
                        crossing = 1 / (1 + np.exp(abs(height) / (radius * slopes[node])))
                    stack[top] = children[node, int(height <= 0)]
                    stack_chances[top] = chance * (crossing if radius < np.inf else 1.0)
                    top, chance = top + 1, chance * (1 - crossing)
                node = children[node, int(height > 0)]
            if node < 0 and ~node != home and chance >= least_chance:
                members[count], shards[count], chances[count] = point, ~node, chance
                count += 1
    return len(points), count
