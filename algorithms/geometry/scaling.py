"""What `scale` divides each column by. Neither a wild cell nor rounding noise decides it."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import read_only

WILD_RANGES = 5  # A cell is wild if it lies this many times the column's usual range outside that range.
ROUNDING_STEPS = 16  # Of the last digit: a column that varies by no more is constant.


class Fences(NamedTuple):
    """Per column, the range of the cells that count."""

    low: Floats
    high: Floats

    @property
    def extent(self) -> Floats:
        return np.where(self.high - self.low > 1e-300, self.high - self.low, 1.0)


class ColumnSums(NamedTuple):
    """Over a block's cells within the fences, in shares of their extent so that nothing overflows."""

    weight: Floats
    total: Floats
    squares: Floats
    low: Floats
    high: Floats


def find_fences(sample: Floats, low: Floats, high: Floats) -> Fences:
    """`low` and `high` are the range of all the rows."""
    return _fences(np.sort(sample, axis=0), low, high)


def _fences(ordered: Floats, low: Floats, high: Floats) -> Fences:
    trimmed = max(len(ordered) // 100, len(ordered) >= 20)
    first, last = ordered[[trimmed, -1 - trimmed]].astype(np.float64)
    reach = np.where(last - first > _rounding(ordered, first, last), WILD_RANGES * (last - first), np.inf)
    return Fences(np.maximum(low, first - reach), np.minimum(high, last + reach))


def tame_ranges(sample: Floats, low: Floats, high: Floats) -> Floats:
    """Each column's range in the sample, without wild cells. It is 0 for a constant column."""
    ordered = np.sort(sample, axis=0)
    fences, median = (
        _fences(ordered, low, high),
        ordered[[(len(sample) - 1) // 2, len(sample) // 2]].mean(axis=0),
    )
    tame = np.where((sample >= fences.low) & (sample <= fences.high), sample, median)
    first, last = tame.min(axis=0).astype(np.float64), tame.max(axis=0).astype(np.float64)
    # A lone cell that differs in a constant column says nothing of its unit.
    varies = np.count_nonzero(tame != median, axis=0) > (len(sample) >= 20)
    return np.where(varies & (last - first > _rounding(sample, first, last)), last - first, 0)


def _rounding(sample: Floats, low: Floats, high: Floats) -> Floats:
    """The widest range that rounding explains. Doubles may hold what was computed in single precision."""
    with np.errstate(over="ignore"):
        is_single = (sample.astype(np.float32) == sample).all(axis=0)
    is_whole = (np.rint(sample) == sample).all(axis=0) & (high - low >= 1)
    last_digit = np.where(is_single, np.finfo(np.float32).eps, np.finfo(np.float64).eps)
    return ROUNDING_STEPS * last_digit * np.maximum(np.abs(low), np.abs(high)) * ~is_whole


def sum_columns(values: Floats, weights: Floats | None, fences: Fences) -> ColumnSums:
    sums = ColumnSums(*np.repeat([0, 0, 0, np.inf, -np.inf], values.shape[1]).reshape(5, 1, -1))
    weights = np.ones(len(values)) if weights is None else weights
    limits = (read_only(limit, np.float64) for limit in (*fences, fences.extent))
    _sum_columns(read_only(values), read_only(weights), *limits, *(row[0] for row in sums))
    return sums


@kernel
def _sum_columns(
    values: Floats, weights: Floats, lowest: Floats, highest: Floats, extent: Floats,
    weight: Floats, total: Floats, squares: Floats, low: Floats, high: Floats,
) -> None:  # fmt: skip
    for row in range(len(values)):
        cells, own = values[row], weights[row]
        for column in range(len(cells)):
            cell = np.float64(cells[column])
            if lowest[column] <= cell <= highest[column]:
                share = (cell - lowest[column]) / extent[column]
                weight[column] += own
                total[column] += own * share
                squares[column] += own * share * share
                low[column], high[column] = min(low[column], cell), max(high[column], cell)


def column_units(scale: str, sums: ColumnSums, fences: Fences, sample: Floats) -> Floats:
    """`sums` has a row per block."""
    tame = Fences(sums.low.min(axis=0), sums.high.max(axis=0))
    units = tame.extent
    if scale == "standard":
        weight = sums.weight.sum(axis=0)
        variance = sums.squares.sum(axis=0) / weight - (sums.total.sum(axis=0) / weight) ** 2
        units = np.where(variance > 0, _blunt(np.sqrt(np.maximum(variance, 0)) * fences.extent), units)
    is_constant = tame.high - tame.low <= _rounding(sample, *tame)
    return np.where(is_constant, np.maximum(np.abs(tame.high), 1.0), units)


def _blunt(values: Floats) -> Floats:
    """Rounded, so that the order of the sums does not show."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 2**20), exponent - 20)
