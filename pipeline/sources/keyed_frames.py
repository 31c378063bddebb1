"""A frame as the input of a run: like a file, it has features to choose, and an id and columns to keep."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrays import piece_rows
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.dask_collections import open_dask_frame, partitions_of
from peakscale.pipeline.sources.files.catalog import Catalog
from peakscale.pipeline.sources.files.guessing import STUDIED_ROWS, guess_coordinates, guess_features
from peakscale.pipeline.sources.files.tables import Span, writable
from peakscale.pipeline.sources.frames import (
    WHERE,
    FramePiece,
    batches,
    is_instance,
    labels_of,
    open_frame,
    take_columns,
)
from peakscale.pipeline.sources.readings import content_digest
from peakscale.pipeline.sources.selection import match_features, output_names, require_column
from peakscale.pipeline.sources.source import Source


def is_frame(data: Any) -> bool:
    modules = ("pandas", "polars", "dask.dataframe")
    return isinstance(data, pa.Table) or any(is_instance(data, module, "DataFrame") for module in modules)


@dataclass(frozen=True)
class KeyedPiece:
    rows: FramePiece
    kept: pa.Table | None

    @property
    def name(self) -> str:
        return self.rows.where

    def features(self, max_rows: int) -> Iterator[Floats]:
        return self.rows.features(max_rows)

    def describe_fault(self, offset: int, column: int | None) -> str:
        return self.rows.describe_fault(offset, column)

    def category_names(self, keys: Floats) -> dict[float, str]:
        return self.rows.category_names(keys)

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        return iter(() if self.kept is None else self.kept.combine_chunks().to_batches(max_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice would pickle the whole table's buffers.
        return KeyedPiece, (self.rows, self.kept and self.kept.take(np.arange(len(self.kept))))


def open_keyed_frame(
    frame: Any,
    features: Sequence[str] | None,
    id: str | None,
    keep: Sequence[str],
    reserved: Collection[str],
    *,
    exact: bool = False,
    geographic: bool = False,
) -> Source:
    """As `open_files`, for a pandas, Polars, Arrow or Dask frame. A named index can be the id."""
    is_lazy = is_instance(frame, "dask.dataframe", "DataFrame")
    carried = tuple(dict.fromkeys([*([] if id is None else [id]), *keep]))
    if is_lazy or is_instance(frame, "pandas", "DataFrame"):
        frame = frame.rename(columns=str) if set(map(type, frame.columns)) - {str} else frame
        if frame.index.name in carried and frame.index.name not in frame.columns:
            frame = frame.reset_index()
    names = labels_of(frame)
    for name in carried:
        require_column(name, names, WHERE)
    if features is None:
        catalog = _FrameCatalog(frame.head(STUDIED_ROWS) if is_lazy else frame)
        columns = (guess_coordinates if geographic else guess_features)(catalog, carried)
    else:
        columns = match_features(features, names, carried, WHERE, exact)
    outputs = output_names(carried, reserved)
    source = (_open_lazy if is_lazy else _open_held)(frame, columns, outputs, exact)
    return replace(
        source,
        renamed={name: new for name, new in outputs.items() if new != name},
        sorted_columns=list(columns) not in (sorted(columns, key=names.index), list(features or ())),
    )


def _open_held(frame: Any, columns: tuple[str, ...], outputs: dict[str, str], exact: bool) -> Source:
    source = open_frame(frame, columns, exact, are_resolved=True)
    kept, step = _kept_table(frame, outputs), piece_rows(source.n_features)
    parts: Sequence[Any] = source.pieces
    pieces = [KeyedPiece(part, kept and kept.slice(part.first_row, step)) for part in parts]
    source = replace(source, pieces=pieces, carried_schema=kept and kept.schema)
    return replace(source, fingerprint=content_digest(source))


def _open_lazy(frame: Any, columns: tuple[str, ...], outputs: dict[str, str], exact: bool) -> Source:
    from dask import delayed
    from dask.base import tokenize

    source, parts = open_dask_frame(frame, columns, exact, are_resolved=True), partitions_of(frame)
    schema = None
    if outputs:  # An empty partition may not show a column's type.
        schemas = (delayed(_kept_schema, pure=True)(part, outputs).compute() for part in parts)
        schema = next(schemas)
        while pa.null() in schema.types and (later := next(schemas, None)) is not None:
            schema = pa.unify_schemas([schema, later])
    pieces = [
        delayed(_lazy_piece, pure=True)(piece, part, outputs, schema)
        for piece, part in zip(source.pieces, parts, strict=True)
    ]
    return replace(source, pieces=pieces, carried_schema=schema, fingerprint=tokenize(frame))


def _kept_schema(frame: Any, outputs: dict[str, str]) -> pa.Schema:
    kept = _kept_table(frame, outputs)
    assert kept is not None
    return kept.schema


def _lazy_piece(
    rows: FramePiece, frame: Any, outputs: dict[str, str], schema: pa.Schema | None
) -> KeyedPiece:
    return KeyedPiece(rows, _kept_table(frame, outputs, schema))


def _kept_table(frame: Any, outputs: dict[str, str], schema: pa.Schema | None = None) -> pa.Table | None:
    if not outputs:
        return None
    table = take_columns(frame, list(map(labels_of(frame).index, outputs)))
    try:
        if is_instance(table, "pandas", "DataFrame"):
            table = pa.Table.from_pandas(table, preserve_index=False)
        table = table if isinstance(table, pa.Table) else table.to_arrow()
        schema = schema or pa.schema(zip(outputs.values(), map(writable, table.schema.types), strict=True))
        return table.rename_columns(schema.names).cast(schema)
    except pa.ArrowException as error:
        raise InputError(f"An id or kept column of {WHERE} must hold values of one type: {error}") from None


class _FrameCatalog(Catalog):
    """Stands in for the catalog of one Parquet file, and for that file's rows."""

    def __init__(self, frame: Any) -> None:
        self._frame, self.names, self.where, self.is_parquet = frame, labels_of(frame), WHERE, True
        if not len(frame):
            raise InputError(f"The start of {WHERE} has no rows to tell the features from. Name them.")
        self.schema = next(self.batches(self.names, HEAD_ROWS)).schema
        span = Span(self, {})  # type: ignore[arg-type]
        self.tables, self.spans, self.schemas = [self], {WHERE: span}, [(self.schema, span)]

    def require(self, columns: Sequence[str]) -> None:
        for name in columns:
            require_column(name, self.names, WHERE)

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        self.require(columns)
        chosen = take_columns(self._frame, list(map(self.names.index, columns)))
        return batches(chosen, tuple(columns), max_rows, WHERE)
