import dask.array as da
import numpy as np
import pytest
from samples import blobs
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from peakscale import FuzzyCMeans, InputError

POINTS, TRUTH = blobs()


def dense_fcm(x, centers, m, n_iter, weights=1):
    def memberships():
        d = np.maximum(cdist(x, centers), 1e-30)
        return 1 / ((d[:, :, None] / d[:, None, :]) ** (2 / (m - 1))).sum(axis=2)

    for _ in range(n_iter):
        pulls = weights * memberships().T ** m
        centers = pulls @ x / pulls.sum(axis=1, keepdims=True)
    return centers, memberships()


def matching(model, centers):
    """For each of the model's clusters, the nearest of these centres."""
    return cdist(model.cluster_centers_, centers).argmin(axis=1)


def separate_blobs(n_features, n_clusters=10, n_rows=1500, seed=0):
    """The nearest two centres are 10 standard deviations apart, or more where the noise has many axes."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.standard_normal((n_clusters, n_features)), rng.integers(n_clusters, size=n_rows)
    centers *= max(10, n_features**0.5) / np.sort(cdist(centers, centers))[:, 1].min()
    return centers[labels] + rng.standard_normal((n_rows, n_features)), labels


@pytest.mark.parametrize("shard_rows", [None, 70])
@pytest.mark.parametrize("m", [2, 1.37])
def test_matches_the_dense_oracle(shard_rows, m):
    rng = np.random.default_rng(0)
    x = rng.random((300, 3))[rng.integers(300, size=500)] * 50 + 1000
    weights, start = rng.random(500) * (rng.random(500) > 0.1), np.unique(x, axis=0)[:5]
    model = FuzzyCMeans(init=start, m=m, max_iter=12, tol=0, shard_rows=shard_rows)
    model.fit(x, sample_weight=weights)
    centers, u = dense_fcm(x, start, m, 12, weights)
    order = matching(model, centers)
    centers, u = centers[order], u[:, order]
    objective = weights @ (u**m * cdist(x, centers) ** 2).sum(axis=1)

    assert model.n_iter_ == 12
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-11)
    np.testing.assert_allclose(model.membership_, u, atol=1e-9)
    np.testing.assert_array_equal(model.predict_proba(x), model.membership_)
    np.testing.assert_array_equal(model.labels_, u.argmax(axis=1))
    np.testing.assert_allclose(model.objective_, objective, rtol=1e-6)
    np.testing.assert_allclose(model.partition_coefficient_, weights @ (u**2).sum(axis=1) / weights.sum())
    gap = np.sort(cdist(centers, centers))[:, 1].min()
    np.testing.assert_allclose(model.xie_beni_, objective / weights.sum() / gap**2, rtol=1e-6)
    columns = model.predict_columns(x)
    np.testing.assert_array_equal(columns["cluster_2"], np.argsort(-u)[:, 1])
    np.testing.assert_allclose(columns["membership_3"], np.sort(u)[:, -3], atol=1e-7)
    history = model._model.clustering.arrays["convergence"]
    assert len(history) == 12 and (np.diff(history) < 0).all() and history[-1] > objective


@pytest.mark.parametrize(("n_features", "m"), [(3, 2), (32, 1.2)])
def test_matches_scikit_fuzzy_from_the_same_start(n_features, m):
    cmeans = pytest.importorskip("skfuzzy", reason="scikit-fuzzy is in the benchmark group").cmeans
    x = blobs(n_features=n_features)[0]
    start = x[:5] + 0.1
    theirs = cmeans(x.T, 5, m, error=0, maxiter=20, init=dense_fcm(x, start, m, 0)[1].T)[0]
    model = FuzzyCMeans(init=start, m=m, max_iter=20, tol=0, shard_rows=200).fit(x)
    np.testing.assert_allclose(model.cluster_centers_, theirs[matching(model, theirs)], rtol=0, atol=1e-6)


@pytest.mark.parametrize("n_features", [2, 16, 128, 768])
def test_defaults_find_ten_blobs_in_any_dimension(n_features):
    x, truth = separate_blobs(n_features)
    model = FuzzyCMeans(n_clusters=10).fit(x)
    assert adjusted_rand_score(truth, model.labels_) > 0.99
    assert model.details_["converged"] and not model.details_["collapsed"]
    assert model.m_ == 2 if n_features == 2 else 1 < model.m_ <= 2


@pytest.mark.parametrize(("n_features", "n_clusters"), [(2, 2), (2, 12), (40, 7), (8, 70)])
def test_the_count_is_found(n_features, n_clusters):
    x, _ = separate_blobs(n_features, n_clusters, n_rows=40 * n_clusters)
    assert FuzzyCMeans().fit(x).n_clusters_ == n_clusters


def test_a_few_much_repeated_rows_are_a_cluster_each():
    assert FuzzyCMeans().fit(np.eye(5).repeat(100, axis=0)).cluster_sizes_.tolist() == [100] * 5


def test_a_collapse_is_reported(caplog):
    model = FuzzyCMeans(n_clusters=10, m=2).fit(separate_blobs(128)[0])
    assert model.details_["collapsed"] and "centres have merged" in caplog.text


def test_running_out_of_iterations_is_reported(caplog):
    model = FuzzyCMeans(init=POINTS[:4], max_iter=1).fit(POINTS)
    assert not model.details_["converged"] and "still moving" in caplog.text


def test_the_result_ignores_the_sharding_and_the_units():
    x = np.random.default_rng(0).random((5000, 2))
    one = FuzzyCMeans(n_clusters=7).fit(x)
    for other in (
        FuzzyCMeans(n_clusters=7, shard_rows=700).fit(x),
        FuzzyCMeans(n_clusters=7).fit(x * 1e-8),
    ):
        np.testing.assert_array_equal(other.labels_, one.labels_)
        assert (other.m_, other.n_iter_) == (one.m_, one.n_iter_)


def test_the_stop_rule_does_not_tighten_with_more_rows():
    few, many = (FuzzyCMeans(init=POINTS[:4]).fit(POINTS.repeat(times, axis=0)) for times in (1, 50))
    assert few.n_iter_ == many.n_iter_ < 50


@pytest.mark.parametrize(("n_features", "tolerance"), [(3, 1e-9), (30, 1e-5)])
def test_a_weight_acts_like_repeating_the_row(n_features, tolerance):
    x = blobs(200, n_features)[0]
    weights = np.random.default_rng(0).integers(4, size=200)
    repeated = FuzzyCMeans().fit(x.repeat(weights, axis=0))
    weighted = FuzzyCMeans().fit(x[::-1], sample_weight=weights[::-1])
    order = matching(weighted, repeated.cluster_centers_)
    np.testing.assert_allclose(weighted.predict_proba(x), repeated.predict_proba(x)[:, order], rtol=tolerance)


def test_a_centre_that_wins_no_row_keeps_its_place():
    model = FuzzyCMeans(init=[POINTS[0], [1e6, 0, 0]], m=1.01, shard_rows=200).fit(POINTS)
    assert model.cluster_sizes_.tolist() == [600, 0]
    np.testing.assert_allclose(model.cluster_centers_, [POINTS.mean(axis=0), [1e6, 0, 0]], atol=1e-6)


def test_centres_are_in_the_inputs_units():
    rng = np.random.default_rng(0)
    places = np.array([[50.0, 10], [-30, 140]])
    x = places.repeat([300, 200], axis=0) + rng.standard_normal((500, 2))
    for geometry in ({"metric": "haversine"}, {"scale": "standard"}):
        model = FuzzyCMeans(init=places + 5, **geometry).fit(x)
        np.testing.assert_allclose(model.cluster_centers_, places, atol=0.3)


def test_memberships_of_dask_input_are_lazy():
    lazy = da.from_array(POINTS, chunks=(250, 3))
    model, eager = FuzzyCMeans(n_clusters=4, shard_rows=200).fit(lazy), FuzzyCMeans(n_clusters=4).fit(POINTS)
    for found in (model.membership_, model.predict_proba(lazy)):
        assert isinstance(found, da.Array) and found.chunks == ((250, 250, 100), (4,))
        np.testing.assert_allclose(found.compute(), eager.membership_, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"m": 1}, None, "must be above 1"),
        ({"tol": -1}, None, "at least 0"),
        ({"init": "k-means++"}, None, "a row for each centre"),
        ({"init": [[0, 0, 0], [1]]}, None, "array of numbers"),
        ({"init": [[0, 0]]}, None, r"shape \(centres, 3\)"),
        ({"init": [[0, 0, np.nan]]}, None, "init, row 0"),
        ({"init": np.zeros((2, 3))}, None, "repeats a centre"),
        ({"init": np.eye(3), "n_clusters": 2}, None, "init has 3 centres"),
        ({"init": np.arange(33).reshape(11, 3)}, None, "10 distinct rows"),
        ({"engine": "kdtree"}, None, "takes no engine"),
        ({}, np.ones(9), "9 values for 10 rows"),
        ({}, np.ones((10, 1)), "one number per row"),
        ({}, np.arange(10) - 1, "sample_weight, row 0: .*-1"),
        ({}, [np.nan] * 10, "sample_weight, row 0: .*NaN"),
        ({}, ["heavy"] * 10, "must hold numbers"),
        ({}, np.zeros(10), "zero for every row"),
        ({"n_clusters": 3}, np.arange(10) < 2, "weight is above zero"),
    ],
)
def test_impossible_settings_are_refused(options, weights, message):
    with pytest.raises(InputError, match=message):
        FuzzyCMeans(**options).fit(POINTS[:10], sample_weight=weights)
