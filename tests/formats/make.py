"""Writes the sample runs of the installed peakscale's format, into a folder that does not hold them yet.

A sample that exists is never written again: it stands for what users of that release have on disk.
"""

from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import peakscale

N_ROWS = 200
RUNS = {
    "narrow": (3, {"shard_rows": 100}),
    "wide": (20, {"shard_rows": 100, "engine": "cells"}),
    "fuzzy": (3, {"shard_rows": 100, "method": "fcm"}),
    "dpc": (3, {"shard_rows": 40, "method": "dpc"}),
    "adpc": (3, {"method": "adpc"}),
    "dpc-fcm": (3, {"shard_rows": 70, "method": "dpc-fcm"}),
    "ammf-dsd": (3, {"shard_rows": 70, "method": "ammf-dsd"}),
    "cosine": (20, {"shard_rows": 70, "metric": "cosine", "engine": "cells"}),
    "haversine": (2, {"shard_rows": 40, "metric": "haversine"}),
    "standard": (2, {"scale": "standard"}),
}


def centers(n_features, metric="euclidean"):
    middles = np.zeros((4, n_features))
    middles[:, 0], middles[1::2, -1] = [0, 20, 40, 60], 20
    return 2 * middles - np.median(2 * middles, axis=0) if metric == "cosine" else middles


def rows(n_features, metric="euclidean"):
    """Four round clusters, and each row's cluster."""
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=N_ROWS)
    return centers(n_features, metric)[truth] + rng.standard_normal((N_ROWS, n_features)), truth


if __name__ == "__main__":
    for name, (n_features, options) in RUNS.items():
        points, truth = rows(n_features, options.get("metric"))
        columns = {f"x{number}": column for number, column in enumerate(points.T)}
        with fsspec.open("memory://rows.parquet", "wb") as file:
            pq.write_table(pa.table(columns | {"key": 2**60 + np.arange(N_ROWS), "label": truth}), file)
        given = {"features": "x*", "id": "key", "keep": "label"} | options
        probe = peakscale.fit("memory://rows.parquet", f"memory://{name}", **given)
        output = Path(__file__).parent / f"v{probe.summary['format_version']}" / name
        if not output.exists():
            peakscale.fit("memory://rows.parquet", output, **given)
