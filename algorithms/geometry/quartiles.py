"""Each cluster's quartiles of a log scale, from histograms that add up across shards."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints

BINS_PER_UNIT = 48 / np.log(2)  # The working unit is a power of two, and so does not shift the bins.
SPAN = 1 << 16  # Bins, which is more than the logs of all float32 distances need.


class Bins(NamedTuple):
    """Only those that hold something."""

    key: Ints
    nodes: Ints


class Quartiles(NamedTuple):
    size: Ints
    lower: Floats
    median: Floats
    upper: Floats

    @property
    def spread(self) -> Floats:
        return self.upper - self.lower


def count_bins(clusters: Ints, logs: Floats, n_clusters: int) -> Bins:
    bins = np.clip(np.rint(logs * BINS_PER_UNIT), -SPAN // 2, SPAN // 2 - 1).astype(np.int64) + SPAN // 2
    first = int(bins.min(initial=SPAN))
    width = int(bins.max(initial=first)) + 1 - first
    if n_clusters * width > 4 * len(bins):
        return Bins(*np.unique(clusters.astype(np.int64) * SPAN + bins, return_counts=True))
    counts = np.bincount(clusters.astype(np.int64) * width + bins - first)
    held = np.flatnonzero(counts)
    return Bins(held // width * SPAN + held % width + first, counts[held])


def quartiles(bins: Bins, n_clusters: int) -> Quartiles:
    """From the shards' bins, end to end. A cluster with no rows has those of another."""
    order = np.argsort(bins.key, kind="stable")
    keys, below = bins.key[order], np.cumsum(bins.nodes[order])
    sizes = np.bincount(keys // SPAN, bins.nodes[order], n_clusters)
    ranks = np.cumsum(sizes) - sizes + np.outer([0.25, 0.5, 0.75], sizes)
    found = keys.take(np.searchsorted(below, ranks, side="right"), mode="clip")
    return Quartiles(sizes.astype(np.int64), *((found % SPAN - SPAN // 2) / BINS_PER_UNIT))


def pooled(bins: Bins) -> Quartiles:
    """Of all the clusters together."""
    return quartiles(Bins(bins.key % SPAN, bins.nodes), 1)
