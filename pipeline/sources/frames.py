"""pandas, Polars and Arrow tables in memory."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources import arrow
from peakscale.pipeline.sources.arrays import ArrayPiece, check_matrix, is_missing, piece_rows, refuse_value
from peakscale.pipeline.sources.arrow import HEAD_ROWS, NAMED_ROWS, FeatureColumns
from peakscale.pipeline.sources.selection import match_features, require_column
from peakscale.pipeline.sources.source import Source

WHERE = "the data"


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """Like isinstance, without importing: if the module is not loaded, no object of its classes exists."""
    return any(isinstance(data, getattr(sys.modules.get(module), name, ())) for name in classes)


def select(
    labels: Sequence[Any], features: Sequence[str] | None, exact: bool
) -> tuple[list[int], tuple[str, ...]]:
    """The positions and names of the feature columns."""
    names = [str(label) for label in labels]
    columns = tuple(names) if features is None else match_features(features, names, (), WHERE, exact)
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names):
        for name in columns:
            require_column(name, names, WHERE)
    return [positions[name] for name in columns], columns


def _from_pandas(series: Any, name: str, where: str, first_row: int) -> pa.Array:
    if is_instance(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    if series.dtype.kind == "c":
        refuse_value(complex(series.iloc[0]) if len(series) else 0j, f'{where}: "{name}"')
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        values = series.to_numpy()
        native = values.dtype.newbyteorder("=") if values.itemsize <= 8 else np.float64
        return pa.array(values.astype(native, copy=False))
    try:
        column = pa.array(series)
    except (pa.ArrowException, OverflowError, TypeError):
        # Arrow wants one type for all; a mix of number types is still numbers.
        cells = [
            _cell(value, f'{where}, row {first_row + row}: "{name}"') for row, value in enumerate(series)
        ]
        shapes = [isinstance(cell, list) if cell is not None else None for cell in cells]
        if True in shapes and False in shapes:
            row = first_row + max(shapes.index(True), shapes.index(False))
            raise InputError(f'{where}, row {row}: "{name}" mixes vectors and single numbers.') from None
        column = pa.array(cells)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _from_polars(frame: Any, where: str) -> pa.Table:
    for name, dtype in frame.schema.items():
        if "Int128" in str(dtype) or "Object" in str(dtype):
            raise InputError(f'{where}: "{name}" holds {dtype}, which Arrow lacks. Cast it to a float type.')
    return frame.to_arrow()


def _cell(value: Any, where: str) -> float | list[float] | None:
    if is_missing(value) or (isinstance(value, float | np.floating | Decimal) and value != value):
        return None
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value) if not isinstance(value, int) or value.bit_length() < 1024 else math.inf
    if not isinstance(value, list | tuple | np.ndarray):
        refuse_value(value, where)
    vector = np.array(value, object)
    if vector.ndim != 1:
        raise InputError(f"{where} holds an array of shape {vector.shape}, not a vector. Flatten it.")
    try:
        return next(ArrayPiece(vector[None], where).features(1))[0].tolist()
    except InputError:
        refuse_value(next(item for item in vector if not (isinstance(item, Real) or is_missing(item))), where)


def batches(
    frame: Any, columns: tuple[str, ...], max_rows: int, where: str, first_row: int = 0
) -> Iterator[pa.RecordBatch]:
    """Convert a frame that holds just these columns, a few rows at a time."""
    for start in range(0, len(frame), max_rows):
        if is_instance(frame, "pandas", "DataFrame"):
            named = zip(columns, frame.iloc[start : start + max_rows].items(), strict=True)
            arrays = [_from_pandas(series, name, where, first_row + start) for name, (_, series) in named]
            table = pa.Table.from_arrays(arrays, list(columns))
        else:
            table = frame.slice(start, max_rows)
            table = table if isinstance(table, pa.Table) else _from_polars(table, where)
        for batch in table.combine_chunks().to_batches():
            # A column of nothing but nulls has whatever type the library guessed for it.
            arrays = [pa.nulls(len(c)) if c.null_count == len(c) else c for c in batch.columns]
            yield pa.RecordBatch.from_arrays(arrays, list(columns))


def find_layout(frame: Any, columns: tuple[str, ...], where: str, exact: bool) -> FeatureColumns | None:
    """Judge from the first rows whether the features are scalars or vectors. None if no row tells."""
    for batch in batches(frame, columns, HEAD_ROWS, where):
        types = batch.schema.types
        if arrow.lone_vector(
            columns, (n for n, kind in zip(columns, types, strict=True) if arrow.is_vector(kind))
        ):
            chunks = (_as_vectors(batch.column(0)) for batch in batches(frame, columns, HEAD_ROWS, where))
            width = arrow.usual_width(chunks)
            return FeatureColumns(columns, width) if width else None
        if len(columns) > 1 or not _is_blank(batch.column(0)):
            heads = (_first_filled(frame, columns, batch, place, where) for place in range(len(columns)))
            layout = FeatureColumns.of_kinds(columns, (arrow.kind_of(head, exact) for head in heads))
            _refuse_unreadable(batch, layout, where, 0)
            return layout
    return None


def _first_filled(
    frame: Any, columns: tuple[str, ...], head: pa.RecordBatch, place: int, where: str
) -> pa.Array:
    """A column's first rows that are not all empty."""
    if not _is_blank(head.column(place)):
        return head.column(place)
    later = batches(take_columns(frame, [place]), (columns[place],), HEAD_ROWS, where)
    return next((batch.column(0) for batch in later if not _is_blank(batch.column(0))), head.column(place))


def labels_of(frame: Any) -> list[Any]:
    return list(frame.column_names if isinstance(frame, pa.Table) else frame.columns)


def take_columns(frame: Any, positions: list[int]) -> Any:
    if isinstance(frame, pa.Table):
        return frame.select(positions)
    return (frame.iloc if is_instance(frame, "pandas", "DataFrame") else frame)[:, positions]


def _refuse_unreadable(batch: pa.RecordBatch, layout: FeatureColumns, where: str, first_row: int) -> None:
    for name, kind, column in zip(layout.columns, layout.all_kinds, batch.columns, strict=True):
        if not arrow.is_readable(column.type, kind):
            raise arrow.not_numeric(where, name, column, first_row)


def _is_blank(column: pa.Array) -> bool:
    return bool(column.null_count == len(column))


def _as_vectors(column: pa.Array) -> pa.Array:
    return column if arrow.is_vector(column.type) else pa.nulls(len(column))


@dataclass(frozen=True)
class FramePiece:
    frame: Any
    layout: FeatureColumns
    where: str
    first_row: int = 0

    def _batches(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        row = self.first_row
        for batch in batches(self.frame, self.layout.columns, max_rows, self.where, row):
            _refuse_unreadable(batch, self.layout, self.where, row)
            for name, column in zip(self.layout.columns, batch.columns, strict=True):
                if not _is_blank(column) and arrow.is_vector(column.type) != bool(self.layout.vector_width):
                    raise InputError(
                        f'{self.where}, from row {row}: "{name}" mixes vectors and single numbers.'
                    )
            row += batch.num_rows
            yield batch

    def features(self, max_rows: int) -> Iterator[Floats]:
        return self.layout.matrices(self._batches(max_rows), self.where, self.first_row)

    def category_names(self, keys: Floats) -> dict[float, str]:
        return self.layout.category_names(self._batches(NAMED_ROWS), keys)

    def describe_fault(self, offset: int, column: int | None) -> str:
        fault = self.layout.describe(arrow.row_at(self._batches(HEAD_ROWS), offset), column)
        return f"{self.where}, row {self.first_row + offset}: {fault}"

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        return iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        frame = self.frame
        if isinstance(frame, pa.Table):  # A slice would pickle the whole table's buffers.
            frame = frame.take(np.arange(len(frame)))
        return FramePiece, (frame, self.layout, self.where, self.first_row)


def open_frame(frame: Any, features: Sequence[str] | None, exact: bool, are_resolved: bool = False) -> Source:
    """`exact` says that the features are a fit's, and `are_resolved` only that they are no patterns."""
    is_pandas = is_instance(frame, "pandas", "DataFrame")
    labels = labels_of(frame)
    check_matrix(frame.shape, np.dtype(float), WHERE)
    is_named = all(isinstance(label, str) for label in labels)
    positions, columns = select(labels, features if is_named or not exact else None, exact or are_resolved)
    if positions != list(range(len(labels))):
        frame = take_columns(frame, positions)
    layout = find_layout(frame, columns, WHERE, exact)
    if layout is None:
        raise InputError(f'Every value of "{columns[0]}" in {WHERE} is null, NaN or empty.')
    step = piece_rows(layout.n_features)
    pieces = [
        FramePiece(
            frame.iloc[start : start + step] if is_pandas else frame.slice(start, step), layout, WHERE, start
        )
        for start in range(0, len(frame), step)
    ]
    if not is_named:
        return Source(pieces, len(frame), layout.n_features, None, None, kinds=layout.kinds)
    return Source(
        pieces,
        len(frame),
        layout.n_features,
        columns,
        layout.feature_names,
        kinds=layout.kinds,
        sparse_width=layout.sparse_width,
    )
