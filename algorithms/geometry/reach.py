"""How far from its rows, or from its centre, a cluster takes in new rows. No stray row decides it."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.geometry.quartiles import Bins, count_bins, pooled, quartiles

FENCE = 3.0  # Interquartile ranges of the log distance, above its upper quartile.
LEAST_FENCE = np.log(2)
FEW_NODES = 4  # A cluster of fewer shows no spread of its own, and may be one stray row.


class Distances(NamedTuple):
    bins: Bins
    cluster: Ints
    farthest: Floats


def count_distances(clusters: Ints, is_noise: Bools, distances: Floats, n_clusters: int) -> Distances:
    counted = ~is_noise & (distances > 0) & (distances < np.inf)
    clusters, distances, farthest = (
        clusters[counted],
        distances[counted],
        np.zeros(n_clusters, distances.dtype),
    )
    np.maximum.at(farthest, clusters, distances)
    present = np.flatnonzero(farthest)
    return Distances(count_bins(clusters, np.log(distances), n_clusters), present, farthest[present])


def reach_of(distances: Distances, n_clusters: int) -> Floats:
    """Each cluster's greatest distance, unless that is far beyond its others."""
    farthest = np.zeros(n_clusters)
    if not len(distances.cluster):
        return farthest
    np.maximum.at(farthest, distances.cluster, distances.farthest)
    own, everyone = quartiles(distances.bins, n_clusters), pooled(distances.bins)
    fences = [found.upper + np.maximum(FENCE * found.spread, LEAST_FENCE) for found in (own, everyone)]
    return np.minimum(farthest, np.exp(np.where(own.size < FEW_NODES, fences[1], fences[0])))
