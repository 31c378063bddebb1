"""Writes the sample runs of the current format. Run it once per format, and keep what earlier ones wrote."""

import sys
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

from samples import as_table, blobs

import peakscale
from peakscale.pipeline.results.rundir import FORMAT_VERSION

RUNS = {"narrow": (3, "auto"), "wide": (20, "auto"), "fuzzy": (3, "fcm")}

if __name__ == "__main__":
    for name, (n_features, method) in RUNS.items():
        points, truth = blobs(200, n_features)
        with fsspec.open("memory://rows.parquet", "wb") as file:
            pq.write_table(as_table(points, key=2**60 + np.arange(200), label=truth), file)
        output = Path(__file__).parent / f"v{FORMAT_VERSION}" / name
        engine = "cells" if name == "wide" else "auto"
        given = {"id": "key", "keep": "label", "method": method, "engine": engine, "shard_rows": 100}
        peakscale.fit("memory://rows.parquet", output, features="x*", **given)
