"""A run's nodes and new rows as one set of points, sharded as a fit of all the rows would be."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.geometry.fold import fold
from peakscale.algorithms.geometry.partition import Partition, home_shards
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.neighbors.lists import places_among
from peakscale.algorithms.records import Held, concatenated, take_rows
from peakscale.pipeline.runtime.columns import Column, Each, end_to_end
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.scan import (
    Blocks,
    RowSample,
    joined_guests,
    keep_sample,
    places_by_part,
    starts_of,
)
from peakscale.pipeline.stages.shard import (
    Members,
    Origin,
    Points,
    Shard,
    arrange,
    as_points,
    plan_partition,
    shard,
)


class Past(NamedTuple, Generic[Held]):
    """What each node was in the earlier run."""

    node: Held  # Its id there, or -1 if all its rows are new.
    label: Held  # Or -1.
    weight: Held  # Of its old rows.


class _Nodes(NamedTuple, Generic[Held]):
    point: Held
    row: Held
    n_rows: Held
    weight: Held


class _Joined(NamedTuple, Generic[Held]):
    shard: Shard[Held]
    past: Past[Held]


def join(
    job: Job, old: Points, labels: Column, blocks: Blocks, shard_rows: int, engine: str | None, seed: int
) -> tuple[Points, Past[Column]]:
    """`labels` are the old nodes'. A new row that equals an old one joins its node."""
    partition = _plan(job, old, blocks, shard_rows, seed)
    new = shard(job, blocks, old.space, partition)
    n_shards, layout = new.n_shards, old.origin.layout
    homes, nodes = job.send(_send_nodes, _nodes_of(old), labels, old.first_nodes, partition, boxes=n_shards)
    _, members = job.send(_send_members, old.origin.members, old.rows, homes, boxes=n_shards)
    arrivals = _nodes_of(new), new.origin.members, layout.n_rows, len(layout.pieces)
    joined: _Joined[Column] = job.map(_settle, nodes, members, *arrivals, engine, seed).split(_Joined)
    origin = _origin(old.origin, new.origin, joined.shard.members)
    points = as_points(joined.shard, old.space, partition, origin, engine, old.weighted or new.weighted)
    return points, joined.past


def join_samples(
    job: Job, old: RowSample[Column], n_before: int, blocks: Blocks, size: int, seed: int
) -> RowSample[Column]:
    """About `size` rows, in which old and new ones have their due shares."""
    starts, rate = starts_of(old.places.sizes()), size / (n_before + blocks.n_usable)
    kept = stratified_positions(int(starts[-1]), math.ceil(rate * n_before), seed)
    thinned = job.map(take_rows, old, Each(places_by_part(kept, starts))).split(RowSample)
    added = keep_sample(job, blocks, math.ceil(rate * blocks.n_usable), seed)
    return RowSample(*map(end_to_end, thinned, added))


def _plan(job: Job, old: Points, blocks: Blocks, shard_rows: int, seed: int) -> Partition | None:
    """Afresh, since new rows may all fall in one of the old shards."""
    placed = end_to_end(old.coordinates, job.map(_place, blocks.values, old.space))
    return plan_partition(job, replace(blocks, values=placed), old.space.of_points, shard_rows, seed)


def _place(values: Floats, space: Space) -> Floats:
    return space.place(values)


def _nodes_of(points: Points) -> _Nodes[Column]:
    return _Nodes(points.coordinates, points.rows, points.counts, points.weights)


def _send_nodes(nodes: _Nodes[Array], labels: Ints, first_node: int, partition: Partition | None) -> Outgoing:
    homes = np.zeros(len(labels), np.int32) if partition is None else home_shards(partition, nodes.point)
    ids = first_node + np.arange(len(labels))
    return Outgoing(homes, nodes._asdict() | {"id": ids, "label": labels}, kept=homes)


def _send_members(members: Members[Array], rows: RowIds, homes: Ints) -> Outgoing:
    """A node's first row names it on the way."""
    return Outgoing(homes[members.node], members._replace(node=rows[members.node]))


def _settle(
    sent_nodes: Received,
    sent_members: Received,
    new: _Nodes[Array],
    new_members: Members[Array],
    first_row: int,
    first_block: int,
    engine: str | None,
    seed: int,
) -> _Joined[Array]:
    records, old_members = sent_nodes.read(), sent_members.read_as(Members)
    order = np.argsort(records["row"])  # As a fit has them.
    old = take_rows(_Nodes(*(records.pop(name) for name in _Nodes._fields)), order)
    n_old, both = len(order), concatenated([old, new._replace(row=new.row + first_row)])
    del old
    firsts, nodes = fold(both.point)
    members = concatenated(
        [
            old_members._replace(node=nodes[places_among(both.row[:n_old], old_members.node)]),
            Members(new_members.block + first_block, new_members.group, nodes[n_old + new_members.node]),
        ]
    )
    counts, weights = (np.bincount(nodes, values).astype(np.float64) for values in (both.n_rows, both.weight))
    past = Past[Array](np.full(len(firsts), -1), np.full(len(firsts), -1, np.int32), np.zeros(len(firsts)))
    for field, known in zip(
        past, (records["id"][order], records["label"][order], both.weight[:n_old]), strict=True
    ):
        field[nodes[:n_old]] = known
    rows, points = both.row[firsts], both.point[firsts] if len(firsts) < len(nodes) else both.point
    del both
    settled = Shard(points, rows, counts.astype(np.int64), weights, members, {})
    settled = arrange(settled, engine, seed, overwrite=True) if engine else settled
    return _Joined(settled, take_rows(past, places_among(rows, settled.rows)))


def _origin(old: Origin, new: Origin, members: Members[Column]) -> Origin:
    guests = joined_guests(old.guests, old.layout, new.guests, new.layout)
    return Origin(old.layout.followed_by(new.layout), end_to_end(old.groups, new.groups), members, guests)
