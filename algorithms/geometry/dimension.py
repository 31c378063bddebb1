"""Levina and Bickel's estimate of the intrinsic dimension, from how distances grow along neighbour lists."""

import math
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.kernel import kernel

LOG_UNIT = 2.0**20  # Logs are summed as multiples of its inverse, so that the order cannot matter.
LEAST_DISTANCE = 1e-30
LEAST_RATIO = 0.01  # Near copies say nothing of the dimension.


class Growth(NamedTuple):
    """The count and the sum of log(a list's last distance / a nearer one). Those of shards add up."""

    steps: int
    logs: int


def measure_growth(distances: Floats, k: int) -> Growth:
    """Over the first `k` of each list. A short one ends in infinite distances."""
    return Growth(*_measure_growth(distances, k))


@kernel
def _measure_growth(distances: Floats, k: int) -> tuple[int, int]:
    steps = logs = 0
    for node in range(len(distances)):
        length = k
        while length > 0 and distances[node, length - 1] == np.inf:
            length -= 1
        if length == 0:
            continue
        farthest, product = distances[node, length - 1] + LEAST_DISTANCE, 1.0
        for place in range(length):
            product *= max(np.float64(distances[node, place]) / farthest, LEAST_RATIO)
        steps += length - 1
        logs += int(-LOG_UNIT * math.log(product + 1e-300))
    return steps, logs


def intrinsic_dimension(growth: Growth, most: float) -> float:
    return float(np.clip(LOG_UNIT * growth.steps / max(growth.logs, 1), 1, most))
