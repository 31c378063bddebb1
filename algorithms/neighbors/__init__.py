"""Nearest-neighbour search within one shard.

Lists are ordered by (float32 distance, row) and padded with index -1 at an infinite distance. A pair's
distance is the same whichever shard computes it. An engine is imported when it is first used.
"""

from importlib import import_module
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds

ENGINES = ("kdtree", "cells", "nndescent")
# Every engine gives a shard of up to this many rows its true neighbours.
EXACT_ROWS = 8192
# A query from farther out is moved in to here, so that its squared distances fit a float32.
FARTHEST = 1e15


def choose_engine(shard_rows: int, n_features: int, k: int) -> str:
    """The engine that costs least for a shard of this shape."""
    return "kdtree" if n_features <= 16 else "cells"


def is_exact(engine: str, shard_rows: int) -> bool:
    """Whether shards of up to `shard_rows` rows get their true neighbours."""
    return engine == "kdtree" or shard_rows <= EXACT_ROWS


def build_index(points: Floats, engine: str, seed: int, rows: RowIds | None = None) -> tuple[Ints, Arrays]:
    """The order in which to keep a shard's points, and the index over the points in that order.

    Ties break by `rows`, which is by default the order of `points`.
    """
    order, index = np.zeros(0, np.int64), {}
    if len(points):
        order, index = import_module(f"{__name__}.{engine}").build(points, seed)
    by_rank, ranks = np.empty((2, len(order)), np.int32)
    by_rank[:] = np.argsort(order if rows is None else rows[order])
    ranks[by_rank] = np.arange(len(order))
    return order, index | {"engine": np.array([ENGINES.index(engine)]), "ranks": ranks, "by_rank": by_rank}


def self_neighbors(index: Arrays, points: Floats, rows: RowIds, k: int) -> tuple[Ints, Floats]:
    """Each point's k nearest other points."""
    from peakscale.algorithms.neighbors.request import as_queries, as_targets, empty_lists

    if not len(points) or not k:
        return empty_lists(len(points), k)
    targets = as_targets(points, index["ranks"], index["by_rank"], rows)
    return _engine(index).self_neighbors(index, targets, as_queries(points, rows=rows), k)


def search(
    index: Arrays, points: Floats, rows: RowIds, queries: Floats, k: int, radii: Floats
) -> tuple[Ints, Floats]:
    """Each query's k nearest points at a distance of at most its radius."""
    from peakscale.algorithms.neighbors.request import as_queries, as_targets, empty_lists

    if not len(points) or not len(queries) or not k:
        return empty_lists(len(queries), k)
    targets = as_targets(points, index["ranks"], index["by_rank"], rows)
    asked = as_queries(np.clip(queries, -FARTHEST, FARTHEST).astype(points.dtype, copy=False), radii)
    return _engine(index).search(index, targets, asked, k, exact=False)


def nearest_denser(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    density: Floats,
    queries: Floats,
    query_rows: RowIds,
    query_density: Floats,
    radii: Floats,
    exact: bool = True,
) -> tuple[Ints, Floats]:
    """Each query's nearest point within its radius that is denser, or as dense with a lower row.

    Without `exact`, an approximate engine may return a denser point that is not quite the nearest.
    """
    from peakscale.algorithms.neighbors.request import as_queries, as_targets, empty_lists

    found, distances = empty_lists(len(queries), 1)
    if len(points) and len(queries):
        targets = as_targets(points, index["ranks"], index["by_rank"], rows, density)
        asked = as_queries(np.asarray(queries, points.dtype), radii, query_rows, query_density)
        found, distances = _engine(index).search(index, targets, asked, 1, exact)
    return found[:, 0], distances[:, 0]


def _engine(index: Arrays) -> Any:
    return import_module(f"{__name__}.{ENGINES[index['engine'][0]]}")
