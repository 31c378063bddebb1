"""A shard's part in a round of merging. Groups have the ids of their basins.

The sharding does not affect a sum: groups are added in the order of their peaks, and boundaries are stored
with 32 bits to spare, so that theirs are exact unless the terms differ a billionfold.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.auto.basins import order_by
from peakscale.algorithms.auto.groups import Boundaries, Crossed, Groups, contract, crossed_by, pool
from peakscale.algorithms.auto.merging import Profiles, choose, profile
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import best_offers, distinct
from peakscale.algorithms.records import take_rows


class Borders(NamedTuple):
    """The boundaries that a shard keeps."""

    named: Ints  # Their ends are places among these groups, so that a group with many is looked up once.
    halved: Boundaries


class MoveOffers(NamedTuple):
    """Each group's best move among one shard's boundaries. It may be to stay."""

    group: Ints
    to: Ints
    cost: Floats
    tie_break: RowIds
    crossed: Crossed


class Joiners(NamedTuple):
    root: Ints
    groups: Groups
    crossed: Crossed


class Leftovers(NamedTuple):
    """What no round has merged."""

    ids: Ints
    groups: Groups
    halved: Boundaries


def halve(boundaries: Boundaries) -> Boundaries:
    """The upper half of each float64: all of its range and six digits, for the table that fills the disk."""
    ends, *sums = boundaries
    return Boundaries(ends, *map(_upper_half, sums))


def _upper_half(values: Floats) -> Ints:
    return np.right_shift(values.view(np.uint64), 32, out=np.empty(values.shape, np.uint32), casting="unsafe")


def widen(halved: Boundaries) -> Boundaries:
    ends, *sums = halved
    return Boundaries(ends, *(np.left_shift(halves, 32, dtype=np.uint64).view(np.float64) for halves in sums))


def profile_basins(groups: Groups, live: Ints, n_basins: int, n_nodes: int, dimension: float) -> Profiles:
    """A row for each of the shard's basins, of which those at `live` head these groups."""

    def spread(values: Array) -> Array:
        by_basin = np.zeros(n_basins, values.dtype)
        by_basin[live] = values
        return by_basin

    return Profiles._make(map(spread, profile(groups, n_nodes, dimension)))


def offer_moves(borders: Borders, profiles: Profiles, dimension: float, limit: float) -> MoveOffers:
    """`profiles` are those of the named groups."""
    boundaries = widen(borders.halved)
    choices = choose(boundaries, profiles, dimension, limit)
    group, taken, moves = borders.named[choices.group], choices.boundary, choices.is_smaller
    return MoveOffers(
        group,
        np.where(moves, borders.named[choices.other], group),
        choices.cost,
        profiles.tie_break[choices.other],
        Crossed(boundaries.links[taken] * moves, boundaries.flux[taken] * moves),
    )


def pick_moves(offers: MoveOffers, roots: Ints, first_basin: int) -> tuple[Ints, Crossed]:
    """Where each of the shard's basins now points, and what it crossed to get there."""
    best = best_offers(offers.group, offers.cost, offers.tie_break)
    to, movers = roots.copy(), offers.group[best] - first_basin
    to[movers] = offers.to[best]
    return to, crossed_by(movers, take_rows(offers.crossed, best), len(roots))


def pool_joiners(joiners: Joiners, first_basin: int, n_basins: int) -> Groups:
    order = np.argsort(joiners.groups.peak_row)
    into = joiners.root[order] - first_basin
    return pool(take_rows(joiners.groups, order), take_rows(joiners.crossed, order), into, n_basins)


@kernel
def deal_boundaries(ends: Ints, roots: Ints, owners: Ints, keepers: Ints) -> None:
    """For each boundary, the owner of one of its two roots, alike for a pair; or -1 if they are one root."""
    for boundary in range(len(ends)):
        one, other = ends[boundary, 0], ends[boundary, 1]
        # Always the lower root would swamp the first owners.
        takes_one = (roots[one] < roots[other]) == (roots[one] ^ roots[other]) & 1
        keeper = owners[other] + takes_one * (owners[one] - owners[other])  # No branch: it is a coin toss.
        keepers[boundary] = keeper | -np.int64(roots[one] == roots[other])


def join_borders(own: Boundaries, staying: Ints, named_roots: Ints, arrived: Boundaries) -> Borders:
    """Both are halved. The ends of the shard's own are places in `named_roots`; the others' are ids."""
    named, places = distinct(np.append(named_roots, arrived.ends))
    count, n_arrived = len(staying), len(arrived.ends)
    both = Boundaries(np.empty((count + n_arrived, 2), np.int32), *np.empty((3, count + n_arrived)))
    _widen_into(own._replace(ends=own.ends.astype(np.int32, copy=False)), staying, places, both, 0)
    ends = np.arange(len(named_roots), len(places), dtype=np.int32).reshape(-1, 2)
    _widen_into(arrived._replace(ends=ends), np.arange(n_arrived), places, both, count)
    del arrived, places, ends
    summed = contract(both, None, len(named))
    del both
    used, ends = distinct(summed.ends)
    return Borders(named[used], halve(summed._replace(ends=ends)))


@kernel
def _widen_into(halved: Boundaries, taken: Ints, places: Ints, wide: Boundaries, first: int) -> None:
    """In one pass, as these tables are the largest that a job has."""
    for turn, boundary in enumerate(taken):
        for side in range(2):
            wide.ends[first + turn, side] = places[halved.ends[boundary, side]]
        wide.links[first + turn] = lanes.reinterpret(np.int64(halved.links[boundary]) << 32, np.float64)
        wide.flux[first + turn] = lanes.reinterpret(np.int64(halved.flux[boundary]) << 32, np.float64)
        wide.flux_level[first + turn] = lanes.reinterpret(
            np.int64(halved.flux_level[boundary]) << 32, np.float64
        )


def as_leaves(left: Leftovers) -> tuple[Groups, Boundaries, Ints]:
    """All the shards' leftovers in the order of their peaks' rows, and each one's number in that order."""
    by_row = np.argsort(left.groups.peak_row)
    numbers = np.argsort(by_row)
    # The graph is connected, so its ends name every group that is left.
    summed = contract(widen(left.halved._replace(ends=distinct(left.halved.ends)[1])), numbers, len(numbers))
    order = order_by(summed.ends[:, 1], len(numbers))
    return take_rows(left.groups, by_row), take_rows(summed, order), numbers.astype(np.int32)


def number_leaves(roots: Ints, ids: Ints, numbers: Ints) -> Ints:
    return numbers[np.searchsorted(ids, roots)]
