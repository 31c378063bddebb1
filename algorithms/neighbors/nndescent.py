"""A shard's own lists from pynndescent. Every other search goes through the cells."""

import threading

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.neighbors import blocks, cells
from peakscale.algorithms.neighbors.cells import search
from peakscale.algorithms.neighbors.effort import Effort
from peakscale.algorithms.neighbors.request import Queries, Targets

__all__ = ["build", "search", "self_neighbors"]

# Its descent needs lists of about this length to find the nearest few reliably.
LEAST_NEIGHBORS = 24
# numba's fallback threading layer aborts the process if two threads enter parallel kernels at once.
_one_at_a_time = threading.Lock()


def build(points: Floats, seed: int) -> tuple[Ints, Floats, Arrays]:
    order, ordered, index = cells.build(points, seed)
    return order, ordered, index | {"seed": np.array([seed])}


def self_neighbors(
    index: Arrays, targets: Targets, queries: Queries, k: int, effort: Effort | None
) -> tuple[Ints, Floats]:
    if effort is None or len(targets.points) <= max(cells.SCAN_ALL_POINTS, k + 1):
        return cells.self_neighbors(index, targets, queries, k, None)
    with _one_at_a_time:
        from pynndescent import NNDescent

        # On one thread, since its results depend on their number.
        descent = NNDescent(
            np.array(targets.points, np.float32),
            n_neighbors=max(k + 1, LEAST_NEIGHBORS),
            random_state=int(index["seed"][0]),
            n_jobs=1,
        )
    return blocks.rank_candidates(targets, descent.neighbor_graph[0], k)
