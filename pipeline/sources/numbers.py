"""How stored numbers become floats, and how a bad one is described."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Floats
from peakscale.algorithms.errors import InputError

PIECE_ROWS = 1_000_000
_EXACT_INTEGERS = 2**53
_FEWEST_STEPS = 4096


class InputTypeError(InputError, TypeError):
    """A value is of a kind that scikit-learn's callers expect a TypeError for."""


def float_type(*types: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 where it holds every value of these types, else float64."""
    return np.float32 if all(np.can_cast(dtype, np.float32) for dtype in set(types)) else np.float64


def as_matrix(values: Array) -> Floats:
    """C-ordered floats; a read-only view where no conversion is needed."""
    matrix = np.require(values, float_type(values.dtype), ["C", "A", "E"]).view()
    matrix.flags.writeable = False
    return matrix


def describe_value(value: Any) -> str:
    if value is None:
        return "is null"
    if math.isnan(value):
        return "is NaN"
    return f"is infinite ({value})" if math.isinf(value) else f"is {value}"


def describe_row(values: Sequence[Any]) -> str:
    if len(values) and all(value == 0 for value in values):
        return "is all zeros"
    more = ", ..." if len(values) > 6 else ""
    return f"is [{', '.join('null' if value is None else str(value) for value in values[:6])}{more}]"


def first_invalid(values: Sequence[Any]) -> int | None:
    return next((i for i, value in enumerate(values) if value is None or not math.isfinite(value)), None)


class RoundingGuard:
    """Refuses 64-bit integers whose differences float64 would blur.

    Beyond 2^53 a float64 moves in steps above 1. That is harmless while a column spans many steps, as
    nanosecond timestamps do, and merges distinct rows when it spans few.
    """

    def __init__(self) -> None:
        self._ranges: dict[str, tuple[int, int]] = {}

    def watch(self, name: str, values: Array) -> None:
        """Note the range of a column, or of each column of a matrix."""
        if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
            return
        if values.ndim == 1:
            low, high = int(values.min()), int(values.max())
            known = self._ranges.get(name, (low, high))
            self._ranges[name] = min(low, known[0]), max(high, known[1])
        elif max(-int(values.min()), int(values.max())) > _EXACT_INTEGERS:
            for index, column in enumerate(values.T):
                self.watch(f"{name} {index}", column)

    def check(self, where: str) -> None:
        for name, (low, high) in self._ranges.items():
            largest = max(-low, high)
            if largest > _EXACT_INTEGERS and 0 < high - low < _FEWEST_STEPS * math.ulp(largest):
                raise InputError(
                    f"{where}: {name} holds integers from {low} to {high}, too large for a 64-bit float "
                    f"to tell apart. Subtract {low} from it first."
                )
