"""Finds the nodes that are asked for as centres: by thresholds, or by their input rows."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.records import Held


class Passed(NamedTuple, Generic[Held]):
    node: Held
    row: Held


class KeyedRows(NamedTuple):
    """A key names a block of the input, and a group of equal rows in it."""

    key: Ints
    row: RowIds


class KeyedNodes(NamedTuple):
    key: Ints
    node: RowIds


def places_in(nodes: RowIds, centers: RowIds, absent: int) -> Ints:
    order = np.argsort(centers)
    places = order[np.minimum(np.searchsorted(centers[order], nodes), len(centers) - 1)]
    return np.where(centers[places] == nodes, places, absent).astype(np.int32)


def nearest_to_last(points: Floats) -> int:
    return int(np.argmin(np.linalg.norm(points[:-1] - points[-1], axis=1)))


def above(
    density: Floats, delta: Floats, rows: RowIds, first_node: int, space: Space, least: float, nearest: float
) -> Passed[Array]:
    nodes = np.flatnonzero((density > least) & (space.to_metric(delta) > nearest))
    return Passed(nodes + first_node, rows[nodes])


def find_groups(usable: Bools, groups: Ints, start: int, block: int, rows: RowIds) -> KeyedRows:
    here = rows[(rows >= start) & (rows < start + len(usable))] - start
    here = here[usable[here]]
    return KeyedRows(block << 32 | groups[np.cumsum(usable)[here] - 1].astype(np.int64), here + start)


def find_nodes(blocks: Ints, groups: Ints, nodes: Ints, first_node: int, wanted: Ints) -> KeyedNodes:
    keys = blocks.astype(np.int64) << 32 | groups
    found = places_in(keys, wanted, -1) >= 0
    return KeyedNodes(keys[found], nodes[found].astype(np.int64) + first_node)
