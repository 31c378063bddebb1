"""Which clusters of one run go on in the next, judged by the rows that they share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.records import take_rows

CHANGES = ("kept", "new", "split", "merged")
HEIR_SHARE = 0.25  # A cluster that holds less of an earlier one is its heir only if each is the other's best.
NEW_SHARE = 0.5  # A new cluster's share of old rows is below this part of the whole run's.


class Overlaps(NamedTuple):
    """The weight of the rows that went from one cluster to another. New rows come from -1."""

    before: Ints
    after: Ints
    weight: Floats


class Succession(NamedTuple):
    """Per cluster of the later run."""

    predecessor: Ints  # The cluster whose id it keeps, or -1.
    change: Ints  # A place in CHANGES.
    sources: list[list[int]]  # The earlier clusters that it came from, its predecessor first.
    kept_share: float  # Of the weight of the earlier rows, that which keeps its id.


def summed(before: Ints, after: Ints, weights: Floats) -> Overlaps:
    """One row per pair, in order."""
    span = int(after.max(initial=0)) + 1
    pairs, places = np.unique((before.astype(np.int64) + 1) * span + after, return_inverse=True)
    return Overlaps(pairs // span - 1, pairs % span, np.bincount(places, weights, len(pairs)).astype(float))


def regrouped(overlaps: Overlaps, earlier: Ints, later: Ints) -> Overlaps:
    """Between broader clusters, given the one that each of these lies in."""
    return summed(np.append(earlier, -1)[overlaps.before], later[overlaps.after], overlaps.weight)


def _heaviest_first(overlaps: Overlaps) -> Overlaps:
    # Sums of weights differ in their last digits from one sharding to another.
    return take_rows(overlaps, np.argsort(-overlaps.weight.astype(np.float32), kind="stable"))


def heaviest(overlaps: Overlaps, count: int) -> Ints:
    """For each of `count` clusters: where most of it went, or -1."""
    before, after, _ = _heaviest_first(overlaps)
    best = np.full(count, -1)
    present, firsts = np.unique(before, return_index=True)
    best[present] = after[firsts]
    return best


def succession(overlaps: Overlaps) -> Succession:
    """The pairs that share most are matched first, so the larger side of a split or a merger keeps the id."""
    sizes = np.bincount(overlaps.after, overlaps.weight)
    before, after, shared = old = _heaviest_first(take_rows(overlaps, np.flatnonzero(overlaps.before >= 0)))
    old_sizes, inherited = np.bincount(before, shared), np.bincount(after, shared, len(sizes))
    went_to, came_from = heaviest(old, len(old_sizes)), heaviest(Overlaps(after, before, shared), len(sizes))
    is_mutual = (went_to[before] == after) & (came_from[after] == before)
    predecessor, goes_on, kept_weight = np.full(len(sizes), -1), np.zeros(len(old_sizes), bool), 0.0
    for pair in np.flatnonzero(is_mutual | (shared >= HEIR_SHARE * old_sizes[before])):
        if predecessor[after[pair]] < 0 and not goes_on[before[pair]]:
            predecessor[after[pair]], goes_on[before[pair]] = before[pair], True
            kept_weight += shared[pair]
    is_new = (predecessor < 0) & (inherited <= NEW_SHARE * sizes * inherited.sum() / sizes.sum())
    first = np.where((predecessor >= 0) | is_new, predecessor, came_from)
    sources = [[source] if source >= 0 else [] for source in first.tolist()]
    for ended in np.flatnonzero(~goes_on & (went_to >= 0)).tolist():
        if ended not in sources[went_to[ended]]:
            sources[went_to[ended]].append(ended)
    has_several = np.array([len(own) > 1 for own in sources])
    kinds = {"new": is_new, "merged": has_several, "split": predecessor < 0}
    change = np.select(list(kinds.values()), list(map(CHANGES.index, kinds)), CHANGES.index("kept"))
    return Succession(predecessor, change, sources, float(kept_weight / max(shared.sum(), 1e-300)))


def match_levels(
    overlaps: Overlaps, earlier: Ints, later: Ints, answers: tuple[int, int]
) -> dict[int, tuple[int, Succession]]:
    """For each later level that continues an earlier one: that level, and how its clusters go on.

    The levels are rows of labels, one for each of the overlaps' clusters. The two `answers` continue each
    other, and the rest pair up on the same side of them, by how many rows then keep their id.
    """
    pairs = {
        (old, new): succession(regrouped(overlaps, earlier[old], later[new]))
        for old in range(len(earlier))
        for new in range(len(later))
        if np.sign(old - answers[0]) == np.sign(new - answers[1])
    }
    matched: dict[int, tuple[int, Succession]] = {}
    for old, new in sorted(pairs, key=lambda pair: -np.float32(pairs[pair].kept_share)):
        if all((old - other) * (new - level) > 0 for level, (other, _) in matched.items()):
            matched[new] = old, pairs[old, new]
    return matched
