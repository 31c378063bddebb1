"""Basins and the boundaries between them, built by shard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Ints, RowIds
from peakscale.algorithms.auto import basins
from peakscale.algorithms.auto.basins import (
    BasinPeaks,
    Bridges,
    Climbed,
    Local,
    Measured,
    Surroundings,
    Texture,
)
from peakscale.algorithms.auto.merging import open_tallies
from peakscale.algorithms.auto.tallies import LinkEnds, OwnLinks, Tallies, tally_home, tally_strays
from peakscale.algorithms.geometry.dimension import intrinsic_dimension
from peakscale.algorithms.neighbors.lists import Lists, distinct, node_ids
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.neighbors.pointers import Walk
from peakscale.pipeline.methods.auto.coarsen import State, Tables, first_state
from peakscale.pipeline.runtime.columns import Column, SpentAlone, totals
from peakscale.pipeline.runtime.job import Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.exchange import Subscriptions, arrive, id_dtype, owners, set_out
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.scan import starts_of


@dataclass
class Links:
    """Each node's nearest, and what their distances show."""

    graph: Graph
    k: int  # How much of each list is used.
    dimension: float
    density: Column
    spacing: Column
    mass: Column | None  # None where every node is one row.
    usual_weight: float


@dataclass
class Basins:
    """A basin's id is its place among the peaks of all the shards, end to end."""

    graph: Graph
    k: int
    dimension: float
    density: Column
    delta: Column
    climbed: Climbed[Column]
    of_node: Column


def measure_links(data: Dataset, n_neighbors: int) -> Links:
    job, points = data.job, data.points
    texture = totals(
        job.map(basins.measure_texture, data.graph(n_neighbors).distances, points.weights).split(Texture)
    )

    def measure(k: int) -> tuple[Graph, Column, float]:
        graph, gaps = (
            data.graph(max(k, n_neighbors)),
            basins.find_gaps(texture, points.n_nodes, points.width, k),
        )
        measured = job.map(basins.measure_lists, graph.distances, gaps).split(Measured)
        return graph, measured.spacing, intrinsic_dimension(totals(measured.growth), points.width)

    k = basins.list_length(n_neighbors, points.n_nodes)
    graph, spacing, dimension = measure(k)
    longer = min(k + basins.extra_neighbors(dimension, points.n_nodes), data.most_neighbors)
    if longer > k:
        k = longer
        graph, spacing, dimension = measure(k)
    usual = basins.usual_weight(texture, points.n_nodes)
    weights = data.around(graph, points.weights) if points.has_mass else None
    local = job.map(basins.estimate_density, graph.neighbors, spacing, weights, k, dimension, usual).split(
        Local
    )
    return Links(graph, k, dimension, local.density, spacing, local.mass if points.has_mass else None, usual)


def find_basins(data: Dataset, links: Links) -> Basins:
    job, points, graph, k = data.job, data.points, links.graph, links.k
    parents = data.parents(graph, links.density, exact=False)
    nearby = data.around(graph, Surroundings(links.density, links.spacing, points.rows))
    shard = (points.first_nodes, k, id_dtype(points.n_nodes))
    _, ghost_lists = job.send(_publish_lists, graph.lists, graph.subscriptions, *shard)
    climbed = job.map(_climb, graph.lists, ghost_lists, nearby, parents, *shard).split(Climbed)
    del ghost_lists, nearby

    starts = starts_of(climbed.peaks.node.sizes())
    started, shuffled = job.send(_seek_peaks, climbed.uphill, points.starts, starts, points.shard_numbers)
    reached = arrive(job, points.starts, started.split(Walk), shuffled)
    of_node = job.map(np.asarray, reached, id_dtype(starts[-1]))
    return Basins(graph, k, links.dimension, links.density, parents.delta, climbed, of_node)


def tabulate(data: Dataset, found: Basins) -> Tables:
    """The table of each shard's basins, and of the boundaries that their links cross.

    The affinities are used up.
    """
    job, points, graph, climbed = data.job, data.points, found.graph, found.climbed
    starts = starts_of(climbed.peaks.node.sizes())
    own = OwnLinks(graph.neighbors, climbed.affinities, points.weights)
    ends = data.around(graph, LinkEnds(found.density, found.of_node))
    shard = (ends, found.dimension, starts, points.shard_numbers)
    bridges = Bridges(data.lookup(found.of_node, climbed.bridges.to), climbed.bridges.gap)
    _, strays = job.send(_send_strays, own, *shard)
    own = own._replace(affinities=SpentAlone(own.affinities))
    state, requests = job.send(_open, own, *shard, strays, bridges, climbed.peaks, found.k)
    return Tables(state.split(State), requests)


def _publish_lists(
    lists: Lists[Array], subscriptions: Subscriptions[Array], first_node: int, k: int, ids: Any
) -> Outgoing:
    wanted, places = distinct(subscriptions.node)
    listed = node_ids(lists.neighbors[wanted, :k], lists.ghosts, first_node, len(lists.neighbors))
    return Outgoing(subscriptions.sender, {"list": listed.astype(ids, copy=False)}, pick=places)


def _climb(
    lists: Lists[Array],
    ghost_lists: Received,
    nearby: Surroundings[Array],
    parents: Parents[Array],
    first_node: int,
    k: int,
    ids: Any,
) -> Climbed[Array]:
    by_slot = basins.lists_by_slot(lists, ghost_lists.read()["list"], first_node, k)
    climbed = basins.climb(lists, by_slot, nearby, parents, first_node)
    return climbed._replace(uphill=climbed.uphill.astype(ids))


def _seek_peaks(uphill: RowIds, node_starts: RowIds, starts: Ints, shard: int) -> Outgoing:
    return set_out(uphill, node_starts, shard, np.cumsum(uphill < 0) - 1 + starts[shard])


def _send_strays(
    own: OwnLinks[Array], ends: LinkEnds[Array], dimension: float, starts: Ints, shard: int
) -> Outgoing:
    """The links of the nodes whose peak is in another shard go there."""
    tallies = tally_strays(own, ends, dimension, range(starts[shard], starts[shard + 1]))
    pairs = tallies.pairs.astype(id_dtype(starts[-1]))
    return Outgoing(owners(starts, pairs[:, 0]), tallies._replace(pairs=pairs))


def _open(
    own: OwnLinks[Array],
    ends: LinkEnds[Array],
    dimension: float,
    starts: Ints,
    shard: int,
    strays: Received,
    bridges: Bridges[Array],
    peaks: BasinPeaks[Array],
    k: int,
) -> Outgoing:
    home = range(starts[shard], starts[shard + 1])
    named, tallies = tally_home(own, ends, dimension, home, strays.read_as(Tallies), bridges)
    groups, boundaries = open_tallies(tallies, int(np.searchsorted(named, home.start)), peaks, k)
    return first_state(groups, boundaries, named, starts, shard)
