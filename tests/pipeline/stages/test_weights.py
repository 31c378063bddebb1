import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, run_cli, touching_blobs, write_table

import peakscale
from peakscale import InputError, PeakClustering


@given(st.integers(0, 99), st.sampled_from([None, 1]), st.sampled_from(["none", "standard"]))
def test_a_weight_is_so_many_copies(seed, decimals, scale):
    points, weights = touching_blobs(400, seed), np.random.default_rng(seed).integers(1, 6, 400)
    points = points if decimals is None else points.round()
    weighed = PeakClustering(scale=scale).fit(points, sample_weight=weights)
    copied = PeakClustering(scale=scale).fit(points.repeat(weights, axis=0))
    for name in ("labels_", "is_noise_"):
        np.testing.assert_array_equal(getattr(weighed, name).repeat(weights), getattr(copied, name))
    np.testing.assert_array_equal(weighed.cluster_sizes_, copied.cluster_sizes_)


@pytest.mark.parametrize("unit", [1e-9, 7, 1e12])
def test_the_unit_of_weight_does_not_matter(unit):
    points, weights = touching_blobs(900), np.random.default_rng(0).uniform(1, 4, 900)
    one, other = (PeakClustering().fit_predict(points, sample_weight=w) for w in (weights, unit * weights))
    np.testing.assert_array_equal(one, other)


def test_weights_alone_make_clusters():
    points = np.random.default_rng(0).uniform([-5, -3], [5, 3], (5000, 2))
    weights = np.exp(-((np.abs(points[:, 0]) - 2.8) ** 2 + points[:, 1] ** 2) / 2)
    assert PeakClustering().fit(points).n_clusters_ == 1
    model = PeakClustering().fit(points, sample_weight=weights)
    assert model.n_clusters_ == 2
    assert len(set(zip(model.labels_[weights > 0.1], points[weights > 0.1, 0] > 0, strict=True))) == 2


@pytest.mark.parametrize("method", ["PeakClustering", "DPC", "ADPC", "DPCFCM", "FuzzyCMeans", "AMMFDSD"])
def test_a_row_of_weight_zero_is_labelled_and_shapes_nothing(method):
    points, guests = touching_blobs(400), np.vstack([touching_blobs(99, 1) * 0.2, [[1e6, 0]]])
    order = np.argsort(np.append(np.arange(400), np.arange(100) * 4), kind="stable")
    options = {"n_clusters": 4, "scale": "standard", "shard_rows": 150}
    without = getattr(peakscale, method)(**options).fit(points)
    model = getattr(peakscale, method)(**options).fit(np.vstack([points, guests])[order], None, order < 400)
    np.testing.assert_array_equal(model.labels_[order < 400], without.labels_)
    np.testing.assert_array_equal(model.labels_[order >= 400], without.predict(guests))
    np.testing.assert_array_equal(model.cluster_sizes_, without.cluster_sizes_)
    assert model.is_noise_[order == 499].all()
    assert (model.duplicate_of_[order >= 400] == -1).all()
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(model.membership_[order >= 400], model.predict_proba(guests), atol=1e-6)


def test_weights_come_from_a_column_and_survive_a_recut(tmp_path):
    points, weights = touching_blobs(600), np.arange(600) % 4
    points[5], points[10] = np.nan, points[9]
    path = write_table(tmp_path / "rows.parquet", points, 70, people=weights)
    result = run_cli("fit", path, "--weight", "people", "--invalid-rows", "skip", "-o", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    run, valid = peakscale.open_run(tmp_path / "run"), np.arange(600) != 5
    expected = PeakClustering().fit(points[valid], sample_weight=weights[valid])
    for stored in (run, run.recut(tmp_path / "again")):
        labels = stored.read_labels()
        np.testing.assert_array_equal(labels["cluster"].drop_null(), expected.labels_)
        assert labels["duplicate_of"].to_pylist() == [9 if row == 10 else None for row in range(600)]
        assert stored.clusters["size"].tolist() == np.bincount(expected.labels_, weights[valid]).tolist()
        assert stored.clusters["rows"].tolist() == np.bincount(expected.labels_).tolist()
        assert (stored.summary["n_invalid_rows"], stored.summary["input"]["weight"]) == (1, "people")
    assert run.labels["duplicate_of"].compute().dropna().to_dict() == {10: 9}


def test_lazy_weights_need_not_be_split_as_the_rows_are(client):
    points, weights = blobs(500)[0], np.arange(500) % 3
    expected = PeakClustering().fit(points, sample_weight=weights)
    series = dd.from_pandas(pd.Series(weights), npartitions=3)
    for lazy in (da.from_array(weights, 77), series):
        model = PeakClustering().fit(da.from_array(points, (120, 3)), sample_weight=lazy)
        np.testing.assert_array_equal(model.labels_.compute(), expected.labels_)
        np.testing.assert_array_equal(model.cluster_sizes_, expected.cluster_sizes_)


@pytest.mark.parametrize(
    ("weights", "words"),
    [([1, 1, -2, 1], "row 2.*-2"), ([1, None, 1, 1], "row 1"), ([0, 0, 0, 0], "zero for every row")],
)
def test_bad_weights_are_named(weights, words, tmp_path):
    path = write_table(tmp_path / "rows.parquet", blobs(4)[0], people=pa.array(weights))
    with pytest.raises(InputError, match=words):
        peakscale.fit(path, tmp_path / "run", weight="people")
    with pytest.raises(InputError, match=words):
        PeakClustering().fit(blobs(4)[0], sample_weight=weights)
