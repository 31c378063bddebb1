"""NumPy arrays, in memory or in .npy files."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from peakscale.algorithms.arrays import Array, Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.numbers import (
    PIECE_ROWS,
    InputTypeError,
    RoundingGuard,
    as_matrix,
    describe_row,
    describe_value,
    first_invalid,
)
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.storage.inputs import InputFile

_PIECE_VALUES = 1 << 23  # 32 MB of float32.


def piece_rows(n_features: int) -> int:
    return max(1, min(PIECE_ROWS, _PIECE_VALUES // n_features))


def check_matrix(shape: tuple[Any, ...], dtype: np.dtype[Any], where: str) -> None:
    """Refuse what is not a table of real numbers, in the words that scikit-learn's users know."""
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {where} holds {dtype}.")
    if dtype.kind not in "biufO":
        held = "text" if dtype.kind in "SUT" else dtype
        raise InputError(f"Expected numbers, but {where} holds {held}. Convert it to a numeric type.")
    if len(shape) != 2:
        raise InputError(
            f"Expected a 2D array, but {where} is a {len(shape)}D array of shape {shape}. Reshape your data "
            "to one row per sample: array.reshape(-1, 1) for one feature, array.reshape(1, -1) for one "
            "sample, or array.reshape(len(array), -1) to flatten each sample."
        )
    for size, unit, word in zip(shape, ("sample", "feature"), ("rows", "columns"), strict=True):
        if size == 0:
            raise InputError(
                f"There are no {word} in {where}: 0 {unit}(s) (shape={shape}) "
                "while a minimum of 1 is required."
            )


def is_missing(value: Any) -> bool:
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def refuse_value(value: Any, where: str) -> NoReturn:
    if isinstance(value, str | bytes):
        raise InputError(f"{where} holds text ({value!r:.60}), not a number.") from None
    if isinstance(value, complex | np.complexfloating):
        raise InputError(f"Complex data not supported: {where} holds {value}.") from None
    raise InputTypeError(
        f"{where} holds a {type(value).__name__}. The argument must be a table of real values: "
        "no string or other object in place of a number."
    ) from None


@dataclass(frozen=True)
class ArrayPiece:
    values: Array
    where: str
    first_row: int = 0

    def features(self, max_rows: int) -> Iterator[Floats]:
        guard = RoundingGuard()
        for start in range(0, len(self.values), max_rows):
            yield self._matrix(start, start + max_rows, guard)
        guard.check(self.where)

    def _matrix(self, start: int, stop: int, guard: RoundingGuard) -> Floats:
        block = self.values[start:stop]
        if isinstance(block, np.ma.MaskedArray):
            block = np.ma.filled(block.astype(object if block.dtype == object else np.float64), np.nan)
        if block.dtype == object:
            block = self._from_objects(block, start)
        guard.watch("column", block)
        return as_matrix(block)

    def _from_objects(self, block: Array, start: int) -> Array:
        types = set(map(type, block.flat))
        if types <= {float, int, bool, np.float64, np.float32, np.int64}:
            plain = np.array(block.tolist())
            if plain.dtype != object:
                return plain
        matrix = np.empty(block.shape)
        for (row, column), value in np.ndenumerate(block):
            try:
                if isinstance(value, str | bytes | np.complexfloating):
                    raise TypeError
                matrix[row, column] = math.nan if is_missing(value) else float(value)
            except OverflowError:
                matrix[row, column] = math.inf
            except (TypeError, ValueError):
                refuse_value(value, f"{self.where}, row {self.first_row + start + row}: column {column}")
        return matrix

    def describe_fault(self, offset: int, column: int | None) -> str:
        values = self._matrix(offset, offset + 1, RoundingGuard())[0].tolist()
        column = first_invalid(values) if column is None else column
        fault = (
            f"the row {describe_row(values)}"
            if column is None
            else f"column {column} {describe_value(values[column])}"
        )
        return f"{self.where}, row {self.first_row + offset}: {fault}"

    def carried(self, max_rows: int) -> Iterator[Any]:
        return iter(())


@dataclass(frozen=True)
class NpyPiece:
    file: InputFile
    start: int
    stop: int

    @property
    def name(self) -> str:
        return self.file.name

    def _mapped(self) -> ArrayPiece:
        return ArrayPiece(_map(self.file)[self.start : self.stop], self.file.name, self.start)

    def features(self, max_rows: int) -> Iterator[Floats]:
        return self._mapped().features(max_rows)

    def describe_fault(self, offset: int, column: int | None) -> str:
        return self._mapped().describe_fault(offset, column)

    def carried(self, max_rows: int) -> Iterator[Any]:
        return iter(())


def _map(file: InputFile) -> Array:
    if not file.store.is_local:
        raise InputError(f"{file.name}: .npy files are memory-mapped, so copy it to a disk or use Parquet.")
    with file.open("It must be a complete .npy file of numbers, not of Python objects."):
        return np.lib.format.open_memmap(file.path, mode="r")


def open_npy(files: Sequence[InputFile]) -> Source:
    pieces: list[NpyPiece] = []
    width = 0
    for file in files:
        values = _map(file)
        if values.shape[:1] == (0,) and (pieces or file is not files[-1]):
            continue
        check_matrix(values.shape, values.dtype, file.name)
        if pieces and values.shape[1] != width:
            raise InputError(f"{file.name} has {values.shape[1]} columns; {pieces[0].file.name} has {width}.")
        n_rows, width = values.shape
        step = piece_rows(width)
        pieces += [NpyPiece(file, start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    return Source(pieces, sum(piece.stop - piece.start for piece in pieces), width, None, None)
