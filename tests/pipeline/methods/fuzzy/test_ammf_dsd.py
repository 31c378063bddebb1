import numpy as np
import pyarrow.parquet as pq
import pytest
from samples import blobs
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import AffinityPropagation
from sklearn.metrics import adjusted_rand_score, silhouette_score

from peakscale import AMMFDSD, InputError

PAPER = {"seeding": "max-min", "count_search": "bounded"}


def dense_ammf_dsd(rows, r, m, seeding, n_neighbors=10):
    """Returns k_max and, by count: the silhouette, the centres' rows and each row's memberships."""
    x, first, node = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    d = cdist(x, x)
    linked = (d <= np.sort(d)[:, [n_neighbors]]) | (minimum_spanning_tree(d).toarray() > 0)
    dsd = np.log1p(dijkstra(np.where(linked, np.expm1(r * d), 0), directed=False)) / r
    dsd = dsd[np.ix_(node, node)]  # From here on, equal rows are rows like any other.

    affinity = AffinityPropagation(damping=0.9, preference=-(d.max() ** 2), convergence_iter=30).fit(x)
    k_max = len(affinity.cluster_centers_indices_)
    seeds = [np.argmax((cdist(rows, rows) <= np.quantile(pdist(x), 0.02)).sum(axis=1))]
    found = {}
    for k in range(2, k_max + 1):
        nearest = dsd[seeds].min(axis=0)
        seeds.append(np.argmax(nearest if seeding == "max-min" else np.maximum(nearest - dsd, 0).sum(axis=1)))
        centers, moved = None, seeds
        while centers != moved:
            centers, to = moved, dsd[moved] + 1e-30
            u = 1 / ((to[:, None] / to[None]) ** (2 / (m - 1))).sum(axis=1)
            costs = np.where(u == u.max(axis=0), u**m @ dsd**2, np.inf)
            moved = list(first[node[costs.argmin(axis=1)]])
        found[k] = silhouette_score(dsd, u.argmax(axis=0), metric="precomputed"), centers, u
    return k_max, found


def rings(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels, angles = rng.integers(3, size=n_rows), rng.uniform(0, 2 * np.pi, n_rows)
    radii = 1 + 2 * labels + 0.05 * rng.standard_normal(n_rows)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), labels


@pytest.mark.parametrize("shard_rows", [None, 30])
@pytest.mark.parametrize(("r", "m", "seeding"), [(1, 2, "max-min"), (0.3, 1.5, "greedy")])
def test_matches_the_dense_oracle(shard_rows, r, m, seeding):
    rng = np.random.default_rng(0)
    x = blobs(200, 2, 5)[0] * [0.4, 0.4] + rng.standard_normal((200, 2))
    x = np.concatenate([x, x[rng.integers(200, size=60)]])
    k_max, found = dense_ammf_dsd(x, r, m, seeding)
    score, centers, u = max(found.values(), key=lambda one: one[0])

    model = AMMFDSD(r=r, m=m, seeding=seeding, count_search="bounded", shard_rows=shard_rows).fit(x)
    arrays = model._model.clustering.arrays
    assert model.details_["k_max"] == k_max > 3 and model.r_ == r
    assert arrays["silhouette_k"].tolist() == list(found)
    np.testing.assert_allclose(arrays["silhouette"], [one[0] for one in found.values()], rtol=1e-5)
    np.testing.assert_allclose(model.silhouette_, score, rtol=1e-5)
    np.testing.assert_array_equal(model.center_indices_[model.labels_], np.array(centers)[u.argmax(axis=0)])
    np.testing.assert_allclose(model.cluster_centers_, x[model.center_indices_], atol=1e-12)
    columns = model.predict_columns(x)
    for rank, suffix in enumerate(["", "_2", "_3"]):
        np.testing.assert_allclose(columns[f"membership{suffix}"], np.sort(u, axis=0)[-1 - rank], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("papers/three_circles", 0.99),
        ("battery/sipu_spiral", 0.99),
        ("papers/line_blobs", 0.99),
        ("papers/square1", 0.92),
    ],
)
def test_defaults_solve_the_papers_shapes_in_any_units(shared_data, name, least):
    table = pq.read_table(shared_data / f"{name}.parquet")
    x = np.column_stack([table["x0"], table["x1"]])
    model, scaled = AMMFDSD().fit(x), AMMFDSD().fit(x * 1000)
    assert adjusted_rand_score(table["label"].to_numpy(), model.labels_) >= least
    np.testing.assert_array_equal(scaled.labels_, model.labels_)
    np.testing.assert_allclose(scaled.r_ * 1000, model.r_, rtol=1e-5)
    np.testing.assert_array_equal(AMMFDSD(r=model.r_).fit(x).labels_, model.labels_)


def test_sampled_landmarks_find_rings_whatever_the_sharding():
    x, truth = rings(6000)
    one, many = (AMMFDSD(n_landmarks=200, shard_rows=size).fit(x) for size in (None, 500))
    assert adjusted_rand_score(truth, one.labels_) == 1
    np.testing.assert_array_equal(many.labels_, one.labels_)
    np.testing.assert_array_equal(many.strength_, one.strength_)


def test_each_row_joins_the_centre_that_is_nearest_by_the_graph():
    x = np.random.default_rng(0).random((1200, 3))
    model = AMMFDSD(n_clusters=5, r=20, n_landmarks=40, shard_rows=200).fit(x)
    d = cdist(x, x)
    costs = np.where(d <= np.sort(d)[:, [10]], np.expm1(20 * d), 0)
    nearest = dijkstra(costs, directed=False, indices=model.center_indices_).argmin(axis=0)
    assert np.mean(model.labels_ == nearest) > 0.99  # The landmarks' bridges add a few shortcuts.


def test_islands_with_no_landmark_join_the_nearest_cluster():
    x, truth = blobs(150)
    x = (x[:, None] + 1e-4 * np.random.default_rng(0).standard_normal((150, 12, 3))).reshape(-1, 3)
    model = AMMFDSD(n_clusters=4, n_landmarks=50, shard_rows=400).fit(x)
    assert adjusted_rand_score(truth.repeat(12), model.labels_) == 1


@pytest.mark.parametrize("r", [1e-300, 1e6, 1e300])
def test_no_value_of_r_overflows(r):
    x, truth = blobs(200)
    with np.errstate(over="raise", invalid="raise"):
        model = AMMFDSD(r=r, n_clusters=4).fit(x)
    assert adjusted_rand_score(truth, model.labels_) == 1 and np.isfinite(model.strength_).all()


def test_the_search_goes_past_affinity_propagations_count():
    grid = np.indices((5, 5)).reshape(2, -1).T * 15
    x = grid.repeat(20, axis=0) + np.random.default_rng(0).standard_normal((500, 2))
    assert AMMFDSD(count_search="bounded").fit(x).n_clusters_ < 25 == AMMFDSD().fit(x).n_clusters_


def test_a_given_count_is_kept():
    x = blobs(40)[0]
    assert [AMMFDSD(n_clusters=k).fit(x).n_clusters_ for k in (1, 7, 40)] == [1, 7, 40]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 1}, "above 1"),
        ({"r": 0}, "above 0"),
        ({"seeding": "random"}, "one of greedy, max-min"),
        (PAPER | {"n_clusters": 3}, "cannot go with n_clusters"),
        ({"n_clusters": 30, "n_landmarks": 20}, "need as many landmarks"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        AMMFDSD(**options).fit(blobs()[0])
