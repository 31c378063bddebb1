"""A model's label columns as users get them: by block, with a value for each usable row."""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Ints
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import ids_by_column, with_ids
from peakscale.pipeline.runtime.columns import Each, Parted, Some, end_to_end
from peakscale.pipeline.runtime.job import Fused, Job
from peakscale.pipeline.stages.dataset import LABEL_COLUMNS, LEVEL_COLUMNS
from peakscale.pipeline.stages.shard import unfold


def by_row(job: Job, model: Model) -> Fused:
    """As a task's argument. "duplicate_of" is -1 where a row repeats none."""
    return as_ids(numbered_rows(job, model), model)


def as_ids(labels: Parted, model: Model) -> Fused:
    return Fused(with_ids, labels, ids_by_column(model))


def numbered_rows(job: Job, model: Model) -> Fused:
    """As `by_row`, with the clusters numbered by size, as in the model."""
    origin, clustering = model.points.origin, model.clustering
    values = unfold(job, origin, clustering.columns, model.guest_labels)
    return finished(end_to_end(values, model.waiting.labels) if model.waiting else values, model)


def finished(values: Parted, model: Model) -> Fused:
    """The model's columns as label columns. `values` may be those of only the last blocks."""
    layout = model.layout
    last = range(len(layout.pieces))[-len(values) :]
    blocks = Some(layout.usable, last), Some(Each(layout.starts), last)
    return Fused(_finish, values, *blocks, model.clustering.levels)


def _finish(values: Arrays, usable: Bools, start: int, levels: Ints | None) -> Arrays:
    is_first = values["first_row"] == np.flatnonzero(usable) + start
    return with_levels(values | {"duplicate_of": np.where(is_first, -1, values["first_row"])}, levels)


def with_levels(values: Arrays, levels: Ints | None) -> Arrays:
    if levels is not None:
        values = values | {
            name: level[values["finest"]] for name, level in zip(LEVEL_COLUMNS, levels.T, strict=False)
        }
    return {name: values[name] for name in LABEL_COLUMNS if name in values}
