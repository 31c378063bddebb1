import numpy as np
import peak_oracles as oracle
import pytest
from samples import assert_same_clusters, blobs, touching_blobs, write_table
from scipy.stats import gmean
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import peakscale
from peakscale import DPC, InputError
from peakscale.algorithms.peaks import kernel_density
from peakscale.pipeline.methods.peaks import density as peak_density
from peakscale.pipeline.stages.dataset import Dataset

POINTS = touching_blobs()
D = oracle.pair_distances(POINTS)
RHO = oracle.density(D, "gaussian", oracle.cutoff_distance(D))
PARENT, DELTA = oracle.nearest_denser(D, RHO)
any_sharding = pytest.mark.parametrize("shard_rows", [None, 45])


@any_sharding
@pytest.mark.parametrize("kind", ["gaussian", "cutoff", "knn"])
@pytest.mark.parametrize("n_features", [2, 20])
def test_matches_the_dense_method(kind, shard_rows, n_features):
    points = POINTS @ np.linalg.qr(np.random.default_rng(0).standard_normal((n_features, 2)))[0].T
    radius = {} if kind == "knn" else {"dc_quantile": 0.1}  # Wider than a neighbour list.
    model = DPC(density=kind, n_clusters=4, shard_rows=shard_rows, **radius).fit(points)
    dc = oracle.cutoff_distance(D, 0.1)
    rho = oracle.density(D, kind, dc)
    parent, delta = oracle.nearest_denser(D, rho)
    centers = oracle.by_gamma(rho, delta)[:4]
    labels = oracle.follow_parents(rho, parent, centers)
    near = dc > D if kind != "knn" else oracle.neighbor_distances(D, 15)[:, -1:] >= D
    assert model.details_.get("dc") == (None if kind == "knn" else pytest.approx(dc, rel=1e-5))
    np.testing.assert_allclose(model.density_, rho, rtol=1e-6 if n_features == 2 else 1e-3, atol=1e-12)
    np.testing.assert_allclose(model.delta_, delta, rtol=1e-4)
    assert set(model.center_indices_) == set(centers)
    assert_same_clusters(model.labels_, labels)
    np.testing.assert_array_equal(
        model.is_noise_, oracle.halo(near, rho, labels, gmean if kind == "knn" else np.max)
    )
    assert model.is_noise_.any()


@any_sharding
def test_automatic_centres_are_the_densest_rows_of_the_default_methods_clusters(shard_rows):
    model = DPC(shard_rows=shard_rows).fit(POINTS)
    knee = oracle.knee_candidates(RHO, DELTA)[0]
    centers = oracle.densest_of_each(RHO, peakscale.PeakClustering().fit(POINTS).labels_)
    assert model.details_["knee"] == knee
    assert set(model.center_indices_) == set(centers)
    assert len(centers) == 4
    assert_same_clusters(model.labels_, oracle.follow_parents(RHO, PARENT, centers))


@any_sharding
@pytest.mark.parametrize(
    "limits", [{"min_delta": 1.5}, {"min_density": 9, "min_delta": 0.7}, {"min_density": 12}]
)
def test_centres_by_thresholds(limits, shard_rows):
    model = DPC(**limits, shard_rows=shard_rows).fit(POINTS)
    centers = np.flatnonzero((limits.get("min_density", 0) < RHO) & (limits.get("min_delta", 0) < DELTA))
    assert set(model.center_indices_) == set(centers)
    assert_same_clusters(model.labels_, oracle.follow_parents(RHO, PARENT, centers))


@any_sharding
def test_centres_by_row_need_not_be_peaks(shard_rows):
    rows, densest = [200, 3, 77], RHO.argmax()
    model = DPC(center_rows=rows, shard_rows=shard_rows).fit(POINTS)
    labels = oracle.follow_parents(RHO, PARENT, [*rows, densest])
    assert set(model.center_indices_) == set(rows)
    assert_same_clusters(model.labels_, np.where(labels == 3, D[densest, rows].argmin(), labels))


def test_centre_rows_count_repeated_and_skipped_rows(tmp_path):
    points = np.vstack([[[np.nan, 0]], POINTS, POINTS[:9]])
    table = write_table(tmp_path / "in.parquet", points, row_group_size=50)

    def fit(rows):
        options = {"method": "dpc", "invalid_rows": "skip", "shard_rows": 100, "center_rows": rows}
        return peakscale.fit(table, output=tmp_path / str(rows[0]), **options)

    assert set(fit([len(points) - 1, 120]).estimator.center_indices_) == {9, 120}
    with pytest.raises(InputError, match="row 0, which is invalid"):
        fit([0, 5])
    with pytest.raises(InputError, match=f"rows 9 and {len(points) - 1}, which are equal"):
        fit([9, len(points) - 1])


@any_sharding
@pytest.mark.parametrize("kind", ["gaussian", "cutoff"])
def test_repeated_rows_count_as_often_as_they_occur(kind, shard_rows):
    rows = np.repeat(np.arange(len(POINTS)), np.random.default_rng(0).integers(1, 5, len(POINTS)))
    d = D[rows][:, rows]
    model = DPC(density=kind, n_clusters=4, shard_rows=shard_rows).fit(POINTS[rows])
    dc = np.quantile(d[rows[:, None] < rows], 0.02, method="inverted_cdf")
    assert model.details_["dc"] == pytest.approx(dc)
    np.testing.assert_allclose(model.density_, oracle.density(d, kind, dc), atol=1e-9)


def test_a_much_repeated_row_is_the_knn_densitys_peak():
    model = DPC(density="knn", n_clusters=1).fit(np.vstack([POINTS, np.tile(POINTS[7], (5000, 1))]))
    assert model.center_indices_.tolist() == [7]


@pytest.mark.parametrize("metric, radius, unit", [("cosine", 0.01, 1), ("haversine", 50.0, 6371.0088)])
def test_distances_are_in_the_metrics_units(metric, radius, unit):
    d = pairwise_distances(np.radians(POINTS), metric=metric) * unit
    model = DPC(metric=metric, density="cutoff", dc=radius, min_delta=3 * radius).fit(POINTS)
    np.testing.assert_array_equal(model.density_, (d < radius).sum(axis=1) - 1)
    assert model.details_["dc"] == pytest.approx(radius)
    assert set(model.center_indices_) == set(np.flatnonzero(model.delta_ > 3 * radius))


@pytest.mark.parametrize("kind", ["gaussian", "cutoff", "knn"])
def test_ties_on_a_grid_ignore_the_sharding(kind):
    points = np.random.default_rng(0).integers(0, 25, (500, 2)) / 10
    one, many = (DPC(density=kind, shard_rows=rows).fit(points) for rows in (None, 40))
    for name in ("labels_", "density_", "delta_", "is_noise_", "strength_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(many, name))


@pytest.mark.parametrize("kind", ["gaussian", "cutoff"])
def test_a_sampled_density_has_the_error_that_it_states(kind):
    points = touching_blobs(6000)
    exact = DPC(density=kind, n_clusters=4).fit(points)
    one, many = (
        DPC(density=kind, n_clusters=4, density_sample=1500, shard_rows=rows).fit(points)
        for rows in (None, 900)
    )
    assert exact.details_["density_error"] == 0
    errors = np.abs(one.density_ - exact.density_) / np.maximum(exact.density_, 1e-9)
    assert 0.5 < np.mean(errors < one.details_["density_error"]) < 0.85
    assert adjusted_rand_score(exact.labels_, one.labels_) > 0.9
    assert abs(one.is_noise_.mean() - exact.is_noise_.mean()) < 0.15
    for name in ("labels_", "density_", "is_noise_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(many, name))


def test_the_default_density_is_gaussian_only_where_that_is_exact_and_sharp(monkeypatch):
    wide, truth = blobs(n_features=12)
    assert DPC().fit(POINTS).details_["density"] == "gaussian"
    assert DPC(dc=3.0).fit(wide).details_["density"] == "gaussian"
    model = DPC().fit(wide)
    assert model.details_["density"] == "knn"
    assert_same_clusters(model.labels_, truth)
    monkeypatch.setattr(peak_density, "PAIR_BUDGET", 100)
    monkeypatch.setattr(peak_density, "LEAST_SOURCES", 100)
    assert DPC().fit(POINTS).details_["density"] == "knn"


def test_delta_is_true_though_the_lists_are_not(monkeypatch):
    monkeypatch.setattr(peak_density, "STRIPE_NODES", 100)
    model = DPC(density="gaussian", shard_rows=100).fit(POINTS, graph=oracle.neighbor_lists(D, 30)[:, 1::2])
    np.testing.assert_allclose(model.density_, RHO, atol=1e-9)
    np.testing.assert_allclose(model.delta_, DELTA, rtol=1e-6)


def test_the_knn_halo_does_not_swallow_many_rows():
    assert 0.01 < DPC(density="knn", n_clusters=4).fit(touching_blobs(40_000)).is_noise_.mean() < 0.15


@pytest.mark.parametrize("kind", ["gaussian", "cutoff", "knn"])
@pytest.mark.parametrize("points", [np.ones((1, 3)), np.ones((9, 3)), np.eye(2), np.eye(3), POINTS[:6]])
@pytest.mark.parametrize("method", [DPC, peakscale.DPCFCM])
def test_every_density_takes_the_smallest_inputs(method, points, kind):
    distinct = len(np.unique(points, axis=0))
    for count in (None, distinct):
        model = method(density=kind, n_clusters=count, shard_rows=2).fit(points)
        assert np.isfinite([model.density_, model.delta_, model.strength_]).all()
    assert len(set(model.labels_)) == distinct


def test_a_recut_reuses_density_and_parents(monkeypatch):
    model, fresh = DPC().fit(POINTS), DPC(n_clusters=7).fit(POINTS)
    monkeypatch.delattr(Dataset, "parents")
    monkeypatch.delattr(kernel_density, "gaussian_sums")
    np.testing.assert_array_equal(model.recut(n_clusters=7).labels_, fresh.labels_)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"density": "knn", "dc": 1.0}, "dc is for the gaussian and cutoff"),
        ({"density": "knn", "density_sample": 99}, "density_sample is for"),
        ({"density": "cutoff", "n_neighbors": 5}, "n_neighbors is for the knn density"),
        ({"dc_quantile": 0.1, "n_neighbors": 5}, "dc_quantile asks for another"),
        ({"dc": 1.0, "dc_quantile": 0.1}, "both set the radius"),
        ({"dc": 0.0}, "above 0"),
        ({"n_clusters": 2, "min_delta": 1.0}, "both choose the centres"),
        ({"center_rows": [1], "min_density": 1.0}, "both choose the centres"),
        ({"center_rows": []}, "must name 1 to"),
        ({"center_rows": [4, 4]}, "row 4 twice"),
        ({"center_rows": [10**30]}, "the last is 299"),
        ({"min_delta": 1e9}, f"largest delta {DELTA.max():.4g}"[:-1]),
    ],
)
def test_impossible_settings(options, message):
    with pytest.raises(InputError, match=message):
        DPC(**options).fit(POINTS)


@pytest.mark.parametrize("kind", ["gaussian", "cutoff"])
@pytest.mark.parametrize("dc", [1e-200, 1e-6, 1e200])
def test_a_radius_that_makes_all_rows_alike_is_refused(kind, dc):
    with pytest.raises(InputError, match="the same density"):
        DPC(density=kind, dc=dc).fit(POINTS)
