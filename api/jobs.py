"""Jobs that end in an output folder: fit, recut, predict and save. `updating` has one more."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from peakscale import __version__
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.fit import fit_model, refuse_count
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.plan import Plan, fit_resources, joins_cluster, plan_job, refuse_memory
from peakscale.pipeline.predict import count_labels, predict_rows
from peakscale.pipeline.results.labels import Written, clusters_table, write_labels
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.from_text import require_text
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.results.names.tables import Given, named_tree, with_names
from peakscale.pipeline.results.overview import overview
from peakscale.pipeline.results.profiles import as_column, profile_clusters
from peakscale.pipeline.results.rows import as_ids, numbered_rows
from peakscale.pipeline.results.rundir import Draft, claim
from peakscale.pipeline.results.state import save_model
from peakscale.pipeline.results.summary import describe_model
from peakscale.pipeline.results.verify import verify_saved
from peakscale.pipeline.runtime.build import BUILD
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.executor import serial_blas
from peakscale.pipeline.runtime.job import Job, digest
from peakscale.pipeline.runtime.progress import Progress, has_screen, log
from peakscale.pipeline.runtime.resources import Resources, open_executor
from peakscale.pipeline.sources.files.listing import refuse_output_inside
from peakscale.pipeline.sources.files.opening import open_files
from peakscale.pipeline.sources.files.tables import TablePiece
from peakscale.pipeline.sources.keyed_frames import is_frame, open_keyed_frame
from peakscale.pipeline.sources.readings import WatchedPiece, confirm, watched
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import LABEL_COLUMNS
from peakscale.pipeline.stages.scan import Layout
from peakscale.pipeline.storage.inputs import InputFile
from peakscale.pipeline.storage.store import Store
from peakscale.pipeline.warning_log import recording_warnings
from peakscale.report.page import render_report

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None


@dataclass
class Destination:
    """Where a job writes, and with what it runs."""

    root: Store
    overwrite: bool = False
    resources: Resources = field(default_factory=Resources)
    progress: bool | None = None


@dataclass
class Carried:
    """The user's own columns, and where they are read from."""

    description: dict[str, Any]  # The summary's "input".
    schema: pa.Schema | None = None
    pieces: Sequence[Any] = ()  # Each of the input's pieces that has rows.


@dataclass
class Result:
    labels: Written
    summary: dict[str, Any]
    model: Model | None = None
    tree: pa.Table | None = None
    changes: pa.Table | None = None


def as_list(names: Any) -> list[str]:
    if names is None:
        return []
    return [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]


def split_off(options: dict[str, Any], kind: Any) -> Any:
    """Remove `kind`'s options from the rest, and check them."""
    return kind.checked({name: options.pop(name) for name in kind.names() if name in options})


def open_input(
    inputs: Any,
    features: Names,
    id: str | None,
    keep: Names,
    storage_options: dict[str, Any] | None,
    exact: bool = False,
    metric: str | None = None,
) -> Source:
    columns = as_list(features) or None, id, as_list(keep), LABEL_COLUMNS
    if is_frame(inputs):
        return open_keyed_frame(inputs, *columns, exact=exact, geographic=metric == "haversine")
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            f"the input must be paths, URLs or a data frame, not a {type(inputs).__name__}. "
            "For an array, use an estimator such as PeakClustering."
        )
    return open_files(
        as_list(paths), *columns, storage_options, exact=exact, geographic=metric == "haversine"
    )


def describe_input(source: Source | None, id: str | None = None, text: str | None = None) -> dict[str, Any]:
    source = source or Source((), None, 0, None, None)
    return {
        "paths": list(source.paths),
        "fingerprint": source.fingerprint,
        "files": list(marked_files(source)),
        "table": source.table,
        "features": source.columns and list(source.columns),
        "id": id,
        "text": text,
        "weight": source.weights and source.weights.columns and source.weights.columns[0],
        "carried": source.carried_schema.names if source.carried_schema else [],
        "renamed": dict(source.renamed),
    }


def marked_files(source: Source) -> dict[str, str]:
    """Each input file's name, by a hash of its place, size and date. `update` knows a file again by it."""
    files: list[InputFile] = []
    for read in source.pieces if source.paths else ():
        piece: Any = read.piece if isinstance(read, WatchedPiece) else read
        files += (
            [span.rows.file for span in piece.feature_spans]
            if isinstance(piece, TablePiece)
            else [piece.file]
        )
    return {
        digest((file.store.resolve(file.path), file.size, file.version))[:16]: file.name for file in files
    }


def pieces_with_rows(source: Source, layout: Layout) -> list[Any]:
    return [piece for piece, blocks in zip(source.pieces, layout.blocks_by_piece(), strict=True) if blocks]


def _carried_from(source: Source, id: str | None, layout: Layout, text: str | None = None) -> Carried:
    return Carried(describe_input(source, id, text), source.carried_schema, pieces_with_rows(source, layout))


def tied_to(source: Source, work: Callable[[Job, Source], Result]) -> Callable[[Job], Result]:
    """The work, with proof that all it has read of the input is what the input holds at its end."""

    def tied(job: Job) -> Result:
        result = work(job, watched(job, source))
        result.summary["input"]["content"] = confirm(job, source)
        return result

    return tied


def fit_files(
    to: Destination,
    source: Source,
    id: str | None,
    method_name: str,
    given: dict[str, Any],
    text: str | None = None,
) -> None:
    if text is not None:
        assert source.carried_schema is not None
        require_text(source.carried_schema.field(source.renamed.get(text, text)), text)
    settings = split_off(given, Settings)
    method = method_named(method_name)
    options = method.checked_options(given)
    refuse_count(options, source.n_rows)
    refuse_output_inside(source, to.root.url, to.root.options)
    plan = plan_job(source, settings, method, options)

    def work(job: Job, source: Source) -> Result:
        model = fit_model(job, source, settings, method, options)
        return write_model(job, model, _carried_from(source, id, model.points.origin.layout, text))

    identity = ("fit", describe_input(source, id, text), settings, method.name, options)
    run_job(to, identity, tied_to(source, work), plan)


def predict_files(
    to: Destination, model: Model, model_key: Any, source: Source, id: str | None, invalid_rows: str
) -> None:
    refuse_output_inside(source, to.root.url, to.root.options)

    def work(job: Job, source: Source) -> Result:
        layout, values = predict_rows(job, model, source, invalid_rows)
        carried = _carried_from(source, id, layout)
        with job.progress.stage("write"):
            labels = write_labels(job, layout, values, carried.pieces, carried.schema, np.empty(0, np.int64))
        invalid = layout.n_rows - int(values["cluster"].sizes().sum())
        counts = {"n_rows": layout.n_rows, "n_invalid_rows": invalid, "n_clusters": model.n_clusters}
        summary = {"kind": "prediction", **counts, "n_noise": labels.n_noise, "input": carried.description}
        return Result(labels, summary | {"clusters": _shares(job, model, values)})

    run_job(to, ("predict", model_key, describe_input(source, id), invalid_rows), tied_to(source, work))


def _shares(job: Job, model: Model, labels: Column) -> list[dict[str, Any]]:
    """The new rows of each cluster, beside its share of the fit's rows."""
    ids = numbering(model).clusters
    (rows, noise), fitted = count_labels(job, labels, ids), model.census["rows"]
    columns = {
        "cluster": ids,
        "rows": rows,
        "noise": noise,
        "share": rows / max(rows.sum(), 1),
        "fit_share": fitted / fitted.sum(),
    }
    records = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, record, strict=True)) for record in records]


def describe_fit(job: Job, model: Model, given: dict[str, Any]) -> dict[str, Any]:
    """The summary. The model gets its overview."""
    model.overview = overview(job, model)
    return {"kind": "fit", **describe_model(job, model), "input": given}


def write_model(job: Job, model: Model, carried: Carried, given: Given | None = None) -> Result:
    with job.progress.stage("write"):
        layout, exemplars = model.layout, model.census["exemplars"]
        rows = numbered_rows(job, model)
        labels = write_labels(job, layout, as_ids(rows, model), carried.pieces, carried.schema, exemplars)
        profiles = [each for level in profile_clusters(job, model, rows).levels for each in level]
        del rows  # Its files can go.
        summary = describe_fit(job, model, carried.description)
    with job.progress.stage("names"):
        names = (carried.description.get(role) for role in ("text", "weight"))
        text, weight = (carried.description["renamed"].get(name, name) for name in names)
        tree = named_tree(job, model, labels.files, text, weight, given, profiles)
    tree = tree.append_column("profile", as_column(profiles))
    return Result(labels, summary, model, tree)


def run_job(to: Destination, identity: Any, work: Callable[[Job], Result], plan: Plan | None = None) -> None:
    """`identity` holds all that the result depends on: work is reused only if it is the same."""
    started = time.monotonic()
    resources = fit_resources(plan, to.resources, to.root) if plan else to.resources
    key = digest((__version__, BUILD, identity))
    with recording_warnings(inherit=True) as warnings, claim(to.root, key, to.overwrite) as draft:
        if draft.published:
            log.info("The job had finished its work. Its result is now in place.")
            return
        with open_executor(resources) as executor, serial_blas():
            if plan and joins_cluster(resources):
                refuse_memory(plan, *executor.capacity())
            while not draft.published:
                progress = Progress(has_screen() if to.progress is None else to.progress)
                with draft.rebuilding():
                    executor.check_access(draft.work)
                    job = Job(executor, draft.work, progress)
                    _publish(draft, job, work(job), started, warnings)


def _publish(draft: Draft, job: Job, result: Result, started: float, warnings: list[str]) -> None:
    progress = job.progress
    summary, model = {"peakscale_version": __version__, **result.summary}, result.model
    files: dict[str, bytes] = {}
    kept: set[str] = set()
    if model is not None:
        summary["model_checksum"], kept = save_model(model, draft.work)
        if progress.reused_any:
            verify_saved(job, model)
    # An estimator's warnings date from its fit, before the job that saves it.
    earlier = summary.get("details", {}).pop("warnings", [])
    summary["warnings"] = list(dict.fromkeys([*earlier, *warnings]))
    summary["label_rows"] = result.labels.rows
    summary["tasks"], summary["reused_tasks"] = dict(progress.tasks), dict(progress.reused)
    summary["seconds"] = {stage: round(seconds, 3) for stage, seconds in progress.seconds.items()}
    summary["total_seconds"] = round(time.monotonic() - started, 3)
    if model is not None:
        clusters = clusters_table(
            model.census, model.clustering.distinctness, result.labels.exemplars, model.centers
        )
        files = result_files(summary, model, clusters, result.tree, result.changes)
    if result.changes is not None:
        files["changes.parquet"] = _as_parquet(result.changes)
    draft.publish(result.labels.files, files, summary, kept)


def result_files(
    summary: dict[str, Any], model: Model, clusters: pa.Table, tree: pa.Table, changes: pa.Table | None
) -> dict[str, bytes]:
    """The files that show names. The tree is first, since the others take theirs from it."""
    clusters = with_names(clusters, tree)
    return {
        "tree.parquet": _as_parquet(tree),
        "clusters.parquet": _as_parquet(clusters),
        "report.html": render_report(summary, clusters, tree, model, changes).encode(),
    }


def _as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()
