"""A local test of separation: two regions are apart if the neighbour graph has a valley between them.

An edge weighs the rows that its ends' neighbourhoods share, and its level is their mean log density. The
depth of the valley between two regions has two terms:

- thinness: log of the smaller region's edge weight over the weight of the border, less the
  log(size / k) / dimension that any cut through one round cluster would show;
- drop: how far the border's mean level lies below that of the lower region, times DROP_WEIGHT.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import read_only

DROP_WEIGHT = 4.0
SHALLOW = 2.5  # Chance alone digs valleys this deep.
DEEP = 3.5  # It seldom digs deeper than this, plus the log of how many neighbourhoods wide the data is.
LEVEL_STEPS = 1024  # Levels are whole steps, so that their sums are exact in any order.
_EDGE_SUMS = np.dtype([("weight", np.float64), ("level", np.float64)])  # An edge touches one cache line.


class BorderTable(NamedTuple):
    # For each pair of regions with edges from one to the other:
    pair: Ints
    weight: Floats
    level: Floats  # Summed by weight.
    # For each region that has nodes in the shard:
    region: Ints
    size: Ints


class RegionMerges(NamedTuple):
    """In order: one region takes in another, across a valley of this depth."""

    into: Ints
    gone: Ints
    depth: Floats


def as_levels(density: Floats) -> Floats:
    return np.rint(np.log(density) * LEVEL_STEPS)


def border_table(
    neighbors: Ints, shared: Ints, weights: Floats, regions: Ints, density: Floats, count: int
) -> BorderTable:
    sums = np.zeros(count * count, _EDGE_SUMS)
    edges = read_only(neighbors), read_only(shared), read_only(weights)
    _sum_edges(*edges, read_only(regions), as_levels(density), count, sums)
    pairs = np.flatnonzero(sums["weight"])
    members, sizes = np.unique(regions[: len(neighbors)], return_counts=True)
    return BorderTable(pairs, sums["weight"][pairs], sums["level"][pairs], members, sizes)


@kernel
def _sum_edges(
    neighbors: Ints, shared: Ints, weights: Floats, regions: Ints, levels: Floats, count: int, sums: Array
) -> None:
    for node in range(len(shared)):
        for place in range(shared.shape[1]):
            other = neighbors[node, place]
            if other >= 0:
                pair, weight = regions[node] * count + regions[other], weights[node] * shared[node, place]
                sums[pair]["weight"] += weight
                sums[pair]["level"] += weight * (levels[node] + levels[other])


def merge_regions(table: BorderTable, centers: Floats, k: int, dimension: float) -> RegionMerges:
    """Join the two regions with the shallowest valley until one is left.

    Regions are numbered best first. Once no edges are left, the worst joins the one of the nearest centre.
    """
    count = len(centers)
    weight, level = (
        np.bincount(table.pair, sums, count * count).reshape(count, count)
        for sums in (table.weight, table.level)
    )
    weight, level = weight + weight.T, (level + level.T) / (2 * LEVEL_STEPS)
    sizes = np.bincount(table.region, table.size, count)
    volumes, heights = weight.sum(axis=1), level.sum(axis=1)
    np.fill_diagonal(weight, 0)

    def depths_from(region: int) -> Floats:
        depths, others = np.full(count, np.inf), np.flatnonzero(weight[region])
        border = weight[region, others]
        is_smaller = (sizes[others] < sizes[region]) | ((sizes[others] == sizes[region]) & (others > region))
        smaller = np.where(is_smaller, others, region)
        thinness = np.log(volumes[smaller] / border) - np.log(sizes[smaller] / k) / dimension
        if len(others):
            lower = np.minimum(heights[region] / volumes[region], heights[others] / volumes[others])
            depths[others] = thinness + DROP_WEIGHT * (lower - level[region, others] / border)
        return depths

    depths = np.array([depths_from(region) for region in range(count)])
    least, merges, left = depths.min(axis=1), [], list(range(count))
    while len(left) > 1:
        into = int(np.argmin(least))
        gone, depth = int(np.argmin(depths[into])), least[into]
        if np.isinf(depth):
            gone = left[-1]
            into = left[int(np.argmin(np.linalg.norm(centers[left[:-1]] - centers[gone], axis=1)))]
        merges.append((into, gone, depth))
        left.remove(gone)
        for totals in (sizes, volumes, heights, weight, level):
            totals[into] += totals[gone]
        weight[into, into] = weight[gone] = weight[:, gone] = 0
        weight[:, into], level[:, into] = weight[into], level[into]
        stale = np.flatnonzero(np.isfinite(least) & (np.minimum(depths[into], depths[gone]) == least))
        depths[gone] = depths[:, gone] = np.inf
        depths[into] = depths[:, into] = depths_from(into)
        least = np.minimum(least, depths[into])
        least[stale] = depths[stale].min(axis=1)
    takers, taken, at_depths = np.array(merges).reshape(-1, 3).T
    return RegionMerges(takers.astype(np.int32), taken.astype(np.int32), at_depths.copy())


def count_apart(merges: RegionMerges, n_neighborhoods: float, dimension: float) -> int:
    """Stop merging at the widest gap among the depths that are neither plainly shallow nor plainly deep."""
    deep = DEEP + np.log(max(n_neighborhoods, 1)) / max(dimension, 2)
    depths = np.clip(np.maximum.accumulate(merges.depth), SHALLOW, deep)
    return len(depths) + 1 - int(np.argmax(np.diff(np.concatenate([[SHALLOW], depths, [deep]]))))


def groups_at(merges: RegionMerges, count: int) -> Ints:
    """Each region's group, from 0, once `count` are left."""
    groups = np.arange(len(merges.into) + 1)
    for merge in reversed(range(len(groups) - count)):
        groups[merges.gone[merge]] = groups[merges.into[merge]]
    return np.unique(groups, return_inverse=True)[1].astype(np.int32)


def border_nodes(neighbors: Ints, distances: Floats, clusters: Ints, k: int, radius: float) -> Ints:
    """The nodes that have another cluster's among their k nearest, nearer than `radius`."""
    on_border = np.zeros(len(neighbors), np.bool_)
    _mark_borders(read_only(neighbors), read_only(distances), read_only(clusters), k, radius, on_border)
    return np.flatnonzero(on_border)


@kernel
def _mark_borders(
    neighbors: Ints, distances: Floats, clusters: Ints, k: int, radius: float, on_border: Bools
) -> None:
    for node in range(len(neighbors)):
        for place in range(k):
            if distances[node, place] < radius and clusters[neighbors[node, place]] != clusters[node]:
                on_border[node] = True
