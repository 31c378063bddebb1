"""Fills a point's gaps from donors: sampled points that are like it in the columns that it has.

A mean or a median would put all the rows that share a gap on one plane, which is then a cluster, and a
donor's own value would put them in clumps. A draw from a bell curve over the donors' values does neither.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.hashing import mix
from peakscale.algorithms.kernel import kernel

NEAREST_DONORS = 48
SURE_DONORS = 8
LEAP = 2  # Past those, a donor so many times as far as the one before is of another cluster.
MODE_WIDTH = 6  # Times the distance from a donor's value that holds a third of the values.
FEW_VALUES = 16  # A column with no more holds steps or categories, which are copied as they are.


class Donors(NamedTuple):
    points: Floats
    is_continuous: Bools  # Per column.


@kernel
def _stir(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _hash_rows(values: Floats, salts: Ints, hashes: Ints) -> None:
    for row in range(values.shape[0]):
        total = np.uint64(0)
        for column in range(values.shape[1]):
            value = np.float64(values[row, column]) + 0.0  # -0 becomes 0.
            bits = lanes.reinterpret(value if value == value else np.nan, np.uint64)
            total += _stir(bits + salts[column])
        hashes[row] = _stir(total)


def row_hashes(values: Floats, seed: int = 0) -> Ints:
    """Equal rows have equal hashes, whatever their float type."""
    hashes = np.empty(len(values), np.uint64)
    _hash_rows(lanes.read_only(values), mix(np.arange(values.shape[1]), seed), hashes)
    return hashes


def without_gaps(sample: Floats, fallback: Floats) -> Floats:
    """Each column's gaps hold its other cells in turn: right for a column's statistics, not for a row's."""
    gaps = np.isnan(sample)
    filled = sample.copy()
    for column in np.flatnonzero(gaps.any(axis=0)):
        known = sample[~gaps[:, column], column]
        filled[gaps[:, column], column] = np.resize(
            known if len(known) else fallback[column], gaps[:, column].sum()
        )
    return filled


def donors_from(points: Floats) -> Donors:
    """From a sample. A donor's own gaps are filled from the nearest one that has the column."""
    present = ~np.isnan(points)
    known = np.where(present, points, 0).astype(np.float64)
    if len(gapped := np.flatnonzero(~present.all(axis=0) & present.any(axis=0))):
        distances = _shared_distances(known, present.astype(np.float64))
        for column in gapped:
            givers, takers = np.flatnonzero(present[:, column]), np.flatnonzero(~present[:, column])
            known[takers, column] = known[givers[distances[np.ix_(takers, givers)].argmin(axis=1)], column]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(known, axis=0), axis=0), axis=0)
    return Donors(known, n_values > FEW_VALUES)


def _shared_distances(known: Floats, has: Floats) -> Floats:
    """Between each two points, the mean squared difference in the columns that both have."""
    squares = known**2 @ has.T
    distances = (squares + squares.T - 2 * known @ known.T + 1) / np.maximum(has @ has.T, 1e-9)
    np.fill_diagonal(distances, np.inf)
    return distances


@kernel
def _find_nearest(squares: Floats, start: np.int64, nearest: Ints) -> int:
    """Fills `nearest`, in order, and returns how many of them are near enough."""
    count = 0
    for step in range(len(squares)):
        donor = start + step - len(squares) * (start + step >= len(squares))
        if count < len(nearest) or squares[donor] < squares[nearest[-1]]:
            count = min(count + 1, len(nearest))
            place = count - 1
            while place and squares[nearest[place - 1]] > squares[donor]:
                nearest[place] = nearest[place - 1]
                place -= 1
            nearest[place] = donor
    for rank in range(SURE_DONORS, count):
        if squares[nearest[rank]] > LEAP**2 * squares[nearest[rank - 1]]:
            return rank
    return count


@kernel
def _draw_near(value: float, offered: Floats, lot: np.uint64) -> float:
    """From the mode that `value` lies in: the offered values may be of several clusters."""
    offsets = np.abs(offered - value)
    mode = offered[offsets <= MODE_WIDTH * np.sort(offsets)[(len(offsets) + 1) // 3]]
    total = 0.0
    for shift in range(0, 64, 16):  # Four even lots add up to a bell curve.
        total += ((lot >> np.uint64(shift)) & np.uint64(0xFFFF)) / 0xFFFF - 0.5
    return mode.mean() + mode.std() * np.sqrt(3) * total


@kernel
def _fill(points: Floats, lots: Ints, by_column: Floats, is_continuous: Bools) -> None:
    n_donors = by_column.shape[1]
    distances = np.empty(n_donors)
    nearest = np.empty(max(1, min(NEAREST_DONORS, n_donors // 20)), np.int64)
    for row in range(points.shape[0]):
        distances[:] = 0
        for column in range(points.shape[1]):
            value = points[row, column]
            if not np.isnan(value):
                for other in range(n_donors):
                    distances[other] += (by_column[column, other] - value) ** 2
        # The search starts by lot, so that ties do not always go to the same donors.
        lot = _stir(lots[row])
        count = _find_nearest(distances, np.int64((lot >> np.uint64(8)) % np.uint64(n_donors)), nearest)
        donor = nearest[(lot >> np.uint64(40)) % np.uint64(count)]
        for column in range(points.shape[1]):
            if np.isnan(points[row, column]):
                lot = _stir(lot + np.uint64(1))
                value = by_column[column, donor]
                if is_continuous[column]:
                    value = _draw_near(value, by_column[column][nearest[:count]], lot)
                points[row, column] = value


def fill_gaps(points: Floats, values: Floats, donors: Donors) -> None:
    """In place. The lots follow from each row's input `values`, so that equal rows stay equal."""
    rows = np.flatnonzero(np.isnan(points).any(axis=1))
    filled = points[rows].astype(np.float64)
    _fill(filled, row_hashes(values[rows]), donors.points.T.copy(), donors.is_continuous.copy())
    points[rows] = filled
