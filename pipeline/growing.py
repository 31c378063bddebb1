"""A run's nodes, its waiting rows and new ones, as one dataset."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.neighbors.trial import choose_engine
from peakscale.pipeline.joining import Past, join
from peakscale.pipeline.mending import can_mend, mended_graph
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import finest_levels
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import Dataset, graph_key
from peakscale.pipeline.stages.scan import Blocks
from peakscale.pipeline.stages.shard import Points, default_shard_rows, sample_points


class Enlarged(NamedTuple):
    data: Dataset
    settings: dict[str, Any]
    past: Past[Column]


def count_fitted(job: Job, model: Model) -> int:
    return int(job.map(np.sum, model.points.counts).total())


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


def grow(job: Job, old: Model, blocks: Blocks) -> Enlarged:
    """`blocks` follow the rows of the model's nodes."""
    with job.progress.stage("shard"):
        n_before = count_fitted(job, old)
        settings = grown_settings(old, n_before, blocks.n_usable)
        settings = replace(settings, engine=_grown_engine(job, old.points, settings, n_before, blocks))
        assert settings.shard_rows is not None
        labels = old.clustering.columns[finest_levels(old)[0]]
        engine = settings.engine if method_named(old.method).uses_graph else None
        points, past = join(job, old.points, labels, blocks, settings.shard_rows, engine, settings.seed)
        is_mended = can_mend(job, old, points, past.node)
    data = Dataset(job, points, settings.seed)
    if is_mended and old.graph:
        with job.progress.stage("neighbours"):
            data.graphs[graph_key(old.graph.k)] = mended_graph(data, old.points, old.graph, past.node)
    return Enlarged(data, asdict(settings), past)


def of_all_rows(job: Job, model: Model) -> tuple[Dataset, dict[str, Any]]:
    """A dataset for a new job, in which no row waits, and its settings."""
    if model.waiting is None:
        return model.branch().dataset(job), model.settings
    return grow(job, model, model.waiting.blocks)[:2]
