"""Which nodes are centres: by gamma, by thresholds, by row, or one for each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from peakscale.algorithms.arrays import Floats, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.neighbors import is_exact
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.neighbors.pointers import cut_at
from peakscale.algorithms.peaks import picking
from peakscale.algorithms.peaks.gamma import (
    Leaders,
    Offered,
    Ranking,
    best_first,
    count_outstanding,
    densest_of_groups,
    knee,
    min_max,
    offer_leaders,
    offer_peaks,
    power_to_half,
    sum_powers,
)
from peakscale.algorithms.peaks.picking import KeyedNodes, KeyedRows, Passed, nearest_to_last, places_in
from peakscale.algorithms.peaks.strays import farthest_from
from peakscale.pipeline.methods.evidence import Groups, find_strays, overwritten
from peakscale.pipeline.methods.peaks.density import (
    Density,
    count_sources,
)
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import Graph

MAX_CANDIDATES = 1024
LEAST_CURVE = 16


@dataclass
class Peaks:
    """The decision graph, and on the client its nodes of the highest gamma."""

    data: Dataset
    graph: Graph
    density: Density
    parent: Column
    delta: Column
    strays: RowIds
    body_delta: Column  # What gamma is made of: delta as it would be without the strays, whose own is zero.
    top: Ranking  # Best first.
    least_gamma: float

    @property
    def curve(self) -> Floats:
        """The head of the scaled gammas. Outliers bend its far end, which is therefore left off."""
        length = min(MAX_CANDIDATES, max(LEAST_CURVE, self.data.points.n_nodes // 4))
        return min_max(self.top.gamma[:length], self.least_gamma, self.top.gamma[0])

    @property
    def knee(self) -> int:
        return knee(self.curve)

    def coordinates(self, nodes: RowIds) -> Floats:
        return self.data.take(nodes, self.data.points.coordinates)[0]


def nearest_denser(data: Dataset, graph: Graph, density: Density) -> Parents[Column]:
    """An approximate list can miss the nearest denser node, so none is used if all pairs are affordable."""

    def search() -> Parents[Column]:
        points = data.points
        are_true = graph.recall == 1 and is_exact(str(points.engine), points.n_nodes)
        if are_true or max(density.n_sources, count_sources(data)) < points.n_nodes:
            return data.parents(graph, density.values)
        unlisted = replace(graph, neighbors=data.job.map(np.full_like, graph.neighbors, -1))
        return data.parents(unlisted, density.values)

    return data.remember(f"{density.key}-parents", search)


def rank_peaks(
    data: Dataset, graph: Graph, density: Density, parent: Column, delta: Column, count: int | None
) -> Peaks:
    job, points, strays = data.job, data.points, find_strays(data, count)
    length = max(MAX_CANDIDATES, count or 0)

    def rank(body_delta: Column) -> Peaks:
        offered = job.map(offer_peaks, density.values, body_delta, points.rows, points.first_nodes, length)
        top, least = offered.gather_as(Offered)
        ranked = best_first(top, length), float(least.min())
        return Peaks(data, graph, density, parent, delta, strays, body_delta, *ranked)

    peaks = rank(overwritten(data, delta, strays, 0))
    if not len(strays):
        return peaks
    # The densest node's delta is its largest distance, which a stray would decide.
    densest = peaks.top.node[:1]
    reaches = job.map(
        farthest_from, peaks.coordinates(densest), points.coordinates, strays, points.first_nodes
    )
    return rank(overwritten(data, peaks.body_delta, densest, max(reaches.collect())))


def count_candidates(peaks: Peaks) -> int:
    """With the knee taken to 0.5 by a power: the gammas a deviation above their mean, or before the knee."""
    data, curve = peaks.data, peaks.curve
    power, span = (
        power_to_half(curve[: peaks.knee + 1][-1]),
        (peaks.least_gamma, float(peaks.top.gamma[0])),
    )
    sums = data.job.map(sum_powers, peaks.density.values, peaks.body_delta, *span, power).total()
    return max(peaks.knee, count_outstanding(curve**power, sums, data.points.n_nodes))


def assign_to_parents(peaks: Peaks, centers: RowIds) -> Column:
    """Each node's centre, as a place in `centers`: itself, or that of its nearest denser node."""
    data, densest = peaks.data, peaks.top.node[peaks.top.density.argmax()]
    adopter = 0
    if densest not in centers:  # It has no denser node to follow, so it joins the nearest centre.
        adopter = nearest_to_last(peaks.coordinates(np.append(centers, densest)))
    roots = data.follow(data.job.map(cut_at, peaks.parent, data.points.first_nodes, centers))
    return data.job.map(places_in, roots, centers, adopter)


def lead_groups(peaks: Peaks, groups: Groups) -> RowIds:
    """Each group's densest node."""
    points = peaks.data.points
    nodes = groups.of_node, peaks.density.values, points.rows, points.first_nodes
    return densest_of_groups(peaks.data.job.map(offer_leaders, *nodes).gather_as(Leaders)).node


def centers_above(peaks: Peaks, min_density: float | None, min_delta: float | None) -> RowIds:
    data, points = peaks.data, peaks.data.points
    limits = [-1.0 if limit is None else limit for limit in (min_density, min_delta)]
    found = data.job.map(
        picking.above,
        peaks.density.values,
        peaks.body_delta,
        points.rows,
        points.first_nodes,
        points.space,
        *limits,
    ).split(Passed)
    count = int(found.node.sizes().sum())
    if count > MAX_CLUSTERS:
        raise InputError(f"{count:,} rows pass min_density and min_delta, and the limit is {MAX_CLUSTERS:,}.")
    if count == 0:
        density, delta = data.take(peaks.top.node[:1], peaks.density.values, peaks.delta)
        raise InputError(
            f"no row passes min_density and min_delta: the highest density is {density[0]:.6g}, "
            f"and the largest delta {points.space.to_metric(delta)[0]:.6g}."
        )
    return found.node.gather()[np.argsort(found.row.gather())]


def centers_at(data: Dataset, center_rows: Sequence[int]) -> RowIds:
    """The node of each input row."""
    origin = data.points.origin
    if max(center_rows) >= origin.layout.n_rows:
        raise InputError(
            f"center_rows names row {max(center_rows)}, and the last is {origin.layout.n_rows - 1}."
        )
    rows, starts = np.array(center_rows, np.int64), Each(origin.layout.starts[:-1])
    blocks = Each(range(len(origin.groups)))
    wanted = data.job.map(
        picking.find_groups, origin.layout.usable, origin.groups, starts, blocks, rows
    ).gather_as(KeyedRows)
    if len(wanted.row) < len(rows):
        raise InputError(f"center_rows names row {np.setdiff1d(rows, wanted.row)[0]}, which is invalid.")
    found = data.job.map(picking.find_nodes, *origin.members, data.points.first_nodes, wanted.key).gather_as(
        KeyedNodes
    )
    nodes = found.node[places_in(wanted.key, found.key, -1)][places_in(rows, wanted.row, -1)]
    order = np.argsort(nodes, kind="stable")
    for repeat in np.flatnonzero(np.diff(nodes[order]) == 0):
        first, second = rows[order[repeat : repeat + 2]]
        named = f"row {first} twice" if first == second else f"rows {first} and {second}, which are equal"
        raise InputError(f"center_rows names {named}.")
    return nodes
