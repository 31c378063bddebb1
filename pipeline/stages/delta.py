"""Each node's nearest denser node: in its own list for most, and by a search across shards for the rest."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints
from peakscale.algorithms.geometry.partition import Partition
from peakscale.algorithms.neighbors import is_exact, nearest_denser
from peakscale.algorithms.neighbors.lists import Lists, node_ids
from peakscale.algorithms.neighbors.parents import (
    ALL_EXACT_NODES,
    EXACT_QUERIES,
    ParentOffers,
    ParentQueries,
    Parents,
    Tops,
    corrected,
    farthest_from_top,
    highest_gammas,
    listed_parents,
    nearest_offered,
    top_node,
    where_to_ask,
    worth_exactness,
)
from peakscale.algorithms.records import Held, first_rows
from peakscale.pipeline.runtime.columns import Column, as_record
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.exchange import exchange
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.shard import Points


class _Ranks(NamedTuple, Generic[Held]):
    """What decides which of two nodes is the denser."""

    density: Held
    rows: Held


class _AtHome(NamedTuple, Generic[Held]):
    """What a shard finds by itself. Its peaks are the nodes that another shard may better."""

    parents: Parents[Held]
    peaks: ParentOffers
    farthest: Held


def find_parents(
    job: Job, points: Points, graph: Graph, density: Column, exact: bool = True, among: Column | None = None
) -> Parents[Column]:
    """`density` is float64.

    A job whose lists are approximate asks only the cells and shards likely to hold the nearest. With `exact`,
    it asks all for its likely centres, and a small job for every node.
    `among` marks the nodes that ask; the answers for the others mean nothing.
    """
    assert points.engine is not None
    ranks = _Ranks(density, points.rows)
    around = exchange(job, graph.subscriptions, ranks)
    shard = (points.index, points.coordinates, points.first_nodes)
    tops = job.map(top_node, density, points.rows, points.coordinates, points.shard_numbers).gather_as(Tops)

    def search(exact: bool, among: Column | None) -> Parents[Column]:
        place = points.partition, points.shard_numbers
        kept, queries = job.send(_search_home, graph.lists, around, *shard, *place, tops, exact, among)
        _, offers = job.send(_answer_queries, queries, ranks, *shard, exact)
        del queries
        home: _AtHome[Column] = kept.split(_AtHome)
        return job.map(_merge_offers, home, offers, float(max(home.farthest.collect()))).split(Parents)

    if is_exact(points.engine, points.n_nodes) or (exact and points.n_nodes <= ALL_EXACT_NODES):
        return search(True, among)
    rough = search(False, among)
    if not exact:
        return rough
    least_gamma = float(np.sort(job.map(highest_gammas, density, rough.delta).gather())[-EXACT_QUERIES:][0])
    chosen = job.map(worth_exactness, density, rough.delta, graph.neighbors, least_gamma)
    return job.map(corrected, rough, search(True, chosen), chosen).split(Parents)


def _search_home(
    lists: Lists[Array],
    around: _Ranks[Array],
    index: Arrays,
    points: Floats,
    first_node: int,
    partition: Partition | None,
    shard: int,
    tops: Tops,
    exact: bool,
    among: Bools | None,
) -> Outgoing:
    n_own, (density, rows) = len(points), around
    slots, delta, peaks = listed_parents(lists, density, rows)
    peaks = peaks if among is None else peaks[among[peaks]]
    queries = ParentQueries(points[peaks], rows[peaks], density[peaks], np.full(len(peaks), np.inf), peaks)
    slots[peaks], delta[peaks] = _search(index, points, first_rows(around, n_own), queries, exact)
    queries = queries._replace(radius=delta[peaks].astype(np.float64))
    asking = to = np.empty(0, np.int32)
    if partition is not None:
        asking, to = where_to_ask(partition, shard, queries, tops, exact)
    parent = node_ids(slots, lists.ghosts, first_node, n_own)
    offers = ParentOffers(peaks, parent[peaks], rows[slots[peaks]], delta[peaks])
    home = _AtHome(Parents(parent, delta), offers, np.array(farthest_from_top(points, tops)))
    return Outgoing(to, queries, pick=asking, kept=home)


def _search(
    index: Arrays, points: Floats, ranks: _Ranks[Array], queries: ParentQueries, exact: bool
) -> tuple[Ints, Floats]:
    asked = queries.point, queries.row, queries.density, queries.radius
    return nearest_denser(index, points, ranks.rows, ranks.density, *asked, exact)


def _answer_queries(
    received: Received, ranks: _Ranks[Array], index: Arrays, points: Floats, first_node: int, exact: bool
) -> Outgoing:
    answers = []
    for batch in received.batches():
        queries = as_record(ParentQueries, batch)
        found, distances = _search(index, points, ranks, queries, exact)
        answers.append([values[found >= 0] for values in (batch["sender"], queries.target, found, distances)])
    to, targets, found, distances = map(np.concatenate, zip(*answers, strict=True))
    parents = found.astype(np.int64) + first_node
    return Outgoing(to, ParentOffers(targets, parents, ranks.rows[found], distances))


def _merge_offers(home: _AtHome[Array], received: Received, farthest: float) -> Parents[Array]:
    return nearest_offered(home.parents, received.read_after(home.peaks), farthest)
