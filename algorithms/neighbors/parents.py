"""A shard's part in finding each node's nearest denser node. Of equally dense ones, the lower row wins."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.partition import Partition, likely_shards, shards_within
from peakscale.algorithms.neighbors.lists import Lists, best_offers, first_denser
from peakscale.algorithms.records import Held

MOST_SHARDS = 8  # That an inexact query asks.
# An exact query may meet every node, so a large job makes this many: enough for its likely centres.
EXACT_QUERIES, ALL_EXACT_NODES = 1000, 1 << 15


class Parents(NamedTuple, Generic[Held]):
    parent: Held  # The id of each node's nearest denser node; -1 for the densest.
    delta: Held  # The distance to it; for the densest, its largest distance.


class Tops(NamedTuple):
    """The densest node of each shard that has any."""

    point: Floats
    row: RowIds
    density: Floats
    shard: Ints


class ParentQueries(NamedTuple):
    """Nodes with no denser one in their lists. A target is a node's place in its shard."""

    point: Floats
    row: RowIds
    density: Floats
    radius: Floats
    target: Ints


class ParentOffers(NamedTuple):
    target: Ints
    parent: RowIds
    row: RowIds  # The parent's.
    delta: Floats


def top_node(density: Floats, rows: RowIds, points: Floats, shard: int) -> Tops:
    highest = np.flatnonzero(density == density.max(initial=-np.inf))
    top = highest[np.argsort(rows[highest])[:1]]
    return Tops(points[top], rows[top], density[top], np.full(len(top), shard))


def listed_parents(lists: Lists[Array], density: Floats, rows: RowIds) -> tuple[Ints, Floats, Ints]:
    """The slot of each list's first denser node, its distance, and the nodes whose lists hold none."""
    nodes, places = np.arange(len(lists.neighbors)), np.empty(len(lists.neighbors), np.int32)
    first_denser(lists.neighbors, density, rows, places)
    return lists.neighbors[nodes, places], lists.distances[nodes, places], np.flatnonzero(places < 0)


def where_to_ask(
    partition: Partition, shard: int, queries: ParentQueries, tops: Tops, exact: bool
) -> tuple[Ints, Ints]:
    """(query, shard) pairs. The shard's own top need look no farther than the nearest denser top."""
    n_shards = partition.n_shards
    certain, radii = [], queries.radius.copy()
    for query in np.flatnonzero(np.isinf(radii)):
        denser = np.flatnonzero(_outranks(tops, queries.density[query], queries.row[query]))
        lengths = np.linalg.norm(tops.point[denser].astype(np.float64) - queries.point[query], axis=1)
        radii[query] = lengths.min() * (1 + 1e-4) + 1e-18 if len(denser) else 0
        certain += [query * n_shards + tops.shard[denser[lengths.argmin()]]] if len(denser) else []
    asked = partition, shard, queries.point, radii
    asking, to = shards_within(*asked) if exact else likely_shards(*asked, most=MOST_SHARDS)
    asking, to = np.divmod(np.union1d(asking * n_shards + to, np.array(certain, np.int64)), n_shards)
    ceilings = np.full(n_shards, -np.inf)
    ceilings[tops.shard] = tops.density
    hopeful = ceilings[to] >= queries.density[asking]
    return asking[hopeful], to[hopeful].astype(np.int32)


def _outranks(tops: Tops, density: float, row: int) -> Bools:
    return (tops.density > density) | ((tops.density == density) & (tops.row < row))


def highest_gammas(density: Floats, delta: Floats) -> Floats:
    return np.sort(density * delta)[-EXACT_QUERIES:]


def worth_exactness(density: Floats, delta: Floats, neighbors: Ints, least_gamma: float) -> Bools:
    """The likely centres, and the nodes that were given no list to rely on."""
    return (density * delta >= least_gamma) | (neighbors[:, 0] < 0)


def corrected(rough: Parents[Array], exact: Parents[Array], among: Bools) -> Parents[Array]:
    return Parents(np.where(among, exact.parent, rough.parent), np.where(among, exact.delta, rough.delta))


def farthest_from_top(points: Floats, tops: Tops) -> float:
    """The largest distance from the densest node of all."""
    top, largest = tops.point[np.lexsort((tops.row, -tops.density))[:1]], 0.0
    step = max(1, (1 << 17) // points.shape[1])
    for start in range(0, len(points), step):
        offsets = points[start : start + step] - top
        largest = max(largest, float(np.einsum("ij,ij->i", offsets, offsets).max()))
    return largest**0.5


def nearest_offered(known: Parents[Array], offers: ParentOffers, farthest: float) -> Parents[Array]:
    parent, delta = known.parent.copy(), known.delta.copy()
    best = best_offers(offers.target, offers.delta, offers.row)
    parent[offers.target[best]], delta[offers.target[best]] = offers.parent[best], offers.delta[best]
    delta[parent < 0] = farthest
    return Parents(parent, delta)
