"""Opens arrays, data frames and Dask collections as an input."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrays import ArrayPiece, check_matrix, piece_rows
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.dask_collections import like_input, open_dask_array, open_dask_frame
from peakscale.pipeline.sources.frames import WHERE, is_instance, open_frame
from peakscale.pipeline.sources.numbers import InputTypeError
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.sources.sparse import is_sparse, open_sparse

__all__ = ["like_input", "open_data", "open_weights"]


def open_data(
    data: Any, features: Sequence[str] | None = None, *, exact: bool = False, sketched: bool | None = None
) -> Source:
    """Open data that is in memory or on Dask. It is never modified.

    Every column is a feature, unless `features` holds names or shell patterns. With `exact`, they are
    the names that a fit resolved, and data without column names is taken by position. `sketched` says whether
    that fit took sketches of its rows.
    """
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return open_dask_frame(data, features, exact)
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    if isinstance(data, pa.Table) or any(
        is_instance(data, name, "DataFrame") for name in ("pandas", "polars")
    ):
        return open_frame(data, features, exact)
    if is_instance(data, "polars", "LazyFrame"):
        raise InputTypeError("A Polars LazyFrame holds no rows yet. Collect it, or sink it to Parquet.")
    if isinstance(data, str | os.PathLike):
        raise InputTypeError("The data is a path or text, not a table. To cluster files, use peakscale.fit.")
    if features is not None and not exact:
        raise InputError(f"Features were chosen by name, but a {type(data).__name__} has no named columns.")

    if is_instance(data, "dask.array", "Array"):
        return open_dask_array(data, sketched)
    if is_sparse(data) or (sketched and isinstance(data, np.ndarray)):
        return open_sparse(data, WHERE, sketched)
    if is_instance(data, "dask.dataframe", "Series"):
        return _vectors_only(open_dask_frame(data.to_frame(_name(data)), None, False))
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        return _vectors_only(open_frame(data.to_frame(_name(data)), None, False))
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return _vectors_only(open_frame(pa.table([data], [_name(data)]), None, False))
    return _open_array(data)


def open_weights(weights: Any, may_be_lazy: bool) -> Source:
    """One number per row, as an input of one feature. Lazy weights for data in memory are computed."""
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    if is_instance(weights, "dask.array", "Array") and may_be_lazy and weights.ndim == 1:
        return open_dask_array(weights[:, None])
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from None
    if values.ndim != 1:
        raise InputError(f"sample_weight must hold one number per row, not have the shape {values.shape}.")
    return Source([ArrayPiece(values[:, None], "sample_weight", 0)], len(values), 1, None, None)


def _name(column: Any) -> str:
    return str(getattr(column, "name", None) or "vector")


def _vectors_only(source: Source) -> Source:
    if source.feature_names is not None:
        check_matrix((source.n_rows,), np.dtype(float), WHERE)
    return replace(source, columns=None)


def _open_array(data: Any) -> Source:
    try:
        values = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    except ValueError:  # Rows of unequal lengths.
        values = np.fromiter(data, object)
    if values.dtype.kind in "SU" and isinstance(data, list | tuple):
        values = np.array(data, object)  # One word turns every number into text; this keeps it findable.
    if values.dtype == object and values.ndim == 1 and any(map(_length, values[:HEAD_ROWS])):
        values = _stack(values)
    if values.ndim == 0:
        raise InputError(f"Expected a 2D array or a data frame, but {WHERE} is a {type(data).__name__}.")
    check_matrix(values.shape, values.dtype, WHERE)
    step = piece_rows(values.shape[1])
    pieces = [ArrayPiece(values[start : start + step], WHERE, start) for start in range(0, len(values), step)]
    return Source(pieces, len(values), values.shape[1], None, None)


def _length(row: Any) -> int:
    return len(row) if isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 else 0


def _stack(rows: Any) -> Any:
    lengths = list(map(_length, rows))
    width = int(np.bincount([length for length in lengths if length]).argmax())
    for row, length in enumerate(lengths):
        if length != width:
            raise InputError(f"{WHERE}, row {row}: the row has {length} values; other rows have {width}.")
    try:
        return np.array(rows.tolist())
    except ValueError:
        raise InputError(f"The rows of {WHERE} hold nested sequences, not numbers. Flatten them.") from None
