"""Densities from neighbour lists. Values of nodes are indexed like the lists: own nodes first."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.kernel import kernel, vector_kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.peaks.pair_sums import self_tuned
from peakscale.algorithms.records import Held

SHORTEST = 1e-30  # Distinct rows can be nearer than a float32 can say.
NEIGHBORS_PER_DIMENSION = 7
NEIGHBORS_PER_LOG_ROWS = 1.75  # The widest chance gap in a cluster grows with the log of its rows.


class Sharing(NamedTuple, Generic[Held]):
    """Per edge."""

    shared: Held  # How many rows the `neighborhoods` of its ends have in common.
    mutual: Held


def suited_neighbors(dimension: float, n_nodes: int, most: int) -> int:
    """Enough to surround a row and to span chance gaps, and no more: longer lists reach other clusters."""
    enough = max(NEIGHBORS_PER_DIMENSION * dimension, NEIGHBORS_PER_LOG_ROWS * np.log(n_nodes))
    return int(np.clip(round(min(enough, n_nodes**0.5)), 5, most))


def knn_density(neighbors: Ints, distances: Floats, weights: Floats, k: int, dimension: float) -> Floats:
    """One over the mean distance to the k nearest. Repeats pack rows closer, by their dimension-th root."""
    radii, masses = np.empty((2, len(neighbors)))
    _radii_and_masses(read_only(neighbors), read_only(distances), read_only(weights), k, radii, masses)
    return np.maximum(masses, SHORTEST) ** (1 / dimension) / np.maximum(radii, SHORTEST)


@kernel
def _radii_and_masses(
    neighbors: Ints, distances: Floats, weights: Floats, k: int, radii: Floats, masses: Floats
) -> None:
    for node in range(len(neighbors)):
        length = weight = count = 0.0
        for place in range(k):
            if neighbors[node, place] >= 0:
                length += distances[node, place]
                weight += weights[neighbors[node, place]]
                count += 1
        radii[node] = length / count if count else 1.0
        masses[node] = (weights[node] + weight / count) / 2 if count else weights[node]


def local_scales(distances: Floats, neighbor: int) -> Floats:
    """The distance to that neighbour, or to the last of a shorter list."""
    nearest = distances[:, :neighbor]
    return np.where(np.isinf(nearest), 0, nearest).max(axis=1).astype(np.float64)


def tuned_distances(neighbors: Ints, distances: Floats, scales: Floats, k: int) -> Floats:
    own = scales[: len(neighbors)]
    tuned = np.empty((len(own), k), np.float32)
    for place in range(k):
        tuned[:, place] = self_tuned(distances[:, place], own * scales[neighbors[:, place]])
    return tuned


def neighborhoods(neighbors: Ints, rows: RowIds, k: int) -> Ints:
    """Each node and its k nearest, named by the low half of their rows: half the bytes cross the borders.

    A short list repeats the node itself.
    """
    names = rows.astype(np.uint32)
    own = names[: len(neighbors), None]
    return np.hstack([own, np.where(neighbors[:, :k] < 0, own, names[neighbors[:, :k]])])


def share_neighbors(neighbors: Ints, members: Ints) -> Sharing[Array]:
    shape = (len(neighbors), members.shape[1] - 1)
    shared, mutual = np.zeros(shape, np.int16), np.zeros(shape, np.bool_)
    _share(read_only(neighbors), read_only(members), shared, mutual)
    return Sharing(shared, mutual)


@vector_kernel
def _share(neighbors: Ints, members: Ints, shared: Ints, mutual: Bools) -> None:
    k = shared.shape[1]
    names, hits = np.empty(k * (k + 1), np.uint32), np.empty(k * (k + 1), np.uint32)
    for node in range(len(neighbors)):
        # The neighbours' neighbourhoods end to end make one long loop, which vectorises.
        count = 0
        while count < k and neighbors[node, count] >= 0:
            other = neighbors[node, count]
            for place in range(k + 1):
                names[count * (k + 1) + place] = members[other, place]
            count += 1
        hits[:] = 0
        for place in range(count + 1):
            name = members[node, place]
            for entry in range(len(names)):
                hits[entry] |= names[entry] == name
        for edge in range(count):
            first = edge * (k + 1)
            total, found = 1, False
            for entry in range(first + 1, first + k + 1):
                total += hits[entry] != 0 and names[entry] != names[first]
                found |= names[entry] == members[node, 0]
            shared[node, edge], mutual[node, edge] = total, found


def shared_neighbor_density(shared: Ints, knn: Floats) -> Floats:
    """The similarities exp(shared / (k + 1)) to the neighbours over the distances to them, each summed."""
    k = shared.shape[1]
    similarities = np.append(0, np.exp(np.arange(1, k + 2) / (k + 1)))
    total = np.zeros(len(shared))
    for column in shared.T:
        total += similarities[column]
    return knn * np.maximum(total, 1) / np.maximum(np.count_nonzero(shared, axis=1), 1)
