"""What each cluster's rows hold in one column, from a weighted sample. NaN stands for no cell at all."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.geometry.space import EARTH_RADIUS_KM, as_degrees, on_sphere

RANGE = 0.1, 0.9


class Spread(NamedTuple):
    """Per cluster."""

    low: Floats
    median: Floats
    high: Floats
    contrast: Floats  # From -1, where its rows are the lowest of all, to 1, where they are the highest.


class Shares(NamedTuple):
    """A row per cluster, commonest first."""

    codes: Ints
    shares: Floats
    contrast: Floats  # The share of its rows that would have to change for it to be like all the rows.


def spreads(cells: Floats, weights: Floats, levels: Ints) -> list[Spread]:
    """For each level. `levels` has a row of labels for each, and a label for each cell."""
    order = np.argsort(cells)[: np.count_nonzero(~np.isnan(cells))]
    cells, weights = cells[order], weights[order]
    runs = np.cumsum(np.append(False, cells[1:] > cells[:-1]))[: len(cells)]
    tied = np.bincount(runs, weights)
    ranks = ((np.cumsum(tied) - tied / 2) / (tied.sum() or 1))[runs]
    return [_spread(cells, weights, ranks, labels[order], int(labels.max()) + 1) for labels in levels]


def _spread(cells: Floats, weights: Floats, ranks: Floats, labels: Ints, count: int) -> Spread:
    sizes, totals = np.bincount(labels, minlength=count), np.bincount(labels, weights, count)
    held, found = np.flatnonzero(sizes), np.full((4, count), np.nan)
    order = np.argsort(labels.astype(np.min_scalar_type(count)), kind="stable")
    # Each cluster's weights add up to 1, so that a light one is not lost in the sum.
    below = np.cumsum((weights / totals[labels])[order])
    for row, share in enumerate((RANGE[0], 0.5, RANGE[1])):
        found[row, held] = cells[order[np.searchsorted(below, np.arange(len(held)) + share - 1e-9)]]
    found[3, held] = 2 * np.bincount(labels, weights * ranks, count)[held] / totals[held] - 1
    return Spread(*found)


def commonest(codes: Ints, n_codes: int, weights: Floats, labels: Ints, most: int) -> Shares:
    """A code of -1 is a category too rare to have a name. It counts, and is not listed."""
    count = int(labels.max(initial=0)) + 1
    table = np.bincount(labels * (n_codes + 1) + codes + 1, weights, count * (n_codes + 1)).reshape(count, -1)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)
    contrast = np.maximum(shares - table.sum(axis=0) / (table.sum() or 1), 0).sum(axis=1)
    top = np.argsort(-shares[:, 1:], axis=1, kind="stable")[:, :most]
    return Shares(top, np.take_along_axis(shares[:, 1:], top, axis=1), contrast)


def circles(places: Floats, weights: Floats, labels: Ints) -> Floats:
    """Per cluster: its centre's latitude and longitude, and the kilometres that hold nine rows in ten."""
    vectors = on_sphere(places, "haversine")
    sums = np.column_stack([np.bincount(labels, weights * axis) for axis in vectors.T])
    centers = sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-300)
    chords = np.linalg.norm(vectors - centers[labels], axis=1)
    [away] = spreads(2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1)), weights, labels[None])
    return np.column_stack([as_degrees(centers), away.high])
