"""Moves rows from input order to shards, folding equal ones, and moves values back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.fold import fold
from peakscale.algorithms.geometry.partition import Partition, build_partition, home_shards
from peakscale.algorithms.geometry.space import Space, working_dtype
from peakscale.algorithms.neighbors import build_index
from peakscale.algorithms.neighbors.trial import choose_engine
from peakscale.algorithms.records import Held
from peakscale.pipeline.options import Settings
from peakscale.pipeline.runtime.columns import Column, Each, Spent, part_numbers
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.scan import Blocks, Layout, sample_rows, starts_of

SHARD_BYTES = 128 << 20
SHARD_ROWS = 500_000
ONE_SHARD_ROWS = 12_000  # Below this, a second core does not pay for the border.
MAX_SHARDS = 50_000
SAMPLE_ROWS_PER_SHARD = 2000
LEAST_SAMPLE_ROWS_PER_SHARD = 256
ROWS_PER_SAMPLED = 16  # Or placing the borders of a small job would take longer than searching across them.
SAMPLE_BYTES = 64 << 20


class Members(NamedTuple, Generic[Held]):
    """The groups that a shard received, and the place of the node that each became."""

    block: Held
    group: Held
    node: Held


@dataclass
class Origin:
    """The way back from points to input rows. Equal rows of one block travel as one group."""

    layout: Layout
    groups: Column  # Per block: each usable row's group, or -1 for a guest.
    members: Members[Column]
    guests: Column | None = None  # Per block: the features of its rows of weight zero, which are no nodes.


@dataclass
class Points:
    """The distinct rows, called nodes, by shard. A node's id is its place in all the shards end to end."""

    space: Space
    partition: Partition | None  # None for a single shard.
    origin: Origin
    coordinates: Column
    rows: Column  # The first input row of each node. Ties break by it, since it ignores the sharding.
    counts: Column  # How many input rows each node stands for.
    weights: Column  # Their sample weights, summed; by default the count, as a float.
    engine: str | None = None
    index: Column | None = None
    weighted: bool = False  # Whether weights were given.

    @property
    def has_mass(self) -> bool:
        """Whether the nodes' weights may differ."""
        return self.weighted or self.n_nodes < self.origin.layout.n_rows

    @property
    def starts(self) -> RowIds:
        return starts_of(self.rows.sizes())

    @property
    def n_nodes(self) -> int:
        return int(self.starts[-1])

    @property
    def n_shards(self) -> int:
        return len(self.rows)

    @property
    def width(self) -> int:
        return len(self.space.center)

    @property
    def shard_numbers(self) -> Each:
        """As a task's argument: its shard's number."""
        return part_numbers(self.n_shards)

    @property
    def first_nodes(self) -> Each:
        """As a task's argument: the id of its shard's first node."""
        return Each(self.starts[:-1].tolist())


class Shard(NamedTuple, Generic[Held]):
    """A shard's part of `Points`."""

    coordinates: Held
    rows: Held
    counts: Held
    weights: Held
    members: Members[Held]
    search_index: Any  # The engine's own arrays, if there is one.


def default_shard_rows(n_rows: int, width: int) -> int:
    """From the data's shape alone, so that the labels do not depend on the machine."""
    if n_rows <= ONE_SHARD_ROWS and n_rows * width * 4 <= SHARD_BYTES:
        return n_rows
    most = min(SHARD_ROWS, SHARD_BYTES // (width * working_dtype(width).itemsize))
    return math.ceil(n_rows / (2 * math.ceil(n_rows / most / 2)))  # An even count keeps two cores busy.


def count_shards(n_rows: float, shard_rows: int) -> int:
    count = math.ceil(n_rows / shard_rows)
    if count > MAX_SHARDS:
        raise InputError(f"that is {count:,} shards, and the limit is {MAX_SHARDS:,}. Raise --shard-rows.")
    return count


def plan_partition(job: Job, blocks: Blocks, space: Space, shard_rows: int, seed: int) -> Partition | None:
    n_shards = count_shards(blocks.n_usable, shard_rows)
    if n_shards == 1:
        return None
    affordable = SAMPLE_BYTES // (8 * len(space.center) * n_shards)
    affordable = min(affordable, shard_rows // ROWS_PER_SAMPLED)
    per_shard = min(max(affordable, LEAST_SAMPLE_ROWS_PER_SHARD), SAMPLE_ROWS_PER_SHARD)
    sample = space.place(sample_rows(job, blocks, per_shard * n_shards, seed))
    firsts, _ = fold(sample)
    # Repeated rows take no room, so they should not leave the other shards too full or too many.
    n_shards = min(len(firsts), count_shards(blocks.n_usable * len(firsts) / len(sample), shard_rows))
    return build_partition(sample[firsts], n_shards, seed) if n_shards > 1 else None


def sample_points(job: Job, blocks: Blocks, space: Space, seed: int, size: int) -> Floats:
    """The distinct points of a sample."""
    sample = space.place(sample_rows(job, blocks, size, seed))
    return sample[fold(sample)[0]]


def engine_for(job: Job, blocks: Blocks, space: Space, settings: Settings) -> str:
    draw = partial(sample_points, job, blocks, space, settings.seed)
    return (
        choose_engine(blocks.n_usable, len(space.center), draw)
        if settings.engine == "auto"
        else settings.engine
    )


def shard(
    job: Job,
    blocks: Blocks,
    space: Space,
    partition: Partition | None,
    engine: str | None = None,
    seed: int = 0,
    copies: int = 1,
) -> Points:
    """With an engine, each shard is indexed too. Up to `copies` equal rows stay separate nodes.

    The blocks' values are used up.
    """
    starts = blocks.layout.starts
    n_shards = 1 if partition is None else partition.n_shards
    # Rows are placed twice, rather than held twice: in memory a block is a view of the caller's array.
    as_given = space.donors is None and all(part.dtype == np.float32 for part in blocks.values.parts)
    arguments = (
        Spent(blocks.values),
        blocks.layout.usable,
        Each(starts[:-1]),
        blocks.weights,
        space,
        partition,
        copies,
        as_given,
    )
    groups, shuffled = job.send(_route, *arguments, boxes=n_shards)
    nodes = job.map(_settle, shuffled, space if as_given else None, copies, engine, seed).split(Shard)
    origin = Origin(blocks.layout, groups, nodes.members, blocks.guests)
    return as_points(nodes, space, partition, origin, engine, blocks.weights is not None)


def indexed(job: Job, points: Points, engine: str, seed: int) -> Points:
    """Points that were sharded with no engine, as they would be with one."""
    plain = Shard(points.coordinates, points.rows, points.counts, points.weights, points.origin.members, {})
    nodes = job.map(arrange, plain, engine, seed).split(Shard)
    origin, space = replace(points.origin, members=nodes.members), replace(points.space, double=False)
    return as_points(nodes, space, points.partition, origin, engine, points.weighted)


def as_points(
    nodes: Shard[Column],
    space: Space,
    partition: Partition | None,
    origin: Origin,
    engine: str | None,
    weighted: bool,
) -> Points:
    columns = nodes.coordinates, nodes.rows, nodes.counts, nodes.weights
    return Points(
        space, partition, origin, *columns, engine, nodes.search_index if engine else None, weighted
    )


def _route(
    values: Floats,
    usable: Bools,
    start: int,
    weights: Floats | None,
    space: Space,
    partition: Partition | None,
    copies: int,
    as_given: bool,
) -> Outgoing:
    points = space.place(values)
    firsts, groups = fold(points, copies)
    if len(firsts) < len(points):
        points = np.take(points, firsts, axis=0)
        values = np.take(values, firsts, axis=0) if as_given else values
    rows = np.flatnonzero(usable) if weights is None else np.flatnonzero(usable)[weights > 0]
    fields = {
        "point": values if as_given else points,
        "row": rows[firsts] + start,
        "group": np.arange(len(firsts), dtype=np.int32),
        "count": np.bincount(groups).astype(np.int32),
    }
    if weights is not None:
        fields["weight"] = np.bincount(groups, weights[weights > 0]).astype(np.float64)
        groups, fitted = np.full(len(weights), -1, np.int32), groups
        groups[weights > 0] = fitted
    homes = np.zeros(len(points), np.int32) if partition is None else home_shards(partition, points)
    return Outgoing(homes, fields, kept=groups, once=True)


def _settle(
    received: Received, space: Space | None, copies: int, engine: str | None, seed: int
) -> Shard[Array]:
    """`space` is given if the rows are yet to be placed."""
    # Blocks are in input order, so the shard's rows are too, however the input was split.
    records = received.read()
    points = space.place(records.pop("point")) if space else records.pop("point")
    firsts, nodes = fold(points, copies)
    counts = np.bincount(nodes, records["count"]).astype(np.float64)
    weights = np.bincount(nodes, records["weight"]).astype(np.float64) if "weight" in records else counts
    if len(firsts) < len(points):
        points = np.take(points, firsts, axis=0)
    members = Members(records["sender"], records["group"], nodes)
    settled = Shard(points, records["row"][firsts], counts.astype(np.int64), weights, members, {})
    return arrange(settled, engine, seed, overwrite=True) if engine else settled


def arrange(nodes: Shard[Array], engine: str, seed: int, overwrite: bool = False) -> Shard[Array]:
    """Keep the nodes in their index's order: near nodes are then near in memory, for every later stage."""
    points = nodes.coordinates.astype(working_dtype(nodes.coordinates.shape[1]), copy=False)
    order, points, index = build_index(points, engine, seed, nodes.rows, overwrite)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    members = nodes.members._replace(node=places[nodes.members.node])
    rows, counts, weights = (values.take(order) for values in (nodes.rows, nodes.counts, nodes.weights))
    return Shard(points, rows, counts, weights, members, index)


def unfold(job: Job, origin: Origin, columns: dict[str, Column], guests: Column | None = None) -> Column:
    """Per-node columns as per-block columns, with a value for each usable row, in input order.

    `guests` holds, per block, what is known of the rows of weight zero. The rest of them is NaN or -1.
    """
    _, shuffled = job.send(_return_values, columns, origin.members, boxes=len(origin.groups))
    return job.map(_by_row, shuffled, origin.groups, guests)


def _by_row(received: Received, groups: Ints, guests: Arrays | None) -> Arrays:
    is_guest = groups < 0
    if not is_guest.any():
        return in_block_order(received, groups)
    columns = {}
    for name, fitted in in_block_order(received, groups[~is_guest]).items():
        columns[name] = values = np.empty((len(groups), *fitted.shape[1:]), fitted.dtype)
        values[~is_guest] = fitted
        values[is_guest] = (guests or {}).get(name, np.nan if fitted.dtype.kind == "f" else -1)
    return columns


def _return_values(columns: Arrays, members: Members[Array]) -> Outgoing:
    fields = {name: np.take(array, members.node, axis=0) for name, array in columns.items()}
    return Outgoing(members.block, fields | {"place": members.group})


def in_block_order(received: Received, groups: Ints | None = None) -> dict[str, Array]:
    """Records by their "place" in a block, and with `groups`, repeated for each row of the group."""
    records = received.read()
    del records["sender"]
    order = np.empty(len(records["place"]), np.int32)
    order[records.pop("place")] = np.arange(len(order), dtype=np.int32)
    if groups is not None:
        order = order[groups]
    return {name: np.take(array, order, axis=0) for name, array in records.items()}
