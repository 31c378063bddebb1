"""Nearest-neighbour search within one shard.

Lists are ordered by (float32 distance, row) and padded with index -1 at an infinite distance. A pair's
distance is the same whichever shard computes it. An engine is imported when it is first used.
"""

from importlib import import_module
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.neighbors.effort import Effort

ENGINES = ("kdtree", "cells", "nndescent")
# Every engine gives up to this many rows their true neighbours.
EXACT_ROWS = 8192
# A query from farther out is moved in to here, so that its squared distances fit a float32.
FARTHEST = 1e15


def is_exact(engine: str, n_rows: int) -> bool:
    """Whether a job of this many distinct rows gets their true neighbours."""
    return engine == "kdtree" or n_rows <= EXACT_ROWS


def build_index(
    points: Floats, engine: str, seed: int, rows: RowIds, overwrite: bool = False
) -> tuple[Ints, Floats, Arrays]:
    """An order that keeps near points together, the points in that order, and their index.

    With `overwrite`, the points may be reordered where they lie.
    """
    from peakscale.algorithms.lanes import read_only

    order, index = np.zeros(0, np.int64), {}
    if len(points):
        order, points, index = import_module(f"{__name__}.{engine}").build(
            points if overwrite else read_only(points), seed
        )
    by_rank, ranks = np.empty((2, len(order)), np.int32)
    places = np.arange(len(order), dtype=np.int32)
    by_rank[order] = places
    by_rank[:] = by_rank[np.argsort(rows, kind="stable")]  # Quick, as rows mostly come sorted.
    ranks[by_rank] = places
    return (
        order,
        points,
        index | {"engine": np.array([ENGINES.index(engine)]), "ranks": ranks, "by_rank": by_rank},
    )


def self_neighbors(
    index: Arrays, points: Floats, rows: RowIds, k: int, effort: Effort | None
) -> tuple[Ints, Floats]:
    """Each point's k nearest other points: the true ones, unless an effort limits the search."""
    from peakscale.algorithms.neighbors.request import as_queries, as_targets, empty_lists

    if not len(points) or not k:
        return empty_lists(len(points), k)
    targets = as_targets(points, index["ranks"], index["by_rank"], rows)
    return _engine(index).self_neighbors(index, targets, as_queries(points, rows=rows), k, effort)


def search(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    queries: Floats,
    k: int,
    radii: Floats,
    exact: bool | None = None,
) -> tuple[Ints, Floats]:
    """Each query's k nearest points at a distance of at most its radius. Small shards default to `exact`."""
    from peakscale.algorithms.neighbors.request import as_queries, as_targets, empty_lists

    if not len(points) or not len(queries) or not k:
        return empty_lists(len(queries), k)
    if max(queries.max(), -queries.min()) > FARTHEST:
        queries = np.clip(queries, -FARTHEST, FARTHEST)
    targets = as_targets(points, index["ranks"], index["by_rank"], rows)
    asked = as_queries(np.asarray(queries, points.dtype), radii)
    return _engine(index).search(
        index, targets, asked, k, len(points) <= EXACT_ROWS if exact is None else exact
    )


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
