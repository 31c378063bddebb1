"""Data as it really comes: copies, rounding, wild cells and small groups, under the default settings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import assert_same_clusters, blobs, read_vectors, write_table
from sklearn.metrics import adjusted_rand_score

import peakscale
from peakscale import PeakClustering

seeds = pytest.mark.parametrize("seed", range(100, 104))


def assert_finds(points, truth, least=0.97, **options):
    model = PeakClustering(**options).fit(points)
    assert model.n_clusters_ == len(set(truth))
    assert adjusted_rand_score(truth, model.labels_[: len(truth)]) >= least
    return model


def with_copies(points, originals, copies, jitter, rng):
    repeated = points[originals].repeat(copies, axis=0)
    return np.vstack([points, repeated + jitter * rng.standard_normal(repeated.shape)])


@seeds
@pytest.mark.parametrize(
    ("width", "n_originals", "copies", "jitter"),
    [(2, 40, 25, 1e-4), (2, 1, 2500, 1e-4), (3, 300, 4, 1e-4), (24, 30, 30, 0.03), (8, 2000, 18, 1e-6)],
)
def test_near_copies_make_no_clusters_and_name_their_first_row(seed, width, n_originals, copies, jitter):
    points, truth = blobs(2000, width, seed=seed)
    dirty = with_copies(points, np.arange(n_originals), copies, jitter, np.random.default_rng(seed))
    model = assert_finds(dirty, truth)
    assert np.mean(model.duplicate_of_[2000:] == np.arange(n_originals).repeat(copies)) > 0.99
    assert np.mean(model.duplicate_of_[:2000] >= 0) < 0.002
    assert model.is_noise_[:2000].mean() < 0.06


@given(st.integers(0, 99), st.sampled_from([0, 1e-6]), st.integers(1, 40), st.sampled_from([None, 170]))
def test_copies_of_a_few_rows_leave_the_others_clusters(seed, jitter, copies, shard_rows):
    points, rng = blobs(600, 3, seed=seed)[0], np.random.default_rng(seed)
    originals = rng.choice(600, 5, replace=False)
    model = PeakClustering(shard_rows=shard_rows).fit(with_copies(points, originals, copies, jitter, rng))
    assert_same_clusters(model.labels_[:600], PeakClustering().fit_predict(points))
    firsts = np.where(model.duplicate_of_ < 0, np.arange(len(model.labels_)), model.duplicate_of_)
    np.testing.assert_array_equal(firsts[600:], firsts[originals].repeat(copies))
    assert np.count_nonzero(model.duplicate_of_[:600] >= 0) <= 2  # Chance puts a few rows that close.


@given(st.integers(0, 99), st.integers(0, 2), st.sampled_from([0.01, 0.1, 0.5]))
def test_rounding_a_column_leaves_the_clusters(seed, column, step):
    points = blobs(900, 3, seed=seed)[0]
    rounded = points.copy()
    rounded[:, column] = step * np.round(points[:, column] / step)
    assert_same_clusters(PeakClustering().fit_predict(rounded), PeakClustering().fit_predict(points))


@given(
    st.integers(0, 99),
    st.sampled_from([-9999, 1e15, -3.4e38, 1e140]),
    st.sampled_from([2, 24]),
    st.sampled_from(["none", "standard", "minmax"]),
)
def test_a_wild_cell_is_noise_and_leaves_the_others_clusters(seed, value, width, scale):
    points, truth = blobs(900, width, seed=seed)
    points[:, 1:-1] += 10 * truth[:, None]
    points[0, -1] = value
    model = PeakClustering(scale=scale).fit(points)
    assert model.is_noise_[0]
    assert_same_clusters(model.labels_[1:], truth[1:])


def answers(n_rows, rng):
    """Three kinds of respondent, and fifteen questions."""
    truth = rng.integers(3, size=n_rows)
    return 1.0 * (np.eye(3, dtype=bool).repeat(5, axis=1)[truth] ^ (rng.random((n_rows, 15)) < 0.07)), truth


@given(st.integers(0, 99), st.sampled_from([None, 150]))
def test_the_order_of_tied_rows_and_their_shards_do_not_matter(seed, shard_rows):
    rng = np.random.default_rng(seed)
    (points, _), order = answers(700, rng), rng.permutation(700)
    shuffled = PeakClustering(shard_rows=shard_rows).fit_predict(points[order])
    assert_same_clusters(shuffled, PeakClustering().fit_predict(points)[order])


@seeds
def test_yes_and_no_answers(seed):
    assert_finds(*answers(2500, np.random.default_rng(seed)), least=0.93)


@seeds
@pytest.mark.parametrize(("width", "step"), [(1, 1), (2, 1), (3, 2), (2, 0.25)])
def test_whole_numbers_keep_their_modes(seed, width, step):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=8000)
    assert_finds(np.round((rng.standard_normal((8000, width)) + 9 * truth[:, None]) / step), truth)


@seeds
@pytest.mark.parametrize("n_codes", [2, 7, 24])
def test_an_unrelated_code_slices_nothing(seed, n_codes):
    points, truth = blobs(4000, 2, seed=seed)
    codes = np.random.default_rng(seed + 1).integers(n_codes, size=4000)
    assert_finds(np.column_stack([points, 1990 + codes]), truth, scale="none")


@seeds
def test_a_code_that_is_far_wider_than_the_rest_is_structure(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=2000)
    assert_finds(np.column_stack([30 * truth, rng.standard_normal(2000)]), truth, scale="none")


@seeds
@pytest.mark.parametrize(("n_values", "width"), [(2, 1), (4, 3), (12, 2), (40, 20)])
def test_a_few_common_values_are_a_cluster_each(seed, n_values, width):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_values, size=4000)
    model = assert_finds(rng.standard_normal((n_values, width))[truth], truth, least=1)
    assert not model.is_noise_.any()


@seeds
@pytest.mark.parametrize("n_values", [2, 3, 5, 14])
def test_a_few_values_stay_apart_beside_a_wild_cell_or_under_tiny_weights(seed, n_values):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_values, size=3000)
    points = rng.standard_normal((n_values, 3))[truth]
    light = PeakClustering().fit(points, sample_weight=np.full(3000, 1 / 3000))
    assert adjusted_rand_score(truth, light.labels_) == 1
    points[0, 1] = np.finfo(np.float32).min
    wild = PeakClustering().fit(points)
    assert adjusted_rand_score(truth[1:], wild.labels_[1:]) == 1
    assert np.flatnonzero(wild.is_noise_).tolist() == [0]


@seeds
@pytest.mark.parametrize(("width", "copies", "place"), [(2, 400, -40), (32, 2000, -5)])
def test_a_far_mass_of_equal_rows_is_a_cluster_and_no_noise(seed, width, copies, place):
    points, truth = blobs(3000, width, seed=seed)
    model = assert_finds(np.vstack([points, np.full((copies, width), place)]), np.append(truth, [4] * copies))
    assert not model.is_noise_[-1]


@seeds
def test_a_tight_cluster_is_not_taken_for_copies(seed):
    points, truth = blobs(3000, 16, seed=seed)
    tight = 0.2 * np.random.default_rng(seed).standard_normal((600, 16)) - 6
    model = assert_finds(np.vstack([points, tight]), np.append(truth, [4] * 600), scale="none")
    assert (model.duplicate_of_ < 0).all()


@seeds
@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_rounding_noise_in_a_constant_column_is_no_signal(seed, scale):
    points, truth = blobs(2000, 2, seed=seed)
    parts = np.random.default_rng(seed).random((2000, 7), np.float32)
    whole = (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)
    assert len(set(whole)) > 1
    assert_finds(np.column_stack([points, whole]), truth, scale=scale)


@seeds
def test_groups_smaller_than_a_list_are_seen(seed):
    rng, truth = np.random.default_rng(seed), np.arange(150).repeat(7)
    assert_finds(50 * rng.standard_normal((150, 20))[truth] + 5 * rng.standard_normal((1050, 20)), truth, 1)


def test_groups_as_tight_as_copies_are_offered_beside_one_cluster():
    rng, truth = np.random.default_rng(0), np.arange(300).repeat(4)
    model = PeakClustering().fit(rng.random((300, 16))[truth] + 1e-3 * rng.standard_normal((1200, 16)))
    assert (model.n_clusters_, model.details_["other_counts"]) == (1, [300])
    assert_same_clusters(model.recut(n_clusters=300).labels_, truth)


@seeds
def test_a_hamlet_is_a_cluster_or_noise(seed):
    rng, sizes = np.random.default_rng(seed), [2500, 2500, 200, 13, 7, 4, 2, 1]
    truth = np.arange(len(sizes)).repeat(sizes)
    points = np.column_stack([300 * truth, 300 * (truth % 2)]) + 2 * rng.standard_normal((len(truth), 2))
    model = PeakClustering(scale="none").fit(points)
    assert (model.is_noise_ | (truth[model.center_indices_][model.labels_] == truth)).all()
    assert model.is_noise_[truth < 3].mean() < 0.04


@seeds
@pytest.mark.parametrize("width", [2, 3, 10])
def test_a_clean_gaussian_has_little_noise(seed, width):
    model = PeakClustering().fit(np.random.default_rng(seed).standard_normal((6000, width)))
    assert model.is_noise_.mean() < 0.03


@pytest.mark.parametrize("method", ["PeakClustering", "DPC", "ADPC", "FuzzyCMeans"])
def test_an_outlier_does_not_widen_the_reach_of_predict(method):
    points = blobs(2000, 24)[0]
    points[7, 3] = 1e5
    model = getattr(peakscale, method)(n_clusters=4).fit(points)
    fresh = blobs(300, 24, seed=1)[0]
    assert model.predict_columns(fresh + 15)["is_noise"].all()


def test_a_given_graph_may_list_only_a_rows_copies():
    points, truth = blobs(900, 5)
    points = np.vstack([points, points[:2].repeat(30, axis=0)])
    model = PeakClustering(shard_rows=300).fit(points, graph=peakscale.knn_graph(points)[0])
    assert_same_clusters(model.labels_[:900], truth)


def test_near_copies_of_real_texts(shared_data):
    points, intents = read_vectors(shared_data / "real" / "banking77.parquet")
    rng = np.random.default_rng(0)
    originals = rng.choice(len(points), 300, replace=False)
    dirty = with_copies(points, originals, 20, 0.1 / 384**0.5, rng).astype(np.float32)
    before, after = (PeakClustering(metric="cosine").fit(rows) for rows in (points, dirty))
    assert after.n_clusters_ == pytest.approx(before.n_clusters_, rel=0.1)
    copies, intents = after.duplicate_of_ >= 0, np.append(intents, intents[originals].repeat(20))
    assert copies[len(points) :].mean() >= 0.99
    assert np.mean(intents[copies] == intents[after.duplicate_of_[copies]]) >= 0.99


@pytest.mark.parametrize("workers", [None, 2])
def test_a_run_of_dirty_data_gives_the_estimators_labels_and_recuts_from_its_cache(workers, tmp_path):
    rng = np.random.default_rng(0)
    points = np.column_stack([blobs(3000, 2)[0], rng.integers(5, size=3000)])
    points = np.vstack([with_copies(points, np.arange(9), 40, 1e-6, rng), np.full((500, 3), -50)])
    options = {"shard_rows": 900, "scale": "none"}
    model = PeakClustering(**options).fit(points)
    path = write_table(tmp_path / "rows.parquet", points, 700)
    run = peakscale.open_run(peakscale.fit(path, tmp_path / "run", workers=workers, **options).path)
    assert model.n_clusters_ == 5
    np.testing.assert_array_equal(run.read_labels()["cluster"], model.labels_)
    np.testing.assert_array_equal(run.read_labels()["duplicate_of"].fill_null(-1), model.duplicate_of_)
    broad = run.recut(tmp_path / "broad", n_clusters=3)
    assert "neighbours" not in broad.summary["tasks"]
    np.testing.assert_array_equal(broad.read_labels()["cluster"], model.recut(n_clusters=3).labels_)


@given(st.integers(0, 9999))
def test_any_small_dirty_input_gets_whole_clusters(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(rng.integers(1, 6), size=(rng.integers(1, 90), rng.integers(1, 5))) * 1.0
    points = values.repeat(rng.choice([1, 1, 3, 40], len(values)), axis=0)
    points += rng.choice([0, 1e-7]) * rng.standard_normal(points.shape)
    count = rng.choice([None, rng.integers(1, len(np.unique(points, axis=0)) + 1)])
    model = PeakClustering(n_clusters=count, shard_rows=rng.choice([None, 60])).fit(points)
    assert count in (None, model.n_clusters_)
    np.testing.assert_array_equal(model.labels_[model.center_indices_], np.arange(model.n_clusters_))
    np.testing.assert_array_equal(np.bincount(model.labels_), model.cluster_sizes_)
    assert any(np.array_equal(level, model.labels_) for level in model.levels_)
    assert ((model.strength_ >= 0) & (model.strength_ <= 1)).all()
