"""Tells whole numbers that name things from those that measure them."""

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.tables.footing import standardized

LEAST_PAIRS = 100
LEAST_ROWS = 20


def is_code(cells: Floats, others: Floats) -> bool:
    """A serial number counts the rows. Rows of one code are alike, yet those of the next code are not."""
    others, cells = others[~np.isnan(cells)], cells[~np.isnan(cells)]
    if len(cells) >= LEAST_ROWS and (np.diff(np.sort(cells)) == 1).all():
        return True
    # Shuffled, or rows that follow each other in the file would look alike for that reason.
    order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells))
    is_same = np.diff(cells[order]) == 0
    if min(is_same.sum(), (~is_same).sum()) < LEAST_PAIRS or not others.size:
        return False
    unlike = np.diff(standardized(others)[order], axis=0) ** 2 / 2  # About 1 for any two rows.
    same, adjacent = unlike[is_same].mean(axis=0), unlike[~is_same].mean(axis=0)
    varies = adjacent > 0
    return bool(varies.any() and same[varies].min() < 0.5 < adjacent[varies].min())
