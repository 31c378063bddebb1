"""Sparse rows of any width as short dense ones, at nearly the same distances from each other.

Each non-zero is added to a few axes, with signs, that a hash of its column picks (Kane and Nelson's sparse
Johnson-Lindenstrauss transform). Nothing is learnt or stored, and the work follows the non-zeros.
"""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints

SKETCH_WIDTH = 512
BANDS = 4  # With one axis per column, two common words that met on it would be one word.


def sketch(rows: Ints, columns: Ints, values: Floats, n_rows: int) -> Floats:
    """From each non-zero's row, column and value."""
    from peakscale.algorithms.hashing import mix  # It loads numba, which readers do without.

    band_width = SKETCH_WIDTH // BANDS
    dense = np.empty((n_rows, SKETCH_WIDTH), np.float32)
    for band, axes in enumerate(np.hsplit(dense, BANDS)):
        lots = mix(columns.astype(np.int64), band + 1)
        cells = rows * band_width + ((lots >> np.uint64(20)) % np.uint64(band_width)).astype(np.int64)
        signed = np.where(lots >> np.uint64(63), -values, values) / np.sqrt(BANDS)
        with np.errstate(over="ignore"):  # The scan refuses what is infinite.
            axes[:] = np.bincount(cells, signed, n_rows * band_width).reshape(n_rows, band_width)
    return dense
