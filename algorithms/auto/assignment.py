"""How each node stands to its cluster, judged from its list. Lists name slots, and end at the first -1."""

import math
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.geometry.dimension import LEAST_DISTANCE
from peakscale.algorithms.geometry.quartiles import Bins, count_bins, pooled, quartiles
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.records import Held, take_rows

VOTE_PLACE = 7  # Votes fade beyond the middle of a list.
NOISE_SPACING = 1.7  # Noise has at least this many times the median spacing, of its cluster and of all rows.
# A cluster's tail is the drop from its median level to its lower quartile. An even cluster has this one,
EVEN_TAIL = 0.13
LONGEST_TAIL = 0.5  # and no Gaussian has more than this: such a cluster holds background.
TAIL_REACH = 8


class Rating(NamedTuple, Generic[Held]):
    strength: Held
    is_noise: Held


class CenterOffers(NamedTuple):
    node: RowIds
    delta: Floats
    row: RowIds


def reassign(lists: Ints, distances: Floats, uphill: RowIds, leaves: Ints, cluster_of: Ints, k: int) -> Ints:
    """Each node's leaf, after those that are linked most to another cluster have joined its nearest leaf.

    `leaves` is by slot. Peaks stay, so that no leaf empties.
    """
    voted = leaves[: len(uphill)].copy()
    _reassign(lists, distances, uphill, leaves, cluster_of[leaves], np.empty(k), voted)
    return voted


def voted_places(distances: Floats, clusters: Ints) -> Ints:
    """For nodes that have no cluster yet: the place in each list of the nearest of its most linked one."""
    count, k = clusters.shape
    entries = np.arange(count * k, dtype=np.int32).reshape(count, k)
    lists, leaves = np.where(distances < np.inf, entries + count, -1), np.append(entries[:, 0], entries)
    return reassign(lists, distances, np.zeros(count, np.int32), leaves, clusters.ravel(), k) % k


@kernel
def _reassign(
    lists: Ints, distances: Floats, uphill: RowIds, leaves: Ints, labels: Ints, votes: Floats, voted: Ints
) -> None:
    k = len(votes)
    for node in range(len(voted)):
        others = 0
        for place in range(k):
            others += labels[lists[node, place]] != labels[node]
        if others == 0 or uphill[node] < 0:
            continue
        near, lead = distances[node, min(k - 1, VOTE_PLACE)] + LEAST_DISTANCE, 0.0
        for place in range(k):
            votes[place] = math.exp(-((distances[node, place] / near) ** 2)) if lists[node, place] >= 0 else 0
            lead += votes[place] * (labels[lists[node, place]] == labels[node])
        for place in range(k):
            other, total = lists[node, place], 0.0
            for voter in range(k):
                total += votes[voter] * (labels[lists[node, voter]] == labels[other])
            if other >= 0 and total > lead:
                lead, voted[node] = total, leaves[other]


def count_levels(labels: Ints, density: Floats, dimension: float, n_clusters: int) -> Bins:
    return count_bins(labels, density / dimension, n_clusters)


def noise_levels(bins: Bins, n_clusters: int) -> Floats:
    """Per cluster, the level under which a node is noise. A cluster with long tails gets more room."""
    own, everyone = quartiles(bins, n_clusters), pooled(bins)
    floors = np.minimum(own.median, everyone.median) - math.log(NOISE_SPACING)
    tails = own.median - own.lower
    return np.minimum(own.median - TAIL_REACH * (tails - EVEN_TAIL) * (tails <= LONGEST_TAIL), floors)


def rate_members(
    lists: Ints, labels: Ints, density: Floats, heft: Floats, fences: Floats, k: int, dimension: float
) -> Rating[Array]:
    """`labels` is by slot, and `fences` by cluster. `heft` is a node's weight over its neighbours'."""
    shares = np.empty(len(density), np.float32)
    _share_alike(lists, labels, k, shares)
    sparseness = fences[labels[: len(density)]] - (density + np.log(np.maximum(heft, 1))) / dimension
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
    # A node that was voted into another cluster stays there, so that the levels nest.
    return np.where((extra[places] == roots) & (sources[fresh] == labels), fresh, labels).astype(np.int32)
