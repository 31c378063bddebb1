"""The kNN graph: each shard searches itself, and then asks across its borders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, RowIds
from peakscale.algorithms.geometry.partition import Partition, likely_shards, shards_within
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.neighbors import is_exact, search, self_neighbors
from peakscale.algorithms.neighbors.cells import Meeting, spans_abroad
from peakscale.algorithms.neighbors.effort import Effort, choose_effort
from peakscale.algorithms.neighbors.lists import (
    Lists,
    Offers,
    merge_offers,
)
from peakscale.algorithms.neighbors.recall import Found, scan_all, share_found
from peakscale.algorithms.records import Held
from peakscale.pipeline.runtime.columns import Column, Spent
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.exchange import Subscriptions, id_dtype, subscribe, take
from peakscale.pipeline.stages.shard import Points

RECALL_SAMPLE = 100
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
    subscriptions: Subscriptions[Column]
    recall: float | None = None  # None where the lists were not measured.

    @property
    def lists(self) -> Lists[Column]:
        return Lists(self.neighbors, self.distances, self.ghosts)


class _HomeLists(NamedTuple, Generic[Held]):
    """Lists of a shard's own nodes alone, and the distance at which each ends."""

    neighbors: Held
    distances: Held
    radii: Held


def build_graph(job: Job, points: Points, k: int, most_pieces: int = 1, for_labels: bool = False) -> Graph:
    """Lists that are only `for_labels` may miss more neighbours, so that a row's work is bounded."""
    assert points.engine is not None
    exact = is_exact(points.engine, points.n_nodes)
    effort = None if exact else choose_effort(points.n_nodes, for_labels)
    shard = (points.index, points.coordinates, points.rows)
    ids = id_dtype(points.origin.layout.n_rows * most_pieces)
    local, queries = job.send(_search_home, *shard, k, points.partition, points.shard_numbers, effort, ids)
    if points.partition is None:
        lists = local.split(Lists)
    else:
        home: _HomeLists[Column] = local.split(_HomeLists)
        if exact:
            own, offers = job.send(_answer_queries, queries, *shard, points.first_nodes, k, ids)
        else:
            own, offers = job.send(
                _meet, queries, *shard, home.radii, points.starts, points.shard_numbers, k, effort, ids
            )
        del queries
        visitors = None if exact else Spent(own.split(Offers))
        lists = job.map(_merge_offers, Spent(home), points.rows, offers, visitors).split(Lists)
        del own, offers, home, visitors
    del local
    subscriptions = subscribe(job, points.starts, lists.ghosts)
    recall = 1.0 if exact else measure_recall(job, points, lists.distances)
    return Graph(k, lists.neighbors, lists.distances, lists.ghosts, subscriptions, recall)


def measure_recall(job: Job, points: Points, distances: Column) -> float:
    """The share of a sample's true neighbours that its lists hold."""
    nodes = stratified_positions(points.n_nodes, RECALL_SAMPLE, 0)
    queries, listed = take(job, points.starts, [points.coordinates, distances], nodes)
    # One more than a list holds, as each node finds itself.
    true = job.map(scan_all, points.coordinates, queries, listed[:, -1], listed.shape[1] + 1).gather_as(Found)
    return share_found(listed, true)


def _search_home(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    k: int,
    partition: Partition | None,
    shard: int,
    effort: Effort | None,
    ids: Any,
) -> Outgoing:
    neighbors, distances = self_neighbors(index, points, rows, k, effort)
    if partition is None:
        return Outgoing(np.empty(0, np.int32), {"node": rows[:0]}, kept=Lists(neighbors, distances, rows[:0]))
    radii = distances[:, -1].copy()
    fields = {"point": points, "radius": radii, "node": np.arange(len(points), dtype=np.int32)}
    if effort is None:
        asking, to = shards_within(partition, shard, points, radii)
    else:
        asking, to = likely_shards(partition, shard, points, radii, effort.shards, effort.thrift, mutual=True)
        fields |= {
            "span": spans_abroad(index, radii, effort) if len(points) else radii,
            "row": rows.astype(ids),
        }
    return Outgoing(to, fields, pick=asking, kept=_HomeLists(neighbors, distances, radii))


def _offers(answers: list[Any], rows: RowIds, first_node: int, ids: Any) -> Outgoing:
    """Each answer holds the shards and nodes that asked, the nodes found, and the distances."""
    blank = [np.empty(0, dtype) for dtype in (np.int32, np.int32, np.int32, np.float32)]
    to, targets, found, distances = map(np.concatenate, zip(blank, *answers, strict=True))
    return Outgoing(to, Offers(found.astype(ids) + first_node, rows.astype(ids)[found], targets, distances))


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
    effort: Effort,
    ids: Any,
) -> Outgoing:
    """Answer approximate queries, and keep as offers to this shard's nodes those that came near them."""
    answers, visitors = [], [np.empty((0, 2), ids)]
    targets, turns, distances = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32)
    if len(points) and len(received):
        meeting = Meeting(index, points, radii, k, effort)
        for batch in received.batches():
            for asked, *finds in meeting.meet(batch["point"], batch["radius"], batch["span"]):
                answers.append((batch["sender"][asked], batch["node"][asked], *finds))
            visitors.append(
                np.column_stack([starts[batch["sender"]] + batch["node"], batch["row"]]).astype(ids)
            )
        targets, turns, distances = meeting.own_finds()
        del meeting
    nodes, their_rows = np.concatenate(visitors).take(turns, axis=0).T
    own = Offers(nodes.copy(), their_rows.copy(), targets, distances)
    return _offers(answers, rows, int(starts[shard]), ids).keeping(own)


def _merge_offers(
    home: _HomeLists[Array], rows: RowIds, received: Received, own: Offers | None
) -> Lists[Array]:
    offers = received.read_as(Offers) if own is None else received.read_after(own)
    return merge_offers(home.neighbors, home.distances, rows, offers)
