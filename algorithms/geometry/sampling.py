"""Samples that depend on the seed and the rows' positions alone."""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.geometry.fold import mix


def stratified_positions(count: int, size: int, seed: int) -> RowIds:
    """Ascending positions, one from each of `size` equal runs, so that sorted input is covered too."""
    if size >= count:
        return np.arange(count)
    edges = np.arange(size + 1) * count // size
    return edges[:-1] + (mix(edges[:-1], seed) % np.diff(edges).astype(np.uint64)).astype(np.int64)


def priorities(rows: RowIds, weights: Floats, seed: int) -> Floats:
    """Priority sampling (Duffield, Lund and Thorup): the highest values are a weighted sample."""
    return weights * 2.0**53 / ((mix(rows, seed) >> np.uint64(11)) + 1.0)


def highest(values: Floats, count: int) -> Ints:
    """Where the `count` highest values are, highest first."""
    chosen = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return chosen[np.argsort(-values[chosen], kind="stable")]
