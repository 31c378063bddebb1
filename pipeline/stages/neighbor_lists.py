"""The graph in users' terms: lists of input rows, going out or coming in."""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import Space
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
    listed = Each([node_of_row[indices[rows]] for rows in points.rows.collect()])
    slots: Slots[Column] = job.map(as_slots, listed, points.first_nodes).split(Slots)
    subscriptions = subscribe(job, points.starts, slots.ghosts)
    around = [exchange(job, subscriptions, column) for column in (points.coordinates, points.rows)]
    lists: Lists[Column] = job.map(tidy_lists, slots, *around, width).split(Lists)
    if job.map(_count_lonely, lists.neighbors).total() and points.n_nodes > 1:
        raise InputError(
            "in the graph, some row has no neighbour that differs from it. Give more neighbours."
        )
    return Graph(width, lists.neighbors, lists.distances, lists.ghosts, subscriptions)


def _own_ids(rows: RowIds, first_node: int) -> RowIds:
    return np.arange(first_node, first_node + len(rows))


def _count_lonely(neighbors: Ints) -> int:
    return int(np.count_nonzero(neighbors[:, 0] < 0))
