"""From centres to labels: the neighbour vote, the halo, and what a density-peak method returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Floats, RowIds
from peakscale.algorithms.neighbors.lists import Slots
from peakscale.algorithms.peaks.halo import (
    BorderDensities,
    BorderLevels,
    Rating,
    border_levels,
    distinctness,
    highest_densities,
    listed_borders,
    mean_densities,
    rate,
    wider_borders,
)
from peakscale.algorithms.peaks.votes import Ballots, Seeds, Voted, prepare_vote, vote
from peakscale.pipeline.methods.evidence import as_noise
from peakscale.pipeline.methods.peaks.centers import Peaks, assign_to_parents
from peakscale.pipeline.methods.peaks.density import draw_sources, shared_neighbors
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering
from peakscale.pipeline.stages.exchange import exchange, subscribe


def assign_by_vote(peaks: Peaks, seeds: Seeds) -> Column:
    """Seeds take their mutual neighbours. Then, densest first, a node takes the cluster that most of its
    denser mutual neighbours are in, or with none of them, that of its nearest denser node.

    Each shard votes with its neighbours' last answers until none changes. Votes only flow down the
    density, so that is the one answer that a single pass over all the nodes would give.
    """
    data, graph, job = peaks.data, peaks.graph, peaks.data.job
    ballots = job.map(
        prepare_vote,
        Slots(graph.neighbors, graph.ghosts),
        shared_neighbors(data, graph, peaks.density.k).mutual,
        peaks.parent,
        data.around(graph, peaks.density.values),
        data.around(graph, data.points.rows),
        assign_to_parents(peaks, seeds.nodes),
        data.points.first_nodes,
        seeds,
    ).split(Ballots)
    subscriptions, clusters = subscribe(job, data.points.starts, ballots.ghosts), ballots.cluster
    while True:
        around = exchange(job, subscriptions, clusters)
        clusters, changes = job.map(vote, ballots.voters, ballots.order, around).split(Voted)
        if len(clusters) == 1 or not changes.total():
            return clusters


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
        return mean_densities(data.job.map(border_levels, *lists).gather_as(BorderLevels), count)
    listed = data.job.map(listed_borders, *lists, density.dc).gather_as(BorderDensities)
    borders = highest_densities(listed, np.zeros(count))
    sources = draw_sources(data, density.n_sources).in_tiles()
    [tags] = data.take(sources.nodes, clusters)
    order = np.argsort(tags, kind="stable")  # Tiles of a node's own cluster are skipped.
    by_cluster = sources.tagged(tags).take(order), sources.weights[order]
    nodes = data.points.coordinates, clusters, density.values
    wider = data.job.map(wider_borders, *nodes, *by_cluster, density.dc, borders).gather_as(BorderDensities)
    return highest_densities(wider, borders)


def describe(peaks: Peaks, clusters: Column, centers: RowIds, halo: bool, **details: Any) -> Clustering:
    """Strength is a node's density over its centre's, and distinctness how far its border is below that."""
    data, density = peaks.data, peaks.density
    borders = border_densities(peaks, clusters, len(centers))
    [heights] = data.take(centers, density.values)
    rated = data.job.map(rate, clusters, density.values, heights, borders * halo).split(Rating)
    columns = {"cluster": clusters, "is_noise": rated.is_noise, "strength": rated.strength}
    return Clustering(
        as_noise(data, columns, peaks.strays) | {"density": density.values, "delta": peaks.delta},
        centers,
        distinctness(heights, borders),
        {"border_density": borders},
        {"gamma": peaks.curve},
        density.details(data) | {"knee": peaks.knee} | details,
    )
