"""Clusters that spread down the density, by the vote of each node's denser neighbours."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.neighbors.lists import Slots, distinct, node_ids
from peakscale.algorithms.peaks.picking import places_in
from peakscale.algorithms.records import Held


class Seeds(NamedTuple):
    nodes: RowIds
    clusters: Ints


class Ballots(NamedTuple, Generic[Held]):
    voters: Held  # Per node: slots among the shard's own nodes and these ghosts.
    ghosts: Held
    order: Held  # The nodes that no seed has claimed, densest first.
    cluster: Held  # Per node, before any vote.


class Voted(NamedTuple, Generic[Held]):
    cluster: Held
    changes: Held


def prepare_vote(
    lists: Slots[Array],
    mutual: Bools,
    parents: RowIds,
    density: Floats,
    rows: RowIds,
    regions: Ints,
    first_node: int,
    seeds: Seeds,
) -> Ballots[Array]:
    """`density` and `rows` are by slot. `regions` is the seed that each node's parents lead to."""
    n_own, k = mutual.shape
    neighbors = lists.neighbors[:, :k]
    ids = node_ids(np.arange(n_own + len(lists.ghosts) + 1), lists.ghosts, first_node, n_own)
    seed_of_slot = places_in(ids, seeds.nodes, -1)
    claims = np.column_stack([seed_of_slot[:n_own], np.where(mutual, seed_of_slot[neighbors], -1)])
    claim = claims[np.arange(n_own), np.argmax(claims >= 0, axis=1)]
    del claims
    voters = denser_neighbors(np.where(mutual, neighbors, -1), density, rows)
    # Only the voters' clusters need cross the borders, but a peak's parent may be beyond the graph's ghosts.
    lonely = np.flatnonzero((voters[:, 0] < 0) & (parents >= 0))
    ids = np.concatenate([ids[:-1], parents[lonely]])
    voters[lonely, 0] = np.arange(len(ids) - len(lonely), len(ids))
    slots, outside = ids - first_node, np.zeros(len(ids) + 1, np.bool_)
    outside[voters] = True
    asked = np.flatnonzero(outside[:-1] & ((slots < 0) | (slots >= n_own)))
    ghosts, places = distinct(ids[asked])
    slots[asked] = places + n_own
    order = np.lexsort((rows[:n_own], -density[:n_own]))
    return Ballots(
        voters=np.append(slots, -1).astype(np.int32)[voters],
        ghosts=ghosts,
        order=order[claim[order] < 0].astype(np.int32),
        cluster=seeds.clusters[np.where(claim < 0, regions, claim)],
    )


def denser_neighbors(neighbors: Ints, density: Floats, rows: RowIds) -> Ints:
    """Each list with only its denser entries, nearest first, padded with -1."""
    voters = np.full(neighbors.shape, -1, np.int32)
    _keep_denser(read_only(neighbors), read_only(density), read_only(rows), voters)
    return voters


@kernel
def _keep_denser(neighbors: Ints, density: Floats, rows: RowIds, voters: Ints) -> None:
    for node in range(len(neighbors)):
        count = 0
        for place in range(neighbors.shape[1]):
            other = neighbors[node, place]
            if other >= 0 and (
                density[other] > density[node]
                or (density[other] == density[node] and rows[other] < rows[node])
            ):
                voters[node, count] = other
                count += 1


def vote(voters: Ints, order: Ints, clusters: Ints) -> Voted[Array]:
    """The nodes of `order` in turn take their voters' commonest cluster; a tie goes to the nearest."""
    voted = clusters.copy()
    _vote(read_only(voters), read_only(order), voted)
    return Voted(voted[: len(voters)], np.array(np.count_nonzero(voted != clusters)))


@kernel
def _vote(voters: Ints, order: Ints, clusters: Ints) -> None:
    for node in order:
        count = most = 0
        while count < voters.shape[1] and voters[node, count] >= 0:
            count += 1
        for place in range(count):
            if most >= count - place:
                break
            cluster, votes = clusters[voters[node, place]], 0
            for later in range(place, count):
                votes += clusters[voters[node, later]] == cluster
            if votes > most:
                most, clusters[node] = votes, cluster
