"""Samples that depend on the seed and the rows' positions alone."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.hashing import mix


class NodeSample(NamedTuple):
    nodes: RowIds
    rows: RowIds
    coordinates: Floats
    weights: Floats  # They estimate sums over all the rows.


class Drawn(NamedTuple):
    nodes: RowIds
    priorities: Floats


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


def draw_limits(weights: Floats, sizes: Ints, size: int) -> Ints:
    """How many nodes to draw from shards of these total weights and sizes, for a sample of `size`.

    It is far more than a shard's share, and yet the sum does not grow with the shards.
    """
    shares = np.maximum(weights / weights.sum(), sizes / sizes.sum())
    return np.minimum(size + 1, 4 * size * shares + 256).astype(int)


def draw_nodes(rows: RowIds, weights: Floats, first_node: int, limit: int, seed: int) -> Drawn:
    drawn = priorities(rows, weights, seed)
    best = highest(drawn, limit)
    best = best[weights[best] > 0]
    return Drawn(best + first_node, drawn[best])


def keep_highest(drawn: Drawn, size: int) -> tuple[RowIds, float]:
    """The nodes of the sample, and the least weight that one of them stands for."""
    best = highest(drawn.priorities, size + 1)
    return drawn.nodes[best[:size]], drawn.priorities[best[size]] if len(best) > size else 0.0


def scatter(homes: Ints, starts: Ints) -> Ints:
    """For each item, one of the boxes from `starts[home]` to `starts[home + 1]`, by lot."""
    lots = mix(np.arange(len(homes)), 0)
    return starts[homes] + (lots % np.diff(starts)[homes].astype(np.uint64)).astype(np.int64)
