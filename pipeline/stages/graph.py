"""The kNN graph: each shard searches itself, and then asks across its borders."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.partition import Partition, likely_shards, shards_within
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.geometry.space import working_dtype
from peakscale.algorithms.neighbors import is_exact, search, self_neighbors
from peakscale.algorithms.neighbors.cells import Meeting, spans_abroad
from peakscale.algorithms.neighbors.effort import FOR_SCATTERED, SCATTERED_SHARE, Effort, choose_effort
from peakscale.algorithms.neighbors.lists import (
    Lists,
    Offers,
    merge_offers,
)
from peakscale.algorithms.neighbors.recall import Found, scan_all, share_far_off, share_found
from peakscale.algorithms.records import Held, concatenated
from peakscale.pipeline.runtime.columns import Column, Each, Some, Spent, end_to_end
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received, Shuffle
from peakscale.pipeline.stages.exchange import Subscriptions, id_dtype, subscribe, take
from peakscale.pipeline.stages.shard import Points

RECALL_SAMPLE = 100
# Lists for other shards are mostly padding, so only this many entries exist at once.
ANSWER_ENTRIES = 1 << 22
WAVE_SHARE, WAVE_BYTES = 1 / 12, 1 << 30  # A wave of queries has that share of the nodes, or else this size.
COUNTED_RUNS = 512  # A count for each pair of shards would grow as their square.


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
    recall: float | None = None  # 1 for exact lists. If it is not known, it is measured for a summary.
    searched_nodes: int | None = None  # If nodes were added since all were searched: how many there were.

    @property
    def lists(self) -> Lists[Column]:
        return Lists(self.neighbors, self.distances, self.ghosts)


class _HomeLists(NamedTuple, Generic[Held]):
    """Lists of a shard's own nodes alone."""

    neighbors: Held
    distances: Held


class _Errands(NamedTuple, Generic[Held]):
    """What a shard's nodes ask of others."""

    asking: Held  # Per query: its node,
    to: Held  # and the shard that is asked.
    radii: Held  # Per node: the distance at which its list ends,
    spans: Held  # and in an approximate search, how near a cell must be for it to scan that.


class _AtHome(NamedTuple, Generic[Held]):
    lists: _HomeLists[Held]
    errands: _Errands[Held]


def build_graph(job: Job, points: Points, k: int, most_pieces: int = 1, for_labels: bool = False) -> Graph:
    """Lists that are only `for_labels` may miss more neighbours, so that a row's work is bounded."""
    assert points.engine is not None
    exact = is_exact(points.engine, points.n_nodes)
    effort = None if exact else choose_effort(points.n_nodes, for_labels)
    lists, recall = _search(job, points, k, effort, most_pieces), 1.0 if exact else None
    if effort and effort.cells < math.inf:
        sampled = _scan_for_sample(job, points, lists.distances)
        if share_far_off(*sampled) > SCATTERED_SHARE:
            del lists
            lists = _search(job, points, k, FOR_SCATTERED, most_pieces)
        else:
            recall = share_found(*sampled)
    return Graph(k, *lists, subscribe(job, points.starts, lists.ghosts), recall)


def _search(job: Job, points: Points, k: int, effort: Effort | None, most_pieces: int) -> Lists[Column]:
    shard = (points.index, points.coordinates, points.rows)
    if points.partition is None:
        return job.map(_search_alone, *shard, k, effort).split(Lists)
    home = job.map(_search_home, *shard, k, points.partition, points.shard_numbers, effort).split(_AtHome)
    ids = id_dtype(points.origin.layout.n_rows * most_pieces)
    own, offers = _ask_abroad(job, points, home, k, effort, ids)
    return job.map(_merge_offers, Spent(home.lists), points.rows, offers, own).split(Lists)


def count_waves(n_queries: float, n_nodes: int, width: int) -> int:
    """A query holds its point, so all at once they could fill several times as much disk as the points."""
    most = max(WAVE_SHARE * n_nodes, WAVE_BYTES / (width * working_dtype(width).itemsize))
    return max(1, math.ceil(n_queries / most))


def _waves(job: Job, points: Points, to: Column) -> list[range]:
    """Runs of shards that are asked about equally much."""
    count = count_waves(to.sizes().sum(), points.n_nodes, points.width)
    # Each wave reads the points again, which from an object store would be to fetch them all.
    if count == 1 or not (job.store and job.store.is_local):
        return [range(points.n_shards)]
    step = math.ceil(points.n_shards / COUNTED_RUNS)
    asked = job.map(_count_asked, to, step).total()
    runs = np.flatnonzero(asked)
    numbers = (np.cumsum(asked) - asked / 2)[runs] * count // asked.sum()
    firsts = (step * runs[1:][np.diff(numbers) > 0]).tolist()
    return list(map(range, [0, *firsts], [*firsts, points.n_shards]))


def _count_asked(to: Ints, step: int) -> Ints:
    return np.bincount(to // step, minlength=COUNTED_RUNS)


def _ask_abroad(
    job: Job, points: Points, home: _AtHome[Column], k: int, effort: Effort | None, ids: Any
) -> tuple[Spent, dict[int, Shuffle]]:
    """Offers for each shard's lists: those that it made itself, from its visitors, and the others'."""
    errands, neighbors = home.errands, home.lists.neighbors
    # Reading the lists from an object store is worth it only to descend in them.
    graph = neighbors if effort and effort.descends else Each([np.empty((0, k), np.int32)] * len(neighbors))
    shard = (points.index, points.coordinates, points.rows, errands.radii, graph, points.shard_numbers)
    own, offers = [], {}
    for wave in _waves(job, points, errands.to):
        _, queries = job.send(_ask, errands, points.coordinates, points.rows, wave, ids, boxes=len(wave))
        asked = (Some(column, wave) for column in shard if column)
        kept, offers[wave.start] = job.send(
            _answer, queries, *asked, points.starts, k, effort, ids, boxes=points.n_shards
        )
        own.append(kept.split(Offers))
        del queries
    return Spent(Offers._make(map(end_to_end, *own))), offers


def measure_recall(job: Job, points: Points, distances: Column) -> float:
    """The share of a sample's true neighbours that its lists hold."""
    return share_found(*_scan_for_sample(job, points, distances))


def _scan_for_sample(job: Job, points: Points, distances: Column) -> tuple[Floats, Found]:
    """The distances in some nodes' lists, and the true ones."""
    nodes = stratified_positions(points.n_nodes, RECALL_SAMPLE, 0)
    queries, listed = take(job, points.starts, [points.coordinates, distances], nodes)
    # One more than a list holds, as each node finds itself.
    true = job.map(scan_all, points.coordinates, queries, listed[:, -1], listed.shape[1] + 1).gather_as(Found)
    return listed, true


def _search_alone(index: Arrays, points: Floats, rows: RowIds, k: int, effort: Effort | None) -> Lists[Array]:
    return Lists(*self_neighbors(index, points, rows, k, effort), rows[:0])


def _search_home(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    k: int,
    partition: Partition,
    shard: int,
    effort: Effort | None,
) -> _AtHome[Array]:
    lists = _HomeLists(*self_neighbors(index, points, rows, k, effort))
    radii = lists.distances[:, -1].copy()
    if effort is None:
        (asking, to), spans = shards_within(partition, shard, points, radii), radii
    else:
        asking, to = likely_shards(partition, shard, points, radii, effort.shards, effort.thrift, mutual=True)
        spans = spans_abroad(index, radii, effort) if len(points) else radii
    return _AtHome(lists, _Errands(asking.astype(np.int32), to, radii, spans))


def _ask(errands: _Errands[Array], points: Floats, rows: RowIds, wave: range, ids: Any) -> Outgoing:
    due = np.flatnonzero((errands.to >= wave.start) & (errands.to < wave.stop))
    fields = {"point": points, "radius": errands.radii, "span": errands.spans, "row": rows.astype(ids)}
    fields["node"] = np.arange(len(points), dtype=np.int32)
    return Outgoing(errands.to[due] - wave.start, fields, pick=errands.asking[due])


def _answer(
    received: Received,
    index: Arrays,
    points: Floats,
    rows: RowIds,
    radii: Floats,
    graph: Ints,
    shard: int,
    starts: RowIds,
    k: int,
    effort: Effort | None,
    ids: Any,
) -> Outgoing:
    """Offers to the nodes that asked. An approximate search also keeps offers of those to the shard's own."""
    blank: list[Array] = [np.empty(0, dtype) for dtype in (np.int32, np.int32, np.int32, np.float32)]
    answers, visitors = [blank], [np.empty((0, 2), ids)]
    targets, turns, own_distances = blank[1:]
    if effort is None:
        answers += _search_exactly(received, index, points, rows, k)
    elif len(points) and len(received):
        meeting = Meeting(index, points, radii, k, effort, graph)
        for batch in received.batches():
            for asked, *finds in meeting.meet(batch["point"], batch["radius"], batch["span"]):
                answers.append([batch["sender"][asked], batch["node"][asked], *finds])
            visitors.append(
                np.column_stack([starts[batch["sender"]] + batch["node"], batch["row"]]).astype(ids)
            )
        targets, turns, own_distances = meeting.own_finds()
        del meeting
    nodes, their_rows = np.concatenate(visitors).take(turns, axis=0).T
    own = Offers(nodes.copy(), their_rows.copy(), targets, own_distances)
    to, askers, found, distances = map(np.concatenate, zip(*answers, strict=True))
    offers = Offers(found.astype(ids) + int(starts[shard]), rows.astype(ids)[found], askers, distances)
    return Outgoing(to, offers, kept=own)


def _search_exactly(
    received: Received, index: Arrays, points: Floats, rows: RowIds, k: int
) -> Iterator[list[Array]]:
    """In batches: the shards and nodes that asked, the nodes found, and the distances."""
    step = 1 + ANSWER_ENTRIES // k
    for batch in received.batches():
        for start in range(0, len(batch["node"]), step):
            queries = {name: values[start : start + step] for name, values in batch.items()}
            found, distances = search(index, points, rows, queries["point"], k, queries["radius"], exact=True)
            hits = np.flatnonzero(found >= 0)
            asked = hits // k
            yield [queries["sender"][asked], queries["node"][asked], found.take(hits), distances.take(hits)]


def _merge_offers(
    home: _HomeLists[Array], rows: RowIds, sent: dict[int, Received], own: Offers
) -> Lists[Array]:
    offers = concatenated([own, *(received.read_as(Offers) for received in sent.values())])
    return merge_offers(home.neighbors, home.distances, rows, offers)
