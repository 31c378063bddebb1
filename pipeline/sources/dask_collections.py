"""Dask arrays and DataFrames: one piece per row chunk, which stays on the workers."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrays import ArrayPiece, check_matrix
from peakscale.pipeline.sources.arrow import FeatureColumns
from peakscale.pipeline.sources.frames import WHERE, FramePiece, find_layout, is_instance, select
from peakscale.pipeline.sources.numbers import InputTypeError
from peakscale.pipeline.sources.source import Source


def open_dask_array(data: Any) -> Source:
    from dask import delayed
    from dask.array.utils import meta_from_array

    check_matrix(data.shape, data.dtype, WHERE)
    if not isinstance(chunk := meta_from_array(data), np.ndarray):
        raise InputTypeError(
            f"The chunks of {WHERE} are {type(chunk).__name__}. Sparse and GPU chunks are not "
            "supported: convert them to NumPy arrays with map_blocks."
        )
    if math.isnan(data.shape[1]):
        raise InputError(f"The number of columns in {WHERE} is unknown. Call .compute_chunk_sizes() on it.")
    pieces = [
        delayed(_array_piece, pure=True)(list(blocks), f"chunk {index} of {WHERE}")
        for index, blocks in enumerate(data.to_delayed())
    ]
    n_rows = None if math.isnan(data.shape[0]) else int(data.shape[0])
    return Source(pieces, n_rows, int(data.shape[1]), None, None)


def _array_piece(blocks: list[Array], where: str) -> ArrayPiece:
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate
    return ArrayPiece(blocks[0] if len(blocks) == 1 else join(blocks, axis=1), where)


def _partitions(data: Any) -> list[Any]:
    # The optimiser may fuse partitions, and the labels would no longer line up with the input's.
    return list(data.to_delayed(optimize_graph=False))


def open_dask_frame(data: Any, features: Sequence[str] | None, exact: bool) -> Source:
    from dask import delayed

    labels = list(data.columns)
    check_matrix((math.nan, len(labels)), np.dtype(float), WHERE)
    is_named = all(isinstance(label, str) for label in labels)
    positions, columns = select(labels, features if is_named or not exact else None, exact)
    dtypes = [data.dtypes.iloc[position] for position in positions]
    for name, dtype in zip(columns, dtypes, strict=True):
        if is_instance(dtype, "pandas", "StringDtype"):
            raise InputError(
                f'"{name}" in {WHERE} holds text, not numbers. If it held vectors, Dask has turned them into '
                'text: build the DataFrame under dask.config.set({"dataframe.convert-string": False}).'
            )
    parts = [
        (part, positions, f"partition {index} of {WHERE}") for index, part in enumerate(_partitions(data))
    ]
    layout: FeatureColumns | None = FeatureColumns(columns)
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        found = (delayed(_partition_layout, pure=True)(*part, columns).compute() for part in parts)
        layout = next(filter(None, found), None)
    if layout is None:
        raise InputError(f'There are no rows in {WHERE}, or every value of "{columns[0]}" is null or empty.')
    pieces = [delayed(_frame_piece, pure=True)(*part, layout.columns, layout.vector_width) for part in parts]
    if not is_named:
        return Source(pieces, None, layout.n_features, None, None)
    return Source(pieces, None, layout.n_features, columns, layout.feature_names)


def _partition_layout(
    frame: Any, positions: list[int], where: str, columns: tuple[str, ...]
) -> FeatureColumns | None:
    return find_layout(frame.iloc[:, positions], columns, where)


def _frame_piece(
    frame: Any, positions: list[int], where: str, columns: tuple[str, ...], width: int | None
) -> FramePiece:
    return FramePiece(frame.iloc[:, positions], FeatureColumns(columns, width), where)


def like_input(
    data: Any, readers: Sequence[Callable[[], Array]], sizes: Sequence[int], blank: Array, name: str
) -> Any:
    """Join one result per piece into a lazy collection that lines up with the Dask input `data`.

    `blank` is a result of no rows. An array gives an array with the same row chunks. A DataFrame or Series
    gives a Series with the same index and divisions, or a DataFrame with columns `name_0`, `name_1`, ...
    """
    if not is_instance(data, "dask.array", "Array"):
        from peakscale.pipeline.sources.dask_alignment import aligned_with

        return aligned_with(data, _partitions(data), readers, blank, name)

    import dask.array as da

    # The graph is built here because `da.concatenate` drops empty chunks.
    layer, tail = f"{name}-{uuid.uuid4().hex}", blank.shape[1:]
    graph = {(layer, index, *(0 for _ in tail)): (read,) for index, read in enumerate(readers)}
    return da.Array(graph, layer, (tuple(map(int, sizes)), *zip(tail)), meta=blank)
