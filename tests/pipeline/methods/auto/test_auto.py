from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import blobs
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from peakscale import PeakClustering
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.demo_shapes import draw_shapes
from peakscale.pipeline.methods.auto import coarsen


def gaussians(n_rows, centers, spreads=1, shares=None, seed=0):
    rng, centers = np.random.default_rng(seed), np.array(centers, float)
    labels = rng.choice(len(centers), n_rows, p=shares and np.divide(shares, sum(shares)))
    spreads = np.broadcast_to(spreads, len(centers))[labels, None]
    return centers[labels] + spreads * rng.standard_normal((n_rows, centers.shape[1])), labels


def grid(side, step):
    return [(step * i, step * j) for i in range(side) for j in range(side)]


def assert_same(one, other):
    for name in ("labels_", "is_noise_", "strength_", "density_", "delta_", "center_indices_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name)


@pytest.mark.parametrize("width", [2, 16, 128])
@pytest.mark.parametrize("kind", ["standard_normal", "random"])
def test_one_blob_is_one_cluster(kind, width):
    assert PeakClustering().fit(getattr(np.random.default_rng(1), kind)((4000, width))).n_clusters_ == 1


@pytest.mark.parametrize("seed", [1, 2])
def test_chance_gaps_do_not_cut_a_long_curve(seed):
    angles = 6 * np.random.default_rng(seed).random(100_000)
    for points in (angles[:, None], np.column_stack([np.cos(angles), np.sin(angles)])):
        assert PeakClustering().fit(points).recut().n_clusters_ == 1


def test_the_slopes_of_a_large_blob_hold_no_valleys():
    model = PeakClustering().fit(gaussians(300_000, [(0, 0)])[0])
    assert model.n_clusters_ == 1
    assert not model.details_["other_counts"]


@pytest.mark.parametrize(("n_rows", "seed"), [(200_000, 0), *((10_000, seed) for seed in range(8))])
def test_gaps_between_pairs_do_not_hide_the_valleys_in_them(n_rows, seed):
    centers = [(x + 4.5 * side, y) for x, y in grid(2, 40) for side in range(2)]
    assert PeakClustering().fit(gaussians(n_rows, centers, seed=seed)[0]).n_clusters_ == 8


@pytest.mark.parametrize("seed", range(4))
def test_a_thousand_clusters_are_a_thousand(seed):
    assert PeakClustering().fit(gaussians(50_000, grid(32, 10)[:1000], seed=seed)[0]).n_clusters_ == 1000


@pytest.mark.parametrize(("n_rows", "step"), [(500, 4.6), (10_000, 4)])
@pytest.mark.parametrize("seed", range(8))
def test_touching_gaussians_are_told_apart(n_rows, step, seed):
    assert PeakClustering().fit(gaussians(n_rows, grid(2, step), seed=seed)[0]).n_clusters_ == 4


@pytest.mark.parametrize("seed", range(8))
def test_a_thin_line_is_not_cut_into_lengths(seed):
    rng = np.random.default_rng(seed)
    line = rng.random((2000, 1)) * [1, 2, 3] + 0.01 * rng.standard_normal((2000, 3))
    assert PeakClustering().fit(line).n_clusters_ == 1


@pytest.mark.parametrize("seed", range(4))
def test_many_small_clusters_in_many_dimensions(seed):
    rng, truth = np.random.default_rng(seed), np.arange(30).repeat(12)
    points = rng.standard_normal((30, 150))[truth] + 0.7 * rng.standard_normal((360, 150))
    assert adjusted_rand_score(truth, PeakClustering().fit_predict(points)) > 0.9


@pytest.mark.parametrize(
    "mixture",
    [
        {"centers": grid(2, 4)},
        {"centers": [(0, 0), (8, 0), (0, 8)], "shares": [100, 10, 1]},
        {"centers": [(0, 0), (5, 0), (0, 7)], "spreads": [1, 0.1, 0.5]},
    ],
    ids=["touching", "sizes", "densities"],
)
def test_the_answer_does_not_drift_with_size(mixture):
    scores = []
    for n_rows in (10_000, 200_000):
        points, truth = gaussians(n_rows, **mixture)
        model = PeakClustering().fit(points)
        assert model.n_clusters_ == len(mixture["centers"])
        scores.append(adjusted_rand_score(truth, model.labels_))
    assert min(scores) > max(0.8, max(scores) - 0.03)


def test_a_tiny_cluster_stands_beside_large_ones():
    for seed in range(3):
        points = gaussians(10_000, [(0, 0), (8, 0), (0, 8)], shares=[100, 100, 1], seed=seed)[0]
        assert PeakClustering().fit(points).n_clusters_ == 3


def test_units_axes_and_row_order_do_not_matter():
    points = draw_shapes(4000, 0)[0]
    labels, order = PeakClustering().fit_predict(points), np.random.default_rng(0).permutation(4000)
    for scale in (1e-9, 1e9):
        moved = scale * (points[order] @ [[0.6, 0.8], [-0.8, 0.6]] + 50)
        assert adjusted_rand_score(labels[order], PeakClustering().fit_predict(moved)) > 0.999


def test_background_is_flagged_and_makes_no_clusters():
    points, truth = gaussians(4000, grid(2, 25))
    background = np.random.default_rng(0).uniform(-15, 40, (200, 2))
    model = PeakClustering().fit(np.concatenate([points, background]))
    assert model.n_clusters_ == 4
    assert adjusted_rand_score(truth, model.labels_[:4000]) > 0.999
    assert model.is_noise_[4000:].mean() > 0.9
    assert model.is_noise_[:4000].mean() < 0.12  # A Gaussian has thin tails of its own.


def test_misplaced_rows_are_weak():
    points, truth = gaussians(5000, [(0, 0), (4.5, 0)])
    model = PeakClustering().fit(points)
    assert roc_auc_score(truth[model.center_indices_][model.labels_] == truth, model.strength_) > 0.85
    assert 0 <= model.strength_.min() < model.strength_.max() <= 1


def test_grids_and_copies_make_no_false_clusters():
    assert PeakClustering().fit(np.round(3 * gaussians(50_000, grid(2, 6))[0])).n_clusters_ == 4
    assert PeakClustering().fit(np.array(grid(60, 1))).n_clusters_ == 1
    points = gaussians(3000, [(0, 0)])[0]
    assert PeakClustering().fit(np.concatenate([points, points[:5].repeat(3000, axis=0)])).n_clusters_ == 1


@pytest.mark.parametrize("n_rows", [1, 2, 3, 7, 40])
def test_any_count_up_to_the_distinct_rows_is_met(n_rows):
    model = PeakClustering().fit(np.tile(blobs(n_rows)[0], (2, 1)))
    for count in range(1, n_rows + 1):
        recut = model.recut(n_clusters=count)
        np.testing.assert_array_equal(recut.labels_[recut.center_indices_], np.arange(count))


@pytest.mark.parametrize("count", [None, 2, 20, 600, 1000])
def test_levels_nest_and_include_the_answer(count):
    model = PeakClustering(n_clusters=count).fit(draw_shapes(3000, 0)[0])
    counts = [len(set(level)) for level in model.levels_]
    assert 1 < len(counts) <= 5 and counts == sorted(set(counts))
    np.testing.assert_array_equal(model.levels_[counts.index(model.n_clusters_)], model.labels_)
    for broad, fine in pairwise(model.levels_):
        assert len(set(zip(broad, fine, strict=True))) == fine.max() + 1
        assert (np.diff(np.bincount(fine)) <= 0).all()


def test_a_recut_to_a_level_gives_that_level():
    model = PeakClustering().fit(draw_shapes(3000, 0)[0])
    assert_same(model, model.recut(n_clusters=model.n_clusters_))
    for number, level in enumerate(model.levels_):
        np.testing.assert_array_equal(model.recut(level=number).labels_, level)
    assert model.recut(level=0).recut(n_clusters=5).n_clusters_ == 5
    with pytest.raises(InputError, match="finest level of this data is 0"):
        PeakClustering(level=1).fit(gaussians(1000, [(0, 0)])[0])


def test_a_coarser_level_is_among_the_other_counts():
    centers = [(x + 5 * side, y) for x, y in grid(2, 40) for side in range(2)]
    model = PeakClustering().fit(gaussians(8000, centers)[0])
    assert model.n_clusters_ == 8
    assert 4 in model.details_["other_counts"]


def test_min_cluster_size_is_honoured_or_refused():
    model = PeakClustering().fit(gaussians(3000, grid(2, 15), shares=[10, 10, 10, 1])[0])
    assert model.n_clusters_ == 4
    assert model.recut(min_cluster_size=200).n_clusters_ == 3
    assert model.recut(min_cluster_size=200, n_clusters=6).cluster_sizes_.min() >= 200
    with pytest.raises(InputError, match="at most"):
        model.recut(min_cluster_size=200, n_clusters=16)
    with pytest.raises(InputError, match="only 3,000 rows"):
        model.recut(min_cluster_size=3001)


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([40, 200, 700]), st.booleans(), st.sampled_from([None, 30, 400]))
def test_shards_do_not_change_the_answer(seed, shard_rows, on_grid, count):
    points = draw_shapes(1500, seed)[0]
    points = np.round(8 * points) if on_grid else points
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:
            patch.setattr(coarsen, "MOST_LEAVES", 25)
        whole, split = (
            PeakClustering(n_clusters=count, shard_rows=n).fit(points) for n in (None, shard_rows)
        )
    assert_same(whole, split)


def test_merging_on_the_workers_gives_the_clients_clusters(monkeypatch):
    points = gaussians(10_000, grid(3, 5))[0]
    on_client = PeakClustering().fit(points)
    monkeypatch.setattr(coarsen, "MOST_BOUNDARIES", 300)
    on_workers = PeakClustering(shard_rows=1500).fit(points)
    assert adjusted_rand_score(on_client.labels_, on_workers.labels_) > 0.99
    assert "merged_up_to_depth" not in on_workers.details_


def test_more_clusters_than_the_client_holds_merge_and_say_so(monkeypatch):
    monkeypatch.setattr(coarsen, "MOST_LEAVES", 20)
    model = PeakClustering(shard_rows=1000).fit(gaussians(3600, grid(6, 10))[0])
    assert model.n_clusters_ <= 20
    assert model.details_["merged_up_to_depth"] > 0


@pytest.mark.parametrize("shard_rows", [None, 10_000])
def test_thousands_of_small_clusters_survive_a_bounded_search(shard_rows):
    rng = np.random.default_rng(0)
    truth = rng.permutation(120_000) // 30
    points = rng.standard_normal((len(truth), 128), np.float32)
    points += 1.25 * rng.standard_normal((4000, 128), np.float32)[truth]
    assert adjusted_rand_score(truth, PeakClustering(shard_rows=shard_rows).fit_predict(points)) > 0.99


@pytest.mark.parametrize("n_rows", [2000, 20_000])
@pytest.mark.parametrize("width", [8, 20, 100])
@pytest.mark.parametrize("shape", ["rings", "line", "helix"])
def test_a_curve_with_noise_in_every_feature_is_not_cut_into_lengths(shape, width, n_rows):
    rng = np.random.default_rng(1)
    truth, turn = rng.integers(3 if shape == "rings" else 1, size=n_rows), rng.uniform(0, 2 * np.pi, n_rows)
    axes = {
        "rings": [np.cos(turn) * (1 + truth), np.sin(turn) * (1 + truth)],
        "line": [2 * turn],
        "helix": [np.cos(4 * turn), np.sin(4 * turn), turn],
    }[shape]
    rotation = np.linalg.qr(rng.normal(size=(width, len(axes))))[0].T
    points = np.column_stack(axes) @ rotation + rng.normal(0, 0.2 / width**0.5, (n_rows, width))
    assert adjusted_rand_score(truth, PeakClustering().fit_predict(points)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_rows", [3000, 20_000])
def test_the_tails_of_a_skewed_cloud_are_no_clusters(n_rows, seed):
    rng = np.random.default_rng(seed)
    for points in (rng.lognormal(size=(n_rows, 12)), rng.exponential(size=(n_rows, 5))):
        assert PeakClustering().fit(points).n_clusters_ == 1


def test_a_grid_of_clusters_is_found_among_hundreds_of_features_of_noise():
    rng = np.random.default_rng(0)
    truth = rng.integers(25, size=100_000)
    points = rng.standard_normal((len(truth), 768), np.float32)
    points[:, :2] += 7 * np.column_stack(np.divmod(truth, 5))
    model = PeakClustering(scale="none").fit(points)
    assert model.n_clusters_ == 25
    assert adjusted_rand_score(truth, model.labels_) > 0.95
