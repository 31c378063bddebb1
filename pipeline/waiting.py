"""An update that changes no cluster: its rows are labelled by their nearest nodes, and wait to become nodes.

A cluster can only appear, or a gap fill, where new rows outweigh the old. So that is what is looked for.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.auto.assignment import voted_places
from peakscale.algorithms.geometry.copies import CopyScale
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.neighbors.effort import MEDIUM_ROWS
from peakscale.algorithms.neighbors.lists import Lists, node_ids
from peakscale.algorithms.records import Held
from peakscale.algorithms.summaries.census import by_size
from peakscale.algorithms.summaries.newcomers import are_crowded, find_originals
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.predict import (
    FittedRows,
    as_noise,
    fitted_rows,
    label_blocks,
    map_blocks,
    nearest_fitted,
)
from peakscale.pipeline.results.model import Model, Waiting
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.runtime.columns import Column, Some, end_to_end
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH, Dataset
from peakscale.pipeline.stages.even import scale_of_copies
from peakscale.pipeline.stages.exchange import lookup_all
from peakscale.pipeline.stages.scan import Blocks
from peakscale.pipeline.stages.shard import default_shard_rows, plan_partition, shard, unfold

MOST_WAITING = 0.03  # Of the fitted rows, and of their weight.


class _Slots(NamedTuple, Generic[Held]):
    rows: Held
    weights: Held


class _Inherited(NamedTuple, Generic[Held]):
    """The columns that need not be the nearest node's."""

    cluster: Held
    finest: Held
    first_row: Held


class _Compared(NamedTuple, Generic[Held]):
    original: Held  # Per node: the id of the new node that it nearly repeats, or -1.
    columns: _Inherited[Held]
    n_crowded: Held


def with_waiting(job: Job, old: Model, blocks: Blocks) -> tuple[Model, list[Ints]] | None:
    """The model in which all of `blocks` wait, and per level, the earlier number of each of its clusters.

    None if they might change a cluster, or if a whole update is quick anyway.
    """
    points = old.points
    if old.clustering.levels is None or GIVEN_GRAPH in old.graphs or points.n_nodes < MEDIUM_ROWS:
        return None
    weight = job.map(np.sum, blocks.weights).total() if blocks.weights else blocks.n_usable
    if max(blocks.n_usable / old.census["rows"].sum(), weight / old.census["size"].sum()) > MOST_WAITING:
        return None
    if (labels := _label(job, old, blocks)) is None:
        return None
    with job.progress.stage("decide"):
        # The rows that were waiting already keep their labels.
        added = range(len(old.waiting.labels) if old.waiting else 0, len(labels))
        weights = blocks.weights and Some(blocks.weights, added)
        sizes = job.map(
            _count, Some(labels, added), weights, len(old.clustering.levels), old.n_clusters
        ).total()
        labels = job.map(dict, Some(labels, added))
        labels = end_to_end(old.waiting.labels, labels) if old.waiting else labels
        return _resized(job, replace(old.branch(), waiting=Waiting(blocks, labels)), *sizes)


def _label(job: Job, model: Model, blocks: Blocks) -> Column | None:
    """Per block, the model's columns. None if some of the rows crowd together."""
    points, seed, first_row = model.points, model.settings["seed"], model.points.origin.layout.n_rows
    assert model.graph is not None
    with job.progress.stage("shard"):
        shard_rows = min(default_shard_rows(blocks.n_usable, points.width), model.settings["shard_rows"])
        copied = replace(blocks, values=job.map(np.copy, blocks.values))  # Sharding uses them up.
        partition = plan_partition(job, copied, points.space, shard_rows, seed)
        new = Dataset(job, shard(job, copied, points.space, partition, points.engine, seed), seed)
    graph, nodes = new.graph(), new.points
    with job.progress.stage("neighbours"):
        fitted = fitted_rows(model, model.clustering.columns | {"weight": points.weights})
        placed = replace(points, space=points.space.of_points)
        found = map_blocks(job, nodes.coordinates, placed, _look_around, fitted, points.space)
    with job.progress.stage("decide"):
        scale = scale_of_copies(model.dataset(job), model.graph)
        slots = new.around(graph, _Slots(nodes.rows, nodes.weights))
        compared = job.map(_compare, found, graph.lists, slots, nodes.first_nodes, first_row, scale).split(
            _Compared
        )
        if compared.n_crowded.total():
            return None
        columns = {name: found[name] for name in model.clustering.columns} | compared.columns._asdict()
        columns = lookup_all(job, nodes.starts, columns, new.follow(compared.original))
        return unfold(job, nodes.origin, columns, blocks.guests and label_blocks(job, model, blocks.guests))


def _look_around(points: Floats, fitted: FittedRows, space: Space) -> Arrays:
    labels, lists = nearest_fitted(points, fitted, DEFAULT_NEIGHBORS, ["weight", *_Inherited._fields])
    gaps = lists["distance"][:, 0]
    # The nearest is as dense and comes first, so it is the nearest denser row.
    labels["delta"] = np.where(gaps > 0, space.to_metric(gaps), labels["delta"]).astype(labels["delta"].dtype)
    labels = as_noise(labels, gaps > fitted.reach[labels["cluster"]])
    return labels | {f"near_{name}": values for name, values in lists.items()}


def _compare(
    found: Arrays,
    lists: Lists[Array],
    slots: _Slots[Array],
    first_node: int,
    first_row: int,
    scale: CopyScale,
) -> _Compared[Array]:
    count, k, rows = len(lists.neighbors), DEFAULT_NEIGHBORS, slots.rows + first_row
    crowded = are_crowded(
        slots.weights[:count],
        lists.distances,
        slots.weights[lists.neighbors],
        found["near_distance"],
        found["near_weight"],
    )
    own = {"distance": lists.distances, "row": rows[lists.neighbors], "first_row": rows[lists.neighbors]}
    distances, listed, firsts = (np.hstack([found[f"near_{name}"], own[name]]) for name in own)
    places, nodes = find_originals(rows[:count], distances, listed, firsts, scale), np.arange(count)
    originals = np.where(places < k, -1, lists.neighbors[nodes, places % k])
    first_rows: RowIds = np.where(places < 0, rows[:count], firsts[nodes, places])
    # As at the end of a fit, a node joins the cluster that it is linked to most. A copy has no say.
    voted = voted_places(found["near_distance"], found["near_cluster"])
    voted = np.where((places >= 0) & (places < k), places, voted)
    columns = _Inherited(found["near_cluster"][nodes, voted], found["near_finest"][nodes, voted], first_rows)
    return _Compared(node_ids(originals, lists.ghosts, first_node, count), columns, crowded.sum())


def _count(labels: Arrays, weights: Floats | None, n_finest: int, n_clusters: int) -> Floats:
    """The weight of each of the finest clusters; and in the first places, each cluster's rows and noise."""
    clusters, length = labels["cluster"], max(n_finest, n_clusters)
    counted = (labels["finest"], weights), (clusters, None), (clusters, labels["is_noise"])
    return np.array([np.bincount(*terms, minlength=length) for terms in counted], np.float64)


def _resized(
    job: Job, model: Model, weights: Floats, rows: Floats, noise: Floats
) -> tuple[Model, list[Ints]]:
    """With so much more in each cluster, and all numbered by size again."""
    found, ids, count = model.clustering, numbering(model), model.n_clusters
    assert found.levels is not None and model.waiting is not None
    before = found.arrays["finest_sizes"]
    sizes = before + weights[: len(before)].astype(before.dtype)
    totals = [np.bincount(level, sizes) for level in found.levels.T]
    orders = [by_size(total, np.arange(len(total))) for total in totals]
    levels = np.column_stack(
        [np.argsort(order)[level] for order, level in zip(orders, found.levels.T, strict=True)]
    )
    order = orders[ids.answer][:count]
    census = model.census | {
        "size": totals[ids.answer][:count].astype(sizes.dtype),
        "rows": model.census["rows"] + rows[:count].astype(np.int64),
        "noise": model.census["noise"] + noise[:count].astype(np.int64),
    }
    columns, waiting, guests = found.columns, model.waiting, model.guest_labels
    if (order != np.arange(count)).any():
        numbers = np.argsort(order).astype(np.int32)
        columns = columns | {"cluster": job.map(np.take, numbers, columns["cluster"])}
        waiting = replace(waiting, labels=job.map(_renumber, waiting.labels, numbers))
        guests = guests and job.map(_renumber, guests, numbers)
    found = replace(
        found,
        columns=columns,
        centers=found.centers[order],
        distinctness=found.distinctness[order],
        arrays=found.arrays | {"finest_sizes": sizes},
        levels=levels.astype(np.int32),
    )
    census = {name: values[order] for name, values in census.items()}
    model = replace(model, clustering=found, census=census, guest_labels=guests, waiting=waiting)
    return model, [order[: len(own)] for order, own in zip(orders, ids.levels, strict=True)]


def _renumber(labels: Arrays, numbers: Ints) -> Arrays:
    return labels | {"cluster": numbers[labels["cluster"]]}
