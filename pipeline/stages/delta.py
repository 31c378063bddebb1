"""Each node's nearest denser node: in its own list for most, and by a search of all shards for the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.partition import border_queries
from peakscale.algorithms.neighbors import is_exact, nearest_denser
from peakscale.algorithms.neighbors.lists import first_denser
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.exchange import exchange
from peakscale.pipeline.stages.graph import Graph, node_ids
from peakscale.pipeline.stages.shard import Points


def find_parents(job: Job, points: Points, graph: Graph, density: Column, exact: bool = True) -> Column:
    """Per node: "parent", the id of its nearest denser node, and "delta", the distance to it.

    `density` is float64, and of equally dense nodes the one with the lower row is the denser.
    The densest node's parent is -1, and its delta is its largest distance.
    Without `exact`, a job whose lists are approximate asks only the shards likely to hold the nearest.
    """
    assert points.engine is not None
    around = exchange(job, graph.subscriptions, {"density": density, "rows": points.rows})
    lists = {"neighbors": graph.neighbors, "distances": graph.distances, "ghosts": graph.ghosts}
    shard = (points.index, points.coordinates, points.first_nodes)
    exact = exact or is_exact(points.engine, points.n_nodes)
    tops = job.map(_top_node, density, points.rows, points.coordinates, points.shard_numbers).gather()
    local, queries = job.send(
        _search_home, lists, around, *shard, points.partition, points.shard_numbers, tops, exact
    )
    _, offers = job.send(_answer_queries, queries, density, points.rows, *shard, exact)
    del queries, around
    return job.map(_merge_offers, local, offers, float(max(local["farthest"].collect())))


def _top_node(density: Floats, rows: RowIds, points: Floats, shard: int) -> Arrays:
    """The shard's densest node, unless the shard is empty."""
    highest = np.flatnonzero(density == density.max(initial=-np.inf))
    top = highest[np.argsort(rows[highest])[:1]]
    return {
        "point": points[top],
        "row": rows[top],
        "density": density[top],
        "shard": np.full(len(top), shard),
    }


def _search_home(
    lists: Arrays,
    around: Arrays,
    index: Arrays,
    points: Floats,
    first_node: int,
    partition: Arrays | None,
    shard: int,
    tops: Arrays,
    exact: bool,
) -> Outgoing:
    n_own, density, rows = len(points), around["density"], around["rows"]
    places = np.empty(n_own, np.int32)
    first_denser(lists["neighbors"], density, rows, places)
    nodes = np.arange(n_own)
    slots, delta = lists["neighbors"][nodes, places], lists["distances"][nodes, places]
    peaks = np.flatnonzero(places < 0)
    queries = {"point": points[peaks], "row": rows[peaks], "density": density[peaks]}
    anywhere = np.full(len(peaks), np.inf)
    slots[peaks], delta[peaks] = nearest_denser(
        index,
        points,
        rows[:n_own],
        density[:n_own],
        queries["point"],
        rows[peaks],
        density[peaks],
        anywhere,
        exact,
    )
    radii = delta[peaks].astype(np.float64)
    asking = to = np.empty(0, np.int32)
    if partition is not None:
        asking, to = _where_to_ask(partition, shard, queries, radii, tops, exact)
    kept = {
        "parent": node_ids(slots, lists["ghosts"], first_node, n_own),
        "delta": delta,
        "farthest": _farthest(points, tops["point"][np.lexsort((tops["row"], -tops["density"]))[:1]]),
        "peaks": {"target": peaks, "row": rows[slots[peaks]]},
    }
    return Outgoing(to, queries | {"radius": radii, "target": peaks}, pick=asking).keeping(kept)


def _where_to_ask(
    partition: Arrays, shard: int, queries: Arrays, radii: Floats, tops: Arrays, exact: bool
) -> tuple[Ints, Ints]:
    """(query, shard) pairs. The shard's own top need look no farther than the nearest denser top."""
    n_shards = len(partition["offsets"]) + 1
    certain, radii = [], radii.copy()
    for query in np.flatnonzero(np.isinf(radii)):
        denser = np.flatnonzero(_outranks(tops, queries["density"][query], queries["row"][query]))
        lengths = np.linalg.norm(tops["point"][denser].astype(np.float64) - queries["point"][query], axis=1)
        radii[query] = lengths.min() * (1 + 1e-4) + 1e-18 if len(denser) else 0
        certain += [query * n_shards + tops["shard"][denser[lengths.argmin()]]] if len(denser) else []
    asking, to = border_queries(partition, shard, queries["point"], radii, exact)
    asking, to = np.divmod(np.union1d(asking * n_shards + to, np.array(certain, np.int64)), n_shards)
    ceilings = np.full(n_shards, -np.inf)
    ceilings[tops["shard"]] = tops["density"]
    hopeful = ceilings[to] >= queries["density"][asking]
    return asking[hopeful], to[hopeful].astype(np.int32)


def _outranks(nodes: Arrays, density: float, row: int) -> Bools:
    return (nodes["density"] > density) | ((nodes["density"] == density) & (nodes["row"] < row))


def _answer_queries(
    received: Received,
    density: Floats,
    rows: RowIds,
    index: Arrays,
    points: Floats,
    first_node: int,
    exact: bool,
) -> Outgoing:
    answers = []
    for queries in received.batches():
        asked = queries["point"], queries["row"], queries["density"], queries["radius"], exact
        found, distances = nearest_denser(index, points, rows, density, *asked)
        answers.append(
            [values[found >= 0] for values in (queries["sender"], queries["target"], found, distances)]
        )
    to, targets, found, distances = map(np.concatenate, zip(*answers, strict=True))
    offers = {"parent": found.astype(np.int64) + first_node, "row": rows[found]}
    return Outgoing(to, offers | {"target": targets, "delta": distances})


def _merge_offers(local: dict[str, Any], received: Received, farthest: float) -> Arrays:
    parent, delta, peaks = local["parent"].copy(), local["delta"].copy(), local["peaks"]
    own = peaks | {"parent": parent[peaks["target"]], "delta": delta[peaks["target"]]}
    outside = received.read()
    offers = {name: np.concatenate([values, outside[name]]) for name, values in own.items()}
    order = np.lexsort((offers["row"], offers["delta"], offers["target"]))
    best = order[np.diff(offers["target"][order], prepend=-1) > 0]
    parent[offers["target"][best]] = offers["parent"][best]
    delta[offers["target"][best]] = offers["delta"][best]
    delta[parent < 0] = farthest
    return {"parent": parent, "delta": delta}


def _farthest(points: Floats, top: Floats) -> float:
    largest = 0.0
    step = max(1, (1 << 17) // points.shape[1])
    for start in range(0, len(points), step):
        offsets = points[start : start + step] - top
        largest = max(largest, float(np.einsum("ij,ij->i", offsets, offsets).max()))
    return largest**0.5
