import numpy as np
import pytest

from peakscale.algorithms.summaries.map_layout import NEIGHBORS, _nearest, add_to_layout, lay_out


def squared_distances(points):
    distances = ((points[:, None] - points) ** 2).sum(axis=2)
    np.fill_diagonal(distances, np.inf)
    return distances


def purity(positions, groups):
    return (groups[squared_distances(positions).argsort(axis=1)[:, :5]] == groups[:, None]).mean(axis=1)


def blobs(groups, rng):
    return (rng.normal(size=(groups.max() + 1, 100))[groups] + rng.normal(size=(len(groups), 100))).astype(
        "f4"
    )


def test_nearest_agrees_with_brute_force():
    points = np.random.default_rng(0).normal(size=(600, 5)).astype("f4")
    expected = squared_distances(points).argsort(axis=1)[:, :NEIGHBORS]
    np.testing.assert_array_equal(_nearest(points[200:], points, 200), expected[200:])


def test_groups_that_two_principal_components_mix_are_drawn_apart():
    groups = np.arange(1200) % 30
    points = blobs(groups, np.random.default_rng(0))
    layout = lay_out(points, 0)
    assert purity((points - layout.mean) @ layout.axes[:, :2], groups).mean() < 0.6
    assert purity(layout.positions, groups).mean() > 0.97


def test_added_points_join_their_group_or_form_their_own():
    groups = np.concatenate([np.arange(800) % 8, np.arange(90) % 9, np.full(20, 8)])
    points = blobs(groups, np.random.default_rng(1))
    layout = lay_out(points[:800], 0)
    added = add_to_layout(layout, points[:800], points[800:], 0)
    assert purity(np.concatenate([layout.positions, added]), groups)[800:].mean() > 0.9


@pytest.mark.parametrize("n_points", [1, 2, 3, 12])
@pytest.mark.parametrize("scale", [0, 1, 2.0**41])
def test_few_equal_or_far_points_get_finite_places(n_points, scale):
    points = scale * np.random.default_rng(0).normal(size=(n_points + 2, 7))
    layout = lay_out(points[2:], 0)
    positions = np.concatenate([layout.positions, add_to_layout(layout, points[2:], points[:2], 0)])
    assert positions.shape == (n_points + 2, 2)
    assert np.isfinite(positions).all()
