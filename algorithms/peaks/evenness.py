"""Whether rows are spaced more evenly than chance would space them, as surveyed or drawn ones are."""

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.geometry.dimension import LEAST_DISTANCE, intrinsic_dimension, measure_growth

EVEN = 0.55  # Of the roughness of random rows. Sixty of those still show 0.7.
NEIGHBORS_PER_DIMENSION = 6


def even_list_length(distances: Floats) -> int | None:
    """For evenly spaced rows, how many neighbours surround one. `distances` is a sample of lists."""
    k = distances.shape[1]
    if np.isinf(distances).any():
        return None
    dimension = intrinsic_dimension(measure_growth(distances, k), np.inf)
    logs = np.log(distances[:, [0, -1]].astype(np.float64) + LEAST_DISTANCE)
    # Among random rows, the log of the volume out to the last neighbour over that to the first has this
    # deviation, whatever their density and dimension.
    by_chance = np.sqrt(np.sum(1 / np.arange(1, k) ** 2))
    if dimension * np.std(logs[:, 1] - logs[:, 0]) > EVEN * by_chance:
        return None
    return min(k, int(NEIGHBORS_PER_DIMENSION * dimension))
