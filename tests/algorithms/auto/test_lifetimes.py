import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.auto import lifetimes
from peakscale.algorithms.auto.merging import Merges


def best_splits(edges, leaves, freed_at, ends, heights, shares):
    """The greatest worth of a piece of the tree, and the splits that give it."""
    whole, share = lifetimes._heights(np.array(lifetimes.WHOLE_DEPTH)), shares[list(leaves)].sum()
    appears = whole if freed_at is None else min(freed_at, share * whole + (1 - share) * freed_at)
    if not edges:
        return share * appears, set()
    top, side = max(edges), {ends[max(edges), 0]}
    for _ in edges:
        side |= {leaf for edge in edges - {top} if side & set(ends[edge]) for leaf in ends[edge]}
    (one, splits), (other, more) = (
        best_splits(
            {e for e in edges - {top} if ends[e, 0] in part}, part, heights[top], ends, heights, shares
        )
        for part in (side, leaves - side)
    )
    kept_whole = share * (appears - heights[top])
    return (one + other, {top} | splits | more) if one + other > kept_whole else (kept_whole, set())


@given(st.integers(0, 1000), st.integers(1, 14), st.sampled_from([0.3, 1, 3]))
def test_the_lasting_splits_are_the_best_pruning(seed, n_leaves, highest):
    rng = np.random.default_rng(seed)
    pairs = np.array([[leaf, rng.integers(leaf)] for leaf in range(1, n_leaves)], int).reshape(-1, 2)
    ends, sizes = rng.permutation(pairs), rng.lognormal(size=n_leaves)
    heights = np.sort(highest * rng.random(n_leaves - 1) ** 3)
    _, expected = best_splits(
        set(range(n_leaves - 1)), set(range(n_leaves)), None, ends, heights, sizes / sizes.sum()
    )
    assert set(np.flatnonzero(lifetimes.lasting_splits(ends, heights, sizes))) == expected


def stands(depths, chance, sizes=None):
    ends = np.column_stack([np.arange(len(depths)), np.arange(len(depths)) + 1])
    merges = Merges(ends, np.array(depths, float), np.ones(len(depths)), np.full(len(depths), chance))
    return lifetimes.standing_splits(merges, np.array(sizes or [1.0] * (len(depths) + 1))).tolist()


def test_beside_a_gap_a_shallow_split_stands_only_if_chance_cannot_explain_it():
    assert stands([1.2], chance=1) == [True]
    assert stands([1.2, 30, -3], chance=1) == [False, True, False]
    assert stands([1.2, 30, -3], chance=0.01) == [True, True, False]


def test_a_few_far_rows_do_not_join_the_rest():
    assert stands([1.2, 30], chance=1, sizes=[500.0, 500.0, 2.0]) == [True, True]
