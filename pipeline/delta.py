"""Each node's nearest denser node: in its own list for most, and by a search of all shards for the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.lists import first_denser
from peakscale.algorithms.neighbors import nearest_denser
from peakscale.algorithms.partition import shards_within
from peakscale.pipeline.columns import Column
from peakscale.pipeline.exchange import exchange
from peakscale.pipeline.graph import Graph, node_ids
from peakscale.pipeline.job import Job, Mail
from peakscale.pipeline.mail import Received
from peakscale.pipeline.shard import Points


def find_parents(job: Job, points: Points, graph: Graph, density: Column) -> Column:
    """Per node: "parent", the id of its nearest denser node, and "delta", the distance to it.

    `density` is float64, and of equally dense nodes the one with the lower row is the denser.
    The densest node's parent is -1, and its delta is its largest distance.
    """
    around = [exchange(job, graph.subscriptions, column) for column in (density, points.rows)]
    lists = {"neighbors": graph.neighbors, "distances": graph.distances, "halo": graph.halo}
    shard = (points.index, points.coordinates, points.first_nodes)
    local, queries = job.send(_search_home, lists, *around, *shard, points.partition, points.shard_numbers)
    _, offers = job.send(_answer_queries, queries, density, points.rows, *shard)
    merged = job.map(_merge_offers, local, offers, points.coordinates)
    farthest = max(job.map(_farthest, points.coordinates, merged["top"].gather()).collect())
    return job.map(_close_top, merged["parent"], merged["delta"], float(farthest))


def _search_home(
    lists: Arrays,
    density: Floats,
    rows: RowIds,
    index: Arrays,
    points: Floats,
    first_node: int,
    partition: Arrays | None,
    shard: int,
) -> dict[str, Any]:
    n_own = len(points)
    places = np.empty(n_own, np.int32)
    first_denser(lists["neighbors"], density, rows, places)
    nodes = np.arange(n_own)
    slots, delta = lists["neighbors"][nodes, places], lists["distances"][nodes, places]
    peaks = np.flatnonzero(places < 0)
    queries = {"point": points[peaks], "row": rows[peaks], "density": density[peaks]}
    anywhere = np.full(len(peaks), np.inf)
    slots[peaks], delta[peaks] = nearest_denser(
        index, points, rows[:n_own], density[:n_own], queries["point"], rows[peaks], density[peaks], anywhere
    )
    radii = delta[peaks].astype(np.float64)
    asking = to = np.empty(0, np.int32)
    if partition is not None:
        asking, to = shards_within(partition, shard, queries["point"], radii)
    return {
        "parent": node_ids(slots, lists["halo"], first_node, n_own),
        "delta": delta,
        "peaks": {"target": peaks, "row": rows[slots[peaks]]},
        "mail": Mail(to, queries | {"radius": radii, "target": peaks}, pick=asking),
    }


def _answer_queries(
    received: Received, density: Floats, rows: RowIds, index: Arrays, points: Floats, first_node: int
) -> Mail:
    answers = []
    for queries in received.batches():
        asked = queries["point"], queries["row"], queries["density"], queries["radius"]
        found, distances = nearest_denser(index, points, rows, density, *asked)
        answers.append(
            [values[found >= 0] for values in (queries["sender"], queries["target"], found, distances)]
        )
    to, targets, found, distances = map(np.concatenate, zip(*answers, strict=True))
    offers = {"parent": found.astype(np.int64) + first_node, "row": rows[found]}
    return Mail(to, offers | {"target": targets, "delta": distances})


def _merge_offers(local: dict[str, Any], received: Received, points: Floats) -> Arrays:
    parent, delta, peaks = local["parent"].copy(), local["delta"].copy(), local["peaks"]
    own = peaks | {"parent": parent[peaks["target"]], "delta": delta[peaks["target"]]}
    outside = received.read()
    offers = {name: np.concatenate([values, outside[name]]) for name, values in own.items()}
    order = np.lexsort((offers["row"], offers["delta"], offers["target"]))
    best = order[np.diff(offers["target"][order], prepend=-1) > 0]
    parent[offers["target"][best]] = offers["parent"][best]
    delta[offers["target"][best]] = offers["delta"][best]
    return {"parent": parent, "delta": delta, "top": points[parent < 0]}


def _farthest(points: Floats, top: Floats) -> float:
    largest = 0.0
    step = max(1, (1 << 17) // points.shape[1])
    for start in range(0, len(points), step):
        offsets = points[start : start + step] - top
        largest = max(largest, float(np.einsum("ij,ij->i", offsets, offsets).max()))
    return largest**0.5


def _close_top(parent: Ints, delta: Floats, farthest: float) -> Arrays:
    return {"parent": parent, "delta": np.where(parent < 0, np.float32(farthest), delta)}
