import numpy as np
import pytest
from sklearn.metrics import pairwise_distances

from peakscale.algorithms.geometry.space import EARTH_RADIUS_KM, Space, survey, working_width


def space_of(values, metric):
    _, low, high = survey(values, metric)
    return Space.around(values, metric, np.ones(working_width(values.shape[1], metric)), low, high)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
def test_working_distances_convert_to_the_metric(metric):
    values = np.random.default_rng(0).uniform(-90, 90, (30, 2))
    space = space_of(values, metric)
    working = pairwise_distances(space.place(values))
    if metric == "haversine":
        expected = EARTH_RADIUS_KM * pairwise_distances(np.radians(values), metric=metric)
    else:
        expected = pairwise_distances(values, metric=metric)
    np.testing.assert_allclose(space.to_metric(working), expected, rtol=1e-6, atol=1e-9)
    assert space.from_metric(expected[0, 1]) == pytest.approx(working[0, 1])
    np.testing.assert_allclose(
        space.place(space.restore(space.place(values))), space.place(values), atol=1e-9
    )


def test_one_place_on_the_globe_is_one_point():
    values = np.array([[90, 0], [90, 77], [10, 180], [10, -180], [-5, 350], [-5, -10.0]])
    points = space_of(values, "haversine").place(values)
    assert points[::2].tobytes() == points[1::2].tobytes()


def test_a_small_spread_on_a_large_offset_survives_float32():
    spread = np.random.default_rng(0).standard_normal((50, 20))
    space = space_of(1.7e9 + spread, "euclidean")
    points = space.place(1.7e9 + spread)
    assert points.dtype == np.float32
    np.testing.assert_allclose((points - points[0]) * space.unit, spread - spread[0], atol=1e-5)


def test_wild_cells_keep_their_order_and_cost_the_other_rows_no_precision():
    values = np.random.default_rng(0).standard_normal((50, 20))
    values[:3, 0] = [1e20, 3e38, 1e140]
    space = space_of(values, "euclidean")
    points = space.place(values)
    assert (np.diff(points[:3, 0]) > 0).all()
    assert np.isfinite(np.square(points).sum())
    np.testing.assert_allclose(space.restore(points), values, rtol=1e-4, atol=1e-6)
