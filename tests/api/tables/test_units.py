import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import blobs, read_labelled
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score as ari

import peakscale
from peakscale import DPC, FuzzyCMeans, PeakClustering

POINTS, TRUTH = blobs(900)
RAW = POINTS * [1, 1000, 0.01] + [50, 9000, 1]
MONEY = np.column_stack([POINTS[:, 0], np.exp(7 + 1.5 * POINTS[:, 1]), POINTS[:, 2]])


def treatments(data, **options):
    return [column["treatment"] for column in PeakClustering(**options).fit(data).columns_]


def test_raw_tables_score_as_if_standardised_by_hand(shared_data):
    losses = []
    for path in sorted((shared_data / "suite").glob("table_*.parquet")):
        raw, truth = read_labelled(path)
        by_hand = PeakClustering(scale="none").fit((raw - raw.mean(0)) / np.maximum(raw.std(0), 1e-12))
        losses.append(ari(truth, by_hand.labels_) - ari(truth, PeakClustering().fit(raw).labels_))
    assert len(losses) == 6
    assert np.mean(losses) < 0.02


def test_a_file_a_frame_and_an_array_give_the_same_labels(tmp_path):
    frame = pd.DataFrame(MONEY, columns=["a", "b", "c"])
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    labels = peakscale.fit(tmp_path / "rows.parquet", tmp_path / "run", threads=1).read_labels()["cluster"]
    assert ari(TRUTH, labels) == 1
    for data in frame, MONEY:
        assert_array_equal(PeakClustering().fit(data).labels_, labels)


@pytest.mark.parametrize("name", ["suite/cell_pbmc", "suite/image_satimage", "real/optdigits"])
def test_one_space_is_left_alone(shared_data, name):
    assert set(treatments(read_labelled(shared_data / f"{name}.parquet")[0][:1000])) == {"unchanged"}


def test_components_maps_unit_vectors_and_clusters_in_a_row_are_left_alone():
    rng = np.random.default_rng(0)
    components = PCA().fit_transform(rng.normal(size=(500, 12)) * 0.6 ** np.arange(12))
    coast = pd.DataFrame({"lat": rng.uniform(-50, -20, 500), "lon": rng.normal(-71, 0.3, 500)})
    embedding = rng.normal(size=(500, 200)) / np.arange(1, 201)
    embedding = (embedding / np.linalg.norm(embedding, axis=1, keepdims=True))[:, rng.permutation(200)]
    for data in components, coast, POINTS, embedding.astype(np.float16):
        assert set(treatments(data)) == {"unchanged"}


def test_a_heavy_tail_is_tamed_and_centres_are_in_the_inputs_units():
    model = FuzzyCMeans(n_clusters=4).fit(MONEY)
    assert [column["treatment"] for column in model.columns_] == ["scaled", "tamed", "scaled"]
    assert_allclose([column["share"] for column in model.columns_], 1 / 3, atol=0.02)
    assert_array_equal(model.predict(model.cluster_centers_), range(4))
    assert_array_equal(model.predict(MONEY), model.labels_)


@pytest.mark.parametrize("points", [POINTS, RAW])
def test_a_wild_cell_decides_no_scale(points):
    wild = points.copy()
    wild[0, 2] = 1e12
    clean, dirty = (PeakClustering().fit(data) for data in (points, wild))
    assert_allclose(dirty._model.points.space.column_units, clean._model.points.space.column_units, 0.01)
    assert ari(clean.labels_[1:], dirty.labels_[1:]) == 1


def test_weights_are_copies_and_rows_of_no_weight_shape_nothing():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=6000), rng.lognormal(7, 1.5, 6000)])
    weights = rng.integers(4, size=6000)
    rows[weights == 0] *= 1000
    weighted = FuzzyCMeans(n_clusters=2).fit(rows, sample_weight=weights)._model.points.space
    copied = FuzzyCMeans(n_clusters=2).fit(np.repeat(rows, weights, axis=0))._model.points.space
    assert_array_equal(weighted.column_units, copied.column_units)
    assert_array_equal(weighted.encoding.tails, copied.encoding.tails)


def test_lengths_stay_in_the_datas_units():
    assert_array_equal(DPC(dc=300.0).fit(RAW).density_, DPC(dc=300.0, scale="none").fit(RAW).density_)
    indices, distances = peakscale.knn_graph(RAW, 1)
    assert_allclose(distances[:, 0], np.linalg.norm(RAW - RAW[indices[:, 0]], axis=1), 1e-5)
