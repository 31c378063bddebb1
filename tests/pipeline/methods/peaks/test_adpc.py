import numpy as np
import peak_oracles as oracle
import pytest
from samples import assert_same_clusters, blobs, read_labelled, touching_blobs
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from peakscale import ADPC, InputError, PeakClustering

POINTS = touching_blobs()
D = oracle.pair_distances(POINTS)


@pytest.mark.parametrize("shard_rows", [None, 45])
@pytest.mark.parametrize("k", [7, 18])
@pytest.mark.parametrize(
    "options", [{"separation": 0.5}, {"separation": 0.25}, {}, {"n_clusters": 9}], ids=str
)
def test_matches_the_dense_method(options, k, shard_rows):
    model = ADPC(n_neighbors=k, shard_rows=shard_rows, **options).fit(POINTS)
    rho = oracle.shared_neighbor_density(D, k)
    parent, delta = oracle.nearest_denser(D, rho)
    knee, seeds = oracle.knee_candidates(rho, delta)
    if "separation" in options:
        seeds = groups = oracle.globally_separate(D, rho, seeds, options["separation"])
    else:
        found = PeakClustering(**options).fit(POINTS).labels_
        seeds = np.union1d(seeds, oracle.densest_of_each(rho, found))
        groups = found[seeds]
    np.testing.assert_allclose(model.density_, rho, rtol=1e-6)
    np.testing.assert_allclose(model.delta_, delta, rtol=1e-6)
    assert model.details_["knee"] == knee
    assert_same_clusters(model.labels_, oracle.three_step_assignment(D, k, rho, parent, seeds, groups))
    np.testing.assert_array_equal(model.labels_[model.center_indices_], np.arange(model.n_clusters_))


@pytest.mark.parametrize(
    "name, count, least",
    [("aggregation", 7, 0.95), ("flame", 2, 0.95), ("spiral", 3, 0.95), ("r15", 15, 0.95), ("d31", 31, 0.9)],
)
def test_defaults_find_the_papers_clusters(shared_data, name, count, least):
    points, truth = read_labelled(shared_data / "battery" / f"sipu_{name}.parquet")
    model = ADPC().fit(points)
    assert model.n_clusters_ == count
    assert adjusted_rand_score(truth, model.labels_) >= least


def test_noise_in_the_density_of_many_rows_makes_no_clusters():
    assert ADPC().fit(np.random.default_rng(0).standard_normal((30_000, 2))).n_clusters_ == 1
    points, truth = make_moons(30_000, noise=0.07, random_state=0)
    assert adjusted_rand_score(truth, ADPC().fit(points).labels_) > 0.99


def test_ties_and_repeats_ignore_the_sharding():
    points = np.round(touching_blobs(3000) * 3)
    one, many = (ADPC(shard_rows=rows).fit(points) for rows in (None, 200))
    assert one.n_clusters_ == 4
    for name in ("labels_", "density_", "delta_", "strength_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(many, name))


def test_repeating_every_row_changes_nothing():
    np.testing.assert_array_equal(
        ADPC().fit(np.tile(POINTS, (20, 1))).labels_[:300], ADPC().fit(POINTS).labels_
    )


@pytest.mark.parametrize("count", [1, 2, 200, 1100])
def test_any_count_is_met(count):
    assert len(np.unique(ADPC(n_clusters=count).fit(blobs(1200)[0]).labels_)) == count


def test_a_count_and_a_separation_conflict():
    with pytest.raises(InputError, match="both choose the centres"):
        ADPC(n_clusters=3, separation=0.5).fit(POINTS)
