"""Nearest-neighbour search within one shard.

Lists are ordered by (float32 distance, row) and padded with index -1 at an infinite distance.
"""

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds

ENGINES = ("kdtree", "cells", "nndescent")


def choose_engine(shard_rows: int, n_features: int, k: int) -> str:
    """The engine that costs least for a shard of this shape."""
    return "kdtree" if n_features <= 16 else "cells"


def is_exact(engine: str, shard_rows: int) -> bool:
    """Whether shards of up to `shard_rows` rows get their true neighbours."""
    return True


def build_index(points: Floats, engine: str, seed: int) -> tuple[Ints, Arrays]:
    """The order in which to keep a shard's rows, and the index over the rows in that order."""
    from peakscale.algorithms.neighbors import kdtree

    return kdtree.build(points)


def self_neighbors(index: Arrays, points: Floats, rows: RowIds, k: int) -> tuple[Ints, Floats]:
    """Each point's k nearest other points."""
    found, distances = search(index, points, rows, points, k + 1, np.full(len(points), np.inf))
    keep = found != np.arange(len(points))[:, None]
    keep[keep.all(axis=1), -1] = False
    return found[keep].reshape(-1, k), distances[keep].reshape(-1, k)


def search(
    index: Arrays, points: Floats, rows: RowIds, queries: Floats, k: int, radii: Floats
) -> tuple[Ints, Floats]:
    """Each query's k nearest points at a distance of at most its radius."""
    from peakscale.algorithms.neighbors import kdtree

    anything = np.full(len(queries), -np.inf)
    no_rows = np.zeros(len(queries), np.int64)
    return kdtree.query(index, points, rows, np.zeros(len(points)), queries, no_rows, anything, k, radii)


def nearest_denser(
    index: Arrays,
    points: Floats,
    rows: RowIds,
    density: Floats,
    queries: Floats,
    query_rows: RowIds,
    query_density: Floats,
    radii: Floats,
) -> tuple[Ints, Floats]:
    """Each query's nearest point within its radius that is denser, or as dense with a lower row."""
    from peakscale.algorithms.neighbors import kdtree

    found, distances = kdtree.query(
        index, points, rows, density, queries, query_rows, query_density, 1, radii
    )
    return found[:, 0], distances[:, 0]
