"""Clusters that spread down the density, by the vote of each node's denser neighbours."""

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import read_only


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


def vote(voters: Ints, order: Ints, clusters: Ints) -> dict[str, Any]:
    """The nodes of `order` in turn take their voters' commonest "cluster"; a tie goes to the nearest."""
    voted = clusters.copy()
    _vote(read_only(voters), read_only(order), voted)
    return {"cluster": voted[: len(voters)], "changes": np.count_nonzero(voted != clusters)}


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
