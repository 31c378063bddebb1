"""The silhouette (Rousseeuw, 1987) of a weighted sample."""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.kernel import kernel

BACKGROUND_SHARE = 0.4
ENTROPY_POWER = 0.2


def pair_distances(points: Floats) -> Floats:
    """By differences: a matrix product would lose the distances between close points."""
    points = points.astype(np.float64)
    squares = np.zeros((len(points), len(points)))
    for row in range(1, len(points)):
        offsets = points[:row] - points[row]
        squares[row, :row] = np.einsum("ij,ij->i", offsets, offsets)
    return np.sqrt(squares + squares.T)


@kernel
def _sum_by_cluster(distances: Floats, labels: Ints, weights: Floats, sums: Floats) -> None:
    for point in range(len(labels)):
        total, row, weight = sums[labels[point]], distances[point], weights[point]
        for other in range(len(row)):
            total[other] += weight * row[other]


def silhouettes(distances: Floats, labels: Ints, weights: Floats, row_weight: float) -> Floats:
    """Each point's silhouette: 0 if it is alone in its cluster, or if there is one cluster.

    A point may stand for several equal rows. `row_weight` is the weight of one of them.
    """
    labels, points = np.unique(labels, return_inverse=True)[1], np.arange(len(labels))
    if not labels.any():
        return np.zeros(len(labels))
    sums = np.zeros((labels.max() + 1, len(labels)))
    _sum_by_cluster(distances, labels, weights, sums)
    masses = np.bincount(labels, weights)
    others = masses[labels] - row_weight
    alone = others <= 1e-9 * row_weight
    inside = sums[labels, points] / np.where(alone, 1, others)
    sums[labels, points] = np.inf
    outside = (sums / masses[:, None]).min(axis=0)
    return np.where(alone, 0, (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-300))


def merit(scores: dict[int, float], sizes: Floats) -> float:
    """The mean silhouette of clusters of these sizes, corrected so that counts can be compared.

    `scores` holds it by count. It is highest where a few remote rows are split off, so it is weighed by the
    sizes' entropy. On even data it climbs with the count, so a share of that at twice
    the count is taken off.
    """
    shares = sizes / sizes.sum()
    entropy = abs(float(shares @ np.log(shares)))
    finer = scores[min(2 * len(sizes), max(scores))]
    return (scores[len(sizes)] - BACKGROUND_SHARE * finer) * entropy**ENTROPY_POWER
