"""Split space into shards with a tree of planes.

Node i sends a point x to `children[i, 1]` if `normals[i] @ x > offsets[i]`, and else to `children[i, 0]`.
A child c below zero is the shard `~c`. A link of length r from a point at a height h above or below the plane
crosses it at odds of about exp(-|h| / (r * slopes[i])).

Where sectors cut fewer links, the tree starts with them. Its first nodes are then directions, each with one
child given twice, and a point goes to the child of the direction along which it reaches farthest. Directions
with the same child are a region.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.geometry import sectors
from peakscale.algorithms.geometry.planes import best_plane
from peakscale.algorithms.geometry.space import DOUBLE_PRECISION_FEATURES
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import LANES, read_only

# How far above the mean a shard's part of the sample may grow, to let a plane pass between clusters.
LEEWAY = 0.08
# What inexact border queries may expect to miss: a share of all links, and of those that leave the shard.
MISSED_LINKS, MISSED_CROSSINGS = 0.012, 0.03
# A shard this unlikely to hold a given neighbour is not worth asking, even if few links cross at all.
FAINT_CHANCE = 0.005
# Where a link is also found if its other end asks, each end may miss up to this many times as much.
# It is not taken up while only a few links cross, as asking then costs little.
MUTUAL_LEEWAY, FEW_CROSSINGS = 4, 0.04
# Sectors take longer to route by. They are tried if planes cut this share of links, and must cut fewer.
MANY_CUT, SECTOR_GAIN = 0.12, 0.7
SECTOR_LEEWAY, SECTOR_SAMPLE = 0.14, range(1000, 16_000)
TRIAL_POINTS, TRIAL_LINKS = 512, 1


class Partition(NamedTuple):
    normals: Floats
    offsets: Floats
    slopes: Floats
    children: Ints

    @property
    def n_shards(self) -> int:
        return int(~self.children.min(initial=-1)) + 1

    @property
    def n_directions(self) -> int:
        return int((self.children[:, 0] == self.children[:, 1]).sum())


def build_partition(sample: Floats, n_shards: int, seed: int) -> Partition:
    """Cut the sample into `n_shards` parts of about equal size, through few neighbour links."""
    rng = np.random.default_rng(seed)
    planes = _grow_planes(sample, [(np.arange(len(sample)), n_shards)], 0, rng)[0]
    if sample.shape[1] <= DOUBLE_PRECISION_FEATURES or len(sample) < SECTOR_SAMPLE.start:
        return planes
    tried = sample[rng.permutation(len(sample))[: SECTOR_SAMPLE.stop]]
    tails, heads = _trial_links(tried)
    cut_by_planes = np.mean(home_shards(planes, tried[tails]) != home_shards(planes, tried[heads]))
    if cut_by_planes < MANY_CUT:
        return planes
    fitted = sectors.fit_sectors(tried, n_shards, SECTOR_LEEWAY)
    regions = fitted.scores.argmax(axis=1)
    apart = regions[tails] != regions[heads]
    if len(fitted.starts) == 1 or apart.mean() > SECTOR_GAIN * cut_by_planes:
        return planes
    lengths = sectors.lengths_of(tried[tails] - tried[heads])
    mixed = _below_sectors(sample, fitted, sectors.crossing_slope(fitted.scores, tails, heads, lengths), rng)
    apart |= home_shards(mixed, tried[tails]) != home_shards(mixed, tried[heads])
    return mixed if apart.mean() <= SECTOR_GAIN * cut_by_planes else planes


def _trial_links(points: Floats) -> tuple[Ints, Ints]:
    """From the last points, which seed no direction, to their nearest."""
    tails, lengths = np.arange(len(points))[-TRIAL_POINTS:], sectors.lengths_of(points)
    squares = (
        lengths * lengths - 2 * lengths[tails, None] * sectors.Directions(points[tails]).heights(points).T
    )
    heads = [tails]
    for _ in range(TRIAL_LINKS):
        squares[np.arange(len(tails)), heads[-1]] = np.inf
        heads.append(squares.argmin(axis=1))
    return np.tile(tails, TRIAL_LINKS), np.concatenate(heads[1:])


def _below_sectors(
    sample: Floats, fitted: sectors.Sectors, slope: float, rng: np.random.Generator
) -> Partition:
    batches, count = sectors.region_heights(fitted.directions, fitted.starts, sample), len(fitted.directions)
    regions = np.concatenate([heights.argmax(axis=1) for _, heights in batches])
    parts = [(np.flatnonzero(regions == region), int(n)) for region, n in enumerate(fitted.n_shards)]
    partition, roots = _grow_planes(sample, parts, count, rng)
    partition.normals[:count], partition.slopes[:count] = fitted.directions, slope
    partition.children[:count] = np.repeat(roots, np.diff(fitted.starts, append=count))[:, None]
    return partition


def _grow_planes(
    sample: Floats, parts: list[tuple[Ints, int]], first_node: int, rng: np.random.Generator
) -> tuple[Partition, list[int]]:
    """A tree for each part of the sample, given as its members and its number of shards, and their roots."""
    n_shards = sum(count for _, count in parts)
    n_nodes = first_node + n_shards - len(parts)
    normals, offsets, slopes = np.zeros((n_nodes, sample.shape[1])), np.zeros(n_nodes), np.ones(n_nodes)
    children = np.zeros((n_nodes, 2), np.int64)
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

    roots: list[int] = []
    first = 0
    for members, count in parts:
        roots.append(split(members, first, count, first_node + first - len(roots)))
        first += count
    return Partition(normals, offsets, slopes, children), roots


def _regions(partition: Partition, points: Floats) -> tuple[Ints, Iterator[tuple[slice, Floats]]]:
    """Each region's child, and `region_heights`."""
    children = partition.children[: partition.n_directions, 0]
    starts = np.flatnonzero(np.append(True, children[1:] != children[:-1]))
    return children[starts], sectors.region_heights(partition.normals[: len(children)], starts, points)


def home_shards(partition: Partition, points: Floats) -> Ints:
    """The shard of each point. It depends on that point alone, so equal rows meet."""
    homes = np.zeros(len(points), np.int32)
    if partition.n_directions and len(points):
        roots, batches = _regions(partition, points)
        homes[:] = np.concatenate([roots[heights.argmax(axis=1)] for _, heights in batches])
    if partition.n_shards > 1:
        normals, offsets, _, children = map(read_only, partition)
        _descend(normals, offsets, children, read_only(points), homes)
    return homes


def shards_within(partition: Partition, home: int, points: Floats, radii: Floats) -> tuple[Ints, Ints]:
    """(point, shard) pairs: each shard but `home` that may hold a row within the point's radius."""
    return _pairs(partition, home, points, radii, 0.0)[:2]


def likely_shards(
    partition: Partition,
    home: int,
    points: Floats,
    radii: Floats,
    most: int | None = None,
    thrift: float = 1.0,
    mutual: bool = False,
) -> tuple[Ints, Ints]:
    """The pairs of `shards_within` likely to yield a neighbour: at `most` so many for a finite radius.

    `thrift` multiplies the links that may be missed. More may be if the search is `mutual`, and so improves
    the lists of the rows that are found too.
    """
    if not len(points):
        return shards_within(partition, home, points, radii)
    stride = 1 + len(points) // 2000
    chances = np.sort(_pairs(partition, home, points[::stride], radii[::stride], 1e-4)[2])
    allowed = min(MISSED_LINKS * len(radii[::stride]), MISSED_CROSSINGS * chances.sum())
    leeway = (
        float(np.clip(chances.sum() / len(radii[::stride]) / FEW_CROSSINGS, 1, MUTUAL_LEEWAY))
        if mutual
        else 1
    )
    faint = min(chances[chances < FAINT_CHANCE].sum(), MISSED_LINKS * len(radii[::stride]))
    missed = np.searchsorted(np.cumsum(chances), thrift * max(leeway * allowed, faint))
    least_chance = float(np.append(chances, FAINT_CHANCE)[missed])
    return _pairs(partition, home, points, radii, min(least_chance, 0.05 * leeway), most)[:2]


def _entries(partition: Partition, points: Floats, radii: Floats, exact: bool) -> tuple[Ints, Floats]:
    """The nodes at which the planes start, and each point's chance of a neighbour below each, or else -1."""
    if not partition.n_directions or not len(points):
        return np.zeros(1, np.int64), np.ones((len(points), 1), np.float32)
    roots, batches = _regions(partition, points)
    chances = np.empty((len(points), len(roots)), np.float32)
    for part, heights in batches:
        gaps, reach = heights.max(axis=1, keepdims=True) - heights, radii[part, None] + 1e-30
        if exact:
            chances[part] = np.where(gaps <= sectors.widest_gaps(points[part], radii[part])[:, None], 1, -1)
        else:
            # Close to exp(-x), in operations that every CPU rounds alike.
            odds = 1 / (1 + gaps / (16 * reach * partition.slopes[0]))
            for _ in range(4):
                odds *= odds
            chances[part] = np.where(reach < np.inf, odds / odds.sum(axis=1, keepdims=True), 1)
    return roots, chances


def _pairs(
    partition: Partition,
    home: int,
    points: Floats,
    radii: Floats,
    least_chance: float,
    most: int | None = None,
) -> tuple[Ints, Ints, Floats]:
    normals, offsets, slopes, children = map(read_only, partition)
    points, radii = read_only(points), read_only(radii, np.float64)
    roots, root_chances = _entries(partition, points, radii, exact=not least_chance)
    stack, stack_chances = np.empty(len(offsets) + 2, np.int64), np.empty(len(offsets) + 2)
    parts: list[tuple[Array, ...]] = [(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))]
    point, room = 0, (1 << 16) + len(offsets)
    while point < len(points) and len(offsets):
        members, shards, chances = (np.empty(room, array.dtype) for array in parts[0])
        point, count = _reach(
            normals, offsets, slopes, children, roots, root_chances, int(home), points, radii, least_chance,
            most or partition.n_shards, point, stack, stack_chances, members, shards, chances,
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
        node = homes[point]
        while node >= 0:
            node = children[node, int(_height(normals, node, points, point) > offsets[node])]
        homes[point] = ~node


@kernel
def _reach(
    normals: Floats,
    offsets: Floats,
    slopes: Floats,
    children: Ints,
    roots: Ints,
    root_chances: Floats,
    home: int,
    points: Floats,
    radii: Floats,
    least_chance: float,
    most: int,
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
        first, top = count, len(roots)
        for root in range(top):
            stack[root], stack_chances[root] = roots[root], root_chances[point, root]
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
                if count - first < most or radius == np.inf:
                    members[count], shards[count], chances[count] = point, ~node, chance
                    count += 1
                    continue
                weakest = first
                for pair in range(first, count):
                    weakest = pair if chances[pair] < chances[weakest] else weakest
                if chance > chances[weakest]:
                    shards[weakest], chances[weakest] = ~node, chance
    return len(points), count
