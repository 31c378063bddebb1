"""From a model and new rows to a model of all the rows, whose clusters keep their ids."""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.neighbors.trial import choose_engine
from peakscale.algorithms.records import concatenated
from peakscale.algorithms.summaries.succession import Overlaps, Succession, match_levels, summed
from peakscale.pipeline.decide import decide
from peakscale.pipeline.fit import profile_rows
from peakscale.pipeline.joining import Past, join, join_samples
from peakscale.pipeline.mending import can_mend, mended_graph, searched_nodes
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.predict import label_guests, scan_new
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import Numbering, finest_levels, numbering, store_numbering
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import Dataset, graph_key
from peakscale.pipeline.stages.scan import Blocks, starts_of
from peakscale.pipeline.stages.shard import Points, default_shard_rows, sample_points
from peakscale.pipeline.stages.weights import weigh
from peakscale.pipeline.steadying import steadied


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


def grown_settings(model: Model, n_before: int, n_added: int) -> Settings:
    """A shard size that followed from the number of rows follows from the new number."""
    settings, width = Settings.checked(model.settings), model.points.width
    if settings.shard_rows == default_shard_rows(n_before, width):
        settings = replace(settings, shard_rows=default_shard_rows(n_before + n_added, width))
    return settings


def _grown_engine(job: Job, points: Points, settings: Settings, n_before: int, added: Blocks) -> str:
    """An engine that a trial would have chosen is chosen again, for the new number of rows."""

    def draw(size: int) -> Floats:
        if added.n_usable > n_before:
            return sample_points(job, added, points.space, settings.seed, size)
        return Dataset(job, points, settings.seed).sample(size).coordinates

    if settings.engine != choose_engine(n_before, points.width, draw):
        return settings.engine
    return choose_engine(n_before + added.n_usable, points.width, draw)


def update_model(job: Job, old: Model, blocks: Blocks) -> Updated:
    method = method_named(old.method)
    with job.progress.stage("shard"):
        n_before, features = int(job.map(np.sum, old.points.counts).total()), old.features
        settings = grown_settings(old, n_before, blocks.n_usable)
        settings = replace(settings, engine=_grown_engine(job, old.points, settings, n_before, blocks))
        if features.sample is not None:
            size = profile_rows(features.count)
            sample = join_samples(job, features.sample, n_before, blocks, size, settings.seed)
            features = replace(features, sample=sample)
        assert settings.shard_rows is not None
        labels = old.clustering.columns[finest_levels(old)[0]]
        engine = settings.engine if method.uses_graph else None
        points, past = join(job, old.points, labels, blocks, settings.shard_rows, engine, settings.seed)
        is_mended = can_mend(job, old, points, past.node)
    data, options = Dataset(job, points, settings.seed), method.checked_options(old.options)
    if is_mended and old.graph:
        with job.progress.stage("neighbours"):
            data.graphs[graph_key(old.graph.k)] = mended_graph(data, old.points, old.graph, past.node)
    with job.progress.stage("decide"):
        clustering, census = decide(data, method, options, partial(steadied, old, past))
        if is_mended:
            clustering.arrays |= {"searched_nodes": np.array([searched_nodes(old)])}
        model = Model(
            old.method, old.options, asdict(settings), features, points, data.graphs, clustering, census
        )
        model.caches = data.caches
        if points.origin.guests is not None:
            label_guests(job, model)
        return _numbered_after(job, old, model, past)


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
