"""Guards the means that benchmarks/suite.py prints. Each floor is about 0.02 under what the manual gives."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from peakscale import PeakClustering


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[4] / "benchmarks")
    return importlib.import_module("suite")


def test_the_suite(shared_data, suite):
    paths = suite.suite_paths(shared_data)
    scores = np.array([suite.ours(path, 2) for path in paths])
    assert len(paths) == 19
    assert (scores.mean(axis=0)[:3] > [0.66, 0.68, 0.685]).all()
    assert scores[list(map(suite.is_text, paths)), 0].mean() > 0.64
    assert scores[:, 0].min() > 0.3  # So none is one cluster.


def test_the_battery(shared_data, suite):
    scores = [suite.ours(path, 1)[:2] for path in suite.battery_paths(shared_data)]
    assert (np.mean(scores, axis=0) > [0.79, 0.83]).all()
    assert (
        PeakClustering().fit(suite.features(shared_data / "battery/sipu_aggregation.parquet")).n_clusters_
        == 7
    )
