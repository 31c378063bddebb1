"""The density at each cluster's border, below which its nodes are its halo."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.peaks.pair_sums import (
    Tagged,
    tagged,
    weight_within,
)
from peakscale.algorithms.records import Held

LEVEL_STEPS = 1024  # Levels are whole steps of log density, so that their sums are exact in any order.
WITHIN_ROUNDING = 1 - 1e-6  # The lists' distances are float32.


class BorderLevels(NamedTuple):
    """Per cluster that has border nodes in a shard: their count, and their summed level."""

    cluster: Ints
    size: Ints
    level: Floats


class BorderDensities(NamedTuple):
    cluster: Ints
    density: Floats


class Rating(NamedTuple, Generic[Held]):
    strength: Held
    is_noise: Held


def border_nodes(neighbors: Ints, distances: Floats, clusters: Ints, k: int, radius: float) -> Ints:
    """The nodes that have another cluster's among their k nearest, nearer than `radius`."""
    on_border = np.zeros(len(neighbors), np.bool_)
    _mark_borders(read_only(neighbors), read_only(distances), read_only(clusters), k, radius, on_border)
    return np.flatnonzero(on_border)


@kernel
def _mark_borders(
    neighbors: Ints, distances: Floats, clusters: Ints, k: int, radius: float, on_border: Bools
) -> None:
    for node in range(len(neighbors)):
        for place in range(k):
            if distances[node, place] < radius and clusters[neighbors[node, place]] != clusters[node]:
                on_border[node] = True


def border_levels(
    neighbors: Ints, distances: Floats, clusters: Ints, density: Floats, k: int
) -> BorderLevels:
    nodes = border_nodes(neighbors, distances, clusters, k, np.inf)
    present, places, sizes = np.unique(clusters[nodes], return_inverse=True, return_counts=True)
    return BorderLevels(present, sizes, np.bincount(places, np.rint(np.log(density[nodes]) * LEVEL_STEPS)))


def mean_densities(found: BorderLevels, count: int) -> Floats:
    """Per cluster, the geometric mean over its border; 0 if it has none."""
    sizes, levels = (np.bincount(found.cluster, sums, count) for sums in (found.size, found.level))
    rounded_down = levels / np.maximum(sizes, 1) - 0.5  # A lone border node is not below itself.
    return np.exp(rounded_down / LEVEL_STEPS) * (sizes > 0)


def listed_borders(
    neighbors: Ints, distances: Floats, clusters: Ints, density: Floats, k: int, dc: float
) -> BorderDensities:
    nodes = border_nodes(neighbors, distances, clusters, k, dc * WITHIN_ROUNDING)
    return _densest(clusters[nodes], density[nodes])


def wider_borders(
    points: Floats,
    clusters: Ints,
    density: Floats,
    sources: Tagged,
    weights: Floats,
    dc: float,
    known: Floats,
) -> BorderDensities:
    """Those above the `known` ones. The sources are tagged with their clusters."""
    nodes = np.flatnonzero(density > known[clusters])
    nodes = nodes[weight_within(tagged(points, clusters).take(nodes), sources, weights, dc) > 0]
    return _densest(clusters[nodes], density[nodes])


def _densest(clusters: Ints, density: Floats) -> BorderDensities:
    present, places = np.unique(clusters, return_inverse=True)
    return BorderDensities(
        present, highest_densities(BorderDensities(places, density), np.zeros(len(present)))
    )


def highest_densities(found: BorderDensities, known: Floats) -> Floats:
    highest = known.copy()
    np.maximum.at(highest, found.cluster, found.density)
    return highest


def rate(clusters: Ints, density: Floats, heights: Floats, borders: Floats) -> Rating[Array]:
    """`heights` is the density of each cluster's centre."""
    peak = _positive(heights)[clusters]
    strength = np.minimum(_positive(density), peak) / peak
    return Rating(strength.astype(np.float32), density < borders[clusters])


def distinctness(heights: Floats, borders: Floats) -> Floats:
    heights = _positive(heights)
    return 1 - np.minimum(borders, heights) / heights


def _positive(density: Floats) -> Floats:
    return np.maximum(density, np.finfo(float).tiny)
