"""Which nodes are centres: by gamma, by thresholds, by row, or by the valleys between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.neighbors import is_exact
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.neighbors.pointers import cut_at
from peakscale.algorithms.peaks import valleys
from peakscale.algorithms.peaks.gamma import knee, min_max, power_to_half
from peakscale.pipeline.methods.peaks.density import (
    Density,
    count_sources,
    dimension,
    knn_density,
    shared_neighbors,
)
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.shard import Members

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
    top: Arrays  # The "node", "row", "density" and "gamma", best first.
    least_gamma: float

    @property
    def curve(self) -> Floats:
        """The head of the scaled gammas. Outliers bend its far end, which is therefore left off."""
        length = min(MAX_CANDIDATES, max(LEAST_CURVE, self.data.points.n_nodes // 4))
        return min_max(self.top["gamma"][:length], self.least_gamma, self.top["gamma"][0])

    @property
    def knee(self) -> int:
        return knee(self.curve)

    def take(self, nodes: RowIds) -> Arrays:
        points = self.data.points
        columns = {"density": self.density.values, "row": points.rows, "point": points.coordinates}
        return dict(zip(columns, self.data.take(nodes, *columns.values()), strict=True))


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
    length, points = max(MAX_CANDIDATES, count or 0), data.points
    offered = data.job.map(
        _offer_peaks, density.values, delta, points.rows, points.first_nodes, length
    ).gather()
    order = _best_first(offered["top"])[:length]
    top = {name: values[order] for name, values in offered["top"].items()}
    return Peaks(data, graph, density, parent, delta, top, float(offered["least"].min()))


def _best_first(peaks: Arrays) -> Ints:
    return np.lexsort((peaks["row"], -peaks["density"], -peaks["gamma"]))


def _offer_peaks(
    density: Floats, delta: Floats, rows: RowIds, first_node: int, length: int
) -> dict[str, Any]:
    gamma = density * delta
    nodes = np.flatnonzero(gamma >= (np.partition(gamma, -length)[-length] if length < len(gamma) else 0))
    top = {"node": nodes + first_node, "row": rows[nodes], "density": density[nodes], "gamma": gamma[nodes]}
    order = _best_first(top)[:length]
    return {"top": {name: values[order] for name, values in top.items()}, "least": gamma.min(initial=np.inf)}


def count_candidates(peaks: Peaks) -> int:
    """With the knee taken to 0.5 by a power: the gammas a deviation above their mean, or before the knee."""
    data, curve = peaks.data, peaks.curve
    power, span = (
        power_to_half(curve[: peaks.knee + 1][-1]),
        (peaks.least_gamma, float(peaks.top["gamma"][0])),
    )
    sums = data.job.map(_sum_powers, peaks.density.values, peaks.delta, *span, power).total()
    mean, square = sums / data.points.n_nodes
    return max(peaks.knee, int(np.sum(curve**power > mean + np.sqrt(max(square - mean * mean, 0)) + 1e-9)))


def _sum_powers(density: Floats, delta: Floats, least: float, most: float, power: float) -> Floats:
    values = min_max(density * delta, least, most) ** power
    return np.array([values.sum(), np.square(values).sum()])


def assign_to_parents(peaks: Peaks, centers: RowIds) -> Column:
    """Each node's centre, as a place in `centers`: itself, or that of its nearest denser node."""
    data, densest = peaks.data, peaks.top["node"][peaks.top["density"].argmax()]
    adopter = 0
    if densest not in centers:  # It has no denser node to follow, so it joins the nearest centre.
        points = peaks.take(np.append(centers, densest))["point"]
        adopter = int(np.argmin(np.linalg.norm(points[:-1] - points[-1], axis=1)))
    roots = data.follow(data.job.map(cut_at, peaks.parent, data.points.first_nodes, centers))
    return data.job.map(places_in, roots, centers, adopter)


def places_in(nodes: RowIds, centers: RowIds, absent: int) -> Ints:
    order = np.argsort(centers)
    places = order[np.minimum(np.searchsorted(centers[order], nodes), len(centers) - 1)]
    return np.where(centers[places] == nodes, places, absent).astype(np.int32)


@dataclass
class Grouping:
    """Candidates, in groups that no valley parts."""

    candidates: RowIds
    regions: Column  # Per node: the candidate that its parents lead to.
    groups: Ints
    centers: RowIds  # Each group's densest candidate.


def group_by_valleys(peaks: Peaks, n_candidates: int, k: int, count: int | None = None) -> Grouping:
    """Into `count` groups, or as many as the valleys show."""
    data, graph = peaks.data, peaks.graph
    top = {name: values[:n_candidates] for name, values in peaks.top.items()}

    def merge() -> dict[str, Any]:
        regions = assign_to_parents(peaks, top["node"])
        around = [data.around(graph, column) for column in (regions, knn_density(data, graph, k))]
        edges = graph.neighbors, shared_neighbors(data, graph, k)["shared"], data.points.weights
        table = data.job.map(valleys.border_table, *edges, *around, len(top["node"])).gather()
        merges = valleys.merge_regions(table, peaks.take(top["node"])["point"], k, dimension(data, graph))
        return {"regions": regions, "merges": merges}

    found = data.remember(f"{peaks.density.key}-valleys-{n_candidates}-{k}", merge)
    merges = found["merges"]
    count = count or valleys.count_apart(merges, data.points.n_nodes / k, dimension(data, graph))
    groups = valleys.groups_at(merges, count)
    densest_first = np.lexsort((top["row"], -top["density"]))
    leaders = densest_first[np.unique(groups[densest_first], return_index=True)[1]]
    return Grouping(top["node"], found["regions"], groups, top["node"][leaders])


def centers_above(peaks: Peaks, min_density: float | None, min_delta: float | None) -> RowIds:
    data, points = peaks.data, peaks.data.points
    limits = [-1.0 if limit is None else limit for limit in (min_density, min_delta)]
    found = data.job.map(
        _above, peaks.density.values, peaks.delta, points.rows, points.first_nodes, points.space, *limits
    )
    count = int(found["node"].sizes().sum())
    if count > MAX_CLUSTERS:
        raise InputError(f"{count:,} rows pass min_density and min_delta, and the limit is {MAX_CLUSTERS:,}.")
    if count == 0:
        density, delta = data.take(peaks.top["node"][:1], peaks.density.values, peaks.delta)
        raise InputError(
            f"no row passes min_density and min_delta: the highest density is {density[0]:.6g}, "
            f"and the largest delta {points.space.to_metric(delta)[0]:.6g}."
        )
    passed = found.gather()
    return passed["node"][np.argsort(passed["row"])]


def _above(
    density: Floats, delta: Floats, rows: RowIds, first_node: int, space: Space, least: float, nearest: float
) -> Arrays:
    nodes = np.flatnonzero((density > least) & (space.to_metric(delta) > nearest))
    return {"node": nodes + first_node, "row": rows[nodes]}


def centers_at(data: Dataset, center_rows: Sequence[int]) -> RowIds:
    """The node of each input row."""
    origin = data.points.origin
    if max(center_rows) >= origin.layout.n_rows:
        raise InputError(
            f"center_rows names row {max(center_rows)}, and the last is {origin.layout.n_rows - 1}."
        )
    rows, starts = np.array(center_rows, np.int64), Each(origin.layout.starts[:-1])
    blocks = Each(range(len(origin.groups)))
    wanted = data.job.map(_find_groups, origin.layout.usable, origin.groups, starts, blocks, rows).gather()
    if len(wanted["row"]) < len(rows):
        raise InputError(f"center_rows names row {np.setdiff1d(rows, wanted['row'])[0]}, which is invalid.")
    found = data.job.map(_find_nodes, origin.members, data.points.first_nodes, wanted["key"]).gather()
    nodes = found["node"][places_in(wanted["key"], found["key"], -1)][places_in(rows, wanted["row"], -1)]
    order = np.argsort(nodes, kind="stable")
    for repeat in np.flatnonzero(np.diff(nodes[order]) == 0):
        first, second = rows[order[repeat : repeat + 2]]
        named = f"row {first} twice" if first == second else f"rows {first} and {second}, which are equal"
        raise InputError(f"center_rows names {named}.")
    return nodes


def _find_groups(usable: Bools, groups: Ints, start: int, block: int, rows: RowIds) -> Arrays:
    here = rows[(rows >= start) & (rows < start + len(usable))] - start
    here = here[usable[here]]
    return {"row": here + start, "key": block << 32 | groups[np.cumsum(usable)[here] - 1].astype(np.int64)}


def _find_nodes(members: Members[Array], first_node: int, wanted: Ints) -> Arrays:
    keys = members.block.astype(np.int64) << 32 | members.group
    found = places_in(keys, wanted, -1) >= 0
    return {"key": keys[found], "node": members.node[found].astype(np.int64) + first_node}
