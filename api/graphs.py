"""Neighbour graphs, as other libraries take and give them."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.fit import load_points
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, MAX_NEIGHBORS, Settings
from peakscale.pipeline.sources.memory import open_data
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import build_graph
from peakscale.pipeline.stages.neighbor_lists import lists_by_row
from peakscale.session import deliver, session, size_of


def knn_graph(
    X: Any,
    n_neighbors: int = DEFAULT_NEIGHBORS,
    *,
    metric: str = "euclidean",
    scale: str = "none",
    shard_rows: int | None = None,
    engine: str = "auto",
    random_state: int = 0,
    scratch: str | None = None,
    sparse: bool = False,
) -> Any:
    """Each row's nearest other rows: their indices and distances, nearest first, or one sparse matrix.

    A row is not its own neighbour, but its equals are. Dask input gives lazy Dask arrays or frames.
    """
    if not isinstance(n_neighbors, int | np.integer) or not 1 <= n_neighbors <= MAX_NEIGHBORS:
        raise InputError(
            f"n_neighbors must be a whole number from 1 to {MAX_NEIGHBORS}, not {n_neighbors!r}."
        )
    given = {
        "metric": metric,
        "scale": scale,
        "shard_rows": shard_rows,
        "engine": engine,
        "seed": random_state,
    }
    settings, source, k = Settings.checked(given), open_data(X), int(n_neighbors)
    with session(X, size_of(source), scratch) as opened:
        points, _ = load_points(opened.job, source, settings, index=True, copies=k + 1)
        layout = points.origin.layout
        if layout.n_rows <= k:
            raise InputError(f"{k} neighbours need at least {k + 1} rows, and there are {layout.n_rows}.")
        data = Dataset(opened.job, points, settings.seed)
        lists = lists_by_row(data, build_graph(opened.job, points, max(k, DEFAULT_NEIGHBORS)), k)
        if sparse:
            return as_sparse(**lists.gather())
        return tuple(
            deliver(X, layout, lists[name], name, opened.scratch) for name in ("indices", "distances")
        )


def as_sparse(indices: Ints, distances: Floats) -> Any:
    from scipy.sparse import csr_matrix

    present = indices >= 0
    ends = np.concatenate([[0], np.cumsum(present.sum(axis=1))])
    return csr_matrix((distances[present], indices[present], ends), shape=(len(indices), len(indices)))


def as_lists(graph: Any) -> Ints:
    """Each row's neighbours, padded with -1, from a sparse matrix, an array, or (indices, distances)."""
    if hasattr(graph, "tocsr"):
        matrix = graph.tocsr()
        lengths = np.diff(matrix.indptr)
        width = int(lengths.max(initial=0))
    else:
        lists = np.asarray(graph[0] if isinstance(graph, tuple) else graph)
        if lists.ndim != 2 or lists.dtype.kind not in "iu":
            raise InputError("the graph must be a sparse matrix, or a 2-d array of row numbers.")
        width = lists.shape[1]
    if not 1 <= width <= MAX_NEIGHBORS + 1:
        raise InputError(
            f"the graph has up to {width} neighbours per row; it must have 1 to {MAX_NEIGHBORS}."
        )
    if hasattr(graph, "tocsr"):
        lists = np.full((len(lengths), width), -1, np.int64)
        lists[np.arange(width) < lengths[:, None]] = matrix.indices
    if lists.min(initial=0) < -1 or lists.max(initial=0) >= len(lists):
        raise InputError(f"the graph names rows outside 0 to {len(lists) - 1:,}.")
    return lists.astype(np.int64)
