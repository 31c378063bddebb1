"""Labels for new rows, from a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.partition import Partition, home_shards, shards_within
from peakscale.algorithms.geometry.sampling import scatter
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.neighbors import is_exact, search
from peakscale.algorithms.records import Held
from peakscale.algorithms.summaries.novelty import NEIGHBORS, Scale, around_centers, novelty, surroundings
from peakscale.pipeline.calibrate import scale_of
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.options import Settings
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import ids_by_column, with_ids
from peakscale.pipeline.results.rows import with_levels
from peakscale.pipeline.runtime.columns import Column, load
from peakscale.pipeline.runtime.job import Fused, Job
from peakscale.pipeline.runtime.shuffle import Outgoing, Received, by_box
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.scan import Blocks, Layout, block_rows, scan, starts_of
from peakscale.pipeline.stages.shard import Points, in_block_order

# In many dimensions nearly every shard is within the nearest row's distance, but a nearer row is
# seldom found across a border that is farther than this share of it.
BORDER_SHARE = 0.2


class FittedShard(NamedTuple):
    search_index: Arrays
    points: Floats
    rows: RowIds
    labels: Arrays


class _Homes(NamedTuple, Generic[Held]):
    of_row: Held
    counts: Held  # Per shard.


@dataclass
class FittedRows:
    """Handles on all the model's shards: a task reads only those that its rows fall in or near."""

    partition: Partition | None
    shards: list[FittedShard]
    reach: Floats
    exact: bool


def _merged(first: Arrays, second: Arrays) -> Arrays:
    both = {name: np.hstack([first[name], second[name]]) for name in first}
    order = np.lexsort((both["row"], both["distance"]))[:, : first["row"].shape[1]]
    return {name: np.take_along_axis(values, order, axis=1) for name, values in both.items()}


def nearest_fitted(points: Floats, fitted: FittedRows, k: int, listed: list[str]) -> tuple[Arrays, Arrays]:
    """The columns of each point's nearest node; and of its k nearest, the "distance", "row" and `listed`."""
    columns, shape = fitted.shards[0].labels, (len(points), k)
    labels = {name: np.empty(len(points), held.dtype) for name, held in columns.items()}
    lists: Arrays = {"distance": np.full(shape, np.inf, np.float32), "row": np.zeros(shape, np.int64)}
    lists |= {name: np.zeros(shape, columns[name].dtype) for name in listed}

    def improve(number: int, asking: Ints, is_first: bool = False) -> None:
        held: FittedShard = load(fitted.shards[number])
        radii = lists["distance"][asking, -1].astype(np.float64)
        found, distances = search(
            held.search_index, held.points, held.rows, points[asking], k, radii, fitted.exact
        )
        hit = found[:, 0] >= 0
        asking, found = asking[hit], found[hit]
        offered = {"distance": distances[hit], "row": held.rows[found]}
        offered |= {name: held.labels[name][found] for name in listed}
        best = offered if is_first else _merged({name: lists[name][asking] for name in lists}, offered)
        for name, values in best.items():
            lists[name][asking] = values
        better = best["row"][:, 0] == offered["row"][:, 0]
        for name, values in labels.items():
            values[asking[better]] = held.labels[name][found[better, 0]]

    if fitted.partition is None:
        improve(0, np.arange(len(points)), is_first=True)
        return labels, lists
    for home, members in by_box(home_shards(fitted.partition, points)):
        improve(home, members, is_first=True)
        radii = lists["distance"][members, -1].astype(np.float64) * (1 if fitted.exact else BORDER_SHARE)
        near, shards = shards_within(fitted.partition, home, points[members], radii)
        for number, chosen in by_box(shards):
            improve(number, members[near[chosen]])
    return labels, lists


def as_noise(labels: Arrays, far: Bools) -> Arrays:
    return labels | {"is_noise": labels["is_noise"] | far, "strength": labels["strength"] * ~far}


def label_like_nearest(points: Floats, fitted: FittedRows, scale: Scale) -> Arrays:
    """Each point's nearest fitted row's labels. It is noise if it is novel, or beyond the cluster's reach."""
    labels, lists = nearest_fitted(points, fitted, NEIGHBORS, ["cluster"])
    labels["novelty"] = novelty(surroundings(lists["distance"], lists["cluster"]), scale)
    is_beyond = lists["distance"][:, 0] > fitted.reach[labels["cluster"]]
    return as_noise(labels, is_beyond | (labels["novelty"] > scale.limit))


def label_by_centers(
    points: Floats, predict: Callable[..., Arrays], per_cluster: Arrays, details: dict[str, Any], scale: Scale
) -> Arrays:
    labels = predict(points, per_cluster, details)
    return labels | {
        "novelty": novelty(around_centers(points, per_cluster["center"], labels["cluster"]), scale)
    }


def fitted_rows(model: Model, labels: dict[str, Column]) -> FittedRows:
    points = model.points
    assert points.index is not None and points.engine is not None
    shards = [
        FittedShard(
            points.index.part(number),
            points.coordinates.part(number),
            points.rows.part(number),
            {name: column.part(number) for name, column in labels.items()},
        )
        for number in range(points.n_shards)
    ]
    return FittedRows(
        points.partition, shards, model.census["reach"], is_exact(points.engine, points.n_nodes)
    )


def _labeller(job: Job, model: Model) -> tuple[Any, ...]:
    """The function that labels points, and its other arguments."""
    if from_centers := getattr(METHODS[model.method].module, "predict", None):
        found, scale = model.clustering, scale_of(job, model, by_centers=True)
        return label_by_centers, from_centers, found.per_cluster, found.details, scale
    columns = model.clustering.columns
    labels = {name: columns[name] for name in columns if name not in ("density", "delta", "first_row")}
    return label_like_nearest, fitted_rows(model, labels), scale_of(job, model, by_centers=False)


def predict_rows(
    job: Job, model: Model, source: Source, invalid_rows: str = "error"
) -> tuple[Layout, Column]:
    """The label columns of each block of new rows."""
    layout, labels = map_rows(job, model, source, invalid_rows, *_labeller(job, model))
    levels, ids = model.clustering.levels, ids_by_column(model)
    if levels is None and not ids:
        return layout, labels
    return layout, job.map(with_ids, Fused(with_levels, labels, levels), ids)


def label_guests(job: Job, model: Model) -> None:
    """Rows of weight zero are labelled as new rows would be, and counted among their clusters' rows."""
    assert model.points.origin.guests is not None
    model.guest_labels = labels = label_blocks(job, model, model.points.origin.guests)
    rows, noise = count_labels(job, labels, np.arange(model.n_clusters))
    model.census |= {"rows": model.census["rows"] + rows, "noise": model.census["noise"] + noise}


def label_blocks(job: Job, model: Model, values: Column) -> Column:
    return map_blocks(job, values, model.points, *_labeller(job, model))


def count_labels(job: Job, labels: Column, ids: Ints) -> Ints:
    """Each cluster's rows, and its noise rows."""
    return job.map(_count_labels, labels["cluster"], labels["is_noise"], ids).total()


def _count_labels(clusters: Ints, is_noise: Array, ids: Ints) -> Ints:
    span = int(ids.max()) + 1
    return np.stack([np.bincount(counted, minlength=span)[ids] for counted in (clusters, clusters[is_noise])])


def scan_new(job: Job, model: Model, source: Source, invalid_rows: str) -> Blocks:
    if source.n_features != model.features.count:
        raise InputError(
            f"the input has {source.n_features} features, but the fit had {model.features.count}."
        )
    with job.progress.stage("scan"):
        return scan(job, source, Settings(metric=model.settings["metric"], invalid_rows=invalid_rows))


def map_rows(
    job: Job,
    model: Model,
    source: Source,
    invalid_rows: str,
    function: Callable[..., Arrays],
    *arguments: Any,
) -> tuple[Layout, Column]:
    """`function(points, *arguments)`, a dict of per-point arrays, over new rows in the model's space."""
    blocks = scan_new(job, model, source, invalid_rows)
    with job.progress.stage("predict"):
        return blocks.layout, map_blocks(job, blocks.values, model.points, function, *arguments)


def map_blocks(
    job: Job, values: Column, points: Points, function: Callable[..., Arrays], *arguments: Any
) -> Column:
    if (
        any(isinstance(argument, FittedRows) for argument in arguments)
        and points.n_shards > 2
        and len(values) > 2
    ):
        return _map_by_shard(job, values, points, function, *arguments)
    return job.map(on_placed, values, points.space, function, *arguments)


def on_placed(values: Floats, space: Space, function: Callable[..., Arrays], *arguments: Any) -> Arrays:
    return function(space.place(values), *arguments)


def _map_by_shard(
    job: Job, values: Column, points: Points, function: Callable[..., Arrays], *arguments: Any
) -> Column:
    """Bring the rows to the shards first, or else every block would read every shard."""
    homes = job.map(_find_homes, values, points.space, points.partition).split(_Homes)
    # New rows may crowd into one shard, so each gets as many tasks as its rows need.
    boxes = starts_of(-(-homes.counts.total() // block_rows(points.width)))
    _, queries = job.send(_send_home, values, homes.of_row, points.space, boxes, boxes=int(boxes[-1]))
    _, answers = job.send(_answer, queries, function, *arguments, boxes=len(values))
    return job.map(in_block_order, answers)


def _find_homes(values: Floats, space: Space, partition: Partition) -> _Homes[Array]:
    homes = home_shards(partition, space.place(values))
    return _Homes(homes, np.bincount(homes, minlength=partition.n_shards))


def _send_home(values: Floats, homes: Ints, space: Space, boxes: Ints) -> Outgoing:
    places = np.arange(len(values), dtype=np.int32)
    return Outgoing(scatter(homes, boxes), {"point": space.place(values), "place": places})


def _answer(received: Received, function: Callable[..., Arrays], *arguments: Any) -> Outgoing:
    queries = received.read()
    return Outgoing(queries["sender"], function(queries["point"], *arguments) | {"place": queries["place"]})
