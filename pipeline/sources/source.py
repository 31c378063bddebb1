"""What every reader gives the scan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from peakscale.algorithms.arrays import Floats

if TYPE_CHECKING:
    import pyarrow as pa


class Piece(Protocol):
    """A run of consecutive input rows that one task reads. It pickles small.

    A piece of files also has a `name` for messages, and gives the same batches each time it is read.
    """

    def features(self, max_rows: int) -> Iterator[Floats]:
        """Yield C-ordered float32 or float64 matrices of at most `max_rows` rows, in input order.

        A null or a ragged vector comes out as NaN, and text raises InputError. A matrix may be a
        read-only view of the input.
        """

    def describe_fault(self, offset: int, column: int | None) -> str:
        """Say where row `offset` of this piece is, and what its feature `column` (or whole vector) holds.

        For example: 'part-0007.parquet, row 1204: "vector" has 383 values; other rows have 384'.
        """

    def category_names(self, keys: Floats) -> dict[float, str]:
        """The texts of those of these keys that it holds. Called only if the source has categories."""

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield the id and kept columns, in input order. Called only if the source has some."""


@dataclass(frozen=True)
class Source:
    """An input, known from its metadata alone."""

    pieces: Sequence[Piece | Any]  # A Dask collection's pieces are `Delayed`, and compute to a Piece.
    n_rows: int | None  # None where only a scan can tell.
    n_features: int
    columns: tuple[str, ...] | None  # The feature columns as resolved; None for a bare array.
    feature_names: tuple[str, ...] | None  # One name per feature, where the columns are scalars.
    carried_schema: pa.Schema | None = None  # The id column first, then the kept ones, by output name.
    fingerprint: str = ""  # Of the files' names, sizes and dates or versions.
    renamed: Mapping[str, str] = field(default_factory=dict)  # Carried columns that clashed: input -> output.
    roots: tuple[str, ...] = ()  # The folders, files and globs read, resolved and free of credentials.
    paths: tuple[str, ...] = ()  # The inputs as given, made absolute: they open the same files again.
    table: dict[str, Any] | None = None  # The format and version of a Delta or Iceberg table.
    sorted_columns: bool = False  # The features are in neither the order named nor the files' order.
    kinds: tuple[str, ...] | None = None  # Per feature, if any is a date or a category: see `kinds`.
    sparse_width: int | None = None  # The columns of sparse rows, if the features are their sketches.
    weights: Source | None = None  # The same rows' weights, as an input of one feature.
