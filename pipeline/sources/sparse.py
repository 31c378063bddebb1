"""Sparse rows: SciPy matrices, in memory or in .npz files. Wide ones come out as their sketches."""

from __future__ import annotations

import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Floats
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.summaries.sketch import SKETCH_WIDTH, sketch
from peakscale.pipeline.sources.arrays import check_matrix
from peakscale.pipeline.sources.numbers import as_matrix, describe_value
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.storage.inputs import InputFile

WIDEST_EXACT = 4096  # Up to here, a block of rows is made dense, and nothing is lost.
PIECE_ROWS = 1 << 16
MOST_NPZ_PIECES = 16  # Each must unpack all that comes before it.
BATCH_VALUES = 1 << 21  # The non-zeros that are sketched at once.
_ADVICE = "It must be a complete file from scipy.sparse.save_npz."


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def as_csr(data: Any) -> Any:
    from scipy.sparse import csr_array

    return csr_array(data.tocsr() if hasattr(data, "tocsr") else data)


def sparse_source(
    pieces: Sequence[Any], n_rows: int | None, width: int, sketched: bool | None = None
) -> Source:
    """By default, rows are sketched if they are wide."""
    if is_sketched(width, sketched):
        return Source(pieces, n_rows, SKETCH_WIDTH, None, None, sparse_width=width)
    return Source(pieces, n_rows, width, None, None)


def is_sketched(width: int, sketched: bool | None) -> bool:
    return width > WIDEST_EXACT if sketched is None else sketched


@dataclass(frozen=True)
class SparsePiece:
    matrix: Any  # In CSR form. The piece is its rows from `start` to `stop`, so that none is copied.
    start: int
    stop: int
    where: str
    sketched: bool | None = None
    first_row: int = 0  # Of the matrix.

    def features(self, max_rows: int) -> Iterator[Floats]:
        step = max(1, min(max_rows, BATCH_VALUES * self.matrix.shape[0] // max(self.matrix.nnz, 1)))
        for start in range(self.start, self.stop, step):
            rows = self.matrix[start : min(start + step, self.stop)]
            if is_sketched(rows.shape[1], self.sketched):
                owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
                yield sketch(owners, rows.indices, rows.data.astype(np.float64), rows.shape[0])
            else:
                yield as_matrix(rows.toarray())

    def describe_fault(self, offset: int, column: int | None) -> str:
        row = self.matrix[self.start + offset : self.start + offset + 1]
        fault = "the row is all zeros"
        if row.data.any():
            worst = int(np.argmax(np.abs(row.data)))  # NaN comes first.
            fault = f"column {row.indices[worst]} {describe_value(row.data[worst].item())}"
        return f"{self.where}, row {self.first_row + self.start + offset}: {fault}"

    def carried(self, max_rows: int) -> Iterator[Any]:
        return iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self.matrix[self.start : self.stop]
        return SparsePiece, (rows, 0, rows.shape[0], self.where, self.sketched, self.first_row + self.start)


def open_sparse(data: Any, where: str, sketched: bool | None) -> Source:
    check_matrix(data.shape, data.dtype, where)
    matrix, (n_rows, width) = as_csr(data), data.shape
    starts = range(0, n_rows, PIECE_ROWS)
    pieces = [
        SparsePiece(matrix, start, min(start + PIECE_ROWS, n_rows), where, sketched) for start in starts
    ]
    return sparse_source(pieces, n_rows, width, sketched)


class _Member:
    """One array of a .npz file, read in slices."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._stream = archive.open(f"{name}.npy")
        np.lib.format.read_magic(self._stream)
        *_, self.dtype = np.lib.format.read_array_header_1_0(self._stream)
        self._place = 0

    def read(self, start: int, stop: int) -> Array:
        """`start` must not lie before the last `stop`."""
        self._stream.seek((start - self._place) * self.dtype.itemsize, 1)
        self._place = stop
        return np.frombuffer(
            self._stream.read((stop - start) * self.dtype.itemsize), self.dtype, stop - start
        )


@contextmanager
def _archive(file: InputFile) -> Iterator[zipfile.ZipFile]:
    with file.open(_ADVICE) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, KeyError, EOFError) as error:
            raise InputError(f"{file.name} holds no sparse matrix ({error}). {_ADVICE}") from None


@dataclass(frozen=True)
class NpzPiece:
    file: InputFile
    start: int
    stop: int
    width: int

    @property
    def name(self) -> str:
        return self.file.name

    def _parts(self, start: int, stop: int, max_rows: int) -> Iterator[SparsePiece]:
        from scipy.sparse import csr_array

        with _archive(self.file) as archive:
            ends, indices, values = (_Member(archive, name) for name in ("indptr", "indices", "data"))
            bounds = ends.read(start, start + 1)
            for first in range(start, stop, max_rows):
                bounds = np.append(bounds[-1], ends.read(first + 1, min(first + max_rows, stop) + 1))
                span, n_rows = (int(bounds[0]), int(bounds[-1])), len(bounds) - 1
                rows = csr_array(
                    (values.read(*span), indices.read(*span), bounds - span[0]), (n_rows, self.width)
                )
                rows.check_format()
                yield SparsePiece(rows, 0, n_rows, self.name, None, first)

    def features(self, max_rows: int) -> Iterator[Floats]:
        return (
            rows for part in self._parts(self.start, self.stop, max_rows) for rows in part.features(max_rows)
        )

    def describe_fault(self, offset: int, column: int | None) -> str:
        [part] = self._parts(self.start + offset, self.start + offset + 1, 1)
        return part.describe_fault(0, column)

    def carried(self, max_rows: int) -> Iterator[Any]:
        return iter(())


def open_npz(files: Sequence[InputFile]) -> Source:
    pieces: list[NpzPiece] = []
    for file in files:
        with _archive(file) as archive:
            form, shape = (
                np.lib.format.read_array(archive.open(f"{name}.npy")) for name in ("format", "shape")
            )
            dtype = _Member(archive, "data").dtype
        if form.astype(str) != "csr":
            raise InputError(
                f"{file.name} holds a {form.astype(str)} matrix. Save its .tocsr(), which has rows."
            )
        check_matrix(tuple(shape), dtype, file.name)
        n_rows, width = shape.tolist()
        if pieces and width != pieces[0].width:
            raise InputError(f"{file.name} has {width} columns; {pieces[0].name} has {pieces[0].width}.")
        step = max(PIECE_ROWS, -(-n_rows // MOST_NPZ_PIECES))
        pieces += [
            NpzPiece(file, start, min(start + step, n_rows), width) for start in range(0, n_rows, step)
        ]
    return sparse_source(pieces, sum(piece.stop - piece.start for piece in pieces), pieces[0].width)
