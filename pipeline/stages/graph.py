"""The kNN graph: each shard searches itself, and then asks across its borders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.partition import border_queries
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.neighbors import is_exact, search, self_neighbors
from peakscale.algorithms.neighbors.cells import Meeting, spans_abroad
from peakscale.algorithms.neighbors.lists import distinct, insert_offers, share_found
from peakscale.pipeline.runtime.columns import Column, Spent
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.exchange import id_dtype, subscribe, take
from peakscale.pipeline.stages.shard import Points

RECALL_SAMPLE = 200
# Lists for other shards are mostly padding, so only this many entries exist at once.
ANSWER_ENTRIES = 1 << 22


@dataclass
class Graph:
    """Each node's nearest nodes, by distance and then by row.

    An entry is a slot: below the shard's size, one of its own nodes; from there on, a place among its
    ghosts, the outside nodes that its lists name.
    A list that is short ends in -1, at an infinite distance.
    """

    k: int
    neighbors: Column
    distances: Column
    ghosts: Column  # Their ids, ascending.
    subscriptions: Column
    recall: float | None = None  # None where the lists were not measured.


def node_ids(slots: Ints, ghosts: RowIds, first_node: int, n_own: int) -> RowIds:
    """Slots as node ids; -1 stays."""
    return np.concatenate([np.arange(first_node, first_node + n_own), ghosts, [-1]])[slots]


def build_graph(job: Job, points: Points, k: int) -> Graph:
    assert points.engine is not None
    exact = is_exact(points.engine, points.n_nodes)
    shard = (points.index, points.coordinates, points.rows)
    ids = id_dtype(points.origin.layout.n_rows)
    local, queries = job.send(_search_home, *shard, k, points.partition, points.shard_numbers, exact, ids)
    if points.partition is None:
        merged = local
    else:
        if exact:
            own, offers = job.send(_answer_queries, queries, *shard, points.first_nodes, k, ids)
        else:
            own, offers = job.send(
                _meet, queries, *shard, local["radii"], points.starts, points.shard_numbers, k, ids
            )
        del queries
        merged = job.map(_merge_offers, Spent(local), points.rows, offers, None if exact else Spent(own))
        del own, offers
    del local
    subscriptions = subscribe(job, points.starts, merged["ghosts"])
    recall = 1.0 if exact else _measure_recall(job, points, merged["distances"])
    return Graph(k, merged["neighbors"], merged["distances"], merged["ghosts"], subscriptions, recall)


def _measure_recall(job: Job, points: Points, distances: Column) -> float:
    """The share of a sample's true neighbours that its lists hold."""
    nodes = stratified_positions(points.n_nodes, RECALL_SAMPLE, 0)
    sample = take(job, points.starts, {"points": points.coordinates, "distances": distances}, nodes)
    listed = sample["distances"]
    shard = (points.index, points.coordinates, points.rows)
    # One more than a list holds, as each node finds itself.
    true = job.map(_search_exactly, *shard, sample["points"], listed[:, -1], listed.shape[1] + 1).gather()
    return share_found(listed, true["query"], true["distance"])


def _search_exactly(
    index: Arrays, points: Floats, rows: RowIds, queries: Floats, radii: Floats, k: int
) -> Arrays:
    found, distances = search(index, points, rows, queries, k, radii, exact=True)
    return {"query": np.nonzero(found >= 0)[0], "distance": distances[found >= 0]}


def _search_home(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    k: int,
    partition: Arrays | None,
    shard: int,
    exact: bool,
    ids: Any,
) -> Outgoing:
    neighbors, distances = self_neighbors(index, points, rows, k, exact)
    lists = {"neighbors": neighbors, "distances": distances}
    if partition is None:
        return Outgoing(np.empty(0, np.int32), {"node": rows[:0]}, kept=lists | {"ghosts": rows[:0]})
    radii = distances[:, -1].copy()
    asking, to = border_queries(partition, shard, points, radii, exact, mutual=True)
    fields = {"point": points, "radius": radii, "node": np.arange(len(points), dtype=np.int32)}
    if not exact:
        fields |= {"span": spans_abroad(index, radii) if len(points) else radii, "row": rows.astype(ids)}
    return Outgoing(to, fields, pick=asking, kept=lists | {"radii": radii})


def _offers(answers: list[Any], rows: RowIds, first_node: int, ids: Any) -> Outgoing:
    """Each answer holds the shards and nodes that asked, the nodes found, and the distances."""
    blank = [np.empty(0, dtype) for dtype in (np.int32, np.int32, np.int32, np.float32)]
    to, targets, found, distances = map(np.concatenate, zip(blank, *answers, strict=True))
    offers = {"node": found.astype(ids) + first_node, "row": rows.astype(ids)[found]}
    return Outgoing(to, offers | {"target": targets, "distance": distances})


def _answer_queries(
    received: Received, index: Arrays, points: Floats, rows: RowIds, first_node: int, k: int, ids: Any
) -> Outgoing:
    answers = []
    step = 1 + ANSWER_ENTRIES // k
    for batch in received.batches():
        for start in range(0, len(batch["node"]), step):
            queries = {name: values[start : start + step] for name, values in batch.items()}
            found, distances = search(index, points, rows, queries["point"], k, queries["radius"], exact=True)
            hits = np.flatnonzero(found >= 0)
            asked = hits // k
            answers.append(
                (queries["sender"][asked], queries["node"][asked], found.take(hits), distances.take(hits))
            )
    return _offers(answers, rows, first_node, ids)


def _meet(
    received: Received,
    index: Arrays,
    points: Floats,
    rows: RowIds,
    radii: Floats,
    starts: RowIds,
    shard: int,
    k: int,
    ids: Any,
) -> Outgoing:
    """Answer approximate queries, and keep as offers to this shard's nodes those that came near them."""
    answers, visitors = [], [np.empty((0, 2), ids)]
    targets, turns, distances = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)
    if len(points) and len(received):
        meeting = Meeting(index, points, radii, k)
        for batch in received.batches():
            for asked, *finds in meeting.meet(batch["point"], batch["radius"], batch["span"]):
                answers.append((batch["sender"][asked], batch["node"][asked], *finds))
            visitors.append(
                np.column_stack([starts[batch["sender"]] + batch["node"], batch["row"]]).astype(ids)
            )
        targets, turns, distances = meeting.own_finds()
        del meeting
    nodes, their_rows = np.concatenate(visitors).take(turns, axis=0).T
    own = {"node": nodes.copy(), "row": their_rows.copy(), "target": targets, "distance": distances}
    return _offers(answers, rows, int(starts[shard]), ids).keeping(own)


def _merge_offers(lists: Arrays, rows: RowIds, received: Received, own: Arrays | None) -> Arrays:
    offers = received.read()
    if own is not None:
        offers = {name: np.concatenate([values, offers.pop(name)]) for name, values in own.items()}
    # Each offer has a slot of its own until it is known which are kept.
    slots = np.arange(len(rows), len(rows) + len(offers["row"]), dtype=np.int32)
    slot_rows = np.concatenate([rows, offers.pop("row")])
    neighbors, distances = lists["neighbors"].copy(), lists["distances"].copy()
    insert_offers(neighbors, distances, slot_rows, offers["target"], slots, offers["distance"])
    outside = np.flatnonzero(neighbors >= len(rows))
    ghosts, places = distinct(offers["node"][neighbors.take(outside) - len(rows)])
    neighbors.put(outside, places + len(rows))
    return {"neighbors": neighbors, "distances": distances, "ghosts": ghosts}
