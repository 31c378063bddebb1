"""What the papers' methods share: their counts, their weights, and what they do with a wild cell."""

import numpy as np
import pytest
from samples import assert_same_clusters, blobs, read_labelled, touching_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from peakscale import ADPC, AMMFDSD, DPC, DPCFCM, FuzzyCMeans

each_method = pytest.mark.parametrize("method", [DPC, ADPC, DPCFCM, FuzzyCMeans, AMMFDSD])
told_or_not = pytest.mark.parametrize("count", [None, 4])
SEEDS = range(3)
LOWEST = float(np.finfo(np.float32).min)


def fit(method, points, weights=None, **options):
    return method(scale="none", **options).fit(points, sample_weight=weights)


def centers_of(model, points):
    centers = getattr(model, "cluster_centers_", points[model.center_indices_])
    return centers[np.argsort(centers[:, 0])]


@each_method
def test_one_shape_is_one_cluster(method):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        jittered_grid = np.argwhere(np.ones((12, 24))) + rng.normal(0, 0.1, (288, 2))
        line = rng.random((400, 1)) * [1, 2, 3]
        for points in (
            rng.normal(size=(400, 2)),
            rng.normal(size=(400, 30)),
            rng.random((400, 3)),
            line,
            jittered_grid,
        ):
            assert fit(method, points).n_clusters_ == 1


@each_method
def test_twenty_clusters_in_groups_are_twenty(method):
    rng = np.random.default_rng(0)
    truth = rng.integers(20, size=900)
    centers = 8 * rng.normal(size=(4, 40)).repeat(5, axis=0) + 2 * rng.normal(size=(20, 40))
    assert_same_clusters(fit(method, centers[truth] + rng.normal(size=(900, 40))).labels_, truth)


@each_method
def test_real_tables_are_split(shared_data, method):
    scores = []
    for name in ("wdbc", "rice", "penguins", "dermatology"):
        points, truth = read_labelled(shared_data / "suite" / f"table_{name}.parquet")
        scores.append(adjusted_rand_score(truth, fit(method, scale(points)).labels_))
    assert min(scores) > 0.3 and np.mean(scores) > 0.6


@pytest.mark.parametrize("name", ["flame", "spiral"])
def test_adpc_keeps_its_shapes_without_a_tenth_of_the_rows(shared_data, name):
    points, truth = read_labelled(shared_data / "battery" / f"sipu_{name}.parquet")
    samples = [
        np.random.default_rng(seed).permutation(len(points))[len(points) // 10 :] for seed in range(10)
    ]
    assert (
        sum(adjusted_rand_score(truth[kept], fit(ADPC, points[kept]).labels_) > 0.9 for kept in samples) >= 9
    )


def test_a_group_that_the_landmarks_miss_still_has_a_centre():
    points, truth = blobs(2000, 2, 2)
    few = np.random.default_rng(0).normal(-30, 1, (30, 2))
    for seed in SEEDS:
        model = fit(AMMFDSD, np.vstack([points, few]), n_landmarks=8, random_state=seed)
        assert_same_clusters(model.labels_, np.append(truth, [2] * 30))
    assert fit(AMMFDSD, np.vstack([points, few]), n_landmarks=2).n_clusters_ == 2


@each_method
@told_or_not
def test_a_weight_is_so_many_copies_and_zero_is_none(method, count):
    for seed in SEEDS:
        points, weights = touching_blobs(seed=seed), np.random.default_rng(seed).integers(4, size=300)
        weighted = fit(method, points, weights, n_clusters=count)
        copied = fit(method, points.repeat(weights, axis=0), n_clusters=count)
        assert_same_clusters(weighted.labels_.repeat(weights), copied.labels_)
        np.testing.assert_array_equal(weighted.is_noise_.repeat(weights), copied.is_noise_)
        np.testing.assert_allclose(weighted.strength_.repeat(weights), copied.strength_, atol=1e-4)
        np.testing.assert_array_equal(weighted.cluster_sizes_, copied.cluster_sizes_)


@each_method
@told_or_not
def test_the_weights_unit_does_not_matter(method, count):
    for seed in SEEDS:
        points, weights = touching_blobs(seed=seed), np.random.default_rng(seed).integers(1, 4, size=300)
        plain = fit(method, points, weights, n_clusters=count)
        for unit in (1e-3, 1e6):
            scaled = fit(method, points, weights * unit, n_clusters=count)
            assert_same_clusters(scaled.labels_, plain.labels_)
            np.testing.assert_allclose(scaled.strength_, plain.strength_, atol=1e-4)


@each_method
@told_or_not
@pytest.mark.parametrize(
    "n_features, wild, shard_rows", [(2, -9999, None), (2, LOWEST, 100), (32, -9999, 100), (32, LOWEST, None)]
)
def test_a_wild_cell_is_noise_and_moves_nothing(method, count, n_features, wild, shard_rows):
    for seed in SEEDS:
        points = blobs(301, n_features, seed=seed)[0].astype(np.float32)
        points[-1, 1] = wild
        clean, dirty = (
            fit(method, rows, n_clusters=count, shard_rows=shard_rows) for rows in (points[:-1], points)
        )
        assert dirty.n_clusters_ == clean.n_clusters_
        assert_same_clusters(dirty.labels_[:-1], clean.labels_)
        assert dirty.is_noise_[-1] and dirty.strength_[-1] == 0
        np.testing.assert_array_equal(dirty.is_noise_[:-1], clean.is_noise_)
        np.testing.assert_allclose(centers_of(dirty, points), centers_of(clean, points), atol=0.01)


@each_method
def test_a_remote_crowd_is_a_cluster_and_no_noise(method):
    points, truth = blobs(600, 2, 3)
    crowd = np.random.default_rng(0).normal(-9999, 1, (25, 2))
    model = fit(method, np.vstack([points, crowd]))
    assert_same_clusters(model.labels_, np.append(truth, [3] * 25))
    assert not model.is_noise_[600:].any()


@each_method
def test_a_count_that_needs_a_wild_row_gets_it(method):
    points = np.vstack([blobs(30)[0], [[0, -9999, 0]]])
    assert len(set(fit(method, points, n_clusters=31).labels_)) == 31


@each_method
def test_a_wild_row_takes_none_of_many_clusters(method):
    points = blobs(400, 32)[0]
    points[-1, 1] = -9999
    model = fit(method, points, n_clusters=30)
    assert model.n_clusters_ == len(set(model.labels_[:-1])) == 30
