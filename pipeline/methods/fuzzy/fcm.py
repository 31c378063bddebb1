"""Fuzzy c-means (Bezdek, 1981). Each iteration is one pass over the shards, and only centre sums travel."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.fuzzy.cmeans import CenterSums, center_gaps, center_sums, converge, rank_centers
from peakscale.algorithms.fuzzy.cmeans_start import Sample, fit_fuzziness, has_collapsed, spread_start
from peakscale.algorithms.fuzzy.labels import Labelled, central_nodes, label_shard, membership_columns
from peakscale.algorithms.geometry.reach import reach_of
from peakscale.algorithms.geometry.space import Space, survey
from peakscale.pipeline.methods.evidence import as_noise, find_strays, means_of_groups, weightless
from peakscale.pipeline.methods.fuzzy.options import FcmLoopOptions, FcmOptions
from peakscale.pipeline.runtime.columns import Column, map_items, totals
from peakscale.pipeline.stages.dataset import Clustering, Dataset

SAMPLE_NODES = 4096
SAMPLE_NODES_PER_CLUSTER = 64
SAMPLE_VALUES = 1 << 24
GROUPED_NODES = 1 << 15  # The sample that gives the count, if none is given.
GROUPED_VALUES = 1 << 23
REACH_MARGIN = 1.5  # A new row is noise if it is this many times as far out as its cluster's farthest row.

log = logging.getLogger("peakscale")


def fit(data: Dataset, options: FcmOptions) -> Clustering:
    if options.init is not None:
        return iterate(data, _placed(options.init, data.points.space, data.points.n_nodes), options)
    strays = find_strays(data, options.n_clusters)
    data = weightless(data, strays)
    if count := options.n_clusters:
        sample = _sample(data, count)
        start = spread_start(sample, count, data.seed)
    else:
        grouped = _draw(data, min(GROUPED_NODES, GROUPED_VALUES // data.points.width))
        start = means_of_groups(grouped.points, grouped.weights, data.seed)
        sample = _sample(data, len(start))
    m = options.m or fit_fuzziness(sample, start)
    if sample.partial:
        start = sample.settle(start, m)  # This saves passes over all the rows.
    return _iterate(data, start, m, options, strays)


def iterate(data: Dataset, start: Floats, options: FcmLoopOptions) -> Clustering:
    """Fuzzy c-means over all the rows, from the given centres in the working space."""
    strays = find_strays(data, len(start))
    data, start = weightless(data, strays), start.astype(np.float64)
    m = options.m or fit_fuzziness(_sample(data, len(start)), start)
    return _iterate(data, start, m, options, strays)


def predict(points: Floats, per_cluster: Arrays, details: dict[str, Any]) -> Arrays:
    ranked = rank_centers(points, per_cluster["center"], details["m"])
    labels = membership_columns(ranked.clusters, ranked.memberships)
    labels["is_noise"] = ranked.distance > per_cluster["reach"][labels["cluster"]]
    labels["strength"][labels["is_noise"]] = 0
    return labels


def all_memberships(points: Floats, per_cluster: Arrays, details: dict[str, Any]) -> Arrays:
    return {"membership": rank_centers(points, per_cluster["center"], details["m"], True).matrix}


def _placed(init: Any, space: Space, n_nodes: int) -> Floats:
    n_features = 2 if space.metric == "haversine" else len(space.center)
    try:
        centers = np.array(init, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"init must be an array of numbers with a row for each centre: {error}") from None
    if centers.shape[1:] != (n_features,):
        raise InputError(f"init must have the shape (centres, {n_features}), not {centers.shape}.")
    if not (usable := survey(centers, space.metric)[0]).all():
        raise InputError(
            f"init, row {np.argmin(usable)}: not a finite point that {space.metric} can measure."
        )
    if len(centers) > n_nodes:
        raise InputError(f"init has {len(centers):,} centres, and the input {n_nodes:,} distinct rows.")
    placed = space.place(centers)
    if not center_gaps(placed).all():
        raise InputError("init repeats a centre, and equal centres never part.")
    return placed


def _sample(data: Dataset, count: int) -> Sample:
    affordable = max(2 * count, SAMPLE_VALUES // data.points.width)
    return _draw(data, min(max(SAMPLE_NODES, SAMPLE_NODES_PER_CLUSTER * count), affordable))


def _draw(data: Dataset, size: int) -> Sample:
    drawn = data.sample(size)
    points, weights = drawn.coordinates, drawn.weights
    if len(points) == size:
        return Sample(points, weights, partial=True)
    order = np.lexsort(points.T)  # These are all the rows, and so their order need not matter.
    return Sample(points[order], weights[order])


def _iterate(data: Dataset, start: Floats, m: float, options: FcmLoopOptions, strays: RowIds) -> Clustering:
    job, points = data.job, data.points

    def sums_at(centers: Floats) -> CenterSums:
        return totals(job.map(center_sums, points.coordinates, points.weights, centers, m).split(CenterSums))

    centers, objectives, settled = converge(sums_at, start, options.max_iter, options.tol)
    nodes = points.coordinates, points.weights, points.rows, points.first_nodes
    labelled = job.map(label_shard, *nodes, centers, m).split(Labelled)
    sums, gaps = totals(labelled.sums), center_gaps(centers)
    reach = reach_of(map_items(Column.gather, labelled.distances), len(centers))
    details = {
        "m": m,
        "n_iter": len(objectives),
        "converged": settled,
        "collapsed": has_collapsed(gaps, sums.mean(sums.distance)),
        "objective": float(sums.objective.sum()) * points.space.unit * points.space.unit,
        "partition_coefficient": sums.partition_coefficient,
        "xie_beni": sums.xie_beni(gaps.min()),
    }
    if details["collapsed"]:
        log.warning(
            f"At m = {m:g} some centres have merged, so the labels mean little. Lower m, or leave it unset."
        )
    elif not settled and options.tol:
        log.warning(f"The centres were still moving after {options.max_iter} iterations. Raise max_iter.")
    return Clustering(
        as_noise(data, {name: labelled.columns[name] for name in labelled.columns.part(0)}, strays),
        central_nodes(map_items(Column.gather, labelled.central), centers),
        sums.mean(sums.strength),
        {"center": centers, "reach": REACH_MARGIN * np.maximum(reach, np.median(reach))},
        {"convergence": objectives * points.space.unit * points.space.unit},
        details,
    )
