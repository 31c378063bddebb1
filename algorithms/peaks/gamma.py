"""Reads the descending curve of gamma, which is density times delta."""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints


def min_max(gamma: Floats, least: float, most: float) -> Floats:
    return (gamma - least) / (most - least) if most > least else np.ones(len(gamma))


def knee(curve: Floats) -> int:
    """How many values precede the last place where the slope changes by more than it does on average."""
    bends = np.abs(np.diff(curve, 2))
    jumps = np.flatnonzero(bends > bends.sum() / max(len(bends), 1))
    return int(jumps[-1]) + 1 if len(jumps) else max(len(curve) - 1, 1)


def power_to_half(scaled: float) -> float:
    """The exponent that takes a scaled gamma to 0.5."""
    return float(np.log(0.5) / np.log(np.clip(scaled, 1e-300, 1 - 1e-3)))


def far_apart(points: Floats, share: float) -> Ints:
    """Each point in turn that is `share` of the mean pair distance or more from all those kept before."""
    distances = np.array([np.linalg.norm(points - point, axis=1) for point in points], np.float64)
    least = share * distances.sum() / max(len(points) * (len(points) - 1), 1)
    kept: list[int] = []
    for point in range(len(points)):
        if (distances[point, kept] >= least).all():
            kept.append(point)
    return np.array(kept)
