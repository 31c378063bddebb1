"""What summary.json says of a model."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from peakscale.algorithms.geometry.space import variance_shares
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH
from peakscale.pipeline.stages.graph import measure_recall

LISTED_SIZES = 20
LISTED_COLUMNS = 100
DOMINANT_SHARE = 0.9
VARIANCE_SAMPLE_NODES = 1000
VARIANCE_SAMPLE_VALUES = 1 << 22


def describe_model(job: Job, model: Model) -> dict[str, Any]:
    n_rows, sizes = model.layout.n_rows, model.census["size"]
    columns = describe_columns(job, model)
    return {
        "n_rows": n_rows,
        "n_invalid_rows": n_rows - int(model.census["rows"].sum()),
        "n_distinct_rows": model.points.n_nodes,
        "n_waiting_rows": model.waiting.blocks.n_usable if model.waiting else 0,
        "n_features": model.features.sparse_width or model.features.count,
        "n_clusters": model.n_clusters,
        "n_noise": int(model.census["noise"].sum()),
        "largest_sizes": sizes[:LISTED_SIZES].tolist(),
        "method": model.method,
        "settings": model.settings | model.options,
        "details": plain(model.clustering.details),
        "n_shards": model.points.n_shards,
        "recall": _recall(job, model),
        "columns": _greatest(columns),
        "dominant_feature": _dominant_feature(model, columns),
    }


def _recall(job: Job, model: Model) -> float | None:
    if (graph := model.graph) is None or GIVEN_GRAPH in model.graphs:
        return None
    measure = partial(measure_recall, job, model.points, graph.distances)
    return graph.recall or model.dataset(job).remember(f"recall-{graph.k}", measure)


def plain(value: Any) -> Any:
    """As strict JSON holds it: no NumPy types, and null for what is not finite."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def describe_columns(job: Job, model: Model) -> list[dict[str, Any]]:
    """Each feature's "name", "treatment" and "share" of the squared distances between rows."""
    features, space, data = model.features, model.points.space, model.dataset(job)
    if features.sparse_width:
        return [{"name": f"{features.sparse_width:,} sparse columns", "treatment": "sketched", "share": 1.0}]
    if space.metric == "haversine":
        return [{"name": features.name_of(axis), "treatment": "coordinate", "share": None} for axis in (0, 1)]
    size = min(VARIANCE_SAMPLE_NODES, VARIANCE_SAMPLE_VALUES // model.points.width)
    by_axis = data.remember("variance-shares", lambda: variance_shares(data.sample(size).coordinates))
    shares = np.bincount(space.owners, by_axis).tolist()
    return [
        {"name": features.name_of(feature), "treatment": treatment, "share": round(shares[feature], 4)}
        for feature, treatment in enumerate(_treatments(model))
    ]


def _treatments(model: Model) -> list[str]:
    space, count = model.points.space, model.features.count
    treatments = ["scaled" if (space.column_units != 1).any() else "unchanged"] * count
    if space.encoding:
        for column in space.encoding.tails.columns:
            treatments[column] = "tamed"
        for held in space.encoding.categories:
            treatments[held.column] = "category" if held.places.any() else "unrelated"
    return treatments


def _greatest(columns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if len(columns) <= LISTED_COLUMNS:
        return columns
    return sorted(columns, key=lambda column: -column["share"])[:LISTED_COLUMNS]


def _dominant_feature(model: Model, columns: list[dict[str, Any]]) -> dict[str, Any] | None:
    if model.settings["metric"] != "euclidean" or len(columns) < 2:
        return None
    top = max(columns, key=lambda column: column["share"])
    if top["treatment"] != "unchanged" or top["share"] < DOMINANT_SHARE:
        return None
    return {"name": top["name"], "share": top["share"]}
