"""Basins and the boundaries between them, built by shard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms import basins
from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.lists import distinct
from peakscale.algorithms.merging import open_tallies
from peakscale.pipeline.columns import Column
from peakscale.pipeline.dataset import Dataset
from peakscale.pipeline.exchange import id_dtype, owners
from peakscale.pipeline.graph import Graph, node_ids
from peakscale.pipeline.job import Mail
from peakscale.pipeline.mail import Received
from peakscale.pipeline.scan import starts_of

HALO_BATCH = 1 << 15


@dataclass
class Basins:
    """A basin's id is its place among the peaks of all the shards, end to end."""

    dimension: float
    density: Column
    delta: Column
    uphill: Column  # Per node: the id of the next node towards its peak, or -1.
    affinities: Column
    of_node: Column
    peaks: Column
    parents: Column


def find_basins(data: Dataset, graph: Graph, k: int) -> Basins:
    job, points = data.job, data.points
    measured = job.map(basins.measure_lists, graph.distances, k)
    dimension, grain = basins.texture_from(measured["sums"].total(), points.width)
    counts = data.around(graph, points.counts)
    local = job.map(
        basins.estimate_density, graph.neighbors, measured["spacing"], counts, k, dimension, grain
    )
    density = local["density"]
    parents = data.parents(graph, density, exact=False)

    lists = {"neighbors": graph.neighbors, "distances": graph.distances, "halo": graph.halo}
    nearby = {"density": data.around(graph, density), "rows": data.around(graph, points.rows)}
    nearby["spacing"] = data.around(graph, local["spacing"])
    _, halo_lists = job.send(
        _publish_lists, lists, graph.subscriptions, points.first_nodes, k, points.n_nodes
    )
    climbed = job.map(_climb, lists, halo_lists, nearby, points.first_nodes, k)
    del halo_lists, counts, measured

    peaks = climbed["peaks"]
    starts = starts_of(peaks["node"].sizes())
    numbered = job.map(_number_peaks, climbed["uphill"], starts, points.shard_numbers)
    of_node = data.lookup(numbered["basin"], data.follow(numbered["uphill"]))
    return Basins(
        dimension,
        density,
        parents["delta"],
        numbered["uphill"],
        climbed["affinities"],
        of_node,
        peaks,
        parents["parent"],
    )


def tabulate(data: Dataset, graph: Graph, found: Basins, k: int) -> Column:
    """Per shard: its "groups", and the "ends" and "boundaries" of the links that leave them."""
    job, points = data.job, data.points
    starts = starts_of(found.peaks["node"].sizes())
    parents = {"parent": found.parents, "delta": found.delta}
    bridges = job.map(_bridges, parents, found.peaks["node"], points.first_nodes)
    _, tallies = job.send(
        _tally,
        {"lists": graph.neighbors, "affinities": found.affinities, "counts": points.counts},
        {"density": data.around(graph, found.density), "basins": data.around(graph, found.of_node)},
        {"to": data.lookup(found.of_node, bridges["to"]), "gap": bridges["gap"]},
        found.dimension,
        starts,
        points.shard_numbers,
    )
    return job.map(_open, tallies, found.peaks, starts, points.shard_numbers, k)


def _publish_lists(lists: Arrays, subscriptions: Arrays, first_node: int, k: int, n_nodes: int) -> Mail:
    wanted, places = distinct(subscriptions["node"])
    ids = node_ids(lists["neighbors"][wanted, :k], lists["halo"], first_node, len(lists["neighbors"]))
    return Mail(subscriptions["sender"], {"list": ids.astype(id_dtype(n_nodes), copy=False)}, pick=places)


def _lists_by_slot(lists: Arrays, halo_lists: Received, first_node: int, k: int) -> Ints:
    """A node that none of this shard's lists name cannot be shared with them, so it becomes -1."""
    halo, n_own = lists["halo"], len(lists["neighbors"])
    parts = [lists["neighbors"][:, :k]]
    published = halo_lists.read()["list"]
    for start in range(0, len(halo), HALO_BATCH):
        ids = published[start : start + HALO_BATCH]
        places = np.minimum(np.searchsorted(halo, ids), len(halo) - 1)
        slots = np.where(halo[places] == ids, places + n_own, -1)
        is_own = (ids >= first_node) & (ids < first_node + n_own)
        parts.append(np.where(is_own, ids - first_node, slots).astype(np.int32))
    return np.concatenate(parts)


def _climb(lists: Arrays, halo_lists: Received, nearby: Arrays, first_node: int, k: int) -> dict[str, Any]:
    n_own = len(lists["neighbors"])
    by_slot = _lists_by_slot(lists, halo_lists, first_node, k)
    affinities, uphill = np.zeros((n_own, k), np.float32), np.empty(n_own, np.int32)
    marks = np.zeros(len(by_slot) + 1, np.uint8)
    basins.weigh_links(by_slot, lists["distances"], nearby["spacing"], marks, affinities)
    basins.step_uphill(by_slot, affinities, nearby["density"], nearby["rows"], uphill)
    peaks = np.flatnonzero(uphill < 0)
    return {
        "affinities": affinities,
        "uphill": node_ids(uphill, lists["halo"], first_node, n_own),
        "peaks": {
            "node": peaks + first_node,
            "row": nearby["rows"][peaks],
            "density": nearby["density"][peaks],
        },
    }


def _number_peaks(uphill: RowIds, starts: Ints, shard: int) -> Arrays:
    # The pointers are kept with the run, and this copy spares keeping the affinities in their file.
    return {"basin": np.cumsum(uphill < 0) - 1 + starts[shard], "uphill": uphill}


def _bridges(parents: Arrays, peaks: RowIds, first_node: int) -> Arrays:
    """From each peak to its nearest denser node, which makes one graph of parts that no list joins."""
    to = parents["parent"][peaks - first_node]
    return {"to": np.where(to < 0, peaks, to), "gap": parents["delta"][peaks - first_node]}


def _tally(own: Arrays, nearby: Arrays, bridges: Arrays, dimension: float, starts: Ints, shard: int) -> Mail:
    ids, places = basins.renumber(nearby["basins"])
    levels = nearby["density"] / dimension
    pairs, tallies = basins.tally_links(
        own["lists"], own["affinities"], levels, own["counts"], places, len(ids)
    )
    bridged = np.column_stack([np.arange(starts[shard], starts[shard + 1]), bridges["to"]])
    pairs = np.concatenate([ids[pairs], bridged], dtype=id_dtype(starts[-1]))
    tallies = np.concatenate([tallies, basins.bridge_tallies(bridges["gap"])])
    return Mail(owners(starts, pairs[:, 0]), {"pair": pairs, "tally": tallies})


def _open(received: Received, peaks: Arrays, starts: Ints, shard: int, k: int) -> dict[str, Floats]:
    records = received.read()
    pairs, tallies = basins.sum_tallies(records.pop("pair"), records.pop("tally"))
    return open_tallies(pairs, tallies, starts[shard], peaks, k)
