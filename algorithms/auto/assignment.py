"""How each node stands to its cluster, judged from its list. Lists name slots, and end at the first -1."""

import math
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.auto.groups import Groups
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import distinct
from peakscale.algorithms.records import Held, take_rows

NOISE_SPACING = 2.0  # A node is noise if its spacing is this many times the usual one.


class Gains(NamedTuple):
    leaf: Ints
    rows: Floats


class Rating(NamedTuple, Generic[Held]):
    strength: Held
    is_noise: Held


class CenterOffers(NamedTuple):
    node: RowIds
    delta: Floats
    row: RowIds


def reassign(lists: Ints, affinities: Floats, uphill: RowIds, leaves: Ints, cluster_of: Ints) -> Ints:
    """Each node's leaf, after those that are linked most to another cluster have joined its nearest leaf.

    `leaves` is by slot. Peaks stay, so that no leaf empties.
    """
    voted = leaves[: len(uphill)].copy()
    _reassign(lists, affinities, uphill, leaves, cluster_of[leaves], voted)
    return voted


@kernel
def _reassign(
    lists: Ints, affinities: Floats, uphill: RowIds, leaves: Ints, labels: Ints, voted: Ints
) -> None:
    k = affinities.shape[1]
    for node in range(len(voted)):
        lead = against = 0.0
        for place in range(k):
            if labels[lists[node, place]] == labels[node]:
                lead += affinities[node, place]
            else:
                against += affinities[node, place]
        if against <= lead or uphill[node] < 0:
            continue
        for place in range(k):
            other, votes = lists[node, place], 0.0
            for voter in range(k):
                if labels[lists[node, voter]] == labels[other]:
                    votes += affinities[node, voter]
            if other >= 0 and votes > lead:
                lead, voted[node] = votes, leaves[other]


def moved_rows(before: Ints, after: Ints, counts: Ints) -> Gains:
    """Each leaf that nodes left or joined, and its gain in rows."""
    moved = np.flatnonzero(before != after)
    leaves, places = distinct(np.append(before[moved], after[moved]))
    return Gains(leaves, np.bincount(places, np.append(-counts[moved], counts[moved])).astype(float))


def with_gains(leaves: Groups, gains: Gains) -> Groups:
    return leaves._replace(rows=leaves.rows + np.bincount(gains.leaf, gains.rows, len(leaves.rows)))


def rate_members(
    lists: Ints, labels: Ints, density: Floats, levels: Floats, k: int, dimension: float
) -> Rating[Array]:
    """`labels` is by slot, and `levels` by cluster."""
    shares = np.empty(len(density), np.float32)
    _share_alike(lists, labels, k, shares)
    sparseness = levels[labels[: len(density)]] - density / dimension - math.log(NOISE_SPACING)
    strength = shares**2 * (1 - np.tanh(1.5 * sparseness.astype(np.float32))) / 2
    return Rating(strength, sparseness > 0)


@kernel
def _share_alike(lists: Ints, labels: Ints, k: int, shares: Floats) -> None:
    """The share of each node and its neighbours that have its label. `labels` is by slot."""
    for node in range(len(shares)):
        alike = 1
        for place in range(k):
            other = lists[node, place]
            alike += other < 0 or labels[other] == labels[node]
        shares[node] = alike / (k + 1)


def offer_centers(delta: Floats, rows: RowIds, first_node: int, centers: RowIds, wanted: int) -> CenterOffers:
    """The shard's best nodes that are not yet centres."""
    free = np.flatnonzero(~np.isin(np.arange(len(rows)) + first_node, centers))
    return farthest_first(CenterOffers(free + first_node, delta[free], rows[free]), wanted)


def farthest_first(offers: CenterOffers, wanted: int) -> CenterOffers:
    return take_rows(offers, np.lexsort((offers.row, -offers.delta))[:wanted])


def relabel(labels: Ints, roots: RowIds, extra: RowIds, sources: Ints) -> Ints:
    """Nodes whose roots are `extra` centres join those. `sources` is the cluster that each came from."""
    places = np.minimum(np.searchsorted(extra, roots), len(extra) - 1)
    fresh = places + len(sources) - len(extra)
    # A node that was voted into another cluster stays there, so that the counts nest.
    return np.where((extra[places] == roots) & (sources[fresh] == labels), fresh, labels).astype(np.int32)
