import gc
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import as_table, blobs
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import peakscale
from peakscale import InputError, PeakClustering, knn_graph
from peakscale.pipeline.methods import METHODS

POINTS, TRUTH = blobs()
NAMES = [method.estimator for method in METHODS.values()]
every_estimator = pytest.mark.parametrize("name", NAMES)


def estimator(name, **options):
    return getattr(peakscale, name)(**options)


@every_estimator
def test_scikit_learns_checks(name):
    sparse = [f"check_estimator_sparse_{form}" for form in ("array", "matrix")]
    excused = dict.fromkeys(sparse, "it takes whatever has predict_proba for a classifier")
    excused = excused if hasattr(estimator(name), "predict_proba") else None
    results = check_estimator(estimator(name), expected_failed_checks=excused, on_fail=None, on_skip=None)
    assert len(results) > 30
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@every_estimator
def test_pipeline_predict_and_save(name, tmp_path):
    pipeline = clone(
        make_pipeline(StandardScaler(with_std=False), estimator(name, n_clusters=4, shard_rows=200))
    )
    labels, model, points = pipeline.fit_predict(POINTS), pipeline[-1], pipeline[0].transform(POINTS)
    assert adjusted_rand_score(TRUTH, labels) == 1
    model.save(tmp_path / "model")
    for copy in (model, peakscale.open_run(tmp_path / "model").estimator, pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        np.testing.assert_array_equal(copy.labels_, labels)
        np.testing.assert_array_equal(copy.predict(points), labels)
        assert copy.predict_columns(points[:1] + 1000)["is_noise"].all()
    fresh, flagged = blobs(seed=1), model.is_noise_.mean()
    found = model.predict_columns(pipeline[0].transform(fresh[0]))
    assert adjusted_rand_score(fresh[1], found["cluster"]) == 1
    assert found["is_noise"].mean() < flagged + 0.05


@every_estimator
@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((50, 3)), np.eye(2), POINTS[:5], np.eye(3, 40)])
def test_the_smallest_inputs(name, points):
    model = estimator(name).fit(points)
    assert model.labels_.shape == (len(points),)
    assert model.cluster_sizes_.tolist() == np.bincount(model.labels_).tolist()
    assert model.n_clusters_ <= len(np.unique(points, axis=0))
    assert ((model.strength_ >= 0) & (model.strength_ <= 1)).all()
    np.testing.assert_array_equal(model.predict(points), model.labels_)
    with pytest.raises(InputError, match="clusters are more than"):
        estimator(name, n_clusters=6).fit(points)


WIDE = blobs(n_features=20)[0]
EXTREMES = {
    "tiny": (POINTS * 1e-30, "euclidean"),
    "huge": (POINTS * 1e30, "euclidean"),
    "tiny float32": ((WIDE * 1e-30).astype(np.float32), "euclidean"),
    "huge float32": ((WIDE * 1e30).astype(np.float32), "euclidean"),
    "offset": (POINTS * 1e-3 + 1.7e9, "euclidean"),
    "wide offset": (WIDE + 1.7e12, "euclidean"),
    "constant column": (np.column_stack([POINTS, np.full(600, 1e18)]), "euclidean"),
    "any length": ((WIDE - WIDE.mean(axis=0)) * np.geomspace(1e-30, 1e30, 600)[:, None], "cosine"),
    "date line": (np.column_stack([POINTS[:, 0] - 30, (POINTS[:, 1] + 360) % 360 - 180]), "haversine"),
    "street": (POINTS[:, :2] * 1e-5 + [48.85, 2.35], "haversine"),
}


@every_estimator
@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_values_keep_their_clusters(name, case):
    points, metric = EXTREMES[case]
    assert adjusted_rand_score(TRUTH, estimator(name, n_clusters=4, metric=metric).fit_predict(points)) > 0.99


@every_estimator
def test_the_poles(name):
    rng = np.random.default_rng(0)
    north = rng.random(400) < 0.5
    latitude = np.minimum(90, 90.2 - np.hypot(*rng.standard_normal((2, 400)))) * np.where(north, 1, -1)
    points = np.column_stack([latitude, rng.uniform(-180, 180, 400)])
    assert (
        adjusted_rand_score(north, estimator(name, n_clusters=2, metric="haversine").fit_predict(points)) == 1
    )


def test_a_zero_vector_under_cosine_is_named():
    with pytest.raises(InputError, match=r"(?s)row 600.*zero vector"):
        PeakClustering(metric="cosine").fit(np.concatenate([POINTS, np.zeros((1, 3))]))


def test_every_kind_of_table_gives_the_same_labels():
    table, expected = as_table(POINTS), PeakClustering().fit_predict(POINTS)
    for data in (table, table.to_pandas(), pl.from_arrow(table), pd.DataFrame({"vector": list(POINTS)})):
        np.testing.assert_array_equal(PeakClustering().fit_predict(data), expected)
    frame = table.to_pandas()
    np.testing.assert_array_equal(PeakClustering().fit(frame).predict(frame[["x2", "x0", "x1"]]), expected)


@every_estimator
def test_dask_in_gives_dask_out(name, client, tmp_path):
    settings, options = dict(dask.config.config), {"shard_rows": 300, "n_clusters": 4}
    array = da.from_array(POINTS, chunks=((250, 0, 350), (2, 1)))
    model = estimator(name, scratch=str(tmp_path), **options).fit(array)
    labels = model.labels_
    assert labels.chunks == array.chunks[:1]
    np.testing.assert_array_equal(
        model.predict(array).compute(), estimator(name, **options).fit_predict(POINTS)
    )
    del model
    gc.collect()
    assert adjusted_rand_score(TRUTH, labels.compute()) == 1
    del labels
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    assert dask.config.config == settings


def test_a_dask_frame_keeps_its_index(client, tmp_path):
    frame = as_table(POINTS).to_pandas().set_index(np.arange(600) * 3)
    lazy = dd.from_pandas(frame, npartitions=5)
    kept = lazy.map_partitions(lambda part: part[(part.index < 300) | (part.index > 800)])
    model = PeakClustering().fit(kept)
    expected = pd.Series(PeakClustering().fit_predict(kept.compute()), kept.index.compute(), name="cluster")
    pd.testing.assert_series_equal(model.labels_.compute(), expected)
    assert model.recut(n_clusters=2).labels_.nunique().compute() == 2
    np.testing.assert_array_equal(model.save(tmp_path / "run").read_labels()["cluster"], expected)


@pytest.mark.parametrize("shard_rows", [None, 100])
def test_knn_graph_counts_equal_rows_as_neighbours(shard_rows):
    points = np.concatenate([np.round(POINTS), np.zeros((30, 3))])
    indices, distances = knn_graph(points, n_neighbors=6, shard_rows=shard_rows)
    pairs = pairwise_distances(points)
    np.fill_diagonal(pairs, np.inf)
    np.testing.assert_allclose(distances, np.sort(pairs)[:, :6], rtol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(pairs, indices, axis=1), distances, rtol=1e-6)
    assert all(len(set(row)) == 6 for row in indices)


def test_graphs_go_out_and_come_in():
    own = PeakClustering(shard_rows=200).fit(POINTS)
    matrix = own.neighbor_graph()
    assert (matrix != knn_graph(POINTS, matrix[0].nnz, sparse=True)).nnz == 0
    np.testing.assert_array_equal(
        PeakClustering(shard_rows=200).fit(POINTS, graph=matrix).labels_, own.labels_
    )
    lists = np.column_stack([np.arange(600), np.random.default_rng(0).integers(600, size=(600, 8))])
    given = PeakClustering().fit(POINTS, graph=lists).neighbor_graph()
    assert [set(row.indices) for row in given] == [set(row) - {row[0]} for row in lists]
    with pytest.raises(InputError, match="outside 0 to 599"):
        PeakClustering().fit(POINTS, graph=lists + 1)
