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
from peakscale.pipeline.sources.sparse import SparsePiece, as_csr, sparse_source


def open_dask_array(data: Any, sketched: bool | None = None) -> Source:
    from dask import delayed
    from dask.array.utils import meta_from_array

    check_matrix(data.shape, data.dtype, WHERE)
    chunk = meta_from_array(data)
    if not (isinstance(chunk, np.ndarray) or hasattr(chunk, "tocsr")):
        raise InputTypeError(
            f"The chunks of {WHERE} are {type(chunk).__name__}, which is not "
            "supported: convert them to NumPy arrays or SciPy sparse matrices with map_blocks."
        )
    if math.isnan(data.shape[1]):
        raise InputError(f"The number of columns in {WHERE} is unknown. Call .compute_chunk_sizes() on it.")
    is_sparse = sketched or not isinstance(chunk, np.ndarray)
    as_piece, arguments = (_sparse_piece, [sketched]) if is_sparse else (_array_piece, [])
    pieces = [
        delayed(as_piece, pure=True)(list(blocks), f"chunk {index} of {WHERE}", *arguments)
        for index, blocks in enumerate(data.to_delayed())
    ]
    n_rows = None if math.isnan(data.shape[0]) else int(data.shape[0])
    return sparse_source(pieces, n_rows, int(data.shape[1]), sketched if is_sparse else False)


def _sparse_piece(blocks: list[Any], where: str, sketched: bool | None) -> SparsePiece:
    from scipy.sparse import hstack

    matrix = hstack(list(map(as_csr, blocks)), format="csr")
    return SparsePiece(matrix, 0, matrix.shape[0], where, sketched)


def _array_piece(blocks: list[Array], where: str) -> ArrayPiece:
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate
    return ArrayPiece(blocks[0] if len(blocks) == 1 else join(blocks, axis=1), where)


def partitions_of(data: Any) -> list[Any]:
    # The optimiser may fuse partitions, and the labels would no longer line up with the input's.
    return list(data.to_delayed(optimize_graph=False))


def open_dask_frame(
    data: Any, features: Sequence[str] | None, exact: bool, are_resolved: bool = False
) -> Source:
    from dask import delayed

    labels = list(data.columns)
    check_matrix((math.nan, len(labels)), np.dtype(float), WHERE)
    is_named = all(isinstance(label, str) for label in labels)
    positions, columns = select(labels, features if is_named or not exact else None, exact or are_resolved)
    dtypes = [data.dtypes.iloc[position] for position in positions]
    parts = [
        (part, positions, f"partition {index} of {WHERE}") for index, part in enumerate(partitions_of(data))
    ]
    layout: FeatureColumns | None = FeatureColumns(columns)
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        found = (delayed(_partition_layout, pure=True)(*part, columns, exact).compute() for part in parts)
        layout = next(filter(None, found), None)
    if layout is None:
        raise InputError(f'There are no rows in {WHERE}, or every value of "{columns[0]}" is null or empty.')
    pieces = [
        delayed(_frame_piece, pure=True)(*part, layout.columns, layout.vector_width, layout.kinds)
        for part in parts
    ]
    if not is_named:
        return Source(pieces, None, layout.n_features, None, None, kinds=layout.kinds)
    return Source(
        pieces,
        None,
        layout.n_features,
        columns,
        layout.feature_names,
        kinds=layout.kinds,
        sparse_width=layout.sparse_width,
    )


def _partition_layout(
    frame: Any, positions: list[int], where: str, columns: tuple[str, ...], exact: bool
) -> FeatureColumns | None:
    frame = frame.iloc[:, positions]
    for name, (_, cells) in zip(columns, frame.head(1).items(), strict=True):
        if any(isinstance(cell, str) and cell.startswith("[") for cell in cells):
            raise InputError(
                f'"{name}" in {WHERE} holds text, not numbers. If it held vectors, Dask has turned them into '
                'text: build the DataFrame under dask.config.set({"dataframe.convert-string": False}).'
            )
    return find_layout(frame, columns, where, exact)


def _frame_piece(
    frame: Any,
    positions: list[int],
    where: str,
    columns: tuple[str, ...],
    width: int | None,
    kinds: tuple[str, ...] | None,
) -> FramePiece:
    return FramePiece(frame.iloc[:, positions], FeatureColumns(columns, width, kinds), where)


def like_input(
    data: Any, readers: Sequence[Callable[[], Array]], sizes: Sequence[int], blank: Array, name: str
) -> Any:
    """Join one result per piece into a lazy collection that lines up with the Dask input `data`.

    `blank` is a result of no rows. An array gives an array with the same row chunks. A DataFrame or Series
    gives a Series with the same index and divisions, or a DataFrame with columns `name_0`, `name_1`, ...
    """
    if not is_instance(data, "dask.array", "Array"):
        from peakscale.pipeline.sources.dask_alignment import aligned_with

        return aligned_with(data, partitions_of(data), readers, blank, name)

    import dask.array as da

    # The graph is built here because `da.concatenate` drops empty chunks.
    layer, tail = f"{name}-{uuid.uuid4().hex}", blank.shape[1:]
    graph = {(layer, index, *(0 for _ in tail)): (read,) for index, read in enumerate(readers)}
    return da.Array(graph, layer, (tuple(map(int, sizes)), *zip(tail)), meta=blank)
