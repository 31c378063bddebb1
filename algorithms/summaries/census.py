"""Per-cluster counts and exemplars, as tables that merge across shards."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.hashing import mix
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.records import take_rows

EXEMPLARS = 5
FIRM_STRENGTH = 0.75
NO_ROW = np.iinfo(np.int64).max


class Counts(NamedTuple):
    """A row for each cluster that is present in a shard."""

    cluster: Ints
    rows: Ints
    weight: Floats
    noise: Ints
    first_row: RowIds
    scores: Floats  # Of its exemplars.
    exemplars: RowIds


def exemplar_scores(strength: Floats, is_noise: Bools, rows: RowIds, is_center: Bools) -> Floats:
    """The centre, and then firm members drawn by lot: the very best would be near-copies of one another."""
    lots = (mix(rows, 0) >> np.uint64(11)) * 2.0**-53
    return np.where(is_center, 4, np.minimum(strength, FIRM_STRENGTH) + lots / 4 - 2 * is_noise)


@kernel
def _keep_best(clusters: Ints, scores: Floats, rows: RowIds, best_scores: Floats, best_rows: RowIds) -> None:
    last = best_rows.shape[1] - 1
    for node in range(len(clusters)):
        cluster, place = clusters[node], last + 1
        while place > 0:
            held = best_scores[cluster, place - 1]
            if held > scores[node] or (held == scores[node] and best_rows[cluster, place - 1] <= rows[node]):
                break
            if place <= last:
                best_scores[cluster, place] = held
                best_rows[cluster, place] = best_rows[cluster, place - 1]
            place -= 1
        if place <= last:
            best_scores[cluster, place] = scores[node]
            best_rows[cluster, place] = rows[node]


def _exemplars(
    clusters: Ints, scores: Floats, rows: RowIds, n_clusters: int, count: int
) -> tuple[Floats, RowIds]:
    best_scores = np.full((n_clusters, count), -np.inf)
    best_rows = np.full((n_clusters, count), NO_ROW)
    _keep_best(clusters.astype(np.int32), scores.astype(np.float64), rows, best_scores, best_rows)
    return best_scores, best_rows


def _reduce(
    function: np.ufunc, clusters: Ints, values: Floats | Ints, start: float, n_clusters: int
) -> Floats:
    reduced = np.full(n_clusters, start, values.dtype)
    function.at(reduced, clusters, values)
    return reduced


def count_shard(
    clusters: Ints,
    is_noise: Bools,
    scores: Floats,
    counts: Ints,
    weights: Floats,
    rows: RowIds,
    n_clusters: int,
    n_exemplars: int = EXEMPLARS,
) -> Counts:
    best_scores, exemplars = _exemplars(clusters, scores, rows, n_clusters, n_exemplars)
    table = Counts(
        cluster=np.arange(n_clusters),
        rows=_reduce(np.add, clusters, counts, 0, n_clusters),
        weight=_reduce(np.add, clusters, weights, 0, n_clusters),
        noise=_reduce(np.add, clusters, counts * is_noise, 0, n_clusters),
        first_row=_reduce(np.minimum, clusters, rows, NO_ROW, n_clusters),
        scores=best_scores,
        exemplars=exemplars,
    )
    return take_rows(table, np.flatnonzero(table.rows))


def merge_counts(tables: Counts, n_clusters: int) -> Arrays:
    """The shards' tables, end to end, as one row per cluster. Missing exemplars are -1."""
    clusters, count = tables.cluster, tables.scores.shape[1]
    each = np.repeat(clusters, count)
    _, exemplars = _exemplars(each, tables.scores.ravel(), tables.exemplars.ravel(), n_clusters, count)
    return {
        "rows": _reduce(np.add, clusters, tables.rows, 0, n_clusters),
        "weight": _reduce(np.add, clusters, tables.weight, 0, n_clusters),
        "noise": _reduce(np.add, clusters, tables.noise, 0, n_clusters),
        "first_row": _reduce(np.minimum, clusters, tables.first_row, NO_ROW, n_clusters),
        "exemplars": np.where(exemplars == NO_ROW, -1, exemplars),
    }


def by_size(weights: Floats, first_rows: RowIds) -> Ints:
    """The order of clusters. Sums of weights differ in their last digits from one sharding to another."""
    blunt: Floats = weights.astype(np.float32) if (weights % 1).any() else weights
    return np.lexsort((first_rows, -blunt))


class Sizes(NamedTuple):
    """A row for each of the finest clusters that is present in a shard."""

    cluster: Ints
    weight: Floats
    first_row: RowIds


def size_shard(clusters: Ints, weights: Floats, rows: RowIds, n_clusters: int) -> Sizes:
    totals, firsts = (
        _reduce(np.add, clusters, weights, 0, n_clusters),
        _reduce(np.minimum, clusters, rows, NO_ROW, n_clusters),
    )
    return take_rows(Sizes(np.arange(n_clusters), totals, firsts), np.flatnonzero(totals))


def number_levels(levels: Ints, sizes: Sizes) -> tuple[Ints, Floats]:
    """Each level numbered by size, less any that repeats the one before; and each finest cluster's size."""
    numbered, n_before = [], 0
    for level in levels.T:
        clusters, count = level[sizes.cluster], int(level.max()) + 1
        weights = _reduce(np.add, clusters, sizes.weight, 0, count)
        if np.count_nonzero(weights) > n_before:
            order = by_size(weights, _reduce(np.minimum, clusters, sizes.first_row, NO_ROW, count))
            numbered.append(np.argsort(order)[level])
        n_before = int(np.count_nonzero(weights))
    return np.column_stack(numbered).astype(np.int32), np.bincount(sizes.cluster, sizes.weight, len(levels))
