"""Groups of nodes and the boundaries between them, and how each add up as groups merge.

Links are counted in nodes' worth. Flux is affinity over squared spacing.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.auto.basins import order_by
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.records import first_rows

AHEAD = 16  # Rows that are visited out of order are fetched this many turns early.


class Groups(NamedTuple):
    width_links: Floats  # The links of a cut through it.
    width: Floats  # The flux of that cut.
    nodes: Floats
    rows: Floats
    volume: Floats  # The affinity of all its links.
    mass: Floats  # Their flux.
    mass_level: Floats  # Its levels, summed by mass.
    peak_density: Floats
    peak_node: RowIds
    peak_row: RowIds


class Boundaries(NamedTuple):
    ends: Ints  # The groups on its two sides.
    links: Floats
    flux: Floats
    flux_level: Floats  # Flux times level.


class Contacts(NamedTuple):
    """Per boundary, the strongest of those that went into it."""

    flux: Floats
    number: Ints


class Crossed(NamedTuple):
    """Per group, the boundary that it crossed to join another; zeros if it stayed."""

    links: Floats
    flux: Floats


def blank_groups(count: int) -> Groups:
    is_id = (name in ("peak_node", "peak_row") for name in Groups._fields)
    return Groups._make(np.zeros(count, np.int64 if whole else np.float64) for whole in is_id)


def crossed_by(movers: Ints, crossed: Crossed, n_groups: int) -> Crossed:
    """What the movers crossed, with a row for every group."""
    everyone = Crossed(np.zeros(n_groups), np.zeros(n_groups))
    everyone.links[movers], everyone.flux[movers] = crossed
    return everyone


def pool(groups: Groups, crossed: Crossed, into: Ints, n_pools: int) -> Groups:
    """Merge groups, in order. A pool that none joins is zeros.

    A pool is as wide as the widest boundary that it has swallowed, or as its members are on average.
    """
    pools, widest = blank_groups(n_pools), Crossed(np.zeros(n_pools), np.zeros(n_pools))
    _pool(groups, crossed, into, widest, pools)
    masses = np.where(pools.nodes > 0, pools.mass, 1)
    return pools._replace(
        width_links=np.fmax(widest.links, pools.width_links / masses),
        width=np.fmax(widest.flux, pools.width / masses),
    )


@kernel
def _pool(groups: Groups, crossed: Crossed, into: Ints, widest: Crossed, pools: Groups) -> None:
    """The pools' widths are left as sums by mass."""
    for group in range(len(into)):
        to = into[group]
        gain = groups.peak_density[group] - pools.peak_density[to]
        if pools.nodes[to] == 0 or gain > 0 or (gain == 0 and groups.peak_row[group] < pools.peak_row[to]):
            pools.peak_density[to] = groups.peak_density[group]
            pools.peak_node[to] = groups.peak_node[group]
            pools.peak_row[to] = groups.peak_row[group]
        pools.nodes[to] += groups.nodes[group]
        pools.rows[to] += groups.rows[group]
        pools.volume[to] += groups.volume[group]
        pools.mass[to] += groups.mass[group]
        pools.mass_level[to] += groups.mass_level[group]
        pools.width_links[to] += groups.width_links[group] * groups.mass[group]
        pools.width[to] += groups.width[group] * groups.mass[group]
        widest.links[to] = max(widest.links[to], crossed.links[group])
        widest.flux[to] = max(widest.flux[to], crossed.flux[group])


def contract(boundaries: Boundaries, into: Ints | None, n_pools: int) -> Boundaries:
    """The boundaries between pools, which with no `into` are their ends. A pair's are summed in order."""
    return contract_with_contacts(boundaries, _blank_contacts(0), into, n_pools)[0]


def contract_with_contacts(
    boundaries: Boundaries, contacts: Contacts, into: Ints | None, n_pools: int
) -> tuple[Boundaries, Contacts]:
    ends = boundaries.ends if into is None else into.take(boundaries.ends)
    order = order_by(np.minimum(ends[:, 0], ends[:, 1]), n_pools)
    summed = Boundaries(np.empty_like(ends), *np.zeros((3, len(ends))))
    strongest = _blank_contacts(len(contacts.flux))
    count = _contract(
        boundaries._replace(ends=ends), contacts, order, np.full(n_pools, -1), summed, strongest
    )
    return first_rows(summed, count), first_rows(strongest, count)


def _blank_contacts(count: int) -> Contacts:
    return Contacts(np.zeros(count), np.zeros(count, np.int64))


@kernel
def _contract(
    given: Boundaries, contacts: Contacts, order: Ints, entries: Ints, summed: Boundaries, strongest: Contacts
) -> int:
    count = 0
    for turn, boundary in enumerate(order):
        ahead = order[min(turn + AHEAD, len(order) - 1)]
        lanes.prefetch(given.ends, 2 * ahead)
        lanes.prefetch(given.links, ahead)
        lanes.prefetch(given.flux, ahead)
        lanes.prefetch(given.flux_level, ahead)
        one, other = given.ends[boundary, 0], given.ends[boundary, 1]
        low, high = min(one, other), max(one, other)
        if low == high:
            continue
        entry = entries[high]
        if entry < 0 or summed.ends[entry, 0] != low:
            entry = entries[high] = count
            summed.ends[entry, 0], summed.ends[entry, 1] = low, high
            count += 1
        summed.links[entry] += given.links[boundary]
        summed.flux[entry] += given.flux[boundary]
        summed.flux_level[entry] += given.flux_level[boundary]
        if len(contacts.flux) and contacts.flux[boundary] > strongest.flux[entry]:
            strongest.flux[entry], strongest.number[entry] = (
                contacts.flux[boundary],
                contacts.number[boundary],
            )
    return count
