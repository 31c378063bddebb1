"""The stages in order: from a source to a fitted model, and from one model to another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.summaries.census import Counts, count_shard, exemplar_scores, merge_counts
from peakscale.pipeline.methods import Method
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options, Settings
from peakscale.pipeline.results.model import Features, Model, graph_in
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH, Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.neighbor_lists import graph_from_lists
from peakscale.pipeline.stages.scan import fit_space, scan
from peakscale.pipeline.stages.shard import (
    Points,
    default_shard_rows,
    engine_for,
    indexed,
    plan_partition,
    shard,
)

DOUBLE_PRECISION_VALUES = 1 << 14  # With no neighbour search, rounding so few to float32 would gain nothing.
REACH_NEIGHBOR = 3  # A new row of a cluster is nearly always closer to it than its loneliest row's third.


def load_points(
    job: Job, source: Source, settings: Settings, index: bool, weights: Floats | None = None, copies: int = 1
) -> tuple[Points, Settings]:
    """Scan and shard. Also returns the settings as resolved."""
    with job.progress.stage("scan"):
        blocks = scan(job, source, settings)
        space = fit_space(job, blocks, settings)
    if weights is not None and len(weights) != blocks.layout.n_rows:
        raise InputError(f"sample_weight has {len(weights):,} values for {blocks.layout.n_rows:,} rows.")
    width = len(space.center)
    if not index and blocks.n_usable * width <= DOUBLE_PRECISION_VALUES:
        space = replace(space, double=True)
    shard_rows = settings.shard_rows or default_shard_rows(blocks.n_usable, width)
    engine = engine_for(settings, blocks.n_usable, width)
    with job.progress.stage("shard"):
        partition = plan_partition(job, blocks, space, shard_rows, settings.seed)
        points = shard(
            job, blocks, space, partition, engine if index else None, settings.seed, weights, copies
        )
    return points, replace(settings, shard_rows=shard_rows, engine=engine)


def refuse_count(options: Options, n_rows: int | None, kind: str = "rows") -> None:
    wanted = getattr(options, "n_clusters", None)
    if wanted and n_rows and wanted > n_rows:
        raise InputError(f"{wanted:,} clusters are more than the input's {kind} (n_samples={n_rows}).")


def fit_model(
    job: Job,
    source: Source,
    settings: Settings,
    method: Method,
    options: Options,
    weights: Floats | None = None,
    lists: Ints | None = None,
) -> Model:
    refuse_count(options, source.n_rows)
    if not method.uses_graph and (settings.engine != "auto" or lists is not None):
        raise InputError(f"{method.name} searches for no neighbours, so it takes no engine or graph.")
    points, settings = load_points(job, source, settings, method.uses_graph, weights)
    data = Dataset(job, points, settings.seed)
    if lists is not None:
        data.graphs[GIVEN_GRAPH] = graph_from_lists(data, lists, max(lists.shape[1], DEFAULT_NEIGHBORS))
    return decide(data, features_of(source), asdict(settings), method, options)


def features_of(source: Source) -> Features:
    columns, names = (
        None if names is None else list(names) for names in (source.columns, source.feature_names)
    )
    return Features(source.n_features, columns, names, source.sorted_columns)


def recut_options(model: Model, method: Method, given: dict[str, Any]) -> Options:
    """The model's options with the given ones in their place. Another method starts from its defaults."""
    if fixed := [name for name in given if name in Settings.names() or name == "random_state"]:
        raise InputError(f"{fixed[0]} is built into the stored graph. Fit again to change it.")
    if method.name == model.method:
        with suppress(InputError):
            return method.checked_options(model.options | given)
        for name, value in model.options.items():  # A stored option gives way to a new one that excludes it.
            with suppress(InputError):
                method.checked_options({name: value} | given)
                given = {name: value} | given
    return method.checked_options(given)


def recut_model(job: Job, model: Model, method: Method, options: Options) -> Model:
    """What a fresh fit would give, with none of the work that the model remembers."""
    data = model.branch().dataset(job)
    if method.uses_graph and data.points.engine is None:
        with job.progress.stage("shard"):
            data = Dataset(job, indexed(job, data.points, model.settings["engine"], data.seed), data.seed)
    return decide(data, model.features, model.settings, method, options)


def decide(
    data: Dataset, features: Features, settings: dict[str, Any], method: Method, options: Options
) -> Model:
    refuse_count(options, data.points.n_nodes, "distinct rows")
    with data.job.progress.stage("decide"):
        clustering = method.module.fit(data, options)
        clustering, census = _by_size(data, clustering, graph_in(data.graphs, asdict(options)))
    return Model(
        method.name,
        asdict(options),
        settings,
        features,
        data.points,
        data.graphs,
        clustering,
        census,
        caches=data.caches,
    )


def _by_size(data: Dataset, found: Clustering, graph: Graph | None) -> tuple[Clustering, Arrays]:
    points = data.points
    [center_rows] = data.take(found.centers, points.rows)
    distances = graph and graph.distances
    tables = data.job.map(_count, found.columns, distances, points.counts, points.rows, center_rows)
    census = merge_counts(tables.gather_as(Counts), len(center_rows)) | {"center_row": center_rows}
    order = np.lexsort((census.pop("first_row"), -census["size"]))
    final = data.job.map(_finish_columns, found.columns, np.argsort(order).astype(np.int32), points.space)
    renumbered = replace(
        found,
        columns={name: final[name] for name in found.columns},
        centers=found.centers[order],
        distinctness=found.distinctness[order],
        per_cluster={name: values[order] for name, values in found.per_cluster.items()},
    )
    return renumbered, {name: values[order] for name, values in census.items()}


def _count(columns: Arrays, distances: Floats | None, counts: Ints, rows: RowIds, centers: RowIds) -> Counts:
    clusters, is_noise = columns["cluster"], columns["is_noise"]
    gaps = np.zeros(len(rows), np.float32) if distances is None else distances[:, REACH_NEIGHBOR - 1]
    scores = exemplar_scores(columns["strength"], is_noise, rows, rows == centers[clusters])
    return count_shard(clusters, is_noise, scores, gaps, counts, rows, len(centers))


def _finish_columns(columns: Arrays, numbers: Ints, space: Space) -> Arrays:
    final = dict(columns)
    for name, values in columns.items():
        if name.startswith("cluster"):
            final[name] = np.append(numbers, np.int32(-1))[values]
        elif name == "delta":
            final[name] = space.to_metric(values)
    return final
