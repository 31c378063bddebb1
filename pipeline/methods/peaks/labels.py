"""From centres to labels: the neighbour vote, the halo, and what a density-peak method returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.neighbors.lists import distinct, node_ids
from peakscale.algorithms.peaks import valleys
from peakscale.algorithms.peaks.pair_sums import tagged, weight_within
from peakscale.algorithms.peaks.votes import denser_neighbors, vote
from peakscale.pipeline.methods.peaks.centers import Grouping, Peaks, places_in
from peakscale.pipeline.methods.peaks.density import as_tagged, draw_sources, in_tiles, shared_neighbors
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering
from peakscale.pipeline.stages.exchange import exchange, subscribe

WITHIN_ROUNDING = 1 - 1e-6  # The lists' distances are float32.


def assign_by_vote(peaks: Peaks, seeds: Grouping) -> Column:
    """Seeds take their mutual neighbours. Then, densest first, a node takes the cluster that most of its
    denser mutual neighbours are in, or with none of them, that of its nearest denser node.

    Each shard votes with its neighbours' last answers until none changes. Votes only flow down the
    density, so that is the one answer that a single pass over all the nodes would give.
    """
    data, graph, job = peaks.data, peaks.graph, peaks.data.job
    lists = {"neighbors": graph.neighbors, "ghosts": graph.ghosts, "parent": peaks.parent}
    ballots = job.map(
        _prepare_vote,
        lists | {"mutual": shared_neighbors(data, graph, peaks.density.k)["mutual"]},
        data.around(graph, peaks.density.values),
        data.around(graph, data.points.rows),
        seeds.regions,
        data.points.first_nodes,
        seeds.candidates,
        seeds.groups,
    )
    subscriptions, clusters = subscribe(job, data.points.starts, ballots["ghosts"]), ballots["cluster"]
    while True:
        counted = job.map(vote, ballots["voters"], ballots["order"], exchange(job, subscriptions, clusters))
        clusters = counted["cluster"]
        if len(clusters) == 1 or not counted["changes"].total():
            return clusters


def _prepare_vote(
    lists: Arrays, density: Floats, rows: RowIds, regions: Ints, first_node: int, seeds: RowIds, groups: Ints
) -> Arrays:
    n_own, k = lists["mutual"].shape
    neighbors = lists["neighbors"][:, :k]
    ids = node_ids(np.arange(n_own + len(lists["ghosts"]) + 1), lists["ghosts"], first_node, n_own)
    seed_of_slot = places_in(ids, seeds, -1)
    claims = np.column_stack([seed_of_slot[:n_own], np.where(lists["mutual"], seed_of_slot[neighbors], -1)])
    claim = claims[np.arange(n_own), np.argmax(claims >= 0, axis=1)]
    del claims
    voters = denser_neighbors(np.where(lists["mutual"], neighbors, -1), density, rows)
    # Only the voters' clusters need cross the borders, but a peak's parent may be beyond the graph's ghosts.
    lonely = np.flatnonzero((voters[:, 0] < 0) & (lists["parent"] >= 0))
    ids = np.concatenate([ids[:-1], lists["parent"][lonely]])
    voters[lonely, 0] = np.arange(len(ids) - len(lonely), len(ids))
    slots, outside = ids - first_node, np.zeros(len(ids) + 1, np.bool_)
    outside[voters] = True
    asked = np.flatnonzero(outside[:-1] & ((slots < 0) | (slots >= n_own)))
    ghosts, places = distinct(ids[asked])
    slots[asked] = places + n_own
    order = np.lexsort((rows[:n_own], -density[:n_own]))
    return {
        "voters": np.append(slots, -1).astype(np.int32)[voters],
        "order": order[claim[order] < 0].astype(np.int32),
        "ghosts": ghosts,
        "cluster": groups[np.where(claim < 0, regions, claim)],
    }


def border_densities(peaks: Peaks, clusters: Column, count: int) -> Floats:
    """Per cluster, the density of its densest node within dc of another cluster.

    With no dc, it is the geometric mean over the nodes with a neighbour in another cluster: a density from
    so few neighbours is noisy, and its highest value would grow with the rows until most were halo.
    """
    data, graph, density = peaks.data, peaks.graph, peaks.density
    if count == 1:
        return np.zeros(1)
    lists = graph.neighbors, graph.distances, data.around(graph, clusters), density.values, density.k
    if density.dc is None:
        found = data.job.map(_border_levels, *lists).gather()
        sizes, levels = (np.bincount(found["cluster"], found[name], count) for name in ("size", "level"))
        rounded_down = levels / np.maximum(sizes, 1) - 0.5  # A lone border node is not below itself.
        return np.exp(rounded_down / valleys.LEVEL_STEPS) * (sizes > 0)
    borders = _highest(data.job.map(_listed_borders, *lists, density.dc).gather(), np.zeros(count))
    sources = in_tiles(draw_sources(data, density.n_sources, {"cluster": clusters}))
    by_cluster = np.argsort(sources["cluster"], kind="stable")  # Tiles of a node's own cluster are skipped.
    sources = {name: values[by_cluster] for name, values in sources.items()}
    nodes = data.points.coordinates, clusters, density.values
    return _highest(data.job.map(_wider_borders, *nodes, sources, density.dc, borders).gather(), borders)


def _border_levels(neighbors: Ints, distances: Floats, clusters: Ints, density: Floats, k: int) -> Arrays:
    nodes = valleys.border_nodes(neighbors, distances, clusters, k, np.inf)
    present, places, sizes = np.unique(clusters[nodes], return_inverse=True, return_counts=True)
    return {
        "cluster": present,
        "size": sizes,
        "level": np.bincount(places, valleys.as_levels(density[nodes])),
    }


def _listed_borders(
    neighbors: Ints, distances: Floats, clusters: Ints, density: Floats, k: int, dc: float
) -> Arrays:
    nodes = valleys.border_nodes(neighbors, distances, clusters, k, dc * WITHIN_ROUNDING)
    return _densest(clusters[nodes], density[nodes])


def _wider_borders(
    points: Floats, clusters: Ints, density: Floats, sources: Arrays, dc: float, known: Floats
) -> Arrays:
    nodes = np.flatnonzero(density > known[clusters])
    asked = tagged(points, clusters).take(nodes)
    nodes = nodes[weight_within(asked, as_tagged(sources, "cluster"), sources["weights"], dc) > 0]
    return _densest(clusters[nodes], density[nodes])


def _densest(clusters: Ints, density: Floats) -> Arrays:
    present, places = np.unique(clusters, return_inverse=True)
    return {
        "cluster": present,
        "density": _highest({"cluster": places, "density": density}, np.zeros(len(present))),
    }


def _highest(found: Arrays, known: Floats) -> Floats:
    highest = known.copy()
    np.maximum.at(highest, found["cluster"], found["density"])
    return highest


def describe(peaks: Peaks, clusters: Column, centers: RowIds, halo: bool, **details: Any) -> Clustering:
    """Strength is a node's density over its centre's, and distinctness how far its border is below that."""
    data, density = peaks.data, peaks.density
    borders = border_densities(peaks, clusters, len(centers))
    heights = np.maximum(data.take(centers, density.values)[0], np.finfo(float).tiny)
    rated = data.job.map(_rate, clusters, density.values, heights, borders * halo)
    columns = {"cluster": clusters, "is_noise": rated["is_noise"], "strength": rated["strength"]}
    return Clustering(
        columns | {"density": density.values, "delta": peaks.delta},
        centers,
        1 - np.minimum(borders, heights) / heights,
        {"border_density": borders},
        {"gamma": peaks.curve},
        density.details(data) | {"knee": peaks.knee} | details,
    )


def _rate(clusters: Ints, density: Floats, heights: Floats, borders: Floats) -> dict[str, Bools | Floats]:
    peak = heights[clusters]
    strength = np.minimum(np.maximum(density, np.finfo(float).tiny), peak) / peak
    return {"is_noise": density < borders[clusters], "strength": strength.astype(np.float32)}
