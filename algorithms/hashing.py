"""Integers as well-mixed bits."""

import numpy as np

from peakscale.algorithms.arrays import Ints


def mix(values: Ints, seed: int) -> Ints:
    """A seeded 64-bit hash of each integer, with the constants of SplitMix64."""
    code = (values.astype(np.uint64) + np.uint64((seed * 0xD1342543DE82EF95 + 1) % 2**64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    code = (code ^ (code >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return code ^ (code >> np.uint64(31))
