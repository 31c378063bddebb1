"""Groups merge unless their boundary is much weaker than their insides: see docs/default-method.md."""

import math
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.auto.basins import BasinPeaks
from peakscale.algorithms.auto.groups import (
    Boundaries,
    Contacts,
    Crossed,
    Groups,
    contract_with_contacts,
    crossed_by,
    pool,
)
from peakscale.algorithms.auto.tallies import UNIT, Tallies
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.neighbors.lists import shorten_paths
from peakscale.algorithms.records import concatenated, take_rows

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


class Profiles(NamedTuple):
    """What a neighbour must know of a group."""

    neck_top: Floats  # The log flux that a boundary must stay under to set it apart.
    valley_top: Floats  # The same for the scaled level.
    log_volume: Floats
    pull: Floats  # The product of two is the links between those groups if all rows were linked at random.
    tie_break: RowIds


class Merges(NamedTuple):
    ends: Ints  # The two given groups where its sides touch most.
    depth: Floats
    size: Floats  # Of the smaller side.
    chance: Floats  # The depth that chance might give it.


def open_tallies(tallies: Tallies, first: int, peaks: BasinPeaks[Array], k: int) -> tuple[Groups, Boundaries]:
    """The groups for the basins from `first` on, and the boundaries of what leaves them."""
    homes, inside = tallies.pairs[:, 0] - first, tallies.pairs[:, 0] == tallies.pairs[:, 1]

    def total(values: Ints) -> Floats:
        return np.bincount(homes, values, len(peaks.node))

    affinity = total(tallies.affinity) + 1
    level = total(tallies.level) / affinity
    flux_per_affinity = np.exp(RULE.flux_power * level) / UNIT
    own = take_rows(tallies, np.flatnonzero(inside))
    nodes, mass = np.maximum(total(tallies.links) / k, 1), affinity * flux_per_affinity
    groups = Groups(
        width_links=RULE.basin_width * own.links / k,
        width=RULE.basin_width * (own.affinity + 1) * flux_per_affinity,
        nodes=nodes,
        rows=own.rows,
        volume=affinity / UNIT,
        mass=mass,
        mass_level=mass * level,
        peak_density=peaks.density,
        peak_node=peaks.node,
        peak_row=peaks.row,
    )

    outside = ~inside
    affinity = tallies.affinity[outside]
    level = tallies.level[outside] / affinity
    flux = affinity * np.exp(RULE.flux_power * level) / UNIT
    return groups, Boundaries(
        tallies.pairs.compress(outside, axis=0), tallies.links[outside] / k, flux, flux * level
    )


def chance(groups: Groups, n_nodes: int, dimension: float) -> Floats:
    """The depth that sampling alone gives the worst of the cuts through each group."""
    links = groups.width_links + 0.5
    trials = np.log(float(n_nodes) ** 2 / (groups.nodes * links))
    return RULE.chance / dimension**2.5 * trials / np.sqrt(links)


def few_rows_penalty(nodes: Floats, n_nodes: float) -> Floats:
    return np.log(np.maximum(RULE.few_rows * math.sqrt(n_nodes) / nodes, 1))


def _valley_scale(dimension: float) -> float:
    return RULE.valley_scale * math.sqrt(dimension)


def profile(groups: Groups, n_nodes: int, dimension: float) -> Profiles:
    pull = groups.nodes / math.sqrt(n_nodes)
    doubt = RULE.flat_margin / dimension + chance(groups, n_nodes, dimension)
    doubt += few_rows_penalty(groups.nodes, n_nodes)
    level = groups.mass_level / groups.mass
    return Profiles(
        neck_top=np.log(groups.width) - RULE.neck_margin - doubt,
        valley_top=_valley_scale(dimension) * level - RULE.valley_margin - doubt,
        log_volume=np.log(groups.volume),
        pull=pull,
        tie_break=groups.peak_row.copy(),
    )


class Choices(NamedTuple):
    """For each group that has a boundary to cross: the one that it would cross first."""

    group: Ints
    boundary: Ints
    other: Ints
    cost: Floats
    depth: Floats
    is_smaller: Bools  # Only the smaller side moves, so no scrap between two clusters can bridge them.


def choose(boundaries: Boundaries, profiles: Profiles, dimension: float, limit: float) -> Choices:
    """Among boundaries no deeper than `limit`, the best linked; with no limit, the shallowest."""
    count = len(profiles.pull)
    (boundary, other), (cost, depth) = np.full((2, count), -1), np.full((2, count), np.inf)
    choices = Choices(np.arange(count), boundary, other, cost, depth, np.zeros(count, bool))
    _choose(boundaries, profiles, limit, _valley_scale(dimension), RULE.lift, RULE.crowding, choices)
    return take_rows(choices, np.flatnonzero(choices.boundary >= 0))


@inner_kernel
def _both_sides(one: float, other: float, lift: float) -> float:
    """Their mean is less noisy than either; the cap keeps a cluster's thin outskirts from standing apart."""
    return min((one + other) / 2, min(one, other) + lift)


@kernel
def _choose(
    boundaries: Boundaries,
    profiles: Profiles,
    limit: float,
    valley_scale: float,
    lift: float,
    crowding: float,
    choices: Choices,
) -> None:
    for boundary in range(len(boundaries.ends)):
        small, large = boundaries.ends[boundary, 0], boundaries.ends[boundary, 1]
        excess = profiles.log_volume[small] - profiles.log_volume[large]
        if excess > 0 or (excess == 0 and profiles.tie_break[small] < profiles.tie_break[large]):
            small, large = large, small
        log_flux = math.log(boundaries.flux[boundary])
        level = valley_scale * boundaries.flux_level[boundary] / boundaries.flux[boundary]
        neck = _both_sides(profiles.neck_top[small], profiles.neck_top[large], lift) - log_flux
        valley = _both_sides(profiles.valley_top[small], profiles.valley_top[large], lift) - level
        depth = max(neck, valley)
        at_random = profiles.pull[small] * profiles.pull[large]
        if boundaries.links[boundary] > at_random:
            depth -= crowding * math.log(boundaries.links[boundary] / at_random)
        if depth > limit:
            continue
        cost = depth if limit == np.inf else depth / 2 + profiles.log_volume[small] - log_flux
        for is_smaller in range(2):
            group, other = (small, large) if is_smaller else (large, small)
            if cost < choices.cost[group] or (
                cost == choices.cost[group]
                and profiles.tie_break[other] < profiles.tie_break[choices.other[group]]
            ):
                choices.boundary[group], choices.other[group] = boundary, other
                choices.cost[group], choices.depth[group] = cost, depth
                choices.is_smaller[group] = is_smaller


def merge_all(groups: Groups, boundaries: Boundaries, n_nodes: int, dimension: float) -> Merges:
    """Merge until one group is left: first what is not distinct, then across the shallowest boundaries."""
    given_ends, contacts = boundaries.ends, Contacts(boundaries.flux, np.arange(len(boundaries.ends)))
    merges = [Merges(given_ends[:0], *np.empty((3, 0)))]
    limit, late_rounds = 0.0, 0
    while len(boundaries.ends):
        choices = choose(boundaries, profile(groups, n_nodes, dimension), dimension, limit)
        if not len(choices.group):
            limit = np.inf
            continue
        moves = choices.is_smaller
        late_rounds += limit == np.inf
        if 0 < late_rounds <= ORDERLY_ROUNDS:
            moves = moves & (choices.cost <= choices.cost[choices.other])
        movers, targets, taken = choices.group[moves], choices.other[moves], choices.boundary[moves]
        sizes = np.minimum(groups.nodes[movers], groups.nodes[targets])
        chances = chance(groups, n_nodes, dimension)
        luck = (chances[movers] + chances[targets]) / 2
        merges.append(Merges(given_ends[contacts.number[taken]], choices.depth[moves], sizes, luck))

        roots = np.arange(len(groups.nodes))
        roots[movers] = targets
        shorten_paths(roots, 0)
        into = (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]
        crossed = crossed_by(movers, Crossed(boundaries.links[taken], boundaries.flux[taken]), len(roots))
        groups = pool(groups, crossed, into, len(roots) - len(movers))
        boundaries, contacts = contract_with_contacts(boundaries, contacts, into, len(groups.nodes))
    return concatenated(merges)
