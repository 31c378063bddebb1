"""How a shard learns about nodes that live in other shards."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Ints, RowIds
from peakscale.algorithms.lists import distinct, shorten_paths
from peakscale.pipeline.columns import Column, Deferred, Each, Parted, load
from peakscale.pipeline.job import Job, Mail, digest
from peakscale.pipeline.mail import Inbox, Received
from peakscale.pipeline.scan import places_by_part


def owners(starts: RowIds, nodes: Ints) -> Ints:
    """The shard of each node id."""
    return np.searchsorted(starts, nodes, side="right") - 1


def id_dtype(count: int) -> np.dtype[Any]:
    """The narrower type that holds this many ids, for mail that has many per node."""
    return np.dtype(np.int32 if count < 2**31 else np.int64)


def shard_numbers(starts: RowIds) -> Each:
    return Each(range(len(starts) - 1))


def subscribe(job: Job, starts: RowIds, halo: Column) -> Column:
    """Tell the owners which nodes each shard wants. `halo` holds ascending node ids."""
    return job.map(_note_requests, job.send(_request, halo, starts)[1])


def _request(halo: RowIds, starts: RowIds) -> Mail:
    to = owners(starts, halo)
    return Mail(to, {"node": (halo - starts[to]).astype(np.int32)})


def _note_requests(received: Received) -> dict[str, Array]:
    return received.read()


def exchange(job: Job, subscriptions: Column, column: Column) -> Parted:
    """As a task's argument: the column's values for the shard's own nodes, and then for its halo."""
    return column if len(column) == 1 else _WithHalo(column, job.send(_publish, column, subscriptions)[1])


def _publish(values: Array, subscriptions: dict[str, Ints]) -> Mail:
    return Mail(subscriptions["sender"], {"value": values}, pick=subscriptions["node"])


@dataclass
class _OwnAndHalo(Deferred):
    own: Any
    received: Received

    def load(self) -> Array:
        return np.concatenate([load(self.own), self.received.read()["value"]])


class _WithHalo(Parted):
    def __init__(self, column: Column, inbox: Inbox) -> None:
        self.key = inbox.key
        self._column, self._inbox = column, inbox

    def __len__(self) -> int:
        return len(self._column)

    def part(self, index: int) -> _OwnAndHalo:
        return _OwnAndHalo(self._column.part(index), self._inbox.part(index))


def lookup(job: Job, starts: RowIds, column: Column, nodes: Column) -> Column:
    """The column's value at each of `nodes`, which are ids of any shard. An id of -1 gets zero."""
    shards = shard_numbers(starts)
    if len(column) == 1:
        return job.map(_look_up, column, nodes, starts, shards, None)
    _, requests = job.send(_request_outside, nodes, starts, shards)
    _, replies = job.send(_reply, requests, column)
    return job.map(_look_up, column, nodes, starts, shards, replies)


def _is_outside(nodes: Ints, starts: RowIds, shard: int) -> Array:
    return (nodes >= starts[shard + 1]) | ((nodes < starts[shard]) & (nodes >= 0))


def _request_outside(nodes: Ints, starts: RowIds, shard: int) -> Mail:
    return _request(distinct(nodes[_is_outside(nodes, starts, shard)])[0], starts)


def _reply(received: Received, values: Array) -> Mail:
    return _publish(values, received.read())


def _look_up(values: Array, nodes: Ints, starts: RowIds, shard: int, replies: Received | None) -> Array:
    places = nodes - starts[shard]
    known = [values]
    if replies is not None:
        outside = _is_outside(nodes, starts, shard)
        places[outside] = len(values) + distinct(nodes[outside])[1]
        known.append(replies.read()["value"])
    places[nodes < 0] = -1
    return np.take(np.concatenate([*known, np.zeros((1, *values.shape[1:]), values.dtype)]), places, axis=0)


def follow(job: Job, starts: RowIds, parents: Column) -> Column:
    """The root of each node. A root's parent is itself or -1; there must be no other cycle."""
    shards = shard_numbers(starts)
    pointers = job.map(_follow_within, parents, starts, shards)
    while len(parents) > 1:  # Each round doubles the number of borders that a pointer spans.
        further = lookup(job, starts, pointers, pointers)
        if not job.map(_count_changes, pointers, further).total():
            break
        pointers = further
    return pointers


def _follow_within(parents: Ints, starts: RowIds, shard: int) -> RowIds:
    pointers = np.where(parents < 0, np.arange(starts[shard], starts[shard + 1]), parents)
    shorten_paths(pointers, starts[shard])
    return pointers


def _count_changes(before: Array, after: Array) -> int:
    return int(np.count_nonzero(before != after))


def take(job: Job, starts: RowIds, columns: dict[str, Column], nodes: Ints) -> dict[str, Array]:
    """The columns' values at a bounded number of node ids, on the client."""
    order = np.argsort(nodes, kind="stable")
    places = places_by_part(nodes[order], starts)
    found = job.map(_take, columns, Each(places, key=digest(nodes))).gather()
    as_asked = np.argsort(order)
    return {name: values[as_asked] for name, values in found.items()}


def _take(columns: dict[str, Array], places: Ints) -> dict[str, Array]:
    return {name: np.take(values, places, axis=0) for name, values in columns.items()}
