"""The clusters of all the levels, numbered one after another as the nodes of a tree."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints


class Hierarchy(NamedTuple):
    """A leaf is a cluster of the finest level. The last node is the root, which holds every row."""

    paths: Ints  # A row per level, broadest first, with each leaf's node.
    parents: Ints  # Of each node but the root.

    @property
    def root(self) -> int:
        return len(self.parents)

    @property
    def n_leaves(self) -> int:
        return self.paths.shape[1]

    def totals(self, by_leaf: Floats | Ints) -> Floats:
        """Each node's sum, the root's included."""
        sums = np.bincount(self.paths.ravel(), np.tile(by_leaf, len(self.paths)))
        return np.append(sums, by_leaf.sum())


def hierarchy_of(levels: Ints) -> Hierarchy:
    """From nested labels: a column per level, broadest first, each numbered from 0 without gaps."""
    by_leaf = levels[np.unique(levels[:, -1], return_index=True)[1]].T.astype(np.int64)
    counts = by_leaf.max(axis=1) + 1
    paths = by_leaf + (np.cumsum(counts) - counts)[:, None]
    parents = np.full(counts.sum(), counts.sum())
    parents[paths[1:]] = paths[:-1]
    return Hierarchy(paths, parents)
