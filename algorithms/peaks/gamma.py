"""Reads the descending curve of gamma, which is density times delta."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.records import take_rows


class Ranking(NamedTuple):
    """Nodes of a high gamma."""

    node: RowIds
    row: RowIds
    density: Floats
    gamma: Floats


class Offered(NamedTuple):
    top: Ranking
    least: Floats  # The least gamma of a shard.


class Leaders(NamedTuple):
    """The densest node of each group."""

    group: Ints
    node: RowIds
    row: RowIds
    density: Floats


def offer_peaks(density: Floats, delta: Floats, rows: RowIds, first_node: int, length: int) -> Offered:
    gamma = density * delta
    nodes = np.flatnonzero(gamma >= (np.partition(gamma, -length)[-length] if length < len(gamma) else 0))
    top = Ranking(nodes + first_node, rows[nodes], density[nodes], gamma[nodes])
    return Offered(best_first(top, length), gamma.min(initial=np.inf))


def best_first(peaks: Ranking, length: int) -> Ranking:
    return take_rows(peaks, np.lexsort((peaks.row, -peaks.density, -peaks.gamma))[:length])


def densest_first(peaks: Ranking) -> Ints:
    return np.lexsort((peaks.row, -peaks.density))


def offer_leaders(groups: Ints, density: Floats, rows: RowIds, first_node: int) -> Leaders:
    highest = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, groups, density)
    nodes = np.flatnonzero(density == highest[groups])
    return densest_of_groups(Leaders(groups[nodes], nodes + first_node, rows[nodes], density[nodes]))


def densest_of_groups(offered: Leaders) -> Leaders:
    order = np.lexsort((offered.row, -offered.density))
    return take_rows(offered, order[np.unique(offered.group[order], return_index=True)[1]])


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


def sum_powers(density: Floats, delta: Floats, least: float, most: float, power: float) -> Floats:
    values = min_max(density * delta, least, most) ** power
    return np.array([values.sum(), np.square(values).sum()])


def count_outstanding(values: Floats, sums: Floats, n_nodes: int) -> int:
    """How many are a deviation above the mean of all the nodes, by the total of `sum_powers`."""
    mean, square = sums / n_nodes
    return int(np.sum(values > mean + np.sqrt(max(square - mean * mean, 0)) + 1e-9))


def far_apart(points: Floats, share: float) -> Ints:
    """Each point in turn that is `share` of the mean pair distance or more from all those kept before."""
    distances = np.array([np.linalg.norm(points - point, axis=1) for point in points], np.float64)
    least = share * distances.sum() / max(len(points) * (len(points) - 1), 1)
    kept: list[int] = []
    for point in range(len(points)):
        if (distances[point, kept] >= least).all():
            kept.append(point)
    return np.array(kept)
