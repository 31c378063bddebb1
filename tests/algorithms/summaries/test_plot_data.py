import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.summaries import plot_data


def test_traits_are_the_shifted_columns_with_their_weighted_means():
    rng = np.random.default_rng(0)
    clusters, values, weights = np.arange(900) % 3, rng.normal(size=(900, 40)), rng.uniform(1, 3, 900)
    values[clusters == 0, 7] += 5
    values[clusters == 0, 2] -= 2
    values[:, 11] = 0.1
    found = plot_data.traits(values, weights, clusters, 2)
    assert found["column"][0].tolist() == [7, 2, -1, -1]
    for side, rows in (("inside", clusters == 0), ("outside", clusters != 0)):
        np.testing.assert_allclose(found[side][0, :2], np.average(values[rows][:, [7, 2]], 0, weights[rows]))


def test_a_lone_cluster_and_an_unsampled_one_have_no_traits():
    values = np.random.default_rng(0).normal(size=(50, 3))
    assert (plot_data.traits(values, np.ones(50), np.zeros(50, int), 2)["column"] == -1).all()


@given(st.integers(0, 99), st.integers(0, 60))
def test_outstanding_nodes_do_not_depend_on_the_split(seed, cut):
    rng = np.random.default_rng(seed)
    density, delta = rng.integers(1, 4, (2, 60)).astype(float)
    rows = rng.permutation(60)

    def among(places):
        return places[plot_data.outstanding(density[places], delta[places], False, rows[places], 5)]

    offered = np.unique(np.concatenate([among(part) for part in np.split(np.arange(60), [cut])]))
    assert among(offered)[:5].tolist() == np.lexsort((rows, -density * delta))[:5].tolist()
    assert among(offered)[5:].tolist() == np.lexsort((rows, -delta))[:5].tolist()


def test_the_frame_leaves_out_strays_only():
    values = np.linspace(0, 1, 5000)
    assert plot_data.frame(np.append(values, 1e9))[1] < 3
    assert plot_data.frame(np.append(values, 1.5))[1] > 1.5
    assert np.diff(plot_data.frame(np.array([1e20]))) > 0


def test_only_longitudes_around_the_date_line_are_unwrapped():
    assert plot_data.unwrapped(np.array([178.0, -179.0])).tolist() == [178, 181]
    assert plot_data.unwrapped(np.array([-2.0, 3.0])).tolist() == [-2, 3]


def test_a_rings_label_lies_on_the_ring():
    ring = np.exp(2j * np.pi * np.random.default_rng(0).random(200))
    positions = np.column_stack([np.append(0, ring.real), np.append(0, ring.imag)])
    places = plot_data.label_places(positions, np.zeros(201, int), 2)
    assert np.hypot(*places[0]) > 0.99
    assert np.isnan(places[1]).all()


def test_each_count_crosses_that_many_branches():
    tree = plot_data.tree_branches(np.array([0, 2, 1]), np.array([100, 30, 70, 60, 10, 5, 25]))
    for count, pieces in {1: [0], 2: [2, 1], 3: [3, 4, 1], 4: [3, 4, 6, 5]}.items():
        crossed = np.flatnonzero((tree["first"] <= count) & (count < tree["last"]))
        assert crossed[np.argsort(tree["x"][crossed])].tolist() == pieces
    assert tree["parent_x"][3] == tree["x"][2]
