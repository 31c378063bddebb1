"""Writes the sample runs of the installed peakscale's format, into a folder that does not hold them yet.

A sample that exists is never written again: it stands for what users of that release have on disk.
"""

from pathlib import Path
from unittest import mock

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


def table(n_rows, seed):
    """Four kinds of row, with a category, a long tail, gaps, weights of which some are zero, and words."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=n_rows)
    points = centers(3)[truth] + rng.standard_normal((n_rows, 3))
    columns = {f"x{number}": column for number, column in enumerate(points.T)}
    columns["x_tail"] = np.where(
        np.arange(n_rows) % 10, 1000 * np.exp(truth + 2 * rng.standard_normal(n_rows)), np.nan
    )
    columns["x_kind"] = np.array(["north", "south"])[truth % 2]
    words = np.array(["apple pie", "brick wall", "cloud nine", "drum roll"])[truth]
    return pa.table(columns | {"weight": np.resize([1.0, 2, 1.5, 0], n_rows), "body": words, "label": truth})


def write_updated(output):
    """From format 2: a renamed run of that table, to which rows were added that now wait."""
    given = {"features": "x*", "keep": "label", "weight": "weight", "text": "body", "invalid_rows": "impute"}
    run = peakscale.fit(table(3 * N_ROWS, 0), "memory://before", shard_rows=N_ROWS, overwrite=True, **given)
    run.rename({0: "Mine"})
    with mock.patch("peakscale.pipeline.waiting.MEDIUM_ROWS", 0):
        return run.update(table(8, 1), output)


def sample_folder(run, name):
    return Path(__file__).parent / f"v{run.summary['format_version']}" / name


if __name__ == "__main__":
    for name, (n_features, options) in RUNS.items():
        points, truth = rows(n_features, options.get("metric"))
        columns = {f"x{number}": column for number, column in enumerate(points.T)}
        with fsspec.open("memory://rows.parquet", "wb") as file:
            pq.write_table(pa.table(columns | {"key": 2**60 + np.arange(N_ROWS), "label": truth}), file)
        given = {"features": "x*", "id": "key", "keep": "label"} | options
        probe = peakscale.fit("memory://rows.parquet", f"memory://{name}", **given)
        if not (output := sample_folder(probe, name)).exists():
            peakscale.fit("memory://rows.parquet", output, **given)
            (output / "report.html").unlink()  # Nothing reads it, and it holds Bokeh's scripts.
    if not (output := sample_folder(probe, "updated")).exists():
        write_updated(output)
        (output / "report.html").unlink()
