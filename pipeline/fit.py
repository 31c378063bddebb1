"""The stages in order: from a source to a fitted model, and from one model to another."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from peakscale.algorithms.arrays import Ints
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.decide import Revision, decide
from peakscale.pipeline.growing import of_all_rows
from peakscale.pipeline.methods import Method
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options, Settings
from peakscale.pipeline.predict import label_guests
from peakscale.pipeline.results.model import Features, Model
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH, Dataset
from peakscale.pipeline.stages.neighbor_lists import graph_from_lists
from peakscale.pipeline.stages.prepare import learn_space, name_categories
from peakscale.pipeline.stages.scan import keep_sample, scan
from peakscale.pipeline.stages.shard import (
    Points,
    default_shard_rows,
    engine_for,
    indexed,
    plan_partition,
    shard,
)
from peakscale.pipeline.stages.weights import weigh
from peakscale.pipeline.warning_log import recording_warnings, warn_of_empty

DOUBLE_PRECISION_VALUES = 1 << 14  # With no neighbour search, rounding so few to float32 would gain nothing.
PROFILE_ROWS, PROFILE_VALUES = 1 << 17, 1 << 20
WIDEST_UNNAMED, WIDEST_NAMED = (
    64,
    1024,
)  # More features are an embedding, which has no profile.
IN_DATA_UNITS = ("dc", "min_delta", "min_density", "r")


def profile_rows(n_features: int) -> int:
    return min(PROFILE_ROWS, PROFILE_VALUES // n_features)


def load_points(
    job: Job, source: Source, settings: Settings, index: bool, copies: int = 1
) -> tuple[Points, Settings]:
    """Scan and shard. Also returns the settings as resolved."""
    return _load(job, source, settings, index, copies)[:2]


def _load(
    job: Job, source: Source, settings: Settings, index: bool, copies: int = 1
) -> tuple[Points, Settings, Features]:
    with job.progress.stage("scan"):
        blocks = scan(job, source, settings)
        blocks = blocks if source.weights is None else weigh(job, blocks, source.weights)
        space = learn_space(job, blocks, source, settings)
        features = features_of(source)
        features.categories = name_categories(job, source, space)
        if source.n_features <= (WIDEST_NAMED if source.feature_names else WIDEST_UNNAMED):
            features.sample = keep_sample(job, blocks, profile_rows(source.n_features), settings.seed)
    width = len(space.center)
    if not index and blocks.n_usable * width <= DOUBLE_PRECISION_VALUES:
        space = replace(space, double=True)
    shard_rows = settings.shard_rows or default_shard_rows(blocks.n_usable, width)
    with job.progress.stage("shard"):
        engine = engine_for(job, blocks, space, settings)
        partition = plan_partition(job, blocks, space, shard_rows, settings.seed)
        points = shard(job, blocks, space, partition, engine if index else None, settings.seed, copies)
    return points, replace(settings, shard_rows=shard_rows, engine=engine), features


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
    lists: Ints | None = None,
) -> Model:
    refuse_count(options, source.n_rows)
    if not method.uses_graph and (settings.engine != "auto" or lists is not None):
        raise InputError(f"{method.name} searches for no neighbours, so it takes no engine or graph.")
    in_data_units = any(getattr(options, name, None) is not None for name in IN_DATA_UNITS)
    if settings.scale == "auto" and (in_data_units or lists is not None):
        settings = replace(settings, scale="none")
    points, settings, features = _load(job, source, settings, method.uses_graph)
    data = Dataset(job, points, settings.seed)
    if lists is not None:
        data.graphs[GIVEN_GRAPH] = graph_from_lists(data, lists, max(lists.shape[1], DEFAULT_NEIGHBORS))
    return decided(data, features, asdict(settings), method, options)


def features_of(source: Source) -> Features:
    columns, names = (
        None if names is None else list(names) for names in (source.columns, source.feature_names)
    )
    kinds = list(source.kinds) if source.kinds else None
    return Features(
        source.n_features, columns, names, source.sorted_columns, kinds, sparse_width=source.sparse_width
    )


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
    data, settings = of_all_rows(job, model)
    if method.uses_graph and data.points.engine is None:
        with job.progress.stage("shard"):
            data = Dataset(job, indexed(job, data.points, settings["engine"], data.seed), data.seed)
    return decided(data, model.features, settings, method, options)


def decided(
    data: Dataset,
    features: Features,
    settings: dict[str, Any],
    method: Method,
    options: Options,
    revise: Revision | None = None,
) -> Model:
    points = data.points
    refuse_count(options, points.n_nodes, "distinct rows" + " whose weight is above zero" * points.weighted)
    with data.job.progress.stage("decide"):
        with recording_warnings() as warnings:
            clustering, census = decide(data, method, options, revise)
            warn_of_empty(census["rows"])
        if warnings:
            clustering.details = clustering.details | {"warnings": warnings}
        model = Model(
            method.name, asdict(options), settings, features, points, data.graphs, clustering, census
        )
        model.caches = data.caches
        if points.origin.guests is not None:
            label_guests(data.job, model)
    return model
