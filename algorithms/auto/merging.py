"""Groups merge unless their boundary is much weaker than their insides: see docs/default-method.md.

A table of groups and a table of boundaries, with the columns below, are all that a round of merging needs.
"""

import math
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.auto.basins import (
    TALLY_AFFINITY,
    TALLY_LEVEL,
    TALLY_LINKS,
    TALLY_ROWS,
    UNIT,
    order_by,
)
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.neighbors.lists import shorten_paths

# A boundary's links, in nodes' worth; its flux, which is affinity over squared spacing; flux times level;
# and the flux and the number of the strongest boundary that went into it.
LINKS, FLUX, FLUX_LEVEL, CONTACT_FLUX, CONTACT = range(5)
# A group's width is the links and the flux of a cut through it. Its volume is the affinity of all its
# links, and its mass their flux. Its levels are summed by node and by mass.
WIDTH_LINKS, WIDTH, NODES, ROWS, VOLUME, MASS, NODE_LEVEL, MASS_LEVEL = range(8)
PEAK_DENSITY, PEAK_NODE, PEAK_ROW, GROUP_COLUMNS = range(8, 12)
# What a neighbour must know of a group.
NECK_TOP, VALLEY_TOP, LOG_VOLUME, PULL, TIE_BREAK = range(5)

ORDERLY_ROUNDS = 60  # Past these, merges stop waiting for weaker boundaries, which bounds the work.


class Rule(NamedTuple):
    """The constants of the test. docs/default-method.md gives the reason for each."""

    flux_power: float = 2.0
    basin_width: float = 0.15
    neck_margin: float = -0.9
    flat_margin: float = 2.2
    valley_scale: float = 6.0
    valley_margin: float = 0.4
    lift: float = 1.0
    chance: float = 2.1
    few_rows: float = 3.5
    crowding: float = 1 / 3


RULE = Rule()


def open_tallies(pairs: Ints, tallies: Ints, first: int, peaks: Arrays, k: int) -> Arrays:
    """The "groups" for the basins from `first` on, and the "ends" and "boundaries" of what leaves them."""
    homes, inside = pairs[:, 0] - first, pairs[:, 0] == pairs[:, 1]
    groups = np.zeros((len(peaks["node"]), GROUP_COLUMNS))

    def total(column: int) -> Floats:
        return np.bincount(homes, tallies[:, column], len(groups))

    affinity = total(TALLY_AFFINITY) + 1
    level = total(TALLY_LEVEL) / affinity
    flux_per_affinity = np.exp(RULE.flux_power * level) / UNIT
    own = tallies[inside]
    groups[:, WIDTH_LINKS] = RULE.basin_width * own[:, TALLY_LINKS] / k
    groups[:, WIDTH] = RULE.basin_width * (own[:, TALLY_AFFINITY] + 1) * flux_per_affinity
    groups[:, NODES], groups[:, ROWS] = np.maximum(total(TALLY_LINKS) / k, 1), own[:, TALLY_ROWS]
    groups[:, VOLUME], groups[:, MASS] = affinity / UNIT, affinity * flux_per_affinity
    groups[:, NODE_LEVEL], groups[:, MASS_LEVEL] = groups[:, NODES] * level, groups[:, MASS] * level
    groups[:, PEAK_DENSITY], groups[:, PEAK_NODE] = peaks["density"], peaks["node"]
    groups[:, PEAK_ROW] = peaks["row"]

    outside = ~inside
    boundaries = np.empty((np.count_nonzero(outside), 3))
    affinity = tallies[outside, TALLY_AFFINITY]
    level = tallies[outside, TALLY_LEVEL] / affinity
    boundaries[:, LINKS] = tallies[outside, TALLY_LINKS] / k
    boundaries[:, FLUX] = affinity * np.exp(RULE.flux_power * level) / UNIT
    boundaries[:, FLUX_LEVEL] = boundaries[:, FLUX] * level
    return {"groups": groups, "ends": pairs[outside], "boundaries": boundaries}


def chance(groups: Floats, n_nodes: int, dimension: float) -> Floats:
    """The depth that sampling alone gives the worst of the cuts through each group."""
    links = groups[:, WIDTH_LINKS] + 0.5
    trials = np.log(float(n_nodes) ** 2 / (groups[:, NODES] * links))
    return RULE.chance / dimension**2.5 * trials / np.sqrt(links)


def _valley_scale(dimension: float) -> float:
    return RULE.valley_scale * math.sqrt(dimension)


def profile(groups: Floats, n_nodes: int, dimension: float) -> Floats:
    """Per group, the log flux and the scaled level that a boundary must stay under to set it apart."""
    profiles = np.empty((len(groups), TIE_BREAK + 1))
    # The product of two pulls is the links between those groups if all rows were linked at random.
    pull = profiles[:, PULL] = groups[:, NODES] / math.sqrt(n_nodes)
    doubt = RULE.flat_margin / dimension + chance(groups, n_nodes, dimension)
    doubt += np.log(np.maximum(RULE.few_rows / pull, 1))
    profiles[:, NECK_TOP] = np.log(groups[:, WIDTH]) - RULE.neck_margin - doubt
    level = groups[:, MASS_LEVEL] / groups[:, MASS]
    profiles[:, VALLEY_TOP] = _valley_scale(dimension) * level - RULE.valley_margin - doubt
    profiles[:, LOG_VOLUME], profiles[:, TIE_BREAK] = np.log(groups[:, VOLUME]), groups[:, PEAK_ROW]
    return profiles


class Choices(NamedTuple):
    """For each group that has a boundary to cross: the one that it would cross first."""

    group: Ints
    boundary: Ints
    other: Ints
    cost: Floats
    depth: Floats
    is_smaller: Ints  # Only the smaller side moves, so no scrap between two clusters can bridge them.


def choose(ends: Ints, boundaries: Floats, profiles: Floats, dimension: float, limit: float) -> Choices:
    """Among boundaries no deeper than `limit`, the best linked; with no limit, the shallowest."""
    chosen, scores = np.full((3, len(profiles)), -1), np.full((2, len(profiles)), np.inf)
    _choose(
        ends, boundaries, profiles, limit, _valley_scale(dimension), RULE.lift, RULE.crowding, chosen, scores
    )
    group = np.flatnonzero(chosen[0] >= 0)
    (boundary, other, is_smaller), (cost, depth) = chosen.take(group, axis=1), scores.take(group, axis=1)
    return Choices(group, boundary, other, cost, depth, is_smaller > 0)


@inner_kernel
def _both_sides(one: float, other: float, lift: float) -> float:
    """Their mean is less noisy than either; the cap keeps a cluster's thin outskirts from standing apart."""
    return min((one + other) / 2, min(one, other) + lift)


@kernel
def _choose(
    ends: Ints,
    boundaries: Floats,
    profiles: Floats,
    limit: float,
    valley_scale: float,
    lift: float,
    crowding: float,
    chosen: Ints,
    scores: Floats,
) -> None:
    for boundary in range(len(ends)):
        small, large = ends[boundary, 0], ends[boundary, 1]
        excess = profiles[small, LOG_VOLUME] - profiles[large, LOG_VOLUME]
        if excess > 0 or (excess == 0 and profiles[small, TIE_BREAK] < profiles[large, TIE_BREAK]):
            small, large = large, small
        log_flux = math.log(boundaries[boundary, FLUX])
        level = valley_scale * boundaries[boundary, FLUX_LEVEL] / boundaries[boundary, FLUX]
        neck = _both_sides(profiles[small, NECK_TOP], profiles[large, NECK_TOP], lift) - log_flux
        valley = _both_sides(profiles[small, VALLEY_TOP], profiles[large, VALLEY_TOP], lift) - level
        depth = max(neck, valley)
        at_random = profiles[small, PULL] * profiles[large, PULL]
        if boundaries[boundary, LINKS] > at_random:
            depth -= crowding * math.log(boundaries[boundary, LINKS] / at_random)
        if depth > limit:
            continue
        cost = depth if limit == np.inf else depth / 2 + profiles[small, LOG_VOLUME] - log_flux
        for is_smaller in range(2):
            group, other = (small, large) if is_smaller else (large, small)
            if cost < scores[0, group] or (
                cost == scores[0, group]
                and profiles[other, TIE_BREAK] < profiles[chosen[1, group], TIE_BREAK]
            ):
                chosen[0, group], chosen[1, group], chosen[2, group] = boundary, other, is_smaller
                scores[0, group], scores[1, group] = cost, depth


def pool(groups: Floats, crossed: Floats, into: Ints, n_pools: int) -> Floats:
    """Merge groups, in order. `crossed` holds the links and flux of the boundary that each crossed.

    A pool is as wide as the widest boundary that it has swallowed, or as its members are on average.
    """
    pools = np.zeros((n_pools, groups.shape[1]))
    _pool(groups, crossed, into, np.zeros((n_pools, 2, 2)), pools)
    return pools


@kernel
def _pool(groups: Floats, crossed: Floats, into: Ints, widths: Floats, pools: Floats) -> None:
    for group in range(len(groups)):
        to = into[group]
        gain = groups[group, PEAK_DENSITY] - pools[to, PEAK_DENSITY]
        if pools[to, NODES] == 0 or gain > 0 or (gain == 0 and groups[group, PEAK_ROW] < pools[to, PEAK_ROW]):
            for column in range(PEAK_DENSITY, PEAK_ROW + 1):
                pools[to, column] = groups[group, column]
        for column in range(NODES, MASS_LEVEL + 1):
            pools[to, column] += groups[group, column]
        for column in range(2):
            widths[to, column, 0] = max(widths[to, column, 0], crossed[group, column])
            widths[to, column, 1] += groups[group, column] * groups[group, MASS]
            pools[to, column] = max(widths[to, column, 0], widths[to, column, 1] / pools[to, MASS])


@kernel
def deal_boundaries(ends: Ints, roots: Ints, owners: Ints, keepers: Ints) -> None:
    """For each boundary, the owner of one of its two roots, alike for a pair; or -1 if they are one root."""
    for boundary in range(len(ends)):
        one, other = ends[boundary, 0], ends[boundary, 1]
        # Always the lower root would swamp the first owners.
        takes_one = (roots[one] < roots[other]) == (roots[one] ^ roots[other]) & 1
        keepers[boundary] = -1 if roots[one] == roots[other] else owners[one if takes_one else other]


def contract(ends: Ints, boundaries: Floats, into: Ints, n_pools: int) -> tuple[Ints, Floats]:
    """The boundaries between pools. Those of one pair are summed in the order given."""
    ends = into[ends]
    order = order_by(np.minimum(ends[:, 0], ends[:, 1]), n_pools)
    new_ends, summed = np.empty_like(ends), np.zeros(boundaries.shape)
    count = _contract(ends, boundaries, order, np.full(n_pools, -1), new_ends, summed)
    return new_ends[:count], summed[:count]


@kernel
def _contract(
    ends: Ints, boundaries: Floats, order: Ints, entries: Ints, new_ends: Ints, summed: Floats
) -> int:
    count = 0
    for boundary in order:
        low, high = min(ends[boundary, 0], ends[boundary, 1]), max(ends[boundary, 0], ends[boundary, 1])
        if low == high:
            continue
        entry = entries[high]
        if entry < 0 or new_ends[entry, 0] != low:
            entry = entries[high] = count
            new_ends[entry, 0], new_ends[entry, 1] = low, high
            count += 1
        for column in range(CONTACT_FLUX):
            summed[entry, column] += boundaries[boundary, column]
        if boundaries.shape[1] > CONTACT and boundaries[boundary, CONTACT_FLUX] > summed[entry, CONTACT_FLUX]:
            summed[entry, CONTACT_FLUX] = boundaries[boundary, CONTACT_FLUX]
            summed[entry, CONTACT] = boundaries[boundary, CONTACT]
    return count


def merge_all(groups: Floats, ends: Ints, boundaries: Floats, n_nodes: int, dimension: float) -> Arrays:
    """Merge until one group is left: first what is not distinct, and then across the shallowest boundaries.

    Per merge: the two given groups where its sides touch most ("ends"), its "depth", its smaller "size",
    and the depth that "chance" might give it.
    """
    contacts = ends
    boundaries = np.column_stack([boundaries, boundaries[:, FLUX], np.arange(len(ends))])
    merges = [np.empty((4, 0))]
    limit, late_rounds = 0.0, 0
    while len(ends):
        choices = choose(ends, boundaries, profile(groups, n_nodes, dimension), dimension, limit)
        if not len(choices.group):
            limit = np.inf
            continue
        moves = choices.is_smaller
        late_rounds += limit == np.inf
        if 0 < late_rounds <= ORDERLY_ROUNDS:
            moves = moves & (choices.cost <= choices.cost[choices.other])
        movers, targets = choices.group[moves], choices.other[moves]
        taken = boundaries.take(choices.boundary[moves], axis=0)
        sizes = np.minimum(groups[movers, NODES], groups[targets, NODES])
        chances = chance(groups, n_nodes, dimension)
        luck = (chances[movers] + chances[targets]) / 2
        merges.append(np.array([taken[:, CONTACT], choices.depth[moves], sizes, luck]))

        roots, crossed = np.arange(len(groups)), np.zeros((len(groups), 2))
        roots[movers], crossed[movers] = targets, taken[:, :2]
        shorten_paths(roots, 0)
        into = (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]
        groups = pool(groups, crossed, into, len(groups) - len(movers))
        ends, boundaries = contract(ends, boundaries, into, len(groups))
    contact, depth, size, luck = np.concatenate(merges, axis=1)
    return {"ends": contacts[contact.astype(np.int64)], "depth": depth, "size": size, "chance": luck}
