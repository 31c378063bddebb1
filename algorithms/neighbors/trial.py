"""Choose an engine from work that is counted on a sample, so that every machine makes the same choice."""

from collections.abc import Callable

import numpy as np

from peakscale.algorithms.arrays import Floats

TRIAL_ROWS, TRIAL_QUERIES, TRIAL_NEIGHBORS = 8192, 128, 15
# Microseconds a row, fitted to `benchmarks/knn.py engines`. pynndescent took longer on every set tried.
CELLS_COST, LEAF_COST = 2.8, 0.003
# The leaves touched grow ever more slowly with the rows, and no more once a job has many shards.
SLOWING, LEVEL_ROWS = 0.7, 1_000_000


def engine_by_shape(n_rows: int, width: int) -> str | None:
    """None where the rows themselves decide."""
    if width <= 6 or (width <= 16 and n_rows <= 25_000):
        return "kdtree"
    return "cells" if width > 32 or (width > 16 and n_rows < 100_000) else None


def choose_engine(n_rows: int, width: int, draw: Callable[[int], Floats]) -> str:
    """`draw` samples up to so many distinct points. Exactness is worth twice the time, or a second."""
    if engine := engine_by_shape(n_rows, width):
        return engine
    sample = draw(TRIAL_ROWS)
    if len(sample) < TRIAL_ROWS // 8:  # Rows that repeat so much are few.
        return "kdtree"
    few, many = leaves_touched(sample[::8]), leaves_touched(sample)
    eightfolds = np.log2(min(n_rows, LEVEL_ROWS) / TRIAL_ROWS) / 3
    cost = round(LEAF_COST * (width + 8) * many * max(many / few, 1) ** (SLOWING * eightfolds), 3)
    return "kdtree" if cost <= 2 * CELLS_COST or cost * n_rows <= 1e6 else "cells"


def leaves_touched(sample: Floats) -> float:
    """The mean number of a KD-tree's leaves that reach within a point's last neighbour."""
    from peakscale.algorithms.neighbors import kdtree

    _, points, index = kdtree.build(sample, 0)
    boxes = index["boxes"][np.diff(index["spans"])[:, 0] == 1]
    touched = []
    for query in points[:: max(1, len(points) // TRIAL_QUERIES)]:
        squares = np.square(points - query).sum(axis=1)
        gaps = np.square(query - query.clip(boxes[:, 0], boxes[:, 1])).sum(axis=1)
        touched.append((gaps <= np.partition(squares, TRIAL_NEIGHBORS)[TRIAL_NEIGHBORS]).sum())
    return float(np.mean(touched))
