"""A shard's part in following parent pointers to their roots, across any number of borders."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Ints, RowIds
from peakscale.algorithms.neighbors.lists import distinct, shorten_paths
from peakscale.algorithms.records import Held

ANSWER = -1  # In place of the shard that asks, on a pointer that returns to it.


class Walk(NamedTuple, Generic[Held]):
    """A path or an exit that has ended holds the complement of its root's name."""

    paths: Held  # Per node: the number of its exit from the shard.
    exits: Held  # The farthest node known on the way from there.
    n_open: Held


class Pointers(NamedTuple):
    """A shard asks where the path from a node leads, for one of its exits; or it is told."""

    node: RowIds
    asker: Ints
    exit: Ints


def cut_at(parents: RowIds, first_node: int, roots: RowIds) -> RowIds:
    """A shard's parents, once those of `roots` that are its own have none."""
    cut = parents.copy()
    cut[roots[(roots >= first_node) & (roots < first_node + len(cut))] - first_node] = -1
    return cut


def walk_home(parents: Ints, first_node: int, names: Ints | None) -> tuple[Ints, RowIds]:
    """The paths and exits of a `Walk`, as far as the shard itself knows. By default a name is an id."""
    stop = first_node + len(parents)
    ends = np.where(parents < 0, np.arange(first_node, stop), parents)
    shorten_paths(ends, first_node)
    leaving = np.flatnonzero((ends < first_node) | (ends >= stop))
    exits, numbers = distinct(ends[leaving])
    paths = ~(ends if names is None else names.take(ends - first_node, mode="clip"))
    paths[leaving] = numbers
    return paths, exits


def with_answers(exits: Ints, pointers: Pointers) -> Ints:
    exits, answers = exits.copy(), pointers.asker == ANSWER
    exits[pointers.exit[answers]] = pointers.node[answers]
    return exits


def through(exits: Ints, paths: Ints) -> RowIds:
    """How far each path is known to lead."""
    reached = np.where(paths < 0, paths, exits.take(paths, mode="clip")) if len(exits) else paths
    return reached.astype(np.int64)


def advance(pointers: Pointers, paths: Ints, exits: Ints, first_node: int) -> Pointers:
    """The questions among the pointers, each at the farthest node that this shard knows of."""
    asked = np.flatnonzero(pointers.asker != ANSWER)
    reached = through(exits, paths[pointers.node[asked] - first_node])
    return Pointers(reached, pointers.asker[asked], pointers.exit[asked])
