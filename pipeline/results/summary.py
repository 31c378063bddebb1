"""What summary.json says of a model."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.geometry.space import variance_shares
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.runtime.job import Job

LISTED_SIZES = 20
DOMINANT_SHARE = 0.9
VARIANCE_SAMPLE_NODES = 1000
VARIANCE_SAMPLE_VALUES = 1 << 22


def describe_model(job: Job, model: Model) -> dict[str, Any]:
    n_rows, sizes = model.points.origin.layout.n_rows, model.census["size"]
    return {
        "n_rows": n_rows,
        "n_invalid_rows": n_rows - int(model.census["rows"].sum()),
        "n_distinct_rows": model.points.n_nodes,
        "n_features": model.features.count,
        "n_clusters": model.n_clusters,
        "n_noise": int(model.census["noise"].sum()),
        "largest_sizes": sizes[:LISTED_SIZES].tolist(),
        "method": model.method,
        "settings": model.settings | model.options,
        "details": plain(model.clustering.details),
        "n_shards": model.points.n_shards,
        "recall": model.graph and model.graph.recall,
        "dominant_feature": _dominant_feature(job, model),
    }


def plain(value: Any) -> Any:
    """As strict JSON holds it: no NumPy types, and null for what is not finite."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _dominant_feature(job: Job, model: Model) -> dict[str, Any] | None:
    if (
        model.settings["metric"] != "euclidean"
        or model.settings["scale"] != "none"
        or model.features.count < 2
    ):
        return None

    data = model.dataset(job)
    size = min(VARIANCE_SAMPLE_NODES, VARIANCE_SAMPLE_VALUES // model.features.count)
    shares = data.remember("variance-shares", lambda: variance_shares(data.sample(size).coordinates))
    top = int(np.argmax(shares))
    if shares[top] < DOMINANT_SHARE:
        return None
    return {
        "name": model.features.names[top] if model.features.names else f"feature {top}",
        "share": float(shares[top]),
    }
