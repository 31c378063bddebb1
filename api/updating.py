"""The job that adds files to a run, and what it says of the changes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale import jobs
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.summaries.succession import CHANGES
from peakscale.jobs import Carried, Destination, Names, Result
from peakscale.pipeline.growing import grown_settings
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.plan import Plan, plan_job
from peakscale.pipeline.results.labels import (
    LabelsPiece,
    Written,
    as_arrow,
    copy_labels,
    tree_table,
    write_labels,
)
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.results.names.tables import Given, as_strings
from peakscale.pipeline.results.rows import as_ids, finished
from peakscale.pipeline.runtime.columns import Some
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.files.listing import refuse_output_inside
from peakscale.pipeline.sources.files.tables import common_type
from peakscale.pipeline.sources.readings import confirm
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.scan import Layout, starts_of
from peakscale.pipeline.update import Updated, scan_added, update_model

LISTED_CHANGES = 20


@dataclass
class Earlier:
    """The run that is added to."""

    summary: dict[str, Any]
    model: Model
    carried: Carried
    names: Given
    labels: list[LabelsPiece]
    clusters: pa.Table
    tree: pa.Table


def inputs_of(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """What a run's rows were read from, in their order, each with the "label_rows" of its labels' files."""
    own = summary["input"]
    earlier = own.get("earlier", [])
    kept = {name: own.get(name) for name in ("paths", "fingerprint", "content", "features", "files")}
    first = sum(len(given["label_rows"]) for given in earlier)
    return [*earlier, kept | {"label_rows": summary["label_rows"][first:]}]


def open_added(run: Earlier, inputs: Any, features: Names, storage_options: dict[str, Any] | None) -> Source:
    """New files, with the columns that the run has."""
    given = run.summary["input"]
    originals = {new: name for name, new in given["renamed"].items()}
    keep = [originals.get(name, name) for name in given["carried"]]
    columns = features or run.model.features.columns
    source = jobs.open_input(inputs, columns, given["id"], keep, storage_options, exact=not features)
    if not features:
        run.model.features.refuse_unnamed(source)
    if weight := given.get("weight"):
        weights = jobs.open_input(inputs, weight, None, None, storage_options, exact=True)
        source = replace(source, weights=weights)
    return source


def update_files(to: Destination, run: Earlier, source: Source, invalid_rows: str | None) -> None:
    given, inputs = run.summary["input"], inputs_of(run.summary)
    invalid_rows = Settings.checked(
        {"invalid_rows": invalid_rows or run.model.settings["invalid_rows"]}
    ).invalid_rows
    refuse_output_inside(source, to.root.url, to.root.options)
    _refuse_known_files(source, inputs)
    schema = _common_schema(run.carried.schema, source.carried_schema)
    columns = {name: given.get(name) for name in ("id", "text", "weight", "carried", "renamed")}
    description = jobs.describe_input(source) | columns | {"earlier": inputs}

    def work(job: Job, watched: Source) -> Result:
        blocks = scan_added(job, run.model, watched, invalid_rows)
        if confirm(job, source) in [earlier["content"] for earlier in inputs]:
            raise InputError("the run already holds these very rows, in this order. Give only new ones.")
        pieces = jobs.pieces_with_rows(watched, blocks.layout)
        updated = update_model(job, run.model, blocks, may_wait=schema == run.carried.schema)
        if updated.model.waiting:
            result = _appended(job, run, updated, blocks.layout, Carried(dict(description), schema, pieces))
        else:
            names = {updated.heirs[row]: name for row, name in run.names.items() if row in updated.heirs}
            carried = Carried(dict(description), schema, [*run.carried.pieces, *pieces])
            result = jobs.write_model(job, updated.model, carried, names)
        result.changes = _changes_table(run.model, updated)
        result.summary["changes"] = _describe_changes(run, updated, result.changes)
        return result

    identity = ("update", run.summary["checksum"], description, invalid_rows, dict(run.names))
    jobs.run_job(to, identity, jobs.tied_to(source, work), _plan(run, source))


def _appended(job: Job, run: Earlier, updated: Updated, added: Layout, carried: Carried) -> Result:
    """No old row's labels have changed, so their files are copied. So are names, profiles and exemplars."""
    model, before = updated.model, run.summary
    assert model.waiting is not None
    with job.progress.stage("write"):
        values = Some(model.waiting.labels, range(len(model.waiting.labels))[-len(added.pieces) :])
        rows, nobody = as_ids(finished(values, model), model), np.empty(0, np.int64)
        new = write_labels(job, added, rows, carried.pieces, carried.schema, nobody, before["n_rows"])
        files = [*copy_labels(job, run.labels), *new.files]
        summary = jobs.describe_fit(job, model, carried.description)
    shown = pa.Table.from_struct_array(run.clusters["exemplars"].combine_chunks().flatten()).sort_by("row")
    labels = Written(files, [*before["label_rows"], *new.rows], before["n_noise"] + new.n_noise, shown)
    tree = run.tree.take(as_arrow(np.array(sorted(updated.heirs, key=updated.heirs.__getitem__))))
    tree = tree.set_column(tree.column_names.index("size"), "size", tree_table(model)["size"])
    return Result(labels, summary, model, tree)


def _refuse_known_files(source: Source, inputs: list[dict[str, Any]]) -> None:
    known = {mark for earlier in inputs for mark in earlier["files"] or ()}
    repeated = [name for mark, name in jobs.marked_files(source).items() if mark in known]
    if not repeated and source.paths and source.fingerprint in [earlier["fingerprint"] for earlier in inputs]:
        repeated = [", ".join(source.paths)]  # Runs of format 1 know their files only as a whole.
    if repeated:
        others = f", and so are {len(repeated) - 1:,} more files" if len(repeated) > 1 else ""
        raise InputError(f"{repeated[0]} is already in the run{others}. Name only the new files.")


def _common_schema(old: pa.Schema | None, new: pa.Schema | None) -> pa.Schema | None:
    if old is None or new is None:
        return None
    return pa.schema(
        (held.name, common_type(held.name, {held.type: "the run", added.type: "the new files"}))
        for held, added in zip(old, new, strict=True)
    )


def _plan(run: Earlier, source: Source) -> Plan | None:
    """As for a fit of all the rows. The rows of a CSV file are not counted until they are read."""
    n_before, n_added = run.summary["n_rows"] - run.summary["n_invalid_rows"], source.n_rows or 0
    method, settings = method_named(run.model.method), grown_settings(run.model, n_before, n_added)
    whole = replace(
        source, n_rows=n_before + n_added, n_features=run.model.features.count, feature_names=None
    )
    return plan_job(whole, settings, method, method.checked_options(run.model.options))


def _changes_table(old: Model, updated: Updated) -> pa.Table:
    found, old_sizes = updated.succession, old.census["size"]
    offsets = starts_of(np.array(list(map(len, found.sources)))).astype(np.int32)
    sources = numbering(old).clusters[[source for own in found.sources for source in own]]
    columns = {
        "cluster": as_arrow(numbering(updated.model).clusters),
        "change": as_strings([CHANGES[change] for change in found.change]),
        "from": pa.ListArray.from_arrays(as_arrow(offsets), as_arrow(sources)),
        "size_before": as_arrow(np.append(old_sizes, 0)[found.predecessor]),
        "size": as_arrow(updated.model.census["size"]),
    }
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def _describe_changes(run: Earlier, updated: Updated, changes: pa.Table) -> dict[str, Any]:
    found, rows = updated.succession, changes.to_pylist()
    grown = [row for row in rows if row["change"] == "kept" and row["size"] > row["size_before"]]
    grown.sort(key=lambda row: row["size_before"] - row["size"])
    return {
        "n_added_rows": updated.model.layout.n_rows - run.summary["n_rows"],
        "kept_share": round(found.kept_share, 6),
        **{f"n_{name}": int(np.count_nonzero(found.change == kind)) for kind, name in enumerate(CHANGES)},
        "largest_new": [row["cluster"] for row in rows if row["change"] == "new"][:LISTED_CHANGES],
        "most_grown": [row["cluster"] for row in grown[:LISTED_CHANGES]],
    }
