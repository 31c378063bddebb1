import numpy as np
import peak_oracles as oracle
import pytest
from samples import assert_same_clusters, blobs, read_labelled, touching_blobs
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from peakscale import DPCFCM, FuzzyCMeans, InputError
from peakscale.pipeline.methods.peaks import density as peak_density

POINTS = touching_blobs()
D = oracle.pair_distances(POINTS)


@pytest.mark.parametrize("shard_rows", [None, 45])
@pytest.mark.parametrize("kind, neighbor", [("gaussian", 7), ("cutoff", 7), ("gaussian", 20), ("knn", 7)])
def test_matches_the_dense_method(kind, neighbor, shard_rows):
    options = {"density": kind, "scale_neighbor": neighbor, "m": 2, "max_iter": 12, "tol": 0}
    model = DPCFCM(n_clusters=4, shard_rows=shard_rows, **options).fit(POINTS)
    w = oracle.self_tuned(D, neighbor)
    if kind == "knn":
        rho = 1 / np.take_along_axis(w, oracle.neighbor_lists(D, 15), axis=1).mean(axis=1)
    else:
        rho = oracle.density(w, kind, oracle.cutoff_distance(w))
    delta = oracle.nearest_denser(w, rho)[1]
    np.testing.assert_allclose(model.density_, rho, rtol=1e-4, atol=1e-12)
    np.testing.assert_allclose(model.delta_, delta, rtol=1e-5)
    assert set(model.seed_indices_) == set(oracle.by_gamma(rho, delta)[:4])
    centers = oracle.fuzzy_centers(POINTS, POINTS[model.seed_indices_], 2, 12)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-5)


@pytest.mark.parametrize("n_features", [2, 16, 128])
def test_the_peaks_give_the_count(n_features):
    points, truth = blobs(n_features=n_features, n_clusters=6)
    assert_same_clusters(DPCFCM().fit(points).labels_, truth)


@pytest.mark.filterwarnings("error")
def test_a_remote_row_overflows_nothing():
    assert np.isfinite(DPCFCM().fit(np.vstack([POINTS, [[1e11, 0]]])).delta_).all()


def test_the_seeds_survive_when_pairs_are_too_many(monkeypatch):
    exact = DPCFCM(density="knn", n_clusters=4).fit(POINTS)
    monkeypatch.setattr(peak_density, "PAIR_BUDGET", 100)
    monkeypatch.setattr(peak_density, "LEAST_SOURCES", 100)
    large = DPCFCM(n_clusters=4, shard_rows=100).fit(POINTS)
    np.testing.assert_array_equal(large.seed_indices_, exact.seed_indices_)
    assert (large.delta_ >= exact.delta_).all()
    assert (large.delta_ > exact.delta_ * 1.001).any()


@pytest.mark.parametrize("name, count", [("d31", 31), ("r15", 15)])
def test_peaks_beat_a_random_start(shared_data, name, count):
    points, truth = read_labelled(shared_data / "battery" / f"sipu_{name}.parquet")
    model = DPCFCM(n_clusters=count).fit(points)
    table = contingency_matrix(truth, model.labels_)
    assert table[linear_sum_assignment(-table)].sum() >= 0.97 * len(truth)
    for seed in range(3):
        start = np.random.default_rng(seed).choice(points, count, replace=False)
        assert model.n_iter_ < FuzzyCMeans(init=start, m=model.m_).fit(points).n_iter_


@pytest.mark.parametrize(
    "options, message", [({"m": 1}, "above 1"), ({"density": "knn", "dc": 1.0}, "dc is for the gaussian")]
)
def test_impossible_settings(options, message):
    with pytest.raises(InputError, match=message):
        DPCFCM(**options).fit(POINTS)
