import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.auto import cluster_tree, merging
from peakscale.algorithms.auto.groups import Boundaries, blank_groups, contract
from peakscale.algorithms.auto.positions import Positions


def equal_groups(count):
    groups = blank_groups(count)
    groups.width_links[:] = groups.width[:] = 100
    groups.nodes[:] = groups.rows[:] = groups.volume[:] = groups.mass[:] = 1000
    groups.peak_node[:] = groups.peak_row[:] = np.arange(count)
    return groups


def chain(fluxes, levels):
    ends = np.column_stack([np.arange(len(fluxes)), np.arange(len(fluxes)) + 1])
    return Boundaries(ends, *np.array([fluxes, fluxes, np.multiply(fluxes, levels)], float))


def distinct_ends(groups, boundaries):
    merges = merging.merge_all(groups, boundaries, 1000 * len(groups.nodes), 2.0)
    assert len(merges.depth) == len(groups.nodes) - 1
    return sorted(merges.ends[merges.depth > 0].tolist())


def test_a_neck_and_a_valley_each_part_groups():
    assert distinct_ends(equal_groups(6), chain([100, 5, 100, 100, 100], [0, 0, 0, -1, 0])) == [
        [1, 2],
        [3, 4],
    ]


def test_a_boundary_with_more_links_than_random_wiring_is_shallower():
    def depth(links):
        boundaries = chain([5], [0])
        boundaries.links[:] = links
        return merging.merge_all(equal_groups(2), boundaries, 2000, 10.0).depth[0]

    at_random = 1000 * 1000 / 2000
    assert depth(1) == depth(0.99 * at_random) == pytest.approx(depth(8 * at_random) + np.log(2))


def test_a_scrap_between_two_clusters_does_not_bridge_them():
    groups = equal_groups(3)
    for values in (groups.width_links, groups.width, groups.nodes, groups.rows, groups.volume, groups.mass):
        values[1] /= 100
    assert distinct_ends(groups, chain([3, 2], [0, 0])) == [[1, 2]]


def test_many_clusters_around_one_take_few_rounds(monkeypatch):
    groups, rounds, pool = equal_groups(2001), [], merging.pool
    groups.volume[0] *= 10
    ends = np.column_stack([np.zeros(2000, int), np.arange(1, 2001)])
    monkeypatch.setattr(merging, "pool", lambda *arguments: rounds.append(1) or pool(*arguments))
    assert len(distinct_ends(groups, chain(np.linspace(0.1, 1, 2000), 0)._replace(ends=ends))) == 2000
    assert len(rounds) < 100


@given(st.integers(0, 1000))
def test_contraction_sums_the_boundaries_between_pools(seed):
    rng = np.random.default_rng(seed)
    ends, boundaries, into = rng.integers(12, size=(40, 2)), rng.random((40, 3)), rng.integers(5, size=12)
    expected = np.zeros((5, 5, 3))
    np.add.at(expected, tuple(np.sort(into[ends]).T), boundaries)
    expected[np.diag_indices(5)] = 0
    new_ends, *summed = contract(Boundaries(ends, *boundaries.T.copy()), into, 5)
    found = np.zeros((5, 5, 3))
    found[tuple(new_ends.T)] = np.transpose(summed)
    np.testing.assert_allclose(found, expected)


@given(st.integers(0, 1000), st.integers(1, 60))
def test_splits_are_nested_and_leave_no_piece_too_small(seed, min_rows):
    rng = np.random.default_rng(seed)
    leaves = equal_groups(30)
    leaves.rows[:] = rng.integers(1, 30, 30)
    ends = rng.permutation(30)[[[leaf, rng.integers(leaf)] for leaf in range(1, 30)]]
    merges = merging.Merges(ends, rng.normal(size=29), rng.uniform(1, 9, 29), np.ones(29))
    tree = cluster_tree.grow_tree(
        leaves, merges, Positions(np.arange(30), rng.random((30, 2)), np.ones(30), 2)
    )
    splits = cluster_tree.take_splits(tree, 100, min_rows)
    drawn = cluster_tree.dendrogram(tree, splits, 100)
    pieces, coarser = {0}, np.zeros(30, int)
    for split, divided in enumerate(drawn["tree_splits"]):
        pieces = pieces - {divided} | {2 * split + 1, 2 * split + 2}
        of_leaf = cluster_tree.cut(tree, splits.place[: split + 1])
        sizes = np.bincount(of_leaf, leaves.rows)
        assert len(set(zip(coarser, of_leaf, strict=True))) == len(sizes) == split + 2
        assert sizes.min() >= min_rows
        assert sorted(sizes) == sorted(drawn["tree_sizes"][list(pieces)])
        assert set(tree.peak_nodes[cluster_tree.least_by(of_leaf, tree.peak_rank)]) == set(
            drawn["tree_nodes"][list(pieces)]
        )
        coarser = of_leaf
    assert min_rows > 1 or len(pieces) == 30
