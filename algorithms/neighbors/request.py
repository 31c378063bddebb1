"""What an engine is asked, and how it keeps its lists.

An entry of a list is one int64 key: the bits of the float32 distance above the point's rank by row. Keys
compare as (distance, row) does, so a list stays sorted through minima and maxima alone, with no branch.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.lanes import read_only

NO_RANK = 0xFFFFFFFF


class Targets(NamedTuple):
    """The stored points. With a density, only those denser than a query count for it."""

    points: Floats
    ranks: Ints
    by_rank: Ints
    rows: RowIds
    density: Floats


class Queries(NamedTuple):
    """A query never finds the point of its own row. `limits` are keys that all its finds lie below."""

    points: Floats
    limits: Ints
    rows: RowIds
    density: Floats

    def take(self, part: slice | Ints) -> "Queries":
        return Queries(*(read_only(field[part] if len(field) else field) for field in self))


def as_targets(
    points: Floats,
    ranks: Ints | None = None,
    by_rank: Ints | None = None,
    rows: RowIds | None = None,
    density: Floats | None = None,
) -> Targets:
    """Points rank by position unless told otherwise."""
    return Targets(
        read_only(points),
        read_only(np.arange(len(points)) if ranks is None else ranks, np.int32),
        read_only(np.arange(len(points)) if by_rank is None else by_rank, np.int32),
        read_only(np.arange(len(points)) if rows is None else rows, np.int64),
        read_only(np.empty(0) if density is None else density, np.float64),
    )


def as_queries(
    points: Floats, radii: Floats | None = None, rows: RowIds | None = None, density: Floats | None = None
) -> Queries:
    radii = np.full(len(points), np.inf) if radii is None else radii
    return Queries(
        read_only(points),
        read_only(radii.astype(np.float32).view(np.int32).astype(np.int64) << 32 | NO_RANK),
        read_only(np.full(len(points), -1) if rows is None else rows, np.int64),
        read_only(np.empty(0) if density is None else density, np.float64),
    )


def empty_lists(n_queries: int, k: int) -> tuple[Ints, Floats]:
    return np.full((n_queries, k), -1, np.int32), np.full((n_queries, k), np.inf, np.float32)
