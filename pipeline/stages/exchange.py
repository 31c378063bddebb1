"""How a shard learns about nodes that live in other shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Ints, RowIds
from peakscale.algorithms.neighbors.lists import distinct
from peakscale.algorithms.neighbors.pointers import (
    ANSWER,
    Pointers,
    Walk,
    advance,
    through,
    walk_home,
    with_answers,
)
from peakscale.algorithms.records import Held, concatenated, take_rows
from peakscale.pipeline.runtime.columns import Column, Each, Parted, part_numbers
from peakscale.pipeline.runtime.job import Fused, Job, Outgoing, digest
from peakscale.pipeline.runtime.shuffle import Received, Shuffle
from peakscale.pipeline.stages.scan import places_by_part


class Subscriptions(NamedTuple, Generic[Held]):
    """Which of a shard's nodes the other shards have as ghosts."""

    sender: Held  # The shard that asked.
    node: Held  # The node's place in this one.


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


def subscribe(job: Job, starts: RowIds, ghosts: Column) -> Subscriptions[Column]:
    """Tell the owners which nodes each shard wants. `ghosts` holds ascending node ids."""
    return job.map(_read_requests, job.send(request, ghosts, starts)[1]).split(Subscriptions)


def _read_requests(received: Received) -> Subscriptions[Array]:
    return received.read_as(Subscriptions)


def exchange(job: Job, subscriptions: Subscriptions[Column], columns: Column | tuple[Column, ...]) -> Any:
    """As a task's argument: a column, or a record of them, for the shard's own nodes and then its ghosts."""
    if len(subscriptions.node) == 1:
        return columns
    return Fused(Received.read_after, job.send(_publish, columns, subscriptions)[1], columns)


def _publish(values: Any, subscriptions: Subscriptions[Array]) -> Outgoing:
    return Outgoing(subscriptions.sender, values, pick=subscriptions.node)


def reply(job: Job, requests: Shuffle, column: Parted, kind: type = np.ndarray) -> Parted:
    """As a task's argument: the column's values, of this type, for what the shard sent in a `request`."""
    return Fused(Received.read_as, job.send(_publish, column, Fused(_read_requests, requests))[1], kind)


def lookup(job: Job, starts: RowIds, column: Column, nodes: Column) -> Column:
    """The column's value at each of `nodes`, which are ids of any shard. An id of -1 gets zero."""
    if len(column) == 1:
        return job.map(_look_up, column, nodes)
    places, requests = job.send(_request_distinct, nodes, starts)
    return job.map(_look_up, reply(job, requests, column), places)


def lookup_all(job: Job, starts: RowIds, columns: dict[str, Column], nodes: Column) -> dict[str, Column]:
    """As `lookup`, for several columns and ids that all exist."""
    places, requests = job.send(_request_distinct, nodes, starts)
    found = job.map(_place_replies, job.send(_publish, columns, Fused(_read_requests, requests))[1], places)
    return {name: found[name] for name in columns}


def _place_replies(replies: Received, places: Ints) -> dict[str, Array]:
    return {name: values.take(places, axis=0) for name, values in replies.read().items() if name != "sender"}


def _request_distinct(nodes: Ints, starts: RowIds) -> Outgoing:
    wanted, places = distinct(nodes)
    absent = int((wanted[:1] < 0).sum())
    return request(wanted[absent:], starts).keeping(places - absent)


def _look_up(values: Array, places: Ints) -> Array:
    return np.take(np.concatenate([values, np.zeros((1, *values.shape[1:]), values.dtype)]), places, axis=0)


def follow(job: Job, starts: RowIds, parents: Column) -> Column:
    """The root of each node. A root's parent is itself or -1; there must be no other cycle."""
    started, shuffled = job.send(set_out, parents, starts, part_numbers(len(parents)))
    return job.map(np.asarray, arrive(job, starts, started.split(Walk), shuffled))


def set_out(parents: Ints, starts: RowIds, shard: int, names: Ints | None = None) -> Outgoing:
    """The first task of `follow`, which keeps a `Walk` for `arrive`. It ends at the roots' `names`."""
    paths, exits = walk_home(parents, starts[shard], names)
    asked = Pointers(exits, np.full(len(exits), shard, np.int32), np.arange(len(exits), dtype=np.int32))
    walk = Walk(paths.astype(id_dtype(starts[-1])), exits, np.array(len(exits)))
    return Outgoing(owners(starts, exits), asked, kept=walk)


class _Progress(NamedTuple, Generic[Held]):
    """What changes in a `Walk`."""

    exits: Held
    n_open: Held


def arrive(job: Job, starts: RowIds, walk: Walk[Column], shuffled: Shuffle) -> Parted:
    """As a task's argument: where each node's path ends. Each step doubles the borders that are spanned."""
    state, shards = _Progress(walk.exits, walk.n_open), part_numbers(len(walk.paths))
    while state.n_open.total():
        kept, shuffled = job.send(_pass_on, shuffled, walk.paths, state.exits, starts, shards)
        state = kept.split(_Progress)
    return Fused(_path_ends, shuffled, walk.paths, state.exits)


def _pass_on(received: Received, paths: Ints, exits: Ints, starts: RowIds, shard: int) -> Outgoing:
    """Tell each asker how far its path is known here, and ask on its behalf at that place."""
    pointers = received.read_as(Pointers)
    exits = with_answers(exits, pointers)
    asked = advance(pointers, paths, exits, starts[shard])
    answers = asked._replace(asker=np.full_like(asked.asker, ANSWER))
    going = take_rows(asked, np.flatnonzero(asked.node >= 0))
    to = np.append(asked.asker, owners(starts, going.node))
    return Outgoing(to, concatenated([answers, going]), kept=_Progress(exits, np.array(len(going.node))))


def _path_ends(received: Received, paths: Ints, exits: Ints) -> RowIds:
    return ~through(with_answers(exits, received.read_as(Pointers)), paths)


def take(job: Job, starts: RowIds, columns: Sequence[Column], nodes: Ints) -> list[Array]:
    """Each column's values at a bounded number of node ids, on the client."""
    order = np.argsort(nodes, kind="stable")
    places = Each(places_by_part(nodes[order], starts), key=digest(nodes))
    found = job.map(_take, places, *columns).gather()
    as_asked = np.argsort(order)
    return [found[str(number)][as_asked] for number in range(len(columns))]


def _take(places: Ints, *columns: Array) -> Arrays:
    return {str(number): np.take(values, places, axis=0) for number, values in enumerate(columns)}
