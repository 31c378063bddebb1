"""Whether columns are in one unit, and which of them have heavy tails. All from a sample without gaps."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints

UNIT_RATIO = 6  # A column this many times wider than the narrow ones is in another unit.
UNIT_SLACK = 0.002  # Rounding to half precision changes a length by less.
WINDOWS = 32  # A window of sorted values holds one row in so many: few enough to lie within a cluster.
WIDE_GAP = 4  # In windows. Such a gap parts two groups of values.
STEEPEST_DROP = 8  # From one principal component's deviation to the next one's.
HEAVY_TAIL = 4  # The 1st or 99th percentile, in interquartile ranges from the median. A Gaussian's is 1.7.


class Tails(NamedTuple):
    """Within about `width` of its `middle` such a column keeps its shape. Beyond, it grows as its log."""

    columns: Ints
    middle: Floats
    width: Floats


NO_TAILS = Tails(np.empty(0, np.int64), np.empty(0), np.empty(0))


def are_in_one_unit(sample: Floats, ranges: Floats) -> bool:
    """`ranges` are the columns' ranges without their wild cells, and zero for constant ones.

    Either of two likenesses will do. Pixels share a range, though some are nearly always dark. Clusters
    that lie in a row make one column's range long, but fill little of it.
    """
    sample, ranges = sample[:, ranges > 0].astype(np.float64), ranges[ranges > 0]
    if len(ranges) < 2 or _are_alike(ranges) or _are_unit_vectors(sample):
        return True
    return _are_alike(_filled_lengths(np.sort(sample, axis=0))) or _are_components(sample)


def _are_unit_vectors(sample: Floats) -> bool:
    """An embedding, however much more its first features vary than its last."""
    lengths = np.sqrt(np.square(sample.clip(-2, 2)).sum(axis=1))
    return bool(np.mean(np.abs(lengths - 1) < UNIT_SLACK) > 0.9)


def _are_alike(widths: Floats) -> bool:
    widths = np.sort(widths)
    return bool(widths[-1] <= UNIT_RATIO * widths[(len(widths) - 1) // 4])


def _filled_lengths(ordered: Floats) -> Floats:
    """How much of each axis the values fill, at their usual density, per group that stands apart on it.

    A repeated value fills one step.
    """
    rows = max(len(ordered) // WINDOWS, min(3, len(ordered) - 1), 1)
    windows = np.median(ordered[rows:] - ordered[:-rows], axis=0) * len(ordered) / rows
    steps = [np.median(gaps[gaps > 0]) if gaps.any() else 0 for gaps in np.diff(ordered, axis=0).T]
    distinct = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
    breaks = np.diff(ordered, axis=0) > WIDE_GAP * windows * rows / len(ordered)
    groups = [np.count_nonzero(np.bincount(np.cumsum(column)) >= rows) for column in breaks.T]
    return np.where(windows > 0, windows / np.maximum(groups, 1), steps * distinct)


def _are_components(sample: Floats) -> bool:
    """Principal components are centred, uncorrelated, and in order of their deviations."""
    sample = _trimmed(sample)
    sample = sample / max(np.abs(sample).max(), np.finfo(float).tiny)
    means, deviations = sample.mean(axis=0), sample.std(axis=0)
    if not deviations.all() or np.mean(np.abs(means) < deviations / 2) < 0.75:
        return False
    rises = deviations[1:] > 1.5 * np.minimum.accumulate(deviations)[:-1]
    if rises.mean() > 0.1 or (deviations[:-1] > STEEPEST_DROP * deviations[1:]).any():
        return False
    leading = np.atleast_2d(np.corrcoef(sample[:, :64].T))
    return bool(np.abs(leading[np.triu_indices(len(leading), 1)]).mean() < 0.2)


def _trimmed(sample: Floats) -> Floats:
    """With each column's outermost hundredth drawn in."""
    outer = max(len(sample) // 100, len(sample) >= 20)
    return np.clip(sample, *np.sort(sample, axis=0)[[outer, -1 - outer]])


def find_tails(sample: Floats, eligible: Bools) -> Tails:
    trimmed = _trimmed(sample.astype(np.float64))
    first, lower, middle, upper, last = np.quantile(trimmed, [0, 0.25, 0.5, 0.75, 1], axis=0)
    spread = upper - lower
    # Where most cells hold one value, such as no spending at all, the others give the spread.
    for column in np.flatnonzero((spread == 0) & (last > first)):
        offsets = np.abs(trimmed[:, column] - middle[column])
        spread[column] = np.median(offsets[offsets > 0])
    columns = np.flatnonzero(eligible & (np.maximum(last - middle, middle - first) > HEAVY_TAIL * spread))
    # The short side shows the width of the body. A narrower bend would split the body in two.
    short = np.minimum(upper - middle, middle - lower)
    width = np.where(short > 0, np.maximum(2 * short, spread / 4), spread)
    return Tails(columns, middle[columns], width[columns])


def standardized(values: Floats) -> Floats:
    """A sample's columns with a mean of 0 and a deviation of 1, but for wild cells. Gaps become 0."""
    scores = np.zeros(values.shape)
    for column, cells in enumerate(values.T):
        present = ~np.isnan(cells)
        if present.any() and np.ptp(known := _trimmed(cells[present].astype(np.float64))):
            known = (known - known.min()) / np.ptp(known)
            scores[present, column] = (known - known.mean()) / known.std()
    return scores
