"""What all the estimators share."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from peakscale import jobs
from peakscale.algorithms.errors import InputError
from peakscale.estimators import estimator_class
from peakscale.graphs import as_lists, as_sparse
from peakscale.jobs import Path
from peakscale.pipeline.fit import fit_model, recut_model, recut_options
from peakscale.pipeline.growing import of_all_rows
from peakscale.pipeline.methods import method_named
from peakscale.pipeline.options import Geometry, Settings, check_option, option
from peakscale.pipeline.predict import map_rows, predict_rows
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.results.overview import overview
from peakscale.pipeline.results.profiles import Profile, profile_clusters
from peakscale.pipeline.results.rows import by_row, numbered_rows
from peakscale.pipeline.results.state import in_memory
from peakscale.pipeline.results.summary import describe_columns
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.executor import is_dask
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.runtime.resources import Resources
from peakscale.pipeline.sources.memory import open_data, open_weights
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import LEVEL_COLUMNS
from peakscale.pipeline.stages.neighbor_lists import lists_by_row
from peakscale.pipeline.stages.scan import Layout, padded
from peakscale.pipeline.storage.store import Store, unique_name
from peakscale.run import Run
from peakscale.session import Scratch, deliver, session, size_of

if TYPE_CHECKING:
    from peakscale.report.plots import Plots


def _replaced(values: Any, is_noise: Any, value: int) -> Any:
    """For NumPy arrays, and for Dask's arrays and series, which stay lazy."""
    if hasattr(values, "mask"):
        return values.mask(is_noise, value)
    return np.where(is_noise, values.dtype.type(value), values)


@dataclass(kw_only=True, repr=False, eq=False)
class Clusterer(ClusterMixin, BaseEstimator, Geometry):
    """A subclass is a dataclass that names its method, and inherits that method's options."""

    method: ClassVar[str]

    random_state: int | RandomState | None = option(0, object, "The same seed gives the same labels.")  # noqa: RUF009
    scratch: str | None = option(
        None, str, "Where a fit on Dask keeps its state: a folder or URL that every worker can reach."
    )
    noise_label: int | None = option(
        None,
        int,
        "What `labels_` and `predict` give for noise, such as -1. By default, its cluster.",
        most=-1,
    )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, graph: Any = None) -> Self:
        """Cluster NumPy, SciPy sparse, pandas, Polars, Arrow or Dask data. `y` is ignored.

        A `sample_weight` of 3 is three copies of the row. A row of weight 0 is labelled, but shapes nothing.
        `graph` replaces the neighbour search: a SciPy sparse matrix, or each row's neighbours as an array.
        """
        method = method_named(self.method)
        check_option(self, "noise_label")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        settings = Settings.checked(vars(self) | {"seed": seed})
        options = method.options.checked(vars(self))
        lists = None if graph is None else as_lists(graph)
        source = open_data(X)
        if sample_weight is not None:
            source = replace(source, weights=open_weights(sample_weight, is_dask(X)))
        with session(X, size_of(source), self.scratch) as opened:
            model = fit_model(opened.job, source, settings, method, options, lists)
            return self._adopt(model, [opened.scratch], X if is_dask(X) else None, opened.job)

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        """A fitted estimator, whose parameters are those that made `model`."""
        geometry = {name: model.settings[name] for name in Geometry.names()}
        if not method_named(model.method).uses_graph:
            del geometry["engine"]
        unfitted = cls(**geometry, **model.options, random_state=model.settings["seed"])
        return unfitted._adopt(model, [], None, None)

    def _adopt(self, model: Model, scratches: list[Scratch | None], lazy_input: Any, job: Job | None) -> Self:
        """With no job, the per-row attributes wait until they are asked for."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._model, self._scratches, self._lazy_input = model, list(filter(None, scratches)), lazy_input
        self._by_block = job.map(dict, by_row(job, model)) if job else None
        self._delivered: dict[str, Any] = {}
        self.n_clusters_ = model.n_clusters
        self.n_features_in_ = model.features.sparse_width or model.features.count
        if model.features.names is not None:
            self.feature_names_in_ = np.array(model.features.names, object)
        self.cluster_ids_ = numbering(model).clusters
        self.cluster_sizes_ = model.census["size"]
        self.center_indices_ = model.census["center_row"]
        self.details_ = model.clustering.details
        self._describe(model)
        return self

    def _describe(self, model: Model) -> None:
        """Set the method's own fitted attributes."""

    def _model_session(self) -> Any:
        check_is_fitted(self)
        points = self._model.points
        on_disk = not isinstance(points.coordinates.part(0), np.ndarray) or bool(self._scratches)
        return session(self._lazy_input, points.n_nodes * points.width, self.scratch, on_disk)

    def _per_row(self, name: str) -> Any:
        """One of the label columns, in the form of the input."""
        check_is_fitted(self)
        if self._by_block is None:
            with self._model_session() as opened:
                self._by_block = opened.job.map(dict, by_row(opened.job, self._model))
                self._scratches += filter(None, [opened.scratch])
        if name not in self._by_block.part(0):
            raise AttributeError(f"{type(self).__name__} gives no {name}.")
        if name not in self._delivered:
            scratch = self._scratches[-1] if self._scratches else None
            self._delivered[name] = self._deliver(
                self._lazy_input, self._model.layout, self._by_block[name], name, scratch
            )
        return self._delivered[name]

    def _deliver(self, X: Any, layout: Layout, values: Column, name: str, scratch: Scratch | None) -> Any:
        """Rows that were skipped get -1, NaN or, as `is_noise`, true."""
        if values.sizes().sum() < layout.n_rows:
            values = padded(values, layout)
        return deliver(X, layout, values, name, scratch)

    @property
    def labels_(self) -> Any:
        labels = self._per_row("cluster")
        return labels if self.noise_label is None else _replaced(labels, self.is_noise_, self.noise_label)

    @property
    def probabilities_(self) -> Any:
        return _replaced(self.strength_, self.is_noise_, 0)

    @property
    def levels_(self) -> list[Any]:
        check_is_fitted(self)
        levels = self._model.clustering.levels
        return list(map(self._per_row, ["cluster"] if levels is None else LEVEL_COLUMNS[: levels.shape[1]]))

    @property
    def duplicate_of_(self) -> Any:
        return self._per_row("duplicate_of")

    @property
    def is_noise_(self) -> Any:
        return self._per_row("is_noise")

    @property
    def strength_(self) -> Any:
        return self._per_row("strength")

    @property
    def density_(self) -> Any:
        return self._per_row("density")

    @property
    def delta_(self) -> Any:
        return self._per_row("delta")

    @property
    def columns_(self) -> list[dict[str, Any]]:
        with self._model_session() as opened:
            return describe_columns(opened.job, self._model.branch())

    @property
    def profiles_(self) -> list[Profile]:
        with self._model_session() as opened:
            return profile_clusters(opened.job, self._model, numbered_rows(opened.job, self._model)).clusters

    def _open_new(self, X: Any) -> Source:
        check_is_fitted(self)
        features = self._model.features
        source = open_data(X, features.columns, exact=True, sketched=bool(features.sparse_width))
        features.refuse_unnamed(source)
        if source.n_features != features.count:
            raise InputError(
                f"X has {source.n_features} features, but {type(self).__name__} "
                f"is expecting {self.n_features_in_} features as input."
            )
        return source

    def predict(self, X: Any) -> Any:
        """The cluster of each new row. Columns are matched by name, where both have names."""
        found = self.predict_columns(X)
        labels = found["cluster"]
        return labels if self.noise_label is None else _replaced(labels, found["is_noise"], self.noise_label)

    def predict_columns(self, X: Any) -> dict[str, Any]:
        """New rows' "cluster", "is_noise" (also set for rows unlike the fit's), "strength" and "novelty"."""
        source = self._open_new(X)
        with session(X, size_of(source), self.scratch) as opened:
            layout, values = predict_rows(opened.job, self._model, source, self.invalid_rows)
            return {
                name: self._deliver(X, layout, values[name], name, opened.scratch) for name in values.part(0)
            }

    def _map_rows(self, X: Any, name: str, function: Any, *arguments: Any) -> Any:
        """`function(points, *arguments)[name]` for new rows, in the form of the input."""
        source = self._open_new(X)
        with session(X, size_of(source), self.scratch) as opened:
            layout, values = map_rows(
                opened.job, self._model, source, self.invalid_rows, function, *arguments
            )
            return self._deliver(X, layout, values[name], name, opened.scratch)

    def recut(self, method: str | None = None, **options: Any) -> Any:
        """A new estimator, fitted as with these options or this method, from the stored graph."""
        with self._model_session() as opened:
            chosen = method_named(method or self._model.method)
            model = recut_model(opened.job, self._model, chosen, recut_options(self._model, chosen, options))
            fresh = estimator_class(chosen.name)._from_model(model)
            fresh.set_params(scratch=self.scratch, noise_label=self.noise_label)
            return fresh._adopt(model, [*self._scratches, opened.scratch], self._lazy_input, opened.job)

    def neighbor_graph(self) -> Any:
        """The fit's neighbour distances as a SciPy sparse matrix. Of equal rows, the first stands for all."""
        with self._model_session() as opened:
            if (graph := self._model.graph) is None:
                raise InputError(f"{type(self).__name__} builds no graph. Use peakscale.knn_graph.")
            data, _ = of_all_rows(opened.job, self._model)
            lists: Column = lists_by_row(data, data.graph(graph.k), graph.k)
            return as_sparse(**lists.gather())

    @property
    def plot(self) -> Plots:
        """Plots of the result, such as `model.plot.map()`."""
        from peakscale.report.plots import Plots

        with self._model_session() as opened:
            if self._model.overview is None:
                self._model.overview = overview(opened.job, self._model)
        return Plots(self._model)

    def save(
        self, path: Path, *, overwrite: bool = False, storage_options: dict[str, Any] | None = None
    ) -> Run:
        """Write a run directory. `open_run(path).estimator` gives the estimator back."""
        check_is_fitted(self)
        # What is in memory is written from here.
        resources = Resources(threads=None if self._scratches else 1)
        to = jobs.Destination(Store.at(path, storage_options), overwrite, resources, progress=False)
        model = self._model.branch()
        carried = jobs.Carried(jobs.describe_input(None))
        jobs.run_job(to, unique_name("save", ""), lambda job: jobs.write_model(job, model, carried))
        return Run(to.root)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.invalid_rows != "error"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:  # A copy must not depend on files that may go.
            state |= {"_model": in_memory(self._model), "_scratches": [], "_lazy_input": None}
            state |= {"_by_block": None, "_delivered": {}}
        return state
