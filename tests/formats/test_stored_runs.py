import shutil
from pathlib import Path

import numpy as np
import pytest

import peakscale
from peakscale.pipeline.results.rundir import FORMAT_VERSION

HERE = Path(__file__).parent


def test_every_format_has_its_samples():
    assert {folder.name for folder in HERE.glob("v*")} == {f"v{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize(
    "stored", sorted(HERE.glob("v*/*")), ids=lambda path: f"{path.parent.name}-{path.name}"
)
def test_a_stored_run_opens_whole(stored, tmp_path):
    run = peakscale.open_run(shutil.copytree(stored, tmp_path / "run"))
    labels = run.labels.compute()
    assert labels["key"].tolist() == [2**60 + row for row in range(200)]
    assert run.score("label")["ari"] == 1
    assert run.clusters["size"].tolist() == np.bincount(labels["cluster"]).tolist()
    np.testing.assert_array_equal(run.estimator.labels_, labels["cluster"])
    centers = np.zeros((4, run.summary["n_features"]))
    centers[:, 0], centers[1::2, -1] = [0, 20, 40, 60], 20
    np.testing.assert_array_equal(run.predict(centers)[labels["label"].to_numpy()], labels["cluster"])
    assert run.plot.map().collections
    assert run.recut(tmp_path / "two", n_clusters=2).summary["n_clusters"] == 2
    assert run.recut(tmp_path / "other", method="dpc", n_clusters=4).score("label")["ari"] == 1
