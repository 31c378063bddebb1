"""The Parameters and Attributes sections of the estimators' docstrings."""

from __future__ import annotations

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from peakscale.pipeline.options import Geometry, flag_of

Estimator = TypeVar("Estimator", bound=type)

WIDTH = 88
INDENT = "    "
PER_ROW = "array of shape (n_samples,)"
PER_CLUSTER = "ndarray of shape (n_clusters,)"


class Entry(NamedTuple):
    name: str
    kind: str
    meaning: str


SHARED_ATTRIBUTES = (
    Entry(
        "labels_",
        PER_ROW,
        "Each row's cluster; 0 is the largest, and -1 a skipped row. "
        "Like every per-row attribute, it is lazy for Dask input.",
    ),
    Entry("levels_", f"list of {PER_ROW}", "Nested labels, from broad to fine. `labels_` is one of them."),
    Entry("duplicate_of_", PER_ROW, "The first row that this one repeats, exactly or nearly, or else -1."),
    Entry("is_noise_", PER_ROW, "Whether the row lies outside its cluster's body."),
    Entry("strength_", PER_ROW, "How firmly each row belongs to its cluster, from 0 to 1."),
    Entry("probabilities_", PER_ROW, "`strength_`, but 0 for noise, under the name that HDBSCAN gives it."),
    Entry("n_clusters_", "int", "The number of clusters."),
    Entry("cluster_ids_", PER_CLUSTER, "Each cluster's label: its position, unless the run was updated."),
    Entry("cluster_sizes_", PER_CLUSTER, "The rows in each cluster, or with `sample_weight` their weight."),
    Entry("center_indices_", PER_CLUSTER, "The position of each cluster's central row."),
    Entry("columns_", "list of dict", "Each feature's name, treatment and share of the distances."),
    Entry("profiles_", "list of list", "What each cluster's rows hold, the most telling column first."),
    Entry("details_", "dict", "What the method resolved from the data."),
    Entry("n_features_in_", "int", "The number of features seen in `fit`."),
    Entry("feature_names_in_", "ndarray of shape (n_features_in_,)", "Their names, if they had any."),
)
DENSITY_ATTRIBUTES = (
    Entry("density_", PER_ROW, "Each row's density, as the method measures it."),
    Entry("delta_", PER_ROW, "Each row's distance to its nearest denser row."),
)
CENTER_ATTRIBUTES = (
    Entry("cluster_centers_", "ndarray of shape (n_clusters, n_features)", "In the input's units."),
    Entry("n_iter_", "int", "The number of iterations that were run."),
)
CMEANS_ATTRIBUTES = (
    *CENTER_ATTRIBUTES,
    Entry(
        "membership_",
        "array of shape (n_samples, n_clusters)",
        "Each row's membership of each cluster. The matrix is made when it is first asked for.",
    ),
    Entry("m_", "float", "The fuzziness that was used."),
    Entry("objective_", "float", "The sum of weight x membership^m x squared distance to the centre."),
    Entry("partition_coefficient_", "float", "How crisp the memberships are; 1 is wholly so."),
    Entry("xie_beni_", "float", "The clusters' spread over their separation; lower is better."),
)


def documented(*own_attributes: Entry) -> Callable[[Estimator], Estimator]:
    """List a dataclass's options, the shared attributes and `own_attributes` at the end of its docstring."""

    def document(estimator: Estimator) -> Estimator:
        sections = [
            inspect.cleandoc(estimator.__doc__ or ""),
            _section("Parameters", _parameters(estimator)),
            _section("Attributes", [*SHARED_ATTRIBUTES, *own_attributes]),
        ]
        estimator.__doc__ = "\n\n".join(sections) + "\n"
        return estimator

    return document


def _parameters(estimator: type) -> list[Entry]:
    """The method's own options come before those that every estimator has."""
    shared = [*Geometry.names(), "random_state", "scratch", "noise_label"]
    fields = sorted(dataclasses.fields(estimator), key=lambda field: field.name in shared)
    names = {flag_of(field): f"`{field.name}`" for field in fields}

    def without_flags(help: str) -> str:
        return re.sub(r"--[\w-]+", lambda flag: names.get(flag[0], flag[0]), help)

    return [
        Entry(
            field.name,
            f"{_accepted(field)}, default={field.default!r}",
            without_flags(field.metadata["help"]),
        )
        for field in fields
    ]


def _accepted(field: dataclasses.Field[Any]) -> str:
    rules = field.metadata
    if rules["choices"]:
        return "{" + ", ".join(map(repr, rules["choices"])) + "}"
    if rules["kind"] is object:
        return "array-like" if field.type in (Any, "Any") else str(field.type).replace(" | ", " or ")
    return ("sequence of " if rules["many"] else "") + rules["kind"].__name__


def _section(title: str, entries: list[Entry]) -> str:
    paragraphs = (
        f"{name} : {kind}\n{textwrap.indent(textwrap.fill(meaning, WIDTH), INDENT)}"
        for name, kind, meaning in entries
    )
    return f"{title}\n{'-' * len(title)}\n" + "\n\n".join(paragraphs)
