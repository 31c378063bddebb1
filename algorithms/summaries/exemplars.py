"""The few rows that stand for a cluster: its centre, and those that bring the most members close to one."""

import numpy as np

from peakscale.algorithms.arrays import Floats, RowIds
from peakscale.algorithms.summaries.census import EXEMPLARS

CANDIDATES = 40
CANDIDATE_VALUES = 1 << 22
CANDIDATE_ROWS = 1 << 15


def candidate_count(n_clusters: int, width: int) -> int:
    """How many firm members of each cluster to choose among."""
    return int(np.clip(min(CANDIDATE_ROWS, CANDIDATE_VALUES // width) // n_clusters, EXEMPLARS, CANDIDATES))


def covering(candidates: RowIds, rows: RowIds, points: Floats) -> RowIds:
    """Greedy k-medoids among each cluster's candidates, from the first. -1 stands for none.

    `points` are the coordinates of `rows`, which are the candidates in any order.
    """
    order = np.argsort(rows)
    chosen = candidates[:, :EXEMPLARS].copy()
    for cluster in np.flatnonzero(candidates[:, EXEMPLARS] >= 0):
        own = candidates[cluster][candidates[cluster] >= 0]
        placed = points[order[np.searchsorted(rows, own, sorter=order)]].astype(np.float64)
        placed -= placed[0].copy()
        products = placed @ placed.T
        squares = products.diagonal()
        distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))
        picked, nearest = [0], distances[0]
        while len(picked) < EXEMPLARS:
            costs = np.minimum(distances, nearest).sum(axis=1).astype(np.float32)  # So that ties are exact.
            costs[picked] = np.inf
            picked.append(int(costs.argmin()))
            nearest = np.minimum(nearest, distances[picked[-1]])
        chosen[cluster] = own[picked]
    return chosen
