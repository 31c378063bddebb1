"""Small inputs and shortcuts that many tests share."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from peakscale.pipeline.fit import load_points
from peakscale.pipeline.options import Settings
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.memory import open_data
from peakscale.pipeline.stages.dataset import Dataset


def blobs(n_rows=600, n_features=3, n_clusters=4, seed=0):
    """Round clusters that are far apart, and each row's cluster."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_clusters, size=n_rows)
    centers = np.zeros((n_clusters, n_features))
    centers[:, 0] = 20 * np.arange(n_clusters)
    centers[:, -1] += 20 * (np.arange(n_clusters) % 2)
    return centers[labels] + rng.standard_normal((n_rows, n_features)), labels


def as_table(points, **others):
    return pa.table({f"x{c}": column for c, column in enumerate(points.T)} | others)


def write_table(path, points, row_group_size=None, **others):
    pq.write_table(as_table(points, **others), path, row_group_size=row_group_size)
    return path


def dataset(points, job=None, **settings):
    job = job or Job()
    return Dataset(
        job, load_points(job, open_data(points), Settings(scale="none", **settings), index=True)[0], seed=0
    )


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "peakscale", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def touching_blobs(n_rows=300, seed=0):
    """Four round clusters in the plane, whose edges meet."""
    rng = np.random.default_rng(seed)
    centers = np.array([[0, 0], [5.5, 0], [0, 6], [6, 5.5]])
    return centers[rng.integers(4, size=n_rows)] + rng.standard_normal((n_rows, 2))


def read_labelled(path):
    table = pq.read_table(path)
    features = [table[name].to_numpy() for name in table.column_names if name.startswith("x")]
    return np.column_stack(features), table["label"].to_numpy()


def read_vectors(path):
    table = pq.read_table(path)
    return table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1), table["label"].to_numpy()


def assert_same_clusters(found, wanted):
    """The same groups, however they are numbered."""
    assert len(set(found)) == len(set(wanted)) == len(set(zip(found, wanted, strict=True)))
