"""Runs a method on the evened points, and brings its answer back to the run's own, numbered by size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.reach import Distances, count_distances, reach_of
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.summaries import census, exemplars
from peakscale.algorithms.summaries.novelty import Scale
from peakscale.pipeline.calibrate import calibrate
from peakscale.pipeline.methods import Method
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.even import Derived, even_out
from peakscale.pipeline.stages.exchange import lookup_all
from peakscale.pipeline.stages.graph import Graph

REACH_NEIGHBOR = 3  # A new row of a cluster is nearly always closer to it than its loneliest row's third.

# Gives another clustering, and for each of its clusters the one that it is most like.
Revision = Callable[[Dataset, Graph, Clustering], tuple[Clustering, Ints]]


def decide(
    data: Dataset, method: Method, options: Options, revise: Revision | None = None
) -> tuple[Clustering, Arrays]:
    """The clustering and its census."""
    if not method.uses_graph:
        found = method.module.fit(data, options)
        return _by_size(
            data, found, data.points.rows, np.zeros(len(found.centers)), calibrate(data, found, None)
        )
    k, count = getattr(options, "n_neighbors", None) or 0, getattr(options, "n_clusters", None)
    k = min(max(k, DEFAULT_NEIGHBORS), data.most_neighbors)
    first_row, folded, spread = even_out(data, k)
    if folded and folded.points.n_nodes < (count or 0):
        folded = spread = None
    plain = folded.dataset(data) if folded else data
    found = None
    if spread:
        found = method.module.fit(spread.dataset(data), options)
        found = _lifted(plain, spread, found, may_merge=not count and "membership" not in found.columns)
    found = found or method.module.fit(plain, options)
    clusters = found.columns["cluster"], found.columns["is_noise"]
    gaps = data.job.map(_count_gaps, *clusters, plain.graph(k).distances, len(found.centers))
    reach = reach_of(gaps.gather_as(Distances), len(found.centers))
    by_centers = hasattr(method.module, "predict")
    scale = calibrate(plain, found, None if by_centers else plain.graph(k))
    if folded:
        found = _lifted(data, folded, found, may_merge=False)
    if (folded or spread) and by_centers:  # Its centres speak for the rows as they are.
        labels = data.job.map(
            method.module.predict, data.points.coordinates, found.per_cluster, found.details
        )
        found.columns |= {name: labels[name] for name in labels.part(0)}
    if revise:
        found, like = revise(data, data.graph(k), found)
        reach, scale = reach[like], scale._replace(looseness=scale.looseness[like])
    return _by_size(data, found, first_row, reach, scale)


def _count_gaps(clusters: Ints, is_noise: Any, distances: Floats, n_clusters: int) -> Distances:
    return count_distances(clusters, is_noise, distances[:, REACH_NEIGHBOR - 1], n_clusters)


def _lifted(data: Dataset, derived: Derived, found: Clustering, may_merge: bool) -> Any:
    """A clustering of derived points as one of their sources, `data`.

    Two centres may be pieces of one source. Their clusters then merge, or else there is no answer.
    """
    job, pieces = data.job, derived.dataset(data)
    [sources] = pieces.take(found.centers, derived.source)
    kept = np.sort(np.unique(sources, return_index=True)[1])
    if len(kept) < len(sources):
        if not may_merge:
            return None
        found = _merged(pieces, found, kept, sources)
    order = np.argsort(sources[kept])
    stand_in = job.map(
        _centers_stand_in,
        derived.stand_in,
        data.points.first_nodes,
        sources[kept][order],
        found.centers[order],
    )
    columns = lookup_all(job, derived.points.starts, found.columns, stand_in)
    arrays = dict(found.arrays)
    if "tree_nodes" in arrays:
        [arrays["tree_nodes"]] = pieces.take(arrays["tree_nodes"], derived.source)
    per_cluster = {
        name: values % data.points.origin.layout.n_rows if name.endswith("_row") else values
        for name, values in found.per_cluster.items()
    }
    return replace(found, columns=columns, centers=sources[kept], per_cluster=per_cluster, arrays=arrays)


def _centers_stand_in(stand_in: RowIds, first_node: int, sources: RowIds, centers: RowIds) -> RowIds:
    """A centre's source is in its cluster, whichever of its pieces the centre is."""
    here, stand_in = (sources >= first_node) & (sources < first_node + len(stand_in)), stand_in.copy()
    stand_in[sources[here] - first_node] = centers[here]
    return stand_in


def _merged(data: Dataset, found: Clustering, kept: Ints, sources: RowIds) -> Clustering:
    order = np.argsort(sources[kept])
    into = order[np.searchsorted(sources[kept][order], sources)].astype(np.int32)
    columns = found.columns | {"cluster": data.job.map(np.take, into, found.columns["cluster"])}
    levels = found.levels
    if levels is not None:
        [finest] = data.take(found.centers, found.columns["finest"])
        answer = levels[
            :, [np.array_equal(level[finest], np.arange(len(finest))) for level in levels.T].index(True)
        ]
        levels = np.where(np.isin(answer, kept)[:, None], levels, levels[finest[kept[into[answer]]]])
    per_cluster = {name: values[kept] for name, values in found.per_cluster.items()}
    return Clustering(
        columns,
        found.centers[kept],
        found.distinctness[kept],
        per_cluster,
        found.arrays,
        found.details,
        levels,
    )


def _by_size(
    data: Dataset, found: Clustering, first_row: Column, reach: Floats, scale: Scale
) -> tuple[Clustering, Arrays]:
    job, points = data.job, data.points
    [center_rows] = data.take(found.centers, points.rows)
    rating = {name: found.columns[name] for name in ("cluster", "is_noise", "strength")}
    n_candidates = exemplars.candidate_count(len(center_rows), points.width)
    tables = job.map(_count, rating, points.counts, points.weights, points.rows, center_rows, n_candidates)
    counted = census.merge_counts(tables.gather_as(census.Counts), len(center_rows))
    weights = counted.pop("weight")
    order = census.by_size(weights, counted.pop("first_row"))
    counted |= {
        "size": weights if points.weighted else counted["rows"],
        "center_row": center_rows,
        "reach": reach,
        "looseness": scale.looseness,
        "exemplars": _varied(data, counted["exemplars"]),
    }
    changing = {
        name: column for name, column in found.columns.items() if name.startswith(("cluster", "delta"))
    }
    final = job.map(_finish_columns, changing, np.argsort(order).astype(np.int32), points.space)
    renumbered = replace(
        found,
        columns=found.columns | {name: final[name] for name in changing} | {"first_row": first_row},
        centers=found.centers[order],
        distinctness=found.distinctness[order],
        per_cluster={name: values[order] for name, values in found.per_cluster.items()},
        arrays=found.arrays | {"novelty_quantiles": scale.quantiles, "novelty_limit": scale.limit},
    )
    return _number_levels(data, renumbered), {name: values[order] for name, values in counted.items()}


def _varied(data: Dataset, candidates: RowIds) -> RowIds:
    if candidates.shape[1] == census.EXEMPLARS:
        return candidates
    found = data.job.map(_points_of, data.points.rows, data.points.coordinates, candidates).gather()
    return exemplars.covering(candidates, found["rows"], found["points"])


def _points_of(rows: RowIds, points: Floats, wanted: RowIds) -> Arrays:
    here = np.flatnonzero(np.isin(rows, wanted))
    return {"rows": rows[here], "points": points[here]}


def _number_levels(data: Dataset, found: Clustering) -> Clustering:
    if found.levels is None:
        return found
    points = data.points
    sizes = data.job.map(
        census.size_shard, found.columns["finest"], points.weights, points.rows, len(found.levels)
    )
    levels, weights = census.number_levels(found.levels, sizes.gather_as(census.Sizes))
    counts = {int(level.max()) + 1 for level in levels[weights > 0].T}
    others = sorted((counts | set(found.details["other_counts"])) - {len(found.centers)})
    arrays = found.arrays | {"finest_sizes": weights if points.weighted else weights.astype(np.int64)}
    return replace(found, levels=levels, arrays=arrays, details=found.details | {"other_counts": others})


def _count(
    columns: Arrays, counts: Ints, weights: Floats, rows: RowIds, centers: RowIds, n_candidates: int
) -> census.Counts:
    clusters, is_noise = columns["cluster"], columns["is_noise"]
    scores = census.exemplar_scores(columns["strength"], is_noise, rows, rows == centers[clusters])
    return census.count_shard(clusters, is_noise, scores, counts, weights, rows, len(centers), n_candidates)


def _finish_columns(columns: Arrays, numbers: Ints, space: Space) -> Arrays:
    return {
        name: space.to_metric(values) if name == "delta" else np.append(numbers, np.int32(-1))[values]
        for name, values in columns.items()
    }
