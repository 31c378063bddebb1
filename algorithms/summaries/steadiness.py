"""Between an earlier run's clusters and a fresh answer: the changes that are worth a broken join.

Two fits of almost the same rows differ wherever a split was a close call. So a change is made if it is
clear, and close calls only within a budget of rows. Elsewhere, rows stay where they were.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.summaries.succession import CHANGES, Overlaps, heaviest, succession, summed

CLEAR_DISTINCTNESS = 0.9
# Close calls may move this share of the old rows, so that a line of updates keeps up with a fresh fit;
# but no more rows than were added, and more where an update is large.
MOVED_SHARE = 0.04
MOVES_PER_NEW_ROW = 0.15


class Cells(NamedTuple):
    """Rows that share their finest group, in the earlier run and in the fresh answer."""

    earlier: Ints  # New rows count with their nearest old neighbour, or else under -1.
    fresh: Ints
    cluster: Ints  # In the fresh answer.
    old_weight: Floats
    new_weight: Floats


class Answer(NamedTuple):
    cluster_of: Ints  # Per finest group.
    distinctness: Floats  # Per cluster.


class Steadied(NamedTuple):
    cluster: Ints  # Per cell.
    finest: Ints  # Per cell.
    levels: Ints
    distinctness: Floats
    like: Ints  # Per cluster: the fresh one that holds most of it.


def cell_keys(earlier: Ints, fresh: Ints) -> Ints:
    return (earlier.astype(np.int64) + 1) << 32 | fresh


def merged_cells(cells: Cells) -> Cells:
    """One row per cell, in the order of their keys."""
    keys = cell_keys(cells.earlier, cells.fresh)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    old, new = (np.bincount(places, weights, len(firsts)).astype(float) for weights in cells[3:])
    return Cells(cells.earlier[firsts], cells.fresh[firsts], cells.cluster[firsts], old, new)


def nearest_label(neighbors: Ints, labels: Ints) -> Ints:
    """Each node's own label, or if that is -1, the first in its list that is not. `labels` is by slot."""
    found = labels[: len(neighbors)].copy()
    unlabelled = np.flatnonzero(found < 0)
    listed = np.append(labels, np.int32(-1))[neighbors[unlabelled]]
    found[unlabelled] = listed[np.arange(len(listed)), np.argmax(listed >= 0, axis=1)]
    return found


def steady(
    cells: Cells, earlier: Answer, distinctness: Floats, levels: Ints, fixed_count: bool, least_size: float
) -> Steadied:
    """`distinctness` and `levels` are the fresh answer's. With `fixed_count`, only borders are held."""
    weights, n_fresh = cells.old_weight + cells.new_weight, len(distinctness)
    targets = _targets(cells, earlier, distinctness, fixed_count)
    while (too_small := (np.bincount(targets, weights) < least_size)[targets]).any():
        # It gets back what the fresh answer gave it, or else gives up what it holds.
        settled = np.where(too_small | np.isin(cells.cluster, targets[too_small]), cells.cluster, targets)
        if np.array_equal(settled, targets):
            break
        targets = settled
    present, clusters = np.unique(targets, return_inverse=True)
    like = heaviest(summed(clusters, cells.cluster, weights), len(present))
    finest, nested = _nest(cells, clusters, like, levels, n_fresh)
    return Steadied(clusters, finest, nested, np.append(distinctness, earlier.distinctness)[present], like)


def _targets(cells: Cells, earlier: Answer, distinctness: Floats, fixed_count: bool) -> Ints:
    """Each cell's fresh cluster, or past those, an earlier one that the fresh answer would have ended."""
    before, after = np.append(earlier.cluster_of, -1)[cells.earlier], cells.cluster
    n_old, n_fresh, is_old = len(earlier.distinctness), len(distinctness), cells.old_weight > 0
    shared = summed(before[is_old], after[is_old], cells.old_weight[is_old])
    added = np.bincount(after, cells.new_weight, n_fresh)
    arrivals = Overlaps(np.full(n_fresh, -1), np.arange(n_fresh), added)
    found = succession(Overlaps(*map(np.append, shared, arrivals)))
    went_to = heaviest(shared, n_old)
    came_from = heaviest(Overlaps(shared.after, shared.before, shared.weight), n_fresh)
    has_heir, is_heir = np.isin(np.arange(n_old), found.predecessor), found.predecessor >= 0

    # A change founds a fresh cluster that is no heir, or ends an earlier one that has none.
    inherited = np.bincount(shared.after, shared.weight, n_fresh)
    costs = np.append(inherited, np.bincount(shared.before, shared.weight, n_old))
    is_clear = np.append(distinctness, earlier.distinctness) >= CLEAR_DISTINCTNESS
    is_clear[:n_fresh] |= found.change == CHANGES.index("new")
    new_share = added / (added + inherited)
    budget = np.clip(MOVED_SHARE * inherited.sum(), MOVES_PER_NEW_ROW * added.sum(), added.sum())
    changes = ~np.append(is_heir, has_heir)
    made = _afford(changes, is_clear | fixed_count, costs, np.append(new_share, new_share[went_to]), budget)
    founded, ended = made[:n_fresh], made[n_fresh:]
    founded[went_to[ended]] |= ~is_heir[went_to[ended]]
    ended |= ~has_heir & founded[went_to]

    homes = np.where(ended, went_to, n_fresh + np.arange(n_old))
    homes[found.predecessor[is_heir]] = np.flatnonzero(is_heir)
    is_free = np.append(ended, True)[before]
    moves = founded[after] | (is_free & is_heir[after])

    # What is left of the budget moves borders, the longest shifts first.
    borders = has_heir[shared.before] & is_heir[shared.after] & (homes[shared.before] != shared.after)
    budget -= cells.old_weight[moves & (np.append(np.where(has_heir, homes, -1), -1)[before] != after)].sum()
    shifted = _afford(borders, np.zeros_like(borders), shared.weight, shared.weight, budget)
    moves |= np.isin(cell_keys(before, after), cell_keys(shared.before, shared.after)[shifted])
    return np.where(moves, after, homes[np.where(before < 0, came_from[after], before)])


def _afford(changes: Bools, is_clear: Bools, costs: Floats, merits: Floats, budget: float) -> Bools:
    """The clear changes, and then the others by merit, while the budget lasts."""
    made, doubtful = changes & is_clear, np.flatnonzero(changes & ~is_clear)
    budget -= costs[made].sum()
    for change in doubtful[np.argsort(-merits[doubtful].astype(np.float32), kind="stable")]:
        if costs[change] <= budget:
            made[change], budget = True, budget - costs[change]
    return made


def _nest(cells: Cells, clusters: Ints, like: Ints, levels: Ints, n_fresh: int) -> tuple[Ints, Ints]:
    """The fresh levels, bent around the clusters: each cell's finest group, and each group's levels.

    A fresh group goes to the cluster that holds most of it. What other clusters hold of it would be a
    sliver, so it joins the group there that has most of its earlier one.
    """
    weights = cells.old_weight + cells.new_weight
    is_home = heaviest(summed(cells.fresh, clusters, weights), len(levels))[cells.fresh] == clusters
    fellows = np.unique(cell_keys(cells.earlier, clusters), return_inverse=True)[1]

    def usual_group(owners: Ints, among: Bools) -> Ints:
        return heaviest(summed(owners[among], cells.fresh[among], weights[among]), owners.max() + 1)[owners]

    groups = np.where(is_home, cells.fresh, -1)
    for owners, among in ((fellows, is_home), (clusters, is_home), (clusters, weights > 0)):
        groups = np.where(groups < 0, usual_group(owners, among), groups)
    _, firsts, finest = np.unique(cell_keys(clusters, groups), return_index=True, return_inverse=True)
    group_in = heaviest(summed(cells.cluster, cells.fresh, weights), n_fresh)
    broader, finer = [], []
    for level in levels.T:
        if (count := len(np.unique(level[cells.fresh]))) < n_fresh:
            broader.append(level[group_in[like[clusters[firsts]]]])
        elif count > n_fresh:
            finer.append(cell_keys(clusters[firsts], level[groups[firsts]]))
    nested = [np.unique(level, return_inverse=True)[1] for level in (*broader, clusters[firsts], *finer)]
    return finest, np.column_stack(nested)
