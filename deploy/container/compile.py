"""Fills numba's cache, by running every method on each kind of data that has kernels of its own."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

import peakscale
from peakscale.algorithms import neighbors
from peakscale.algorithms.neighbors import effort
from peakscale.pipeline.methods import METHODS

SHARD_ROWS = 1500

neighbors.EXACT_ROWS = min(neighbors.EXACT_ROWS, SHARD_ROWS)
rng = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as scratch:
    for n_features, dtype in itertools.product((2, 40), (np.float32, np.float64)):
        rows, output = Path(scratch, "rows.npy"), Path(scratch, "run")
        centers = 10 * rng.standard_normal((4, n_features))
        noise = rng.standard_normal((2 * SHARD_ROWS, n_features))
        np.save(rows, (centers[rng.integers(4, size=len(noise))] + noise).astype(dtype))
        variants = [{"scale": "standard"}, {"metric": "cosine"}]
        variants += [{"method": method} for method in METHODS if dtype is np.float32]
        for variant in variants:
            run = peakscale.fit(rows, output, shard_rows=SHARD_ROWS, overwrite=True, **variant)
            run.predict(rows, Path(scratch, "new"), overwrite=True)

# A large fit limits the cells that a row scans, and has a sample that is worth trying sectors on.
effort.SMALL_ROWS = effort.MEDIUM_ROWS = 0
for n_features in (12, 40):
    peakscale.PeakClustering(engine="cells", shard_rows=SHARD_ROWS).fit(
        rng.standard_normal((9000, n_features))
    )

# Very many small clusters are searched again, with a kernel of their own.
effort.FOR_LABELS = effort.FOR_SCATTERED
for n_features in (12, 40):
    peakscale.PeakClustering(engine="cells").fit(rng.standard_normal((13_000, n_features)))
