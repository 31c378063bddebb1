"""How good the lists are, by a plain scan that shares nothing with the engines that made them."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints

TILE_VALUES = 1 << 19
ROUNDING = 1 + 1e-5  # The lists' distances are float32.
FAR_OFF = 0.07  # Where rows fill every dimension, a list may miss all and be off by half as much.


class Found(NamedTuple):
    query: Ints
    distance: Floats


def scan_all(points: Floats, queries: Floats, radii: Floats, k: int) -> Found:
    """For each query, its k nearest points within its radius."""
    # Products of floats rule out most points. The slack covers their error, and differences measure the rest.
    slack = 1 - 8 * np.sqrt(points.shape[1]) * np.finfo(points.dtype).eps
    lengths, doubled = np.einsum("ij,ij->i", queries, queries) * slack, -2 * queries.T
    bounds = ((radii.astype(np.float64) * ROUNDING) ** 2 - lengths).astype(points.dtype)
    held = Found(np.empty(0, np.int64), np.empty(0))
    step = max(1, TILE_VALUES // max(len(queries), points.shape[1]))
    for start in range(0, len(points), step):
        tile = points[start : start + step]
        squares = tile @ doubled
        squares += (np.einsum("ij,ij->i", tile, tile) * slack)[:, None].astype(points.dtype)
        near = np.flatnonzero(squares <= bounds)
        for first in range(0, len(near), step):
            rows, asking = np.divmod(near[first : first + step], len(queries))
            distances = np.linalg.norm(tile[rows].astype(np.float64) - queries[asking], axis=1)
            held = _nearest(Found(np.append(held.query, asking), np.append(held.distance, distances)), k)
    within = held.distance <= radii[held.query] * ROUNDING
    return Found(held.query[within], held.distance[within])


def _nearest(found: Found, k: int) -> Found:
    order = np.lexsort((found.distance, found.query))
    queries = found.query[order]
    kept = order[np.arange(len(order)) - np.searchsorted(queries, queries) < k]
    return Found(found.query[kept], found.distance[kept])


def share_found(listed: Floats, true: Found) -> float:
    """Recall, given the distance from each listed node to all as near as its list's end, itself included."""
    true = _nearest(true, listed.shape[1] + 1)
    ends = np.searchsorted(true.query, np.arange(len(listed) + 1))
    hits = (listed <= ROUNDING * true.distance[ends[1:] - 1, None]).sum(axis=1)
    return float(hits.sum() / np.maximum(np.diff(ends) - 1, np.isfinite(listed).sum(axis=1)).sum())


def share_far_off(listed: Floats, true: Found) -> float:
    """Of the lists, those whose true neighbours are much nearer. The arguments are those of `share_found`."""
    true = _nearest(true, listed.shape[1] + 1)
    sums = np.bincount(true.query, true.distance, len(listed))
    return float(np.mean(sums < (1 - FAR_OFF) * listed.sum(axis=1, dtype=np.float64)))
