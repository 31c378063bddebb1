"""`fit`, `open_run` and the `Run` that they return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from peakscale import jobs, updating
from peakscale.algorithms.errors import InputError
from peakscale.estimators import estimator_class
from peakscale.jobs import Carried, Destination, Names, Path, Result
from peakscale.pipeline.fit import recut_model, recut_options
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Settings
from peakscale.pipeline.results.labels import LabelsPiece, check_labels
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names import renaming
from peakscale.pipeline.results.names.tables import Given, carried_over, given_in, named_tree, with_names
from peakscale.pipeline.results.rundir import amending, labels_name, pinned, read_summary
from peakscale.pipeline.results.state import open_model
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.runtime.resources import Resources
from peakscale.pipeline.sources.readings import holds_features
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.storage.store import Store
from peakscale.pipeline.warning_log import recording_warnings
from peakscale.report.closing import closing_summary
from peakscale.report.notebook import run_html

if TYPE_CHECKING:
    from peakscale.report.plots import Plots


@recording_warnings()
def fit(
    input: Path | list[Path] | Any,
    output: Path,
    *,
    features: Names = None,
    id: str | None = None,
    keep: Names = None,
    weight: str | None = None,
    text: str | None = None,
    method: str = "auto",
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Run:
    """Cluster the rows of files or of a data frame, and write a run directory at `output`.

    Files are Parquet, CSV, .npy or .npz, and a frame is of pandas, Polars, Arrow or Dask.

    It runs on the current Dask `Client`, if there is one, and else on this machine's cores. The same call
    resumes a job that was stopped. `options` are the settings (`metric`, `scale`, `seed`, `invalid_rows`,
    `shard_rows`, `engine`), the resources (`workers`, `threads`, `memory_limit`, `scheduler`,
    `scheduler_file`) and the method's own, such as `n_clusters`, named as in its estimator.

    `weight` names a column that says how many times each row counts, and `text` one whose words name the
    clusters. Both are copied to the labels.
    """
    to = Destination(
        Store.at(output, storage_options), overwrite, jobs.split_off(options, Resources), progress
    )
    keep = jobs.as_list(keep) + jobs.as_list(weight) + jobs.as_list(text)
    source = jobs.open_input(input, features, id, keep, storage_options, metric=options.get("metric"))
    if weight is not None:
        source = replace(
            source, weights=jobs.open_input(input, weight, None, None, storage_options, exact=True)
        )
    jobs.fit_files(to, source, id, method, options, text)
    return Run(to.root)


def open_run(path: Path, storage_options: dict[str, Any] | None = None) -> Run:
    """Open a finished run directory. Nothing as long as the data is read until it is asked for."""
    return Run(Store.at(path, storage_options))


class Run:
    """A finished fit, or the labels that `predict` wrote."""

    def __init__(self, root: Store) -> None:
        self.summary = read_summary(root)
        self._root = pinned(root, self.summary)

    @property
    def path(self) -> str:
        return self._root.url

    def __repr__(self) -> str:
        return closing_summary(self.summary, self.path)

    def _repr_html_(self) -> str | None:
        if self.summary["kind"] != "fit":
            return None
        return run_html(self.summary, self._clusters_table())

    @cached_property
    def _label_files(self) -> list[str]:
        names = [labels_name(number) for number in range(len(self.summary["label_rows"]))]
        check_labels(self._root.child("labels"), names, self.summary["label_rows"])
        return names

    def read_labels(self, columns: Names = None) -> pa.Table:
        """The labels in input order, as an Arrow table in memory."""
        return pa.concat_tables(
            self._read_part(name, jobs.as_list(columns) or None) for name in self._label_files
        )

    def _read_part(self, name: str, columns: list[str] | None) -> pa.Table:
        return LabelsPiece(self._root.child("labels"), name, columns).read()

    @property
    def labels(self) -> Any:
        """The labels in input order, as a lazy Dask DataFrame indexed by `row`."""
        import dask.dataframe as dd

        from peakscale.pipeline.results.label_frames import read_frame

        ends = np.cumsum([0, *self.summary["label_rows"]])
        pieces = [LabelsPiece(self._root.child("labels"), name, None) for name in self._label_files]
        nullable = bool(self.summary["n_invalid_rows"])
        meta = read_frame(pieces[0], nullable, rows=False)
        divisions = (*ends[:-1].tolist(), int(ends[-1]) - 1)
        return dd.from_map(
            read_frame, pieces, nullable=nullable, meta=meta, divisions=divisions, enforce_metadata=False
        )

    @property
    def clusters(self) -> Any:
        """A pandas DataFrame with a row per cluster."""
        import pandas as pd

        table = self._clusters_table()
        frame = table.drop_columns("exemplars").to_pandas()
        frame["exemplars"] = pd.Series(table["exemplars"].to_pylist(), dtype=object)  # Keeps large ids exact.
        return frame

    @property
    def tree(self) -> Any:
        """A pandas DataFrame with a row per cluster per level, broadest first."""
        import pandas as pd

        return self._tree_table().to_pandas().astype({"parent": pd.Int32Dtype()})

    def _clusters_table(self) -> pa.Table:
        """The tree has the last word on names: a `rename` may have been stopped between the two files."""
        self._require_fit()
        return with_names(LabelsPiece(self._root, "clusters.parquet", None).read(), self._tree_table())

    def _tree_table(self) -> pa.Table:
        self._require_fit()
        if self.summary["format_version"] == 1 and not self._root.holds("tree.parquet"):
            return named_tree(Job(), self._model)
        return LabelsPiece(self._root, "tree.parquet", None).read()

    def rename(self, names: Mapping[int, str] | renaming.Namer, *, level: int | None = None) -> None:
        """Store your own names in the run: a dict from cluster to name, or a function.

        The function gets each cluster's row of `tree` as a dict, with its "exemplars", and returns a name,
        or None to leave it. `level` is one of the tree's; by default, that of `cluster`.
        """
        level = renaming.checked_level(self._tree_table(), self.summary["n_clusters"], level)
        clusters = self._clusters_table()
        if callable(names):  # It may take minutes, so the run is not held meanwhile.
            names = renaming.ask(names, self._tree_table(), clusters, level)
        elif not isinstance(names, Mapping):
            raise InputError(f"rename takes a dict or a function, not a {type(names).__name__}.")
        with amending(self._root, self.summary) as replace_file:
            tree = renaming.renamed(self._tree_table(), level, names)
            files = jobs.result_files(self.summary, self._model, clusters, tree, self._changes_table())
            for file, content in files.items():
                replace_file(file, content)

    def _require_fit(self) -> None:
        if self.summary["kind"] != "fit":
            raise InputError(f"{self.path} holds predictions. Use the run that made them.")

    @cached_property
    def _model(self) -> Model:
        self._require_fit()
        state = self._root.child(f"state/{self.summary['state']}")
        return open_model(state, self.summary["model_checksum"], self.summary["format_version"])

    @cached_property
    def estimator(self) -> Any:
        """The fit as a scikit-learn estimator."""
        return estimator_class(self._model.method)._from_model(self._model)

    @property
    def plot(self) -> Plots:
        """Plots of the result, such as `run.plot.map()`."""
        from peakscale.report.plots import Plots

        return Plots(self._model)

    def _destination(
        self, output: Path, overwrite: bool, progress: bool | None, options: dict[str, Any]
    ) -> Destination:
        root = Store.at(output, options.pop("storage_options", None) or self._root.options)
        if root.url.startswith(f"{self.path}/state/") or root.url.startswith(f"{self.path}/labels/"):
            raise InputError(f"the output {root.url} is inside the run's own files. Name another folder.")
        return Destination(root, overwrite, jobs.split_off(options, Resources), progress)

    def _carried(self) -> Carried:
        if not (names := self.summary["input"]["carried"]):
            return Carried(self.summary["input"])
        pieces = [LabelsPiece(self._root.child("labels"), name, names) for name in self._label_files]
        return Carried(self.summary["input"], pieces[0].read(rows=False).schema, pieces)

    def _given_names(self) -> Given:
        return given_in(self._tree_table()) if self._root.holds("tree.parquet") else {}

    @recording_warnings()
    def update(
        self,
        input: Path | list[Path] | Any,
        output: Path,
        *,
        features: Names = None,
        invalid_rows: str | None = None,
        overwrite: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> Run:
        """Add the rows of files or of a data frame, and write a run of all the rows, with the same ids.

        The old input is not read. New rows need the fit's features, by name unless `features` gives
        others, and its id, kept, weight and text columns. `invalid_rows` is by default the fit's.
        """
        to = self._destination(output, overwrite, progress, options)
        if options:
            raise InputError(
                f'update has no option "{next(iter(options))}". It keeps the settings of the fit.'
            )
        if to.root == self._root:
            raise InputError("the output would replace the run that is updated. Name another folder.")
        labels = [LabelsPiece(self._root.child("labels"), name, None) for name in self._label_files]
        tables = self._clusters_table(), self._tree_table()
        earlier = updating.Earlier(
            self.summary, self._model, self._carried(), self._given_names(), labels, *tables
        )
        source = updating.open_added(earlier, input, features, to.root.options or self._root.options)
        updating.update_files(to, earlier, source, invalid_rows)
        return Run(to.root)

    @property
    def changes(self) -> Any:
        """After `update`: a pandas DataFrame that calls each cluster kept, new, split or merged."""
        if (table := self._changes_table()) is None:
            raise InputError(f"{self.path} was not made by update, so it has no changes.")
        return table.to_pandas()

    def _changes_table(self) -> pa.Table | None:
        return LabelsPiece(self._root, "changes.parquet", None).read() if "changes" in self.summary else None

    def recut(
        self,
        output: Path,
        *,
        method: str | None = None,
        overwrite: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> Run:
        """Another answer from the stored points and graph, written as a whole run. The input is not read.

        Options that are not given stay as they were; `n_clusters=None` lets the data decide again.
        """
        to = self._destination(output, overwrite, progress, options)
        chosen = method_named(method or self._model.method)
        checked = recut_options(self._model, chosen, options)
        carried, given = self._carried(), self._given_names()

        def work(job: Job) -> Result:
            model = recut_model(job, self._model, chosen, checked)
            return jobs.write_model(job, model, carried, carried_over(job, given, self._model, model))

        jobs.run_job(to, ("recut", self.summary["checksum"], chosen.name, checked, given), work)
        return Run(to.root)

    @recording_warnings()
    def predict(
        self,
        data: Any,
        output: Path | None = None,
        *,
        features: Names = None,
        id: str | None = None,
        keep: Names = None,
        invalid_rows: str = "error",
        overwrite: bool = False,
        progress: bool | None = None,
        **options: Any,
    ) -> Any:
        """Label new rows. Files need an `output`, and give its `Run`; other data gives its clusters.

        Features are found by the names that they had in the fit, unless `features` gives others. The
        fit's `id` is copied too, if the files have it.
        """
        if output is None:
            if isinstance(data, str) or hasattr(data, "__fspath__"):
                raise InputError("labels for files are written to a folder: pass output=.")
            if features or id or keep or options or invalid_rows != "error":
                raise InputError("these options apply to files, which also need output=.")
            return self.estimator.predict(data)
        to = self._destination(output, overwrite, progress, options)
        if options:
            raise InputError(f'predict has no option "{next(iter(options))}".')
        if to.root == self._root:
            raise InputError("the output would replace the run that it predicts from. Name another folder.")
        settings = Settings.checked({"invalid_rows": invalid_rows})
        columns = features or self._model.features.columns

        def opened(id: str | None) -> Source:
            return jobs.open_input(
                data, columns, id, keep, to.root.options or self._root.options, exact=not features
            )

        source = None
        if id is None and (fitted_id := self.summary["input"]["id"]) is not None:
            with suppress(
                InputError
            ):  # The new rows need not have it, and any other fault shows again below.
                source, id = opened(fitted_id), fitted_id
        source = source or opened(id)
        if not features:
            self._model.features.refuse_unnamed(source)
        jobs.predict_files(to, self._model, self.summary["model_checksum"], source, id, settings.invalid_rows)
        return Run(to.root)

    def score(self, truth: str) -> dict[str, float]:
        """Agreement with the column `truth`, which is carried or in the input. Nulls and -1 are left out."""
        from peakscale.pipeline.results.score import score_labels

        given = self.summary["input"]
        name = given["renamed"].get(truth, truth)
        folder = self._root.child("labels")
        labels = [LabelsPiece(folder, file, ["cluster"]) for file in self._label_files]
        if name in given["carried"]:
            return score_labels(labels, [LabelsPiece(folder, file, [name]) for file in self._label_files])
        inputs = updating.inputs_of(self.summary)
        return score_labels(labels, [piece for own in inputs for piece in self._truth_in(own, truth)])

    def _truth_in(self, given: dict[str, Any], truth: str) -> Sequence[Any]:
        if not given["paths"]:
            raise InputError(f'the run carries no column "{truth}", and was not made from files.')
        source = jobs.open_input(
            given["paths"], given["features"], None, [truth], self._root.options, exact=True
        )
        content = given["content"]  # Runs of format 1 have none.
        if source.fingerprint != given["fingerprint"] or (
            content and not holds_features(source, content, given["label_rows"])
        ):
            raise InputError(f"the input has changed since the run. Run the job again with --keep {truth}.")
        return source.pieces
