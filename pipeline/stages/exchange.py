"""How a shard learns about nodes that live in other shards."""

from __future__ import annotations

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Ints, RowIds
from peakscale.algorithms.neighbors.lists import distinct, shorten_paths
from peakscale.pipeline.runtime.columns import Column, Each, Parted, part_numbers
from peakscale.pipeline.runtime.job import Fused, Job, Outgoing, digest
from peakscale.pipeline.runtime.shuffle import Received, Shuffle
from peakscale.pipeline.stages.scan import places_by_part

ANSWER = -1  # In place of the shard that asks, on a pointer that returns to it.


def owners(starts: RowIds, nodes: Ints) -> Ints:
    """The shard of each node id."""
    return np.searchsorted(starts, nodes, side="right") - 1


def id_dtype(count: int) -> np.dtype[Any]:
    """The narrower type that holds this many ids, for records that are many per node."""
    return np.dtype(np.int32 if count < 2**31 else np.int64)


def request(nodes: Ints, starts: RowIds) -> Outgoing:
    """Ask for nodes, whose ids ascend, so that the replies come in the same order."""
    to = owners(starts, nodes)
    return Outgoing(to, {"node": (nodes - starts[to]).astype(np.int32)})


def subscribe(job: Job, starts: RowIds, ghosts: Column) -> Column:
    """Tell the owners which nodes each shard wants. `ghosts` holds ascending node ids."""
    return job.map(_read, job.send(request, ghosts, starts)[1])


def _read(received: Received) -> Arrays:
    return received.read()


def exchange(job: Job, subscriptions: Column, columns: Column | dict[str, Column]) -> Any:
    """As a task's argument: each column's values for the shard's own nodes, and then for its ghosts."""
    if len(subscriptions) == 1:
        return columns
    return Fused(_with_ghosts, columns, job.send(_publish, columns, subscriptions)[1])


def _publish(values: Array | Arrays, subscriptions: Arrays) -> Outgoing:
    fields = values if isinstance(values, dict) else {"value": values}
    return Outgoing(subscriptions["sender"], fields, pick=subscriptions["node"])


def _with_ghosts(own: Array | Arrays, received: Received) -> Array | Arrays:
    ghosts = received.read()
    if isinstance(own, dict):
        return {name: np.concatenate([values, ghosts[name]]) for name, values in own.items()}
    return np.concatenate([own, ghosts["value"]])


def reply(job: Job, requests: Shuffle, column: Parted) -> Parted:
    """As a task's argument: the column's values for what the shard sent in a `request`."""
    return Fused(_values, job.send(_publish, column, Fused(_read, requests))[1])


def _values(replies: Received) -> Array:
    return replies.read()["value"]


def lookup(job: Job, starts: RowIds, column: Column, nodes: Column) -> Column:
    """The column's value at each of `nodes`, which are ids of any shard. An id of -1 gets zero."""
    if len(column) == 1:
        return job.map(_look_up, column, nodes)
    places, requests = job.send(_request_distinct, nodes, starts)
    return job.map(_look_up, reply(job, requests, column), places["places"])


def _request_distinct(nodes: Ints, starts: RowIds) -> Outgoing:
    wanted, places = distinct(nodes)
    absent = int((wanted[:1] < 0).sum())
    return request(wanted[absent:], starts).keeping({"places": places - absent})


def _look_up(values: Array, places: Ints) -> Array:
    return np.take(np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)]), places, axis=0)


def follow(job: Job, starts: RowIds, parents: Column) -> Column:
    """The root of each node. A root's parent is itself or -1; there must be no other cycle."""
    started = job.send(set_out, parents, starts, part_numbers(len(parents)))
    return job.map(np.asarray, arrive(job, starts, *started))


def set_out(parents: Ints, starts: RowIds, shard: int, names: Ints | None = None) -> Outgoing:
    """The first task of `follow`, for a step that `arrive` goes on from. It ends at the roots' `names`.

    A path that has ended holds the complement of its root's name. In "paths", any other holds the number
    of its exit from the shard; and in "exits", the farthest node known on the way from there.
    """
    first = starts[shard]
    ends = np.where(parents < 0, np.arange(first, starts[shard + 1]), parents)
    shorten_paths(ends, first)
    leaving = np.flatnonzero((ends < first) | (ends >= starts[shard + 1]))
    exits, numbers = distinct(ends[leaving])
    paths = ~(ends if names is None else names.take(ends - first, mode="clip"))
    paths[leaving] = numbers
    asked = {"node": exits, "asker": np.full(len(exits), shard, np.int32)}
    outgoing = Outgoing(owners(starts, exits), asked | {"exit": np.arange(len(exits), dtype=np.int32)})
    kept = {
        "paths": paths.astype(id_dtype(starts[-1])),
        "exits": exits,
        "open": len(exits),
    }
    return outgoing.keeping(kept)


def arrive(job: Job, starts: RowIds, started: Column, shuffled: Shuffle) -> Parted:
    """As a task's argument: where each node's path ends. Each step doubles the borders that are spanned."""
    state, shards = started, part_numbers(len(started))
    while state["open"].total():
        state, shuffled = job.send(_pass_on, shuffled, started["paths"], state["exits"], starts, shards)
    return Fused(_path_ends, shuffled, started["paths"], state["exits"])


def _updated(exits: Ints, records: Arrays) -> Ints:
    exits, answers = exits.copy(), records["asker"] == ANSWER
    exits[records["exit"][answers]] = records["node"][answers]
    return exits


def _through(exits: Ints, paths: Ints) -> Ints:
    return np.where(paths < 0, paths, exits.take(paths, mode="clip")) if len(exits) else paths


def _pass_on(received: Received, paths: Ints, exits: Ints, starts: RowIds, shard: int) -> Outgoing:
    """Tell each asker how far its path is known here, and ask on its behalf at that place."""
    records = received.read()
    exits = _updated(exits, records)
    asked = np.flatnonzero(records["asker"] != ANSWER)
    askers = records["asker"][asked]
    reached = _through(exits, paths[records["node"][asked] - starts[shard]]).astype(np.int64)
    going = np.flatnonzero(reached >= 0)
    fields = {
        "node": np.append(reached, reached[going]),
        "asker": np.append(np.full_like(askers, ANSWER), askers[going]),
        "exit": records["exit"][np.append(asked, asked[going])],
    }
    outgoing = Outgoing(np.append(askers, owners(starts, reached[going])), fields)
    return outgoing.keeping({"exits": exits, "open": len(going)})


def _path_ends(received: Received, paths: Ints, exits: Ints) -> RowIds:
    return ~_through(_updated(exits, received.read()), paths).astype(np.int64)


def take(job: Job, starts: RowIds, columns: dict[str, Column], nodes: Ints) -> dict[str, Array]:
    """The columns' values at a bounded number of node ids, on the client."""
    order = np.argsort(nodes, kind="stable")
    places = places_by_part(nodes[order], starts)
    found = job.map(_take, columns, Each(places, key=digest(nodes))).gather()
    as_asked = np.argsort(order)
    return {name: values[as_asked] for name, values in found.items()}


def _take(columns: dict[str, Array], places: Ints) -> dict[str, Array]:
    return {name: np.take(values, places, axis=0) for name, values in columns.items()}
