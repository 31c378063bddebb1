"""The directions in which points spread most."""

import numpy as np

from peakscale.algorithms.arrays import Floats


def principal_axes(centered: Floats, n_axes: int, rng: np.random.Generator) -> Floats:
    """Up to `n_axes` orthonormal columns, in no order, that roughly span the principal components.

    By two rounds of subspace iteration (Halko, Martinsson and Tropp).
    """
    width = centered.shape[1]
    if width <= n_axes:
        return np.eye(width, dtype=centered.dtype)
    axes: Floats = rng.standard_normal((width, n_axes)).astype(centered.dtype)
    for _ in range(2):
        axes = np.linalg.qr(centered.T @ (centered @ axes))[0]
    return axes
