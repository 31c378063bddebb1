"""Scan blocks of points for near neighbours: bytes rule most points out, and exact distances rank the rest.

A point is coded as its offset from its block's origin, in steps of its own size, and so is each query that
visits the block. Rounding errors thus stay small beside the block, whatever lies elsewhere. An estimate is
lowered by its possible error, so where bytes cannot tell points apart they are all measured exactly.
"""

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.byte_product import (
    SQUARE,
    STRIP,
    TILE,
)
from peakscale.algorithms.lanes import LANES, aligned, read_only
from peakscale.algorithms.neighbors.block_kernels import (
    CodedBlocks,
    Replies,
    encode_blocks,
    rank_lists,
    scan_blocks,
)
from peakscale.algorithms.neighbors.request import Queries, Targets, as_queries
from peakscale.algorithms.neighbors.visits import visit_all

# A dot product's rounding error, in steps times lengths, that about one pair in a thousand exceeds.
LIKELY_ERROR = 1.5


def encode(points: Floats, starts: Ints, origins: Floats) -> CodedBlocks:
    strips = np.concatenate([[0], np.cumsum(-(-np.diff(starts) // STRIP))])
    codes = aligned((strips[-1], -(-points.shape[1] // 4), STRIP, 4), np.int8)
    terms = aligned((strips[-1], 4, STRIP), np.float32)
    terms[:, SQUARE] = np.nan  # Lanes without a point pass no comparison.
    radii = np.zeros(len(origins), np.float32)
    layout = read_only(starts, np.int64), read_only(strips, np.int64), read_only(origins, points.dtype)
    tile = _tile(points)
    encode_blocks(read_only(points), *layout, radii, codes.view(np.int32), terms, tile, tile.view(np.int32))
    return CodedBlocks(*layout, read_only(radii), read_only(codes), read_only(terms))


def start_lists(queries: Queries, k: int) -> Ints:
    """Empty lists of keys, widened to whole vectors."""
    lists = aligned((len(queries.limits), -(-k // LANES) * LANES), np.int64)
    lists[:] = queries.limits[:, None]
    return lists


def read_lists(lists: Ints, k: int, targets: Targets) -> tuple[Ints, Floats]:
    ranks = lists[:, :k].astype(np.int32)
    found, distances = targets.by_rank.take(ranks), key_distances(lists[:, :k])
    missing = ranks < 0
    found[missing], distances[missing] = -1, np.inf
    return found, distances


def entries(lists: Ints, k: int) -> tuple[Ints, Ints, Floats]:
    """For lists that are mostly empty: the list, rank and distance of each entry."""
    filled = np.flatnonzero(lists[:, 0].astype(np.int32) >= 0)
    keys = lists.take(filled, axis=0)[:, :k].ravel()
    held = np.flatnonzero(keys.astype(np.int32) >= 0)
    keys = keys[held]
    return filled.astype(np.int32)[held // k], keys.astype(np.int32), key_distances(keys)


def key_distances(keys: Ints) -> Floats:
    return (keys >> 32).astype(np.int32).view(np.float32)


def scan(
    blocks: CodedBlocks,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    exact: bool,
    peaks: Floats | None = None,
    replies: Replies | None = None,
) -> None:
    """Improve each query's list from the blocks that it visits. `peaks` is each block's highest density."""
    error = 1.01 * targets.points.shape[1] ** 0.5 if exact else LIKELY_ERROR
    _run(blocks, targets, queries, visits, lists, k, error, peaks, replies, np.empty((0, 0), np.int32))


def within(blocks: CodedBlocks, targets: Targets, queries: Queries) -> Ints:
    """Bits, laid out as visits are, for the points within about each query's radius. Strips must be full."""
    marks = np.zeros((len(blocks.codes), len(queries.points)), np.int32)
    visits = visit_all(len(blocks.origins), len(queries.points))
    _run(blocks, targets, queries, visits, start_lists(queries, 1), 1, LIKELY_ERROR, None, None, marks)
    return marks


def rank_candidates(targets: Targets, candidates: Ints, k: int) -> tuple[Ints, Floats]:
    """Each point's list of its k nearest candidates, leaving out -1 and itself."""
    lists = start_lists(as_queries(targets.points), k)
    rank_lists(targets.points, targets.ranks, read_only(candidates, np.int32), lists)
    return read_lists(lists, k, targets)


def _tile(points: Floats) -> Array:
    return aligned((TILE, -(-points.shape[1] // LANES) * LANES), np.int8)


def _run(
    blocks: CodedBlocks,
    targets: Targets,
    queries: Queries,
    visits: Ints,
    lists: Ints,
    k: int,
    error: float,
    peaks: Floats | None,
    replies: Replies | None,
    marks: Ints,
) -> None:
    widest = int(np.diff(blocks.strips).max()) * STRIP
    scan_blocks(
        blocks,
        np.empty(0) if peaks is None else peaks,
        targets,
        queries,
        visits,
        lists,
        k,
        error,
        replies or Replies(np.empty((0, 0), np.int64), read_only(np.empty(0, np.int32))),
        marks,
        np.empty(len(queries.points) + TILE, np.int64),
        _tile(targets.points),
        np.zeros((TILE, 4), np.float32),
        aligned((TILE, widest), np.float32),
        np.empty((TILE, widest // STRIP + 1), np.int64),
        np.empty(TILE, np.int64),
        np.empty(widest, np.int64),
        aligned((widest,), np.float32),
    )
