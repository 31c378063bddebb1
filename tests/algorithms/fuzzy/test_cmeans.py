import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_samples

from peakscale.algorithms.fuzzy.cmeans import center_sums, rank_centers
from peakscale.algorithms.fuzzy.cmeans_start import ward_levels
from peakscale.algorithms.fuzzy.powers import raise_to
from peakscale.algorithms.fuzzy.silhouette import pair_distances, silhouettes


@pytest.mark.parametrize("exponent", [1, 2, 7, 24, 0.05, 1 / 0.37, 11.5, -2, -1.25])
def test_powers_match_numpy(exponent):
    bases = 10 ** np.random.default_rng(0).uniform(-8, 4, 4096)
    bases[:2] = 0, 1
    powers = np.empty_like(bases)
    raise_to(bases, float(exponent), powers)
    assert powers[0] == 0
    np.testing.assert_allclose(powers[1:], bases[1:] ** exponent, rtol=1e-11)


@given(
    st.integers(0, 200),
    st.integers(1, 40),
    st.integers(1, 11),
    st.sampled_from([1.1, 1.37, 2, 5]),
    st.sampled_from([np.float32, np.float64]),
)
def test_one_pass_matches_the_dense_formulas(n_rows, width, n_centers, m, dtype):
    rng = np.random.default_rng(n_rows)
    points, weights = rng.standard_normal((n_rows, width)).astype(dtype), rng.random(n_rows)
    centers = rng.standard_normal((n_centers, width))
    d = cdist(points, centers)
    u = 1 / ((d[:, :, None] / d[:, None, :]) ** (2 / (m - 1))).sum(axis=2)
    pulls = weights[:, None] * u**m

    sums = center_sums(points, weights, centers, m)
    np.testing.assert_allclose(sums.pulled, pulls.T @ points, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(sums.masses, pulls.sum(axis=0), rtol=1e-9, atol=1e-50)
    np.testing.assert_allclose(sums.objective, (pulls * d**2).sum(), rtol=1e-9)

    ranked, best = rank_centers(points, centers, m, with_matrix=True), np.argsort(d, axis=1)[:, :3]
    np.testing.assert_allclose(ranked.matrix, u, atol=1e-10)
    np.testing.assert_array_equal(ranked.clusters[:n_centers].T, best)
    np.testing.assert_allclose(ranked.memberships[:n_centers].T, np.take_along_axis(u, best, 1), atol=1e-7)
    assert (ranked.clusters[n_centers:] == -1).all() and not ranked.memberships[n_centers:].any()


@pytest.mark.parametrize("m", [1 + 1e-12, 1.001, 1.01, 2, 20])
def test_a_row_on_a_centre_belongs_to_it_alone(m):
    centers = np.array([[0.0, 0], [1e-8, 0], [1e12, 1]])
    np.testing.assert_array_equal(rank_centers(centers, centers, m, with_matrix=True).matrix, np.eye(3))
    np.testing.assert_array_equal(center_sums(centers, np.ones(3), centers, m).pulled, centers)


def test_the_order_of_the_centres_does_not_decide_a_tie():
    centers = np.array([[-1.0], [1.0]])
    assert rank_centers(np.zeros((1, 1)), centers, 2).clusters[0] == 0
    assert rank_centers(np.zeros((1, 1)), centers[::-1], 2).clusters[0] == 1


def test_weighted_merging_matches_wards_linkage_of_repeated_rows():
    rng = np.random.default_rng(0)
    points, counts = rng.random((30, 3)), rng.integers(1, 5, 30)
    levels, tree = ward_levels(points, counts.astype(float)), linkage(points.repeat(counts, axis=0), "ward")
    for count in (1, 2, 7, 29):
        assert adjusted_rand_score(levels[count - 1].repeat(counts), cut_tree(tree, count)[:, 0]) == 1


def test_weighted_silhouettes_match_scikit_learns_of_repeated_rows():
    rng = np.random.default_rng(0)
    points, counts, labels = rng.random((40, 3)), rng.integers(1, 4, 40), rng.integers(3, size=40)
    counts[:2], labels[:2] = (1, 3), (5, 6)
    ours = silhouettes(pair_distances(points), labels, counts.astype(float), np.ones(40))
    theirs = silhouette_samples(points.repeat(counts, axis=0), labels.repeat(counts))
    np.testing.assert_allclose(ours.repeat(counts), theirs, atol=1e-6)
