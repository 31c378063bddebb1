import numpy as np
import pytest

from peakscale.algorithms.auto import basins
from peakscale.algorithms.auto.tallies import UNIT, OwnLinks, sum_tallies, tally_links
from peakscale.algorithms.geometry.dimension import intrinsic_dimension
from peakscale.algorithms.records import concatenated


def lists_of(points, k):
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    lists = np.argsort(distances, axis=1)[:, 1 : k + 1]
    return lists.astype(np.int32), np.take_along_axis(distances, lists, 1).astype(np.float32)


def measured(distances):
    texture = basins.measure_texture(distances, np.ones(len(distances)))
    return basins.measure_lists(distances, basins.find_gaps(texture, len(distances), 9, distances.shape[1]))


@pytest.fixture
def weighed():
    lists, distances = lists_of(np.random.default_rng(0).random((80, 2)), 7)
    lists[3, 4:], distances[3, 4:] = -1, np.inf
    spacing = measured(distances).spacing
    affinities = np.zeros(lists.shape, np.float32)
    basins.weigh_links(lists, distances, spacing, np.zeros(81, np.uint8), affinities)
    return lists, distances, spacing, affinities


@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_dimension_is_that_of_the_data_and_not_of_its_columns(dimension):
    rng = np.random.default_rng(0)
    points = rng.random((800, dimension)) @ np.linalg.qr(rng.standard_normal((9, dimension)))[0].T
    assert intrinsic_dimension(measured(lists_of(points, 15)[1]).growth, 9) == pytest.approx(
        dimension, rel=0.15
    )


def test_the_list_of_a_small_group_ends_at_its_gap():
    rng = np.random.default_rng(0)
    distances = lists_of(np.vstack([rng.random((6, 2)) / 10 + 5, rng.random((400, 2))]), 15)[1]
    spacing = measured(distances).spacing
    np.testing.assert_allclose(spacing[:6], distances[:6, :5].mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(spacing[6:], distances[6:].mean(axis=1), rtol=1e-6)


def test_affinity_is_closeness_times_overlap(weighed):
    lists, distances, spacing, affinities = weighed
    assert spacing[3] == pytest.approx(distances[3, :4].mean())
    assert not affinities[3, 4:].any()
    for node, place in np.argwhere(lists >= 0):
        other = lists[node, place]
        shared = len(({node, *lists[node]} & {other, *lists[other]}) - {-1})
        closeness = np.exp(-(distances[node, place] ** 2) / (spacing[node] * spacing[other]))
        assert affinities[node, place] == pytest.approx(closeness * shared / (16 - shared), rel=1e-5)


def test_a_node_follows_the_first_denser_of_its_strongest_links(weighed):
    lists, _, spacing, affinities = weighed
    uphill = np.empty(80, np.int32)
    basins.step_uphill(lists, affinities, -spacing, np.arange(80), uphill)
    for node in range(80):
        strongest = lists[node, np.argsort(-affinities[node])[: basins.UPHILL_CHOICES]]
        assert uphill[node] == next((o for o in strongest if o >= 0 and spacing[o] < spacing[node]), -1)


def test_tallies_sum_the_links_of_each_pair(weighed):
    lists, _, spacing, affinities = weighed
    of_node, levels, counts = np.arange(80) % 6, -np.log(spacing), np.arange(80)
    once = tally_links(OwnLinks(lists, affinities, counts), levels, of_node, 6, np.arange(80))
    twice = sum_tallies(concatenated([once, once]), 6)
    assert twice.links.sum() == 2 * (lists >= 0).sum()
    for (home, other), *sums in zip(*twice, strict=True):
        links, affinity, level, rows = np.divide(sums, 2)
        chosen = (of_node[:, None] == home) & (of_node[lists] == other) & (lists >= 0)
        middles = (levels[:, None] + levels[lists]) / 2
        assert links == chosen.sum()
        assert affinity / UNIT == pytest.approx(affinities[chosen].sum(), abs=1e-5)
        assert level / UNIT == pytest.approx((affinities * middles)[chosen].sum(), abs=1e-4)
        assert rows == (home == other) * counts[of_node == home].sum()
