"""The run format: what a stored model holds, and how a model becomes plain values and back.

What SCHEMA lists is kept for good. To change it, raise FORMAT_VERSION and add a step to `migrations`.
Caches are not part of the format: they carry the version of the code that made them, and go once it differs.
"""

from __future__ import annotations

import importlib
from typing import Any

from peakscale.algorithms.geometry.partition import Partition
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.tables.categories import Categories
from peakscale.algorithms.tables.encoding import Encoding
from peakscale.algorithms.tables.footing import Tails
from peakscale.algorithms.tables.gaps import Donors
from peakscale.pipeline.results.model import Features, Model, Waiting
from peakscale.pipeline.runtime.build import BUILD
from peakscale.pipeline.runtime.columns import is_record
from peakscale.pipeline.stages.dataset import Clustering
from peakscale.pipeline.stages.exchange import Subscriptions
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.scan import Blocks, Layout, RowSample
from peakscale.pipeline.stages.shard import Members, Origin, Points

SCHEMA: dict[str, tuple[type, str]] = {
    "model": (
        Model,
        "method options settings features points graphs clustering census overview guest_labels waiting",
    ),
    "waiting": (Waiting, "blocks labels"),
    "blocks": (Blocks, "values layout low high weights guests"),
    "features": (Features, "count columns names sorted_columns kinds categories sparse_width sample"),
    "row-sample": (RowSample, "places cells weights"),
    "points": (Points, "space partition origin coordinates rows counts weights engine index weighted"),
    "space": (Space, "metric center column_units unit double encoding donors"),
    "encoding": (Encoding, "n_columns tails categories"),
    "tails": (Tails, "columns middle width"),
    "categories": (Categories, "column keys places"),
    "donors": (Donors, "points is_continuous"),
    "partition": (Partition, "normals offsets slopes children"),
    "origin": (Origin, "layout groups members guests"),
    "members": (Members, "block group node"),
    "layout": (Layout, "usable pieces n_pieces"),
    "graph": (Graph, "k neighbors distances ghosts subscriptions recall searched_nodes"),
    "subscriptions": (Subscriptions, "sender node"),
    "clustering": (Clustering, "columns centers distinctness per_cluster arrays details levels"),
}
_TAGS = {kind: tag for tag, (kind, _) in SCHEMA.items()}
_CACHED = "cached"  # The tag of a named tuple of our own within a cache.


def as_document(model: Model) -> dict[str, Any]:
    """Dicts, lists, plain values, arrays and columns."""
    return _plain(model) | {"caches": {"version": BUILD, "entries": _plain(model.caches)}}


def from_document(document: dict[str, Any]) -> Model:
    model: Model = _built(document)
    if document["caches"]["version"] == BUILD:
        model.caches = _built(document["caches"]["entries"])
    return model


def _plain(value: Any) -> Any:
    if tag := _TAGS.get(type(value)):
        return {"$": tag} | {name: _plain(getattr(value, name)) for name in SCHEMA[tag][1].split()}
    if is_record(value):
        return {"$": _CACHED, "kind": [value.__module__, type(value).__name__], "values": _plain([*value])}
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _built(value: Any) -> Any:
    if isinstance(value, list):
        return [_built(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$" not in value:
        return {name: _built(item) for name, item in value.items()}
    if value["$"] == _CACHED:
        return _record_type(*value["kind"])._make(_built(value["values"]))
    kind, names = SCHEMA[value["$"]]
    return kind(**{name: _built(value[name]) for name in names.split()})


def _record_type(module: str, name: str) -> Any:
    # A file chooses the name, and reading one must run no code.
    if not module.startswith(("peakscale.algorithms.", "peakscale.pipeline.")):
        raise ValueError(f"{module} holds none of peakscale's records")
    return getattr(importlib.import_module(module), name)
