import numpy as np
import pytest

from peakscale.algorithms.summaries.steadiness import Answer, Cells, merged_cells, steady
from peakscale.algorithms.summaries.succession import CHANGES, Overlaps, match_levels, succession


def overlaps(*rows):
    return Overlaps(*map(np.array, zip(*rows, strict=True)))


def test_the_larger_side_of_a_split_or_a_merger_keeps_the_id():
    found = succession(overlaps((0, 0, 30), (0, 1, 70), (1, 2, 20), (2, 2, 50), (-1, 3, 40), (2, 3, 1)))
    assert found.predecessor.tolist() == [-1, 0, 2, -1]
    assert [CHANGES[change] for change in found.change] == ["split", "kept", "merged", "new"]
    assert (found.sources, found.kept_share) == ([[0], [0], [2, 1], []], 120 / 171)


def test_a_level_goes_on_where_another_has_come_before_it():
    same = overlaps(*((group, group, 10) for group in range(8)))
    halves, quarters, each = np.arange(8) // 4, np.arange(8) // 2, np.arange(8)
    matched = match_levels(same, np.array([quarters, each]), np.array([halves, quarters, each]), (1, 2))
    assert {level: earlier for level, (earlier, _) in matched.items()} == {1: 0, 2: 1}


@pytest.mark.parametrize(
    ("distinctness", "fixed_count", "wanted"),
    [(0.5, False, [0, 0]), (0.95, False, [0, 1]), (0.5, True, [0, 1])],
)
def test_a_split_that_moves_many_rows_must_be_clear_or_asked_for(distinctness, fixed_count, wanted):
    cells = Cells(np.zeros(2, int), np.arange(2), np.arange(2), np.array([600.0, 400]), np.array([6.0, 4]))
    earlier = Answer(np.zeros(1, int), np.ones(1))
    kept = steady(cells, earlier, np.full(2, distinctness), np.arange(2)[:, None], fixed_count, 1)
    assert kept.cluster.tolist() == wanted


@pytest.mark.parametrize("fixed_count", [False, True])
def test_any_two_answers_give_nested_levels_of_clusters_that_are_large_enough(fixed_count):
    groups = np.arange(24)
    levels = np.column_stack([groups // 8, groups // 2, groups])
    for rng in map(np.random.default_rng, range(200)):
        fresh = np.repeat(groups, 10)
        earlier = np.unique(
            np.sort(rng.integers(30, size=240)) + rng.integers(3, size=240), return_inverse=True
        )[1]
        is_new = (rng.random(240) < rng.random() / 2) & ~np.isin(np.arange(240), np.unique(earlier, True)[1])
        before = Answer(np.arange(earlier.max() + 1) // 3, rng.random(earlier.max() // 3 + 1))
        earlier[is_new & (rng.random(240) < 0.3)] = -1
        cells = merged_cells(Cells(earlier, fresh, fresh // 2, 1.0 - is_new, 1.0 * is_new))
        kept = steady(cells, before, rng.random(12), levels, fixed_count, least_size := 15)
        sizes = np.bincount(kept.cluster, cells.old_weight + cells.new_weight)
        assert sizes.min() >= least_size and (len(sizes) == 12 or not fixed_count)
        assert kept.levels[kept.finest, 1].tolist() == kept.cluster.tolist()
        for broader, finer in zip(kept.levels.T, kept.levels.T[1:], strict=False):
            assert len(set(zip(broader, finer, strict=True))) == len(set(finer))
