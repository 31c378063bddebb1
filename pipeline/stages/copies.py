"""Finds the first row that each node nearly repeats."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.copies import (
    ELBOW_ROOM,
    CopyScale,
    bystanders,
    clump_widths,
    is_clump,
    listed_originals,
)
from peakscale.algorithms.neighbors.lists import Lists, distinct, node_ids, places_among
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.records import Held
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.delta import find_parents
from peakscale.pipeline.stages.exchange import owners
from peakscale.pipeline.stages.graph import Graph

HARMLESS_SHARE = 0.03  # Fewer copies, in clumps of under half a list, are not worth a second search.


class Copies(NamedTuple):
    """Per node. One that is no copy is its own original."""

    original: Column
    first_row: Column
    counts: Column  # With those of its copies, or zero for a copy.
    weights: Column
    crowd_lists: bool  # Whether they fill enough of the lists to matter.


class _Pointed(NamedTuple, Generic[Held]):
    parent: Held
    crowded: Held
    totals: Held  # Of those two.


class _Clumps(NamedTuple, Generic[Held]):
    is_clump: Held
    counts: Held
    weights: Held
    totals: Held  # The copies, and those in large clumps.


def find_copies(data: Dataset, graph: Graph, scale: CopyScale) -> Copies | None:
    job, points = data.job, data.points
    rows = data.around(graph, points.rows)
    pointed: _Pointed[Column] = job.map(_point_back, graph.lists, rows, points.first_nodes, scale).split(
        _Pointed
    )
    n_pointing, n_crowded = pointed.totals.total()
    if not n_pointing:
        return None
    parents = pointed.parent
    if n_crowded:
        earliness = job.map(_earliness, points.rows)
        earlier = find_parents(job, points, graph, earliness, exact=False, among=pointed.crowded)
        parents = job.map(_point_farther, parents, pointed.crowded, earlier, scale.radius)
    roots = data.follow(parents)
    nodes = points.coordinates, points.counts, points.weights
    _, copies = job.send(_send_copies, *nodes, roots, points.starts, points.shard_numbers)
    _, beside = job.send(
        _send_bystanders, graph.lists, data.around(graph, roots), points.starts, points.shard_numbers, scale
    )
    clumps: _Clumps[Column] = job.map(_judge, copies, beside, *nodes, scale).split(_Clumps)
    n_copies, n_in_large = clumps.totals.total()
    if not n_copies:
        return None
    original = job.map(_keep_clumps, roots, data.lookup(clumps.is_clump, roots), points.first_nodes)
    counts, weights = (job.map(_unless_copy, sums, original, points.first_nodes) for sums in clumps[1:3])
    crowd_lists = bool(n_in_large or n_copies > HARMLESS_SHARE * points.n_nodes)
    return Copies(original, data.lookup(points.rows, original), counts, weights, crowd_lists)


def _point_back(lists: Lists[Array], rows: RowIds, first_node: int, scale: CopyScale) -> _Pointed[Array]:
    places, crowded = listed_originals(lists.neighbors, lists.distances, rows, scale, DEFAULT_NEIGHBORS)
    copies, parents = np.flatnonzero(places >= 0), np.full(len(places), -1)
    if len(copies):
        parents[copies] = node_ids(
            lists.neighbors[copies, places[copies]], lists.ghosts, first_node, len(places)
        )
    return _Pointed(parents, crowded, np.array([len(copies), np.count_nonzero(crowded)]))


def _earliness(rows: RowIds) -> Floats:
    return -rows.astype(np.float64)


def _point_farther(parents: RowIds, crowded: Bools, earlier: Parents[Array], radius: float) -> RowIds:
    return np.where(crowded & (earlier.delta < radius), earlier.parent, parents)


def _send_copies(
    points: Floats, counts: Ints, weights: Floats, roots: RowIds, starts: RowIds, shard: int
) -> Outgoing:
    copies, to = np.flatnonzero(roots != np.arange(starts[shard], starts[shard + 1])), owners(starts, roots)
    fields = {"point": points, "count": counts, "weight": weights, "root": roots - starts[to]}
    return Outgoing(to[copies], fields, pick=copies)


def _send_bystanders(
    lists: Lists[Array], roots: RowIds, starts: RowIds, shard: int, scale: CopyScale
) -> Outgoing:
    ids = np.append(np.arange(starts[shard], starts[shard + 1]), lists.ghosts)
    nodes, places = bystanders(lists.neighbors, lists.distances, roots, ids, scale)
    near = roots[lists.neighbors[nodes, places]]
    to = owners(starts, near)
    return Outgoing(to, {"root": near - starts[to], "distance": lists.distances[nodes, places]})


def _judge(
    copies: Received, beside: Received, points: Floats, counts: Ints, weights: Floats, scale: CopyScale
) -> _Clumps[Array]:
    roots = distinct(np.concatenate([batch["root"] for batch in copies.batches()]))[0]
    (sizes, squares, more_counts, more_weights), sums = (
        np.zeros((4, len(roots))),
        np.zeros(points[roots].shape),
    )
    for batch in copies.batches():
        clumps, offsets = places_among(roots, batch["root"]), batch["point"] - points[batch["root"]]
        terms = 1.0, np.einsum("ij,ij->i", offsets, offsets), batch["count"], batch["weight"], offsets
        for totals, values in zip((sizes, squares, more_counts, more_weights, sums), terms, strict=True):
            np.add.at(totals, clumps, np.asarray(values, np.float64))
    widths, others = clump_widths(sizes + 1, sums, squares), beside.read()
    clumps = places_among(roots, others["root"])
    n_bystanders = np.bincount(clumps, others["distance"] < ELBOW_ROOM * widths[clumps], len(roots))
    holds = np.flatnonzero(is_clump(sizes + 1, widths, n_bystanders, scale, DEFAULT_NEIGHBORS))
    is_root, counts, weights = np.zeros(len(points), np.bool_), counts.copy(), weights.copy()
    is_root[roots[holds]] = True
    counts[roots[holds]] += more_counts[holds].astype(np.int64)
    weights[roots[holds]] += more_weights[holds]
    in_large = sizes[holds][sizes[holds] >= DEFAULT_NEIGHBORS // 2]
    return _Clumps(is_root, counts, weights, np.array([sizes[holds].sum(), in_large.sum()]))


def _keep_clumps(roots: RowIds, holds: Bools, first_node: int) -> RowIds:
    return np.where(holds, roots, first_node + np.arange(len(roots)))


def _unless_copy(values: Array, originals: RowIds, first_node: int) -> Array:
    return values * (originals == first_node + np.arange(len(values)))
