"""The graph in users' terms: lists of input rows, going out or coming in."""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.neighbors import search
from peakscale.algorithms.neighbors.lists import Lists, Slots, as_slots, tidy_lists
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.exchange import exchange, subscribe
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.shard import unfold


def lists_by_row(data: Dataset, graph: Graph, k: int) -> Column:
    """Per block, each row's "indices" and "distances". A node is named by its first row."""
    rows = data.around(graph, data.points.rows)
    lists = data.job.map(_name_rows, graph.neighbors, graph.distances, rows, data.points.space, k)
    return unfold(data.job, data.points.origin, {name: lists[name] for name in ("indices", "distances")})


def _name_rows(neighbors: Ints, distances: Floats, rows: RowIds, space: Space, k: int) -> Arrays:
    found = neighbors[:, :k]
    lengths = np.where(found < 0, np.inf, space.to_metric(distances[:, :k]))
    return {"indices": np.append(rows, -1)[found], "distances": lengths}


def graph_from_lists(data: Dataset, indices: Ints, width: int) -> Graph:
    """A graph from each input row's neighbours, which -1 pads. Distances are measured anew."""
    job, points = data.job, data.points
    if len(indices) != points.origin.layout.n_rows:
        raise InputError(
            f"the graph has {len(indices):,} rows, and the data {points.origin.layout.n_rows:,}."
        )
    ids = job.map(_own_ids, points.rows, points.first_nodes)
    node_of_row = np.append(unfold(job, points.origin, {"node": ids})["node"].gather(), -1)
    listed = [node_of_row[indices[rows]] for rows in points.rows.collect()]
    _search_for_lonely(data, listed)
    slots: Slots[Column] = job.map(as_slots, Each(listed), points.first_nodes).split(Slots)
    subscriptions = subscribe(job, points.starts, slots.ghosts)
    around = [exchange(job, subscriptions, column) for column in (points.coordinates, points.rows)]
    lists: Lists[Column] = job.map(tidy_lists, slots, *around, width).split(Lists)
    return Graph(width, lists.neighbors, lists.distances, lists.ghosts, subscriptions)


def _own_ids(rows: RowIds, first_node: int) -> RowIds:
    return np.arange(first_node, first_node + len(rows))


def _search_for_lonely(data: Dataset, listed: list[RowIds]) -> None:
    """A much-repeated row's list is mostly its own copies. Those lists get true neighbours, in place."""
    points, width = data.points, listed[0].shape[1]
    ids = np.concatenate(listed)
    is_own = ids == np.arange(len(ids))[:, None]
    lonely = np.flatnonzero((2 * is_own.sum(axis=1) > width) | (is_own | (ids < 0)).all(axis=1))
    if not len(lonely):
        return
    [queries] = data.take(lonely, points.coordinates)
    shard = points.index, points.coordinates, points.rows, points.first_nodes
    found = data.job.map(_nearest, *shard, queries, width + 1)
    nodes, distances = np.hstack(found["nodes"].collect()), np.hstack(found["distances"].collect())
    distances[nodes == lonely[:, None]] = np.inf
    ids[lonely] = np.take_along_axis(nodes, np.argsort(distances, axis=1, kind="stable")[:, :width], axis=1)
    listed[:] = np.split(ids, points.starts[1:-1])


def _nearest(index: Arrays, points: Floats, rows: RowIds, first_node: int, queries: Floats, k: int) -> Arrays:
    found, distances = search(index, points, rows, queries, k, np.full(len(queries), np.inf))
    return {"nodes": np.where(found < 0, -1, found.astype(np.int64) + first_node), "distances": distances}
