"""A fit's shards, memory and disk, predicted from the input's metadata."""

from __future__ import annotations

from dataclasses import dataclass

from peakscale.algorithms.space import working_dtype, working_width
from peakscale.pipeline.cluster import Resources
from peakscale.pipeline.methods import Method
from peakscale.pipeline.options import Options, Settings
from peakscale.pipeline.scan import refuse_shape
from peakscale.pipeline.shard import count_shards, default_shard_rows
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.store import Store


@dataclass(frozen=True)
class Plan:
    n_shards: int
    shard_rows: int
    row_bytes: int


def plan_job(source: Source, settings: Settings, method: Method, options: Options) -> Plan | None:
    refuse_shape(source, settings)
    if source.n_rows is None:
        return None
    width = working_width(source.n_features, settings.metric)
    shard_rows = settings.shard_rows or default_shard_rows(source.n_rows, width)
    return Plan(count_shards(source.n_rows, shard_rows), shard_rows, width * working_dtype(width).itemsize)


def fit_resources(plan: Plan, resources: Resources, output: Store) -> Resources:
    return resources
