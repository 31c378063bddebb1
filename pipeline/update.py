"""From a model and new rows to a model of all the rows, whose clusters keep their ids."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.records import concatenated
from peakscale.algorithms.summaries.succession import Overlaps, Succession, match_levels, summed
from peakscale.pipeline.fit import decided, profile_rows
from peakscale.pipeline.growing import count_fitted, grow
from peakscale.pipeline.joining import Past, join_samples
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.predict import scan_new
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import Numbering, finest_levels, numbering, store_numbering
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.scan import Blocks, starts_of
from peakscale.pipeline.stages.weights import weigh
from peakscale.pipeline.steadying import steadied
from peakscale.pipeline.waiting import with_waiting


class Updated(NamedTuple):
    model: Model
    succession: Succession  # Of "cluster".
    heirs: dict[int, int]  # For each row of the earlier tree that goes on, its row in this one.


def scan_added(job: Job, model: Model, source: Source, invalid_rows: str) -> Blocks:
    blocks = scan_new(job, model, source, invalid_rows)
    if source.weights is None:
        return blocks
    with job.progress.stage("scan"):
        return weigh(job, blocks, source.weights)


def update_model(job: Job, old: Model, blocks: Blocks, may_wait: bool = True) -> Updated:
    features, method = old.features, method_named(old.method)
    unfitted = old.waiting.blocks.followed_by(blocks) if old.waiting else blocks
    if features.sample is not None:
        with job.progress.stage("scan"):
            n_before = count_fitted(job, old) + unfitted.n_usable - blocks.n_usable
            size, seed = profile_rows(features.count), old.settings["seed"]
            features = replace(
                features, sample=join_samples(job, features.sample, n_before, blocks, size, seed)
            )
    if may_wait and (waited := with_waiting(job, old, unfitted)):
        return _reordered(old, replace(waited[0], features=features), waited[1])
    data, settings, past = grow(job, old, unfitted)
    options = method.checked_options(old.options)
    model = decided(data, features, settings, method, options, partial(steadied, old, past))
    with job.progress.stage("decide"):
        return _numbered_after(job, old, model, past)


def _reordered(old: Model, model: Model, orders: list[Ints]) -> Updated:
    """Every cluster goes on. `orders` gives, per level, the earlier number of each."""
    ids = numbering(old)
    store_numbering(model, ids._replace(levels=list(map(np.take, ids.levels, orders))))
    starts, own = starts_of(np.array(list(map(len, orders)))), orders[ids.answer]
    rows = np.concatenate([start + order for start, order in zip(starts, orders, strict=False)])
    kept = Succession(own, np.zeros(len(own), np.int64), own[:, None].tolist(), 1.0)
    return Updated(model, kept, {row: heir for heir, row in enumerate(rows.tolist())})


def _numbered_after(job: Job, old: Model, model: Model, past: Past[Column]) -> Updated:
    (finest, levels), earlier, own = finest_levels(model), numbering(old), numbering(model)
    tables = job.map(_overlap, past, model.clustering.columns[finest], model.points.weights)
    empty = np.flatnonzero(model.census["size"] == 0)  # A fuzzy centre may be nearest to no row.
    nobody = Overlaps(np.full(len(empty), -1), empty, np.zeros(len(empty)))
    overlaps = concatenated([tables.gather_as(Overlaps), nobody])
    answers = earlier.answer, own.answer
    matched = match_levels(overlaps, finest_levels(old)[1], levels, answers)
    old_rows, rows = (starts_of(np.array(list(map(len, ids.levels)))) for ids in (earlier, own))
    numbered, unused = [], earlier.unused
    heirs: dict[int, int] = {}
    for level, numbers in enumerate(own.levels):
        ids = np.full(len(numbers), -1, np.int32)
        if level in matched:
            old_level, found = matched[level]
            going_on = np.flatnonzero(found.predecessor >= 0)
            sources = found.predecessor[going_on]
            ids[going_on] = earlier.levels[old_level][sources]
            heirs |= zip(
                (old_rows[old_level] + sources).tolist(), (rows[level] + going_on).tolist(), strict=True
            )
        fresh = np.flatnonzero(ids < 0)
        ids[fresh] = earlier.unused + np.arange(len(fresh))
        numbered.append(ids)
        unused = max(unused, earlier.unused + len(fresh))
    store_numbering(model, Numbering(numbered, own.answer, unused))
    return Updated(model, matched[own.answer][1], heirs)


def _overlap(past: Past[Array], labels: Ints, weights: Floats) -> Overlaps:
    grown = np.flatnonzero(weights > past.weight)
    old = np.flatnonzero(past.label >= 0)
    return summed(
        np.append(past.label[old], np.full(len(grown), -1)),
        np.append(labels[old], labels[grown]),
        np.append(past.weight[old], weights[grown] - past.weight[grown]),
    )
