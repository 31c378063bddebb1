"""Basins and the boundaries between them, built by shard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.auto import basins
from peakscale.algorithms.auto.merging import open_tallies
from peakscale.algorithms.neighbors.lists import distinct, places_among
from peakscale.pipeline.methods.auto.coarsen import Tables, first_state
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.exchange import arrive, id_dtype, owners, set_out
from peakscale.pipeline.stages.graph import Graph, node_ids
from peakscale.pipeline.stages.scan import starts_of

GHOST_BATCH = 1 << 17


@dataclass
class Basins:
    """A basin's id is its place among the peaks of all the shards, end to end."""

    graph: Graph
    k: int  # How much of each list is used.
    dimension: float
    density: Column
    delta: Column
    uphill: Column  # Per node: the id of the next node towards its peak, or -1.
    affinities: Column
    of_node: Column
    peaks: Column
    bridges: Column


def find_basins(data: Dataset, n_neighbors: int) -> Basins:
    job, points = data.job, data.points

    def measure(k: int) -> tuple[Graph, Column, float, float]:
        graph = data.graph(max(k, n_neighbors))
        measured = job.map(basins.measure_lists, graph.distances, k)
        return graph, measured, *basins.texture_from(measured["sums"].total(), points.width)

    k = basins.list_length(n_neighbors, points.n_nodes)
    graph, measured, dimension, grain = measure(k)
    longer = min(k + basins.extra_neighbors(dimension, points.n_nodes), data.most_neighbors)
    if longer > k:
        k = longer
        graph, measured, dimension, grain = measure(k)
    repeats = points.n_nodes < points.origin.layout.n_rows
    counts = data.around(graph, points.counts) if repeats else points.counts
    local = job.map(
        basins.estimate_density, graph.neighbors, measured["spacing"], counts, k, dimension, grain
    )
    del counts, measured
    density = local["density"]
    parents = data.parents(graph, density, exact=False)

    lists = {"neighbors": graph.neighbors, "distances": graph.distances, "ghosts": graph.ghosts}
    nearby = data.around(graph, {"density": density, "rows": points.rows, "spacing": local["spacing"]})
    _, ghost_lists = job.send(
        _publish_lists, lists, graph.subscriptions, points.first_nodes, k, points.n_nodes
    )
    climbed = job.map(
        _climb, lists, ghost_lists, nearby, parents, points.first_nodes, k, id_dtype(points.n_nodes)
    )
    del ghost_lists, nearby

    peaks = climbed["peaks"]
    starts = starts_of(peaks["node"].sizes())
    started, shuffled = job.send(_seek_peaks, climbed["uphill"], points.starts, starts, points.shard_numbers)
    of_node = job.map(np.asarray, arrive(job, points.starts, started, shuffled), id_dtype(starts[-1]))
    return Basins(
        graph,
        k,
        dimension,
        density,
        parents["delta"],
        climbed["uphill"],
        climbed["affinities"],
        of_node,
        peaks,
        climbed["bridges"],
    )


def tabulate(data: Dataset, found: Basins) -> Tables:
    """The table of each shard's basins, and of the boundaries that their links cross."""
    job, points, graph = data.job, data.points, found.graph
    starts = starts_of(found.peaks["node"].sizes())
    own = {"lists": graph.neighbors, "affinities": found.affinities, "counts": points.counts}
    nearby = data.around(graph, {"density": found.density, "basins": found.of_node})
    shard = (own, nearby, found.dimension, starts, points.shard_numbers)
    bridges = {"to": data.lookup(found.of_node, found.bridges["to"]), "gap": found.bridges["gap"]}
    _, strays = job.send(_tally_strays, *shard)
    return Tables(*job.send(_open, *shard, strays, bridges, found.peaks, found.k))


def _publish_lists(lists: Arrays, subscriptions: Arrays, first_node: int, k: int, n_nodes: int) -> Outgoing:
    wanted, places = distinct(subscriptions["node"])
    ids = node_ids(lists["neighbors"][wanted, :k], lists["ghosts"], first_node, len(lists["neighbors"]))
    return Outgoing(subscriptions["sender"], {"list": ids.astype(id_dtype(n_nodes), copy=False)}, pick=places)


def _lists_by_slot(lists: Arrays, ghost_lists: Received, first_node: int, k: int) -> Ints:
    """A node that none of this shard's lists name cannot be shared with them, so it becomes -1."""
    ghosts, n_own = lists["ghosts"], len(lists["neighbors"])
    parts = [lists["neighbors"][:, :k]]
    published = ghost_lists.read()["list"]
    for start in range(0, len(ghosts), GHOST_BATCH):
        ids = published[start : start + GHOST_BATCH]
        slots = (ids - first_node).astype(np.int32)
        outside = np.flatnonzero((ids < first_node) | (ids >= first_node + n_own))
        places = places_among(ghosts, ids.take(outside))
        slots.put(outside, np.where(places < 0, -1, places + n_own))
        parts.append(slots)
    return np.concatenate(parts)


def _climb(
    lists: Arrays, ghost_lists: Received, nearby: Arrays, parents: Arrays, first_node: int, k: int, ids: Any
) -> dict[str, Any]:
    n_own = len(lists["neighbors"])
    by_slot = _lists_by_slot(lists, ghost_lists, first_node, k)
    affinities, uphill = np.zeros((n_own, k), np.float32), np.empty(n_own, np.int32)
    marks = np.zeros(len(by_slot) + 1, np.uint8)
    basins.weigh_links(by_slot, lists["distances"], nearby["spacing"], marks, affinities)
    basins.step_uphill(by_slot, affinities, nearby["density"], nearby["rows"], uphill)
    peaks = np.flatnonzero(uphill < 0)
    above = parents["parent"][peaks]
    return {
        "affinities": affinities,
        "uphill": node_ids(uphill, lists["ghosts"], first_node, n_own).astype(ids),
        "peaks": {
            "node": peaks + first_node,
            "row": nearby["rows"][peaks],
            "density": nearby["density"][peaks],
        },
        # From each peak to its nearest denser node, which makes one graph of parts that no list joins.
        "bridges": {"to": np.where(above < 0, peaks + first_node, above), "gap": parents["delta"][peaks]},
    }


def _seek_peaks(uphill: RowIds, node_starts: RowIds, starts: Ints, shard: int) -> Outgoing:
    return set_out(uphill, node_starts, shard, np.cumsum(uphill < 0) - 1 + starts[shard])


def _tally(own: Arrays, levels: Floats, places: Ints, n_basins: int, chosen: Bools) -> tuple[Ints, Ints]:
    nodes = np.flatnonzero(chosen)
    return basins.tally_links(own["lists"], own["affinities"], levels, own["counts"], places, n_basins, nodes)


def _is_home(own: Arrays, nearby: Arrays, starts: Ints, shard: int) -> Bools:
    of_node = nearby["basins"][: len(own["lists"])]
    return (of_node >= starts[shard]) & (of_node < starts[shard + 1])


def _tally_strays(own: Arrays, nearby: Arrays, dimension: float, starts: Ints, shard: int) -> Outgoing:
    """The links of the nodes whose peak is in another shard go there."""
    ids, places = distinct(nearby["basins"])
    strays = ~_is_home(own, nearby, starts, shard)
    pairs, tallies = _tally(own, nearby["density"] / dimension, places, len(ids), strays)
    pairs = ids.astype(id_dtype(starts[-1]))[pairs]
    return Outgoing(owners(starts, pairs[:, 0]), {"pair": pairs, "tally": tallies})


def _open(
    own: Arrays,
    nearby: Arrays,
    dimension: float,
    starts: Ints,
    shard: int,
    received: Received,
    bridges: Arrays,
    peaks: Arrays,
    k: int,
) -> Outgoing:
    strays, n_slots = received.read(), len(nearby["basins"])
    bridged = np.column_stack([np.arange(starts[shard], starts[shard + 1]), bridges["to"]])
    named, places = distinct(np.concatenate([nearby["basins"], strays.pop("pair").ravel(), bridged.ravel()]))
    at_home = _is_home(own, nearby, starts, shard)
    pairs, tallies = _tally(own, nearby["density"] / dimension, places[:n_slots], len(named), at_home)
    pairs = np.concatenate([pairs, places[n_slots:].reshape(-1, 2)])
    tallies = np.concatenate([tallies, strays.pop("tally"), basins.bridge_tallies(bridges["gap"])])
    pairs, tallies = basins.sum_tallies(pairs, tallies, len(named))
    tables = open_tallies(pairs, tallies, int(np.searchsorted(named, starts[shard])), peaks, k)
    return first_state(tables, named, starts, shard)
