"""Moves rows from input order to shards, folding equal ones, and moves values back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.fold import fold
from peakscale.algorithms.geometry.partition import build_partition, home_shards
from peakscale.algorithms.geometry.space import Space, working_dtype
from peakscale.algorithms.neighbors import build_index, choose_engine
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
SAMPLE_BYTES = 64 << 20


@dataclass
class Origin:
    """The way back from points to input rows. Equal rows of one block travel as one group."""

    layout: Layout
    groups: Column  # Per block: each usable row's group.
    members: Column  # Per shard: the "block", "group" and "node" of each group that it received.


@dataclass
class Points:
    """The distinct rows, called nodes, by shard. A node's id is its place in all the shards end to end."""

    space: Space
    partition: Arrays | None  # None for a single shard.
    origin: Origin
    coordinates: Column
    rows: Column  # The first input row of each node. Ties break by it, since it ignores the sharding.
    counts: Column  # How many input rows each node stands for.
    weights: Column  # Their sample weights, summed; by default the count, as a float.
    engine: str | None = None
    index: Column | None = None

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


def plan_partition(job: Job, blocks: Blocks, space: Space, shard_rows: int, seed: int) -> Arrays | None:
    n_shards = count_shards(blocks.n_usable, shard_rows)
    if n_shards == 1:
        return None
    affordable = SAMPLE_BYTES // (8 * len(space.center) * n_shards)
    per_shard = min(max(affordable, LEAST_SAMPLE_ROWS_PER_SHARD), SAMPLE_ROWS_PER_SHARD)
    sample = space.place(sample_rows(job, blocks, per_shard * n_shards, seed))
    firsts, _ = fold(sample)
    # Repeated rows take no room, so they should not leave the other shards too full or too many.
    n_shards = min(len(firsts), count_shards(blocks.n_usable * len(firsts) / len(sample), shard_rows))
    return build_partition(sample[firsts], n_shards, seed) if n_shards > 1 else None


def engine_for(settings: Settings, n_rows: int, width: int) -> str:
    return choose_engine(n_rows, width) if settings.engine == "auto" else settings.engine


def shard(
    job: Job,
    blocks: Blocks,
    space: Space,
    partition: Arrays | None,
    engine: str | None = None,
    seed: int = 0,
    weights: Floats | None = None,
    copies: int = 1,
) -> Points:
    """With an engine, each shard is indexed too. Up to `copies` equal rows stay separate nodes.

    The blocks' values are used up.
    """
    starts = blocks.layout.starts
    block_weights = None if weights is None else Each(np.split(weights, starts[1:-1]))
    n_shards = 1 if partition is None else len(partition["offsets"]) + 1
    arguments = (
        Spent(blocks.values),
        blocks.layout.usable,
        Each(starts[:-1]),
        block_weights,
        space,
        partition,
        copies,
    )
    routed, shuffled = job.send(_route, *arguments, boxes=n_shards)
    nodes = job.map(_settle, shuffled, copies, engine, seed)
    origin = Origin(blocks.layout, routed["groups"], nodes["members"])
    return Points(space, partition, origin, **_node_columns(nodes, engine))


def indexed(job: Job, points: Points, engine: str, seed: int) -> Points:
    """Points that were sharded with no engine, as they would be with one."""
    columns = {name: getattr(points, name) for name in ("coordinates", "rows", "counts", "weights")}
    nodes = job.map(_arrange, columns, points.origin.members, engine, seed)
    origin, space = replace(points.origin, members=nodes["members"]), replace(points.space, double=False)
    return replace(points, origin=origin, space=space, **_node_columns(nodes, engine))


def _node_columns(nodes: Column, engine: str | None) -> dict[str, Any]:
    columns = {name: nodes[name] for name in ("coordinates", "rows", "counts", "weights")}
    return columns | {"engine": engine, "index": nodes["index"] if engine else None}


def _route(
    values: Floats,
    usable: Bools,
    start: int,
    weights: Floats | None,
    space: Space,
    partition: Arrays | None,
    copies: int,
) -> Outgoing:
    points = space.place(values)
    firsts, groups = fold(points, copies)
    if len(firsts) < len(points):
        points = np.take(points, firsts, axis=0)
    fields = {
        "point": points,
        "row": np.flatnonzero(usable)[firsts] + start,
        "group": np.arange(len(firsts), dtype=np.int32),
        "count": np.bincount(groups).astype(np.int32),
    }
    if weights is not None:
        fields["weight"] = np.bincount(groups, weights[usable])
    homes = np.zeros(len(points), np.int32) if partition is None else home_shards(partition, points)
    return Outgoing(homes, fields, kept={"groups": groups})


def _settle(received: Received, copies: int, engine: str | None, seed: int) -> dict[str, Any]:
    # Blocks are in input order, so the shard's rows are too, however the input was split.
    records = received.read()
    points = records.pop("point")
    firsts, nodes = fold(points, copies)
    counts = np.bincount(nodes, records["count"]).astype(np.float64)
    columns = {
        "coordinates": points if len(firsts) == len(points) else np.take(points, firsts, axis=0),
        "rows": records["row"][firsts],
        "counts": counts.astype(np.int64),
        "weights": np.bincount(nodes, records["weight"]).astype(np.float64)
        if "weight" in records
        else counts,
    }
    del points
    members = {"block": records["sender"], "group": records["group"], "node": nodes}
    return (
        _arrange(columns, members, engine, seed, overwrite=True) if engine else columns | {"members": members}
    )


def _arrange(
    columns: Arrays, members: Arrays, engine: str, seed: int, overwrite: bool = False
) -> dict[str, Any]:
    """Keep the nodes in their index's order: near nodes are then near in memory, for every later stage."""
    points = columns["coordinates"].astype(working_dtype(columns["coordinates"].shape[1]), copy=False)
    order, points, index = build_index(points, engine, seed, columns["rows"], overwrite)
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    arranged = {
        name: np.take(array, order, axis=0) for name, array in columns.items() if name != "coordinates"
    }
    return arranged | {
        "coordinates": points,
        "index": index,
        "members": members | {"node": places[members["node"]]},
    }


def unfold(job: Job, origin: Origin, columns: dict[str, Column]) -> Column:
    """Per-node columns as per-block columns, with a value for each usable row, in input order."""
    _, shuffled = job.send(_return_values, columns, origin.members, boxes=len(origin.groups))
    return job.map(in_block_order, shuffled, origin.groups)


def _return_values(columns: Arrays, members: Arrays) -> Outgoing:
    fields = {name: np.take(array, members["node"], axis=0) for name, array in columns.items()}
    return Outgoing(members["block"], fields | {"place": members["group"]})


def in_block_order(received: Received, groups: Ints | None = None) -> dict[str, Array]:
    """Records by their "place" in a block, and with `groups`, repeated for each row of the group."""
    records = received.read()
    del records["sender"]
    order = np.empty(len(records["place"]), np.int32)
    order[records.pop("place")] = np.arange(len(order), dtype=np.int32)
    if groups is not None:
        order = order[groups]
    return {name: np.take(array, order, axis=0) for name, array in records.items()}
