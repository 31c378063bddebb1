"""Opens the files that the user names as one input."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources import arrow
from peakscale.pipeline.sources.arrays import open_npy
from peakscale.pipeline.sources.arrow import HEAD_ROWS, FeatureColumns
from peakscale.pipeline.sources.files import parquet
from peakscale.pipeline.sources.files.catalog import Catalog
from peakscale.pipeline.sources.files.delimited import TextTable, integer_columns
from peakscale.pipeline.sources.files.guessing import guess_coordinates, guess_features
from peakscale.pipeline.sources.files.listing import NPY, NPZ, list_files
from peakscale.pipeline.sources.files.numerals import without_missing
from peakscale.pipeline.sources.files.tables import TablePiece, common_type
from peakscale.pipeline.sources.kinds import (
    BLANK,
    CATEGORY,
    DATE,
    NUMBER,
    is_time,
    kind_of_texts,
    kind_of_time,
)
from peakscale.pipeline.sources.numbers import PIECE_ROWS
from peakscale.pipeline.sources.selection import (
    match_features,
    output_names,
)
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.sources.sparse import open_npz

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
    geographic: bool = False,
) -> Source:
    """Open Parquet, CSV, .npy or .npz files, folders and globs.

    `features` holds names or shell patterns; with `exact`, the names that a fit resolved, in its order.
    `reserved` holds the output's own column names, which the `id` and `keep` columns must not take.
    With `geographic`, the default features are the latitude and the longitude.
    """
    listing = list_files([os.fspath(path) for path in inputs], storage_options)
    carried = tuple(dict.fromkeys([*([] if id is None else [id]), *keep]))
    if listing.format not in (NPY, NPZ):
        catalog = Catalog(listing)
        if geographic and features is None:
            features, exact = guess_coordinates(catalog, carried), True
        source = _open_tables(catalog, features, carried, reserved, exact)
    elif carried or (features is not None and not exact):
        raise InputError(
            f"{listing.files[0].name} has no named columns: leave out --features, --id and --keep."
        )
    else:
        source = (open_npy if listing.format == NPY else open_npz)(listing.files)
    versions = [(file.location, file.size, file.version) for file in listing.files]
    return replace(
        source,
        fingerprint=hashlib.sha256(ascii(versions).encode()).hexdigest()[:32],
        roots=listing.roots,
        paths=listing.paths,
        table=listing.snapshot.description if listing.snapshot else None,
    )


def _open_tables(
    catalog: Catalog,
    features: Sequence[str] | None,
    carried: tuple[str, ...],
    reserved: Collection[str],
    exact: bool,
) -> Source:
    catalog.require(carried)
    if features is None:
        columns = guess_features(catalog, carried)
    else:
        columns = match_features(features, catalog.names, carried, catalog.where, exact)
    catalog.require(columns)
    layout = _layout(catalog, columns, exact)
    names = output_names(carried, reserved)
    schema = (
        pa.schema(zip(names.values(), _carried_types(catalog, carried), strict=True)) if carried else None
    )

    n_rows, pieces = None, []
    if catalog.is_parquet:
        converts = any(len(catalog.types(name)) > 1 for name in carried)
        n_rows = sum(table.n_rows for table in catalog.tables)
        values = np.clip(
            n_rows * layout.n_features // _WANTED_PIECES, _FEWEST_PIECE_VALUES, _MOST_PIECE_VALUES
        )
        for groups in parquet.pack(catalog.tables, min(PIECE_ROWS, int(values) // layout.n_features)):
            spans = tuple(replace(catalog.spans[rows.file.location], rows=rows) for rows in groups)
            pieces.append(TablePiece(spans, spans, layout, carried, schema, converts))
    else:
        worded = tuple(
            name for name, kind in zip(columns, layout.all_kinds, strict=True) if kind in (CATEGORY, DATE)
        )
        for table, span in zip(catalog.tables, catalog.spans.values(), strict=True):
            numbers = replace(span, rows=replace(table, as_numbers=True, worded=worded))
            pieces.append(TablePiece((numbers,), (span,), layout, carried, schema, bool(carried)))
    renamed = {name: new for name, new in names.items() if new != name}
    source = Source(pieces, n_rows, layout.n_features, columns, layout.feature_names, schema, renamed=renamed)
    in_files = sorted(columns, key={name: place for place, name in enumerate(catalog.names)}.__getitem__)
    return replace(
        source,
        kinds=layout.kinds,
        sparse_width=layout.sparse_width,
        sorted_columns=list(columns) not in (in_files, list(features or ())),
    )


def _kinds(catalog: Catalog, columns: tuple[str, ...], exact: bool) -> dict[str, str]:
    """Text is judged by its first cells that are not empty, and all else by its type."""
    kinds, texts = {}, {}
    for name in columns:
        types = [kind for kind in catalog.types(name) if not pa.types.is_null(kind)]
        times = [kind_of_time(kind) for kind in types if is_time(kind)]
        kinds[name] = times[0] if times else NUMBER if types else BLANK
        if types and all(map(arrow.is_text, types)):
            texts[name] = any(map(pa.types.is_dictionary, types))
    for span in catalog.spans.values():
        for batch in span.batches(list(texts), HEAD_ROWS) if texts else ():
            for name in list(texts):
                cells = batch.column(name)
                if not catalog.is_parquet and name not in span.partition:
                    cells = without_missing(cells)
                kinds[name] = kind_of_texts(cells.to_pylist(), texts[name], exact)
                if kinds[name] != BLANK:
                    del texts[name]
            if not texts:
                break
    return kinds


def _layout(catalog: Catalog, columns: tuple[str, ...], exact: bool) -> FeatureColumns:
    vectors, kinds = [], _kinds(catalog, columns, exact)
    for name in columns:
        types = catalog.types(name)
        for kind, span in types.items():
            is_cell = isinstance(span.rows, TextTable) and name not in span.partition
            if not (is_cell or arrow.is_readable(kind, kinds[name])):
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
        return FeatureColumns.of_kinds(columns, kinds.values())
    width = arrow.usual_width(catalog.chunks(columns[0]))
    if width is None:
        raise InputError(f'Every vector in "{columns[0]}" of {catalog.where} is null or empty.')
    return FeatureColumns(columns, width)


def _carried_types(catalog: Catalog, carried: tuple[str, ...]) -> list[pa.DataType]:
    cells = [name for name in carried if not catalog.is_parquet and name in catalog.tables[0].names]
    integers = integer_columns(catalog.tables, cells)
    return [
        pa.int64()
        if name in integers
        else common_type(name, {kind: span.rows.file.name for kind, span in catalog.types(name).items()})
        for name in carried
    ]
