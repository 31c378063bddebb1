"""The working space: input rows as centred points of about unit spread, compared by Euclidean distance."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.tables.encoding import Encoding
from peakscale.algorithms.tables.gaps import Donors, donors_from, fill_gaps

EARTH_RADIUS_KM = 6371.0088
LARGEST_VALUE = 1e150  # Differences can still be squared.
DOUBLE_PRECISION_FEATURES = 16  # Close rows need double precision in few dimensions, where it costs little.
# In units of the spread. Beyond it a value grows as its log, so that squared distances still fit float32.
FARTHEST_POINT = 2.0**40
SPHERE_GRID = 2.0**40  # Rounding to it makes one point of a pole, the date line, or x and 3x.


def working_width(n_features: int, metric: str) -> int:
    return 3 if metric == "haversine" else n_features


def working_dtype(width: int) -> np.dtype[Any]:
    return np.dtype(np.float64 if width <= DOUBLE_PRECISION_FEATURES else np.float32)


@kernel
def _survey(values: Floats, usable: Bools, nonzero: Bools, low: Floats, high: Floats) -> None:
    for row in range(values.shape[0]):
        faults = filled = 0
        for column in range(values.shape[1]):
            faults += not abs(values[row, column]) <= LARGEST_VALUE
            filled += values[row, column] != 0
        usable[row] = faults == 0
        nonzero[row] = filled != 0
        if faults == 0:
            for column in range(values.shape[1]):
                value = values[row, column]
                low[column] = value if value < low[column] else low[column]
                high[column] = value if value > high[column] else high[column]


def survey(values: Floats, metric: str) -> tuple[Bools, Floats, Floats]:
    """Which rows the metric can measure, and each column's range over the finite rows."""
    usable, nonzero = np.empty((2, len(values)), np.bool_)
    low, high = (np.full(values.shape[1], bound, values.dtype) for bound in (np.inf, -np.inf))
    _survey(_read_only(values), usable, nonzero, low, high)
    if metric == "cosine":
        usable &= nonzero
    elif metric == "haversine":
        usable &= (np.abs(values[:, 0]) <= 90) & (np.abs(values[:, 1]) <= 360)
    return usable, low.astype(np.float64), high.astype(np.float64)


def survey_gaps(values: Floats) -> tuple[Floats, Bools]:
    """The values with NaN for each cell that is no usable number, and which rows hold any other."""
    known = np.abs(values) <= min(LARGEST_VALUE, float(np.finfo(values.dtype).max))
    return np.where(known, values, np.nan), np.count_nonzero(known, axis=1) > 0


def ranges_of(values: Floats) -> tuple[Floats, Floats]:
    """Each column's range, over the cells that are no gaps."""
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    return low.astype(np.float64), high.astype(np.float64)


def fault_in(row: Floats, metric: str) -> tuple[int | None, str]:
    """The column at fault in a row that `survey` refused, and the rule that it breaks."""
    if not np.isfinite(row).all():
        return int(np.argmin(np.isfinite(row))), "Features must be finite numbers"
    if float(np.abs(row).max()) > LARGEST_VALUE:
        return int(np.argmax(np.abs(row))), f"Features must be within ±{LARGEST_VALUE:g}"
    if metric == "cosine":
        return None, "A zero vector has no direction for the cosine metric"
    if abs(row[0]) > 90:
        return 0, "The first feature is the latitude, and must be within ±90 degrees"
    return 1, "The second feature is the longitude, and must be within ±360 degrees"


def _read_only(values: Floats) -> Floats:
    """Input may or may not be writable, and numba would compile for each."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


@kernel
def _normalize(vectors: Floats) -> None:
    """Four rows at a time, as each sum keeps its order and so must wait for its last term."""
    last = vectors.shape[0] - 1
    for first in range(0, last + 1, 4):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        a = b = c = d = 0.0
        for column in range(vectors.shape[1]):
            a += vectors[first, column] * vectors[first, column]
            b += vectors[second, column] * vectors[second, column]
            c += vectors[third, column] * vectors[third, column]
            d += vectors[fourth, column] * vectors[fourth, column]
        for row in range(first, fourth + 1):
            factor = SPHERE_GRID / np.sqrt((a, b, c, d)[row - first])
            for column in range(vectors.shape[1]):
                vectors[row, column] = np.rint(vectors[row, column] * factor) * (1 / SPHERE_GRID)


def on_sphere(values: Floats, metric: str) -> Floats:
    """Unit vectors, whose Euclidean distance grows with the angle. Euclidean rows stay as they are."""
    if metric == "euclidean":
        return values
    vectors = values.astype(np.float64)
    if metric == "haversine":
        latitude, longitude = np.radians(vectors.T)
        ring = np.cos(latitude)
        vectors = np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])
    elif values.dtype == np.float64:  # Squares of tiny doubles would vanish. Scaling by 2^n is exact.
        vectors = np.ldexp(vectors, -np.frexp(np.abs(vectors).max(axis=1, keepdims=True))[1])
    _normalize(vectors)
    return vectors


def as_degrees(vectors: Floats) -> Floats:
    """The latitude and longitude that each vector points to."""
    x, y, z = vectors.T
    return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))


@kernel
def _place(values: Floats, center: Floats, factors: Floats, points: Floats) -> int:
    """Returns the number of values that are too far out."""
    wild = 0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = (values[row, column] - center[column]) * factors[column]
            wild += abs(value) > FARTHEST_POINT
            points[row, column] = value + 0.0  # Turns -0 into 0, so that equal rows have equal bytes.
    return wild


def _draw_in(offsets: Floats, factors: Floats, points: Floats) -> None:
    rows, columns = np.nonzero(np.abs(points) > FARTHEST_POINT)
    far = offsets[rows, columns]
    doublings = np.log2(np.abs(far)) + np.log2(factors[columns] / FARTHEST_POINT)
    points[rows, columns] = np.sign(far) * FARTHEST_POINT * (1 + doublings)


@dataclass(frozen=True)
class Space:
    metric: str
    center: Floats
    column_units: Floats  # What `scale` divides each column by.
    unit: float  # The length of one working unit: a power of two, so that scaling loses nothing.
    double: bool = False  # Points are float64 however wide they are.
    encoding: Encoding | None = None  # What comes before the scaling, for a table that needs it.
    donors: Donors | None = None  # For rows with gaps.

    @classmethod
    def around(cls, sample: Floats, metric: str, column_units: Floats, low: Floats, high: Floats) -> Space:
        """Centre on a sample. `low` and `high` are the range of all the rows."""
        vectors = on_sphere(sample, metric).astype(np.float64)
        middle = len(vectors) // 2
        center = np.partition(vectors, middle, axis=0)[middle].copy()
        offsets = np.abs((vectors - center) / column_units).max(axis=1)
        offsets = np.sort(offsets[offsets > 0])
        farthest = float(np.max((high - low) / column_units)) if metric == "euclidean" else 2.0
        spread = offsets[(len(offsets) - 1) // 2] if len(offsets) else farthest
        return cls(metric, center, column_units, float(2.0 ** max(np.frexp(spread)[1] - 1, -1000)))

    @property
    def owners(self) -> Ints:
        """The input column that each axis is of, unless the metric is haversine."""
        return self.encoding.owners if self.encoding else np.arange(len(self.center))

    @property
    def of_points(self) -> Space:
        """For rows that this space has placed: it leaves them as they are."""
        return Space("euclidean", np.zeros(len(self.center)), np.ones(len(self.center)), 1.0, self.double)

    def with_donors(self, sample: Floats) -> Space:
        return replace(self, donors=donors_from(replace(self, double=True)._place_cells(sample)))

    def place(self, values: Floats) -> Floats:
        """Input rows as working points."""
        points = self._place_cells(values)
        if np.isnan(points.min(initial=0)):
            if self.donors is None:
                raise InputError("this fit learnt nothing to fill gaps with. Fit with --invalid-rows impute.")
            fill_gaps(points, values, self.donors)
        return points

    def _place_cells(self, values: Floats) -> Floats:
        dtype = np.float64 if self.double else working_dtype(len(self.center))
        points = np.empty((len(values), len(self.center)), dtype)
        factors = 1 / (self.column_units * self.unit)
        step = max(1, (1 << 17) // len(self.center))  # Temporaries stay in the cache.
        for start in range(0, len(values), step):
            cells = values[start : start + step]
            vectors = self.encoding.encode(cells) if self.encoding else on_sphere(cells, self.metric)
            if _place(_read_only(vectors), self.center, factors, points[start : start + step]):
                _draw_in(vectors - self.center, factors, points[start : start + step])
        return points

    def restore(self, points: Floats) -> Floats:
        """Working points as rows that are encoded, but not scaled; under cosine, of unit length."""
        units = self.column_units * self.unit
        vectors = points.astype(np.float64) * units
        if (wild := np.abs(points) > FARTHEST_POINT).any():
            doublings = np.abs(points) / FARTHEST_POINT - 1 + np.log2(units * FARTHEST_POINT)
            vectors[wild] = np.sign(points[wild]) * np.exp2(doublings[wild])
        vectors += self.center
        if self.metric == "haversine":
            return as_degrees(vectors)
        if self.metric == "cosine":
            return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.finfo(float).tiny)
        return vectors

    def to_input(self, points: Floats) -> Floats:
        """Working points as input rows. A category becomes NaN."""
        if self.encoding is None:
            return self.restore(points)
        width = self.encoding.n_columns
        return self.encoding.decode(self.restore(points)[:, :width], np.arange(width))

    def axes_to_input(self, coordinates: Floats, axes: Ints) -> Floats:
        """Single coordinates, each on its own axis, in their columns' units."""
        chosen = replace(
            self, metric="euclidean", center=self.center[axes], column_units=self.column_units[axes]
        )
        values = chosen.restore(coordinates)
        return self.encoding.decode(values, axes) if self.encoding else values

    def to_metric(self, distances: Array | float) -> Floats:
        """Working distances in the metric's terms: the (scaled) input's units, 1 - cos, or kilometres."""
        lengths = np.asarray(distances, np.float64) * self.unit
        if self.metric == "haversine":
            return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(lengths / 2, 1))
        return lengths**2 / 2 if self.metric == "cosine" else lengths

    def from_metric(self, distance: float) -> float:
        if self.metric == "haversine":
            distance = 2 * np.sin(min(distance / (2 * EARTH_RADIUS_KM), np.pi / 2))
        elif self.metric == "cosine":
            distance = np.sqrt(2 * distance)
        return float(distance / self.unit)


def variance_shares(points: Floats) -> Floats:
    """Each column's share of the squared distances between the points."""
    variances = points.var(axis=0, dtype=np.float64)
    return variances / max(variances.sum(), np.finfo(float).tiny)
