"""The kNN graph: each shard searches itself, and then asks across its borders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.lists import distinct, insert_offers, share_found
from peakscale.algorithms.neighbors import is_exact, search, self_neighbors
from peakscale.algorithms.partition import border_queries
from peakscale.algorithms.sampling import stratified_positions
from peakscale.pipeline.columns import Column
from peakscale.pipeline.exchange import subscribe, take
from peakscale.pipeline.job import Job, Mail
from peakscale.pipeline.mail import Received
from peakscale.pipeline.shard import Points

RECALL_SAMPLE = 200
ANSWER_ENTRIES = (
    1 << 22
)  # Lists for other shards are mostly padding, so only this many entries exist at once.


@dataclass
class Graph:
    """Each node's nearest nodes, by distance and then by row.

    An entry is a slot: below the shard's size, one of its own nodes; from there on, a place in its halo.
    A list that is short ends in -1, at an infinite distance.
    """

    k: int
    neighbors: Column
    distances: Column
    halo: Column  # The ascending ids of the outside nodes that the shard's lists name.
    subscriptions: Column
    recall: float | None = None  # None where the lists were not measured.


def node_ids(slots: Ints, halo: RowIds, first_node: int, n_own: int) -> RowIds:
    """Slots as node ids; -1 stays."""
    return np.concatenate([np.arange(first_node, first_node + n_own), halo, [-1]])[slots]


def build_graph(job: Job, points: Points, k: int) -> Graph:
    assert points.engine is not None
    exact = is_exact(points.engine, points.n_nodes)
    shard = (points.index, points.coordinates, points.rows)
    local, queries = job.send(_search_home, *shard, k, points.partition, points.shard_numbers, exact)
    _, offers = job.send(_answer_queries, queries, *shard, points.first_nodes, k, exact)
    del queries
    merged = job.map(_merge_offers, local["neighbors"], local["distances"], points.rows, offers)
    del local, offers
    subscriptions = subscribe(job, points.starts, merged["halo"])
    recall = 1.0 if exact else _measure_recall(job, points, merged["distances"])
    return Graph(k, merged["neighbors"], merged["distances"], merged["halo"], subscriptions, recall)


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
    index: Arrays, points: Floats, rows: RowIds, k: int, partition: Arrays | None, shard: int, exact: bool
) -> dict[str, Any]:
    neighbors, distances = self_neighbors(index, points, rows, k, exact)
    asking = to = np.empty(0, np.int32)
    if partition is not None:
        asking, to = border_queries(partition, shard, points, distances[:, -1], exact)
    fields = {"point": points, "radius": distances[:, -1], "node": np.arange(len(points), dtype=np.int32)}
    return {"neighbors": neighbors, "distances": distances, "mail": Mail(to, fields, pick=asking)}


def _answer_queries(
    received: Received, index: Arrays, points: Floats, rows: RowIds, first_node: int, k: int, exact: bool
) -> Mail:
    answers = []
    step = 1 + ANSWER_ENTRIES // k
    for batch in received.batches():
        for start in range(0, max(len(batch["node"]), 1), step):
            queries = {name: values[start : start + step] for name, values in batch.items()}
            found, distances = search(index, points, rows, queries["point"], k, queries["radius"], exact)
            hits = np.flatnonzero(found >= 0)
            asked = hits // k
            answers.append(
                (queries["sender"][asked], queries["node"][asked], found.take(hits), distances.take(hits))
            )
    to, targets, found, distances = map(np.concatenate, zip(*answers, strict=True))
    offers = {"node": found.astype(np.int64) + first_node, "row": rows[found]}
    return Mail(to, offers | {"target": targets, "distance": distances})


def _merge_offers(neighbors: Ints, distances: Floats, rows: RowIds, received: Received) -> Arrays:
    if not len(received):
        return {"neighbors": neighbors, "distances": distances, "halo": np.empty(0, np.int64)}
    offers = received.read()
    # Each offer has a slot of its own until it is known which are kept.
    slots = np.arange(len(rows), len(rows) + len(received), dtype=np.int32)
    slot_rows = np.concatenate([rows, offers.pop("row")])
    neighbors, distances = neighbors.copy(), distances.copy()
    insert_offers(neighbors, distances, slot_rows, offers["target"], slots, offers["distance"])
    outside = np.flatnonzero(neighbors >= len(rows))
    halo, places = distinct(offers["node"][neighbors.take(outside) - len(rows)])
    neighbors.put(outside, places + len(rows))
    return {"neighbors": neighbors, "distances": distances, "halo": halo}
