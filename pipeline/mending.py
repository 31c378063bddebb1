"""The neighbour graph of an updated run, from the stored lists and a search for the new nodes alone."""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.partition import Partition, likely_shards
from peakscale.algorithms.neighbors import is_exact, search
from peakscale.algorithms.neighbors.effort import MEDIUM_ROWS
from peakscale.algorithms.neighbors.lists import Lists, Offers, as_slots, merge_offers, node_ids
from peakscale.algorithms.records import concatenated, take_rows
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH, Dataset
from peakscale.pipeline.stages.exchange import exchange, id_dtype, lookup, owners, subscribe
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.shard import Points

# A new node is offered to the lists of this many times as many nodes as its own list holds.
REACH = 8
# That misses a few lists, so all nodes are searched again once their number has grown by this share.
MOST_GROWTH = 0.1
MOST_NEW_IN_SHARD = 0.15  # What they find then takes about as much memory as the lists.


def searched_nodes(model: Model) -> int:
    """How many nodes there were when all were last searched."""
    return (model.graph and model.graph.searched_nodes) or model.points.n_nodes


def can_mend(job: Job, old: Model, points: Points, old_nodes: Column) -> bool:
    """Exact lists stay exact, and a small job's lists near exact: those are searched afresh."""
    if old.graph is None or GIVEN_GRAPH in old.graphs or points.engine is None:
        return False
    if is_exact(points.engine, points.n_nodes) or points.n_nodes < MEDIUM_ROWS:
        return False
    if points.n_nodes > (1 + MOST_GROWTH) * searched_nodes(old):
        return False
    return bool((job.map(_count_new, old_nodes).gather() <= MOST_NEW_IN_SHARD * points.rows.sizes()).all())


def _count_new(old_nodes: RowIds) -> int:
    return int(np.count_nonzero(old_nodes < 0))


def mended_graph(data: Dataset, old: Points, graph: Graph, old_nodes: Column) -> Graph:
    """`old_nodes` holds each node's id among the `old` points, whose `graph` it is, or -1."""
    job, points, starts = data.job, data.points, data.points.starts
    lists = _moved_lists(job, old, graph, points, old_nodes)
    shard, reach = (points.index, points.coordinates, points.rows, points.first_nodes), REACH * graph.k
    home, queries = job.send(_search_home, *shard, old_nodes, reach, points.partition, points.shard_numbers)
    _, offers = job.send(_offer, queries, home, *shard, lists.distances, starts)
    ghost_rows = lookup(job, starts, points.rows, lists.ghosts)
    lists = job.map(_take_offers, lists, offers, points.rows, ghost_rows, points.first_nodes).split(Lists)
    subscriptions = subscribe(job, starts, lists.ghosts)
    return Graph(graph.k, *lists, subscriptions, searched_nodes=graph.searched_nodes or old.n_nodes)


def _moved_lists(job: Job, old: Points, graph: Graph, points: Points, old_nodes: Column) -> Lists[Column]:
    """The stored lists, in the new shards. A new node's is empty."""
    _, told = job.send(_tell_ids, old_nodes, points.first_nodes, old.starts, boxes=old.n_shards)
    ids = exchange(job, graph.subscriptions, job.map(_read_ids, told, id_dtype(points.n_nodes).name))
    _, sent = job.send(_send_lists, graph.lists, ids, points.starts, boxes=points.n_shards)
    return job.map(_place_lists, sent, old_nodes, points.first_nodes).split(Lists)


def _tell_ids(old_nodes: RowIds, first_node: int, old_starts: RowIds) -> Outgoing:
    own = np.flatnonzero(old_nodes >= 0)
    to = owners(old_starts, old_nodes[own])
    return Outgoing(to, {"place": old_nodes[own] - old_starts[to], "node": own + first_node})


def _read_ids(received: Received, dtype: str) -> Ints:
    records = received.read()
    ids = np.empty(len(records["node"]), dtype)
    ids[records["place"]] = records["node"]
    return ids


def _send_lists(lists: Lists[Array], ids: Ints, starts: RowIds) -> Outgoing:
    own = ids[: len(lists.neighbors)]
    listed = np.append(ids, ids.dtype.type(-1)).take(lists.neighbors)
    return Outgoing(owners(starts, own), {"node": own, "listed": listed, "distances": lists.distances})


def _place_lists(received: Received, old_nodes: RowIds, first_node: int) -> Lists[Array]:
    records = received.read()
    places, shape = records["node"] - first_node, (len(old_nodes), records["listed"].shape[1])
    listed, distances = np.full(shape, -1, records["listed"].dtype), np.full(shape, np.inf, np.float32)
    listed[places], distances[places] = records.pop("listed"), records.pop("distances")
    slots = as_slots(listed, first_node)
    return Lists(slots.neighbors, distances, slots.ghosts)


def _search_home(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    first_node: int,
    old_nodes: RowIds,
    reach: int,
    partition: Partition | None,
    shard: int,
) -> Outgoing:
    new = np.flatnonzero(old_nodes < 0)
    found, distances = search(index, points, rows, points[new], reach + 1, np.full(len(new), np.inf))
    queries = {
        "point": points[new],
        "radius": distances[:, -1].copy(),
        "node": new + first_node,
        "row": rows[new],
    }
    asking = to = np.empty(0, np.int32)
    if partition is not None:
        asking, to = likely_shards(partition, shard, queries["point"], queries["radius"])
    kept = {"node": queries["node"], "row": queries["row"], "found": found, "distances": distances}
    return Outgoing(to, queries, pick=asking, kept=kept)


def _offer(
    received: Received,
    home: Arrays,
    index: Arrays,
    points: Floats,
    rows: RowIds,
    first_node: int,
    listed: Floats,
    starts: RowIds,
) -> Outgoing:
    """Each pair of a new node and one that it found, to the lists of both, if it may enter them."""
    k, ends = listed.shape[1], np.append(listed[:, -1], np.float32(0))

    def both_ways(queries: Arrays, found: Ints, distances: Floats) -> Offers:
        is_other = (found >= 0) & (found != queries["node"][:, None] - first_node)
        asked, places = np.nonzero(is_other & ((np.arange(found.shape[1]) <= k) | (distances <= ends[found])))
        own, lengths, nodes = (
            found[asked, places].astype(np.int64),
            distances[asked, places],
            queries["node"][asked],
        )
        there = Offers(own + first_node, rows[own], nodes, lengths)
        back = Offers(nodes, queries["row"][asked], own + first_node, lengths)
        return concatenated([take_rows(there, np.flatnonzero(places <= k)), back])

    pairs = [both_ways(home, home["found"], home["distances"])]
    for batch in received.batches():
        pairs.append(
            both_ways(batch, *search(index, points, rows, batch["point"], REACH * k, batch["radius"]))
        )
    offers = concatenated(pairs)
    to = owners(starts, offers.target)
    return Outgoing(to, offers._replace(target=(offers.target - starts[to]).astype(np.int32)))


def _take_offers(
    lists: Lists[Array], received: Received, rows: RowIds, ghost_rows: RowIds, first_node: int
) -> Lists[Array]:
    merged = merge_offers(
        lists.neighbors, lists.distances, np.append(rows, ghost_rows), received.read_as(Offers)
    )
    listed = node_ids(merged.neighbors, np.append(lists.ghosts, merged.ghosts), first_node, len(rows))
    slots = as_slots(listed, first_node)
    return Lists(slots.neighbors, merged.distances, slots.ghosts)
