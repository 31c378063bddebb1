"""The links from one basin to another, or to itself, summed as integers so that their order cannot matter."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Bools, Floats, Ints
from peakscale.algorithms.auto.basins import NO_AFFINITY, Bridges, order_by
from peakscale.algorithms.geometry.dimension import LEAST_DISTANCE
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import distinct
from peakscale.algorithms.records import Held, concatenated, first_rows

UNIT = 2.0**30  # An affinity of 1, as an integer.
LEAST_AFFINITY = 64  # No link weighs nothing, and its level survives rounding.


class Tallies(NamedTuple):
    pairs: Ints  # The basin that the links leave, and the one that they reach.
    links: Ints
    affinity: Ints
    level: Ints  # Weighted by affinity.
    rows: Floats  # The weight of the basin, in its tally with itself.


class OwnLinks(NamedTuple, Generic[Held]):
    """Per node of a shard."""

    lists: Held
    affinities: Held
    weights: Held


class LinkEnds(NamedTuple, Generic[Held]):
    """Per slot of a shard."""

    density: Held
    basins: Held


def tally_strays(own: OwnLinks[Array], ends: LinkEnds[Array], dimension: float, home: range) -> Tallies:
    """Over the nodes whose basins are not among the shard's own, `home`."""
    ids, places = distinct(ends.basins)
    strays = np.flatnonzero(~_is_home(own, ends, home))
    tallies = tally_links(own, ends.density / dimension, places, len(ids), strays)
    return tallies._replace(pairs=ids[tallies.pairs])


def tally_home(
    own: OwnLinks[Array],
    ends: LinkEnds[Array],
    dimension: float,
    home: range,
    strays: Tallies,
    bridges: Bridges[Array],
) -> tuple[Ints, Tallies]:
    """The tallies of the shard's own basins, given other shards' `strays` and bridges that lead to basins.

    Their pairs are places among the ids that come first.
    """
    bridged = np.column_stack([np.arange(home.start, home.stop), bridges.to])
    others = concatenated([strays, _bridge_tallies(bridged, bridges.gap)])
    del strays
    named, places = distinct(np.append(ends.basins, others.pairs))
    others = others._replace(pairs=places[len(ends.basins) :].reshape(-1, 2))
    nodes = np.flatnonzero(_is_home(own, ends, home))
    tallies = tally_links(
        own, ends.density / dimension, places[: len(ends.basins)], len(named), nodes, others
    )
    del others
    return named, sum_tallies(tallies, len(named))


def _is_home(own: OwnLinks[Array], ends: LinkEnds[Array], home: range) -> Bools:
    basins = ends.basins[: len(own.lists)]
    return (basins >= home.start) & (basins < home.stop)


def _blank_tallies(count: int) -> Tallies:
    """Untouched pages cost nothing."""
    links, affinity, level = np.zeros((3, count), np.int64)
    return Tallies(np.empty((count, 2), np.int32), links, affinity, level, np.zeros(count))


def _bridge_tallies(pairs: Ints, gaps: Floats) -> Tallies:
    """The weakest of links, across each gap: it decides nothing unless no list crosses there."""
    tallies = _blank_tallies(len(gaps))._replace(pairs=pairs)
    tallies.affinity[:] = LEAST_AFFINITY
    tallies.level[:] = -LEAST_AFFINITY * np.log(gaps.astype(np.float64) + LEAST_DISTANCE)
    return tallies


def tally_links(
    own: OwnLinks[Array],
    levels: Floats,
    basins: Ints,
    n_basins: int,
    nodes: Ints,
    more: Tallies | None = None,
) -> Tallies:
    """Over `nodes`, and followed by `more`. `levels` and `basins` are by slot."""
    more = more or _blank_tallies(0)
    tallies = _blank_tallies(len(nodes) * (own.affinities.shape[1] + 1) + len(more.pairs))
    order = nodes[order_by(basins[nodes], n_basins)]
    count = _tally_links(own, levels, basins, order, np.full(n_basins, -1), tallies)
    for field, values in zip(tallies, more, strict=True):
        field[count : count + len(values)] = values
    return first_rows(tallies, count + len(more.pairs))


@kernel
def _tally_links(
    own: OwnLinks[Array], levels: Floats, basins: Ints, order: Ints, entries: Ints, tallies: Tallies
) -> int:
    lists, affinities, weights = own
    pairs, links, affinity_sums, level_sums, rows = tallies
    count = first = 0
    for turn, node in enumerate(order):
        ahead = order[min(turn + 4, len(order) - 1)]
        lanes.prefetch(lists, ahead * lists.shape[1])
        lanes.prefetch(lists, ahead * lists.shape[1] + affinities.shape[1] - 1)
        lanes.prefetch(affinities, ahead * affinities.shape[1])
        lanes.prefetch(affinities, (ahead + 1) * affinities.shape[1] - 1)
        home = basins[node]
        if count == 0 or pairs[first, 0] != home:
            first = entries[home] = count
            pairs[first, 0] = pairs[first, 1] = home
            count += 1
        rows[first] += weights[node]
        for place in range(affinities.shape[1]):
            other = lists[node, place]
            if other < 0:
                break
            if affinities[node, place] < NO_AFFINITY:  # It crosses a gap, which a bridge measures better.
                links[first] += 1
                continue
            entry = entries[basins[other]]
            if entry < first:
                entry = entries[basins[other]] = count
                pairs[entry, 0], pairs[entry, 1] = home, basins[other]
                count += 1
            affinity = int(affinities[node, place] * UNIT) + LEAST_AFFINITY
            links[entry] += 1
            affinity_sums[entry] += affinity
            level_sums[entry] += int(affinity * (levels[node] + levels[other]) / 2)
    return count


def sum_tallies(tallies: Tallies, n_basins: int) -> Tallies:
    """One tally per pair, in ascending order of the basins that they leave."""
    sums, order = _blank_tallies(len(tallies.pairs)), order_by(tallies.pairs[:, 0], n_basins)
    return first_rows(sums, _sum_tallies(tallies, order, np.full(n_basins, -1), sums))


@kernel
def _sum_tallies(tallies: Tallies, order: Ints, entries: Ints, sums: Tallies) -> int:
    count = 0
    for tally in order:
        home, other = tallies.pairs[tally, 0], tallies.pairs[tally, 1]
        entry = entries[other]
        if entry < 0 or sums.pairs[entry, 0] != home:
            entry = entries[other] = count
            sums.pairs[entry, 0], sums.pairs[entry, 1] = home, other
            count += 1
        sums.links[entry] += tallies.links[tally]
        sums.affinity[entry] += tallies.affinity[tally]
        sums.level[entry] += tallies.level[tally]
        sums.rows[entry] += tallies.rows[tally]
    return count
