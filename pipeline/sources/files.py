"""Opens the files that the user names as one input."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources import arrow, parquet
from peakscale.pipeline.sources.arrays import open_npy
from peakscale.pipeline.sources.arrow import HEAD_ROWS, Layout
from peakscale.pipeline.sources.delimited import TextTable, integer_columns, read_header
from peakscale.pipeline.sources.listing import NPY, PARQUET, Listing, list_files
from peakscale.pipeline.sources.numbers import PIECE_ROWS
from peakscale.pipeline.sources.numerals import read_number
from peakscale.pipeline.sources.partitions import read_partitions
from peakscale.pipeline.sources.selection import (
    Content,
    choose_features,
    match_features,
    output_names,
    require_column,
)
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.sources.tables import Span, TablePiece, common_type

_MOST_PIECE_VALUES = 1 << 24  # 64 MB of float32.
_FEWEST_PIECE_VALUES = 1 << 19
_WANTED_PIECES = 8


def open_files(
    inputs: Sequence[str],
    features: Sequence[str] | None,
    id: str | None,
    keep: Sequence[str],
    reserved: Collection[str],
    storage_options: dict[str, Any] | None = None,
    *,
    exact: bool = False,
) -> Source:
    """Open Parquet, CSV or .npy files, folders and globs.

    `features` holds names or shell patterns; with `exact`, the names that a fit resolved, in its order.
    `reserved` holds the output's own column names, which the `id` and `keep` columns must not take.
    """
    listing = list_files([os.fspath(path) for path in inputs], storage_options)
    carried = tuple(dict.fromkeys([*([] if id is None else [id]), *keep]))
    if listing.format != NPY:
        source = _open_tables(_Tables(listing), features, carried, reserved, exact)
    elif carried or (features is not None and not exact):
        raise InputError(
            f"{listing.files[0].name} has no named columns: leave out --features, --id and --keep."
        )
    else:
        source = open_npy(listing.files)
    versions = [(file.location, file.size, file.version) for file in listing.files]
    return replace(
        source, fingerprint=hashlib.sha256(ascii(versions).encode()).hexdigest()[:32], roots=listing.roots
    )


class _Tables:
    """The files that have rows, and the columns of each."""

    def __init__(self, listing: Listing) -> None:
        self.is_parquet = listing.format == PARQUET
        self.tables: list[Any]
        if self.is_parquet:
            self.tables = [table for table in parquet.read_footers(listing.files) if table.n_rows]
        else:
            self.tables = [table for table in map(read_header, listing.files) if table]
        if not self.tables:
            others = ", nor has any other file" if len(listing.files) > 1 else ""
            raise InputError(f"{listing.files[0].name} has no rows{others}.")
        self.where = self.tables[0].file.name if len(self.tables) == 1 else "the input"

        partitions, partition_types = read_partitions([table.file for table in self.tables])
        self.spans: dict[str, Span] = {}
        self.schemas: list[
            tuple[pa.Schema, Span]
        ] = []  # Each distinct schema, with the first file to have it.
        seen = set()
        for table, partition in zip(self.tables, partitions, strict=True):
            schema = table.schema
            added = {key: value for key, value in partition.items() if not schema.get_all_field_indices(key)}
            span = self.spans[table.file.location] = Span(table.whole(), added)
            if (key := (id(schema) if self.is_parquet else table.names, *added)) not in seen:
                seen.add(key)
                fields = [*schema, *(pa.field(name, partition_types[name]) for name in added)]
                self.schemas.append((pa.schema(fields, schema.metadata), span))
        self.names = list(dict.fromkeys(name for schema, _ in self.schemas for name in schema.names))

    def require(self, columns: Sequence[str]) -> None:
        for schema, span in self.schemas:
            for name in columns:
                if schema.get_field_index(name) < 0:
                    require_column(name, schema.names, span.rows.file.name)

    def types(self, name: str) -> dict[pa.DataType, Span]:
        return {schema.field(name).type: span for schema, span in reversed(self.schemas)}

    def chunks(self, name: str) -> Iterator[pa.Array]:
        return (batch.column(0) for span in self.spans.values() for batch in span.batches([name], HEAD_ROWS))


def _open_tables(
    tables: _Tables,
    features: Sequence[str] | None,
    carried: tuple[str, ...],
    reserved: Collection[str],
    exact: bool,
) -> Source:
    tables.require(carried)
    if features is None:
        columns = choose_features(_contents(tables, carried), tables.names, carried, tables.where)
    else:
        columns = match_features(features, tables.names, carried, tables.where, exact)
    tables.require(columns)
    layout = _layout(tables, columns)
    names = output_names(carried, reserved)
    schema = pa.schema(zip(names.values(), _carried_types(tables, carried), strict=True)) if carried else None

    n_rows, pieces = None, []
    if tables.is_parquet:
        n_rows = sum(table.n_rows for table in tables.tables)
        values = np.clip(
            n_rows * layout.n_features // _WANTED_PIECES, _FEWEST_PIECE_VALUES, _MOST_PIECE_VALUES
        )
        for groups in parquet.pack(tables.tables, min(PIECE_ROWS, int(values) // layout.n_features)):
            spans = tuple(replace(tables.spans[rows.file.location], rows=rows) for rows in groups)
            pieces.append(TablePiece(spans, spans, layout, carried, schema))
    else:
        for table, span in zip(tables.tables, tables.spans.values(), strict=True):
            numbers = replace(span, rows=table.as_numbers(columns))
            pieces.append(TablePiece((numbers,), (span,), layout, carried, schema))
    renamed = {name: new for name, new in names.items() if new != name}
    return Source(pieces, n_rows, layout.n_features, columns, layout.feature_names, schema, renamed=renamed)


def _layout(tables: _Tables, columns: tuple[str, ...]) -> Layout:
    vectors = []
    for name in columns:
        types = tables.types(name)
        for kind, span in types.items():
            is_cell = isinstance(span.rows, TextTable) and name not in span.partition
            if not (is_cell or arrow.is_number(kind) or arrow.is_vector(kind)):
                raise arrow.not_numeric(
                    span.rows.file.name, name, next(span.batches([name], HEAD_ROWS)).column(0)
                )
        shapes = {
            arrow.is_vector(kind): span.rows.file.name for kind, span in types.items() if kind != pa.null()
        }
        if len(shapes) > 1:
            raise InputError(
                f'"{name}" holds vectors in {shapes[True]} but single numbers in {shapes[False]}.'
            )
        if True in shapes:
            vectors.append(name)
    if not arrow.lone_vector(columns, vectors):
        return Layout(columns)
    width = arrow.usual_width(tables.chunks(columns[0]))
    if width is None:
        raise InputError(f'Every vector in "{columns[0]}" of {tables.where} is null or empty.')
    return Layout(columns, width)


def _carried_types(tables: _Tables, carried: tuple[str, ...]) -> list[pa.DataType]:
    cells = [name for name in carried if not tables.is_parquet and name in tables.tables[0].names]
    integers = integer_columns(tables.tables, cells)
    return [
        pa.int64()
        if name in integers
        else common_type(name, {kind: span.rows.file.name for kind, span in tables.types(name).items()})
        for name in carried
    ]


def _contents(tables: _Tables, carried: Collection[str]) -> dict[str, Content]:
    """What each column that could be a feature holds."""
    excluded = set(carried)
    for schema, _ in tables.schemas:
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        excluded.update(name for name in index if isinstance(name, str))
    # A folder such as seed=1/ above the whole input says nothing about its rows.
    partitions = [span.partition for span in tables.spans.values()]
    excluded.update(
        key for key, value in partitions[0].items() if all(p.get(key) == value for p in partitions)
    )
    names = [name for name in tables.names if name and name not in excluded]
    tables.require(names)

    readable = [
        name for name in names if any(arrow.is_number(t) or arrow.is_text(t) for t in tables.types(name))
    ]
    head: dict[str, list[Any]] = {name: [] for name in readable}
    n_rows = 0
    for batch in (batch for span in tables.spans.values() for batch in span.batches(readable, HEAD_ROWS)):
        for name, column in zip(readable, batch.slice(0, HEAD_ROWS - n_rows).columns, strict=True):
            head[name] += column.to_pylist() if arrow.is_text(column.type) else _listed(column)
        if (n_rows := n_rows + batch.num_rows) >= HEAD_ROWS:
            break
    return {name: _content(tables.types(name), head.get(name), tables.is_parquet) for name in names}


def _listed(column: pa.Array) -> list[Any]:
    return arrow.to_numbers(column).tolist() if arrow.is_number(column.type) else []


def _content(types: Collection[pa.DataType], head: list[Any] | None, is_typed: bool) -> Content:
    if any(map(arrow.is_vector, types)):
        return Content.VECTORS
    if head is None:
        return Content.OTHER
    if any(map(arrow.is_text, types)):
        texts = [str(text) for text in head if text is not None and str(text).strip()]
        head = [value for value in map(read_number, texts) if value is not None]
        # Numbers with units or separators must not drop out of the features unnoticed.
        n_numeric = len(head) + sum(
            bool(_DRESSED_NUMBER.fullmatch(t)) for t in texts if read_number(t) is None
        )
        if texts and 10 * n_numeric < len(texts):
            return Content.OTHER
        if is_typed or 2 * len(head) <= len(texts):
            return Content.NUMERIC_TEXT
    is_whole = all(value != value or abs(value) == np.inf or value == int(value) for value in head)
    return Content.WHOLE_NUMBERS if is_whole else Content.FRACTIONS


_DRESSED_NUMBER = re.compile(r"([A-Z]{3}\s)?\W{0,4}\d[\d\s.,'\u2019]*(\W{0,4}|\s\w{1,3})")
