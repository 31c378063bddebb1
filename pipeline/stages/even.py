"""The points that a method sees: near copies folded, and rounded or much-repeated values spread out.

Both give new points in the same shards, so no method need know. Clean data passes through untouched.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.geometry import intervals
from peakscale.algorithms.geometry.copies import CopyScale, copy_scale
from peakscale.algorithms.geometry.dimension import intrinsic_dimension, measure_growth
from peakscale.algorithms.geometry.intervals import Rounding
from peakscale.algorithms.geometry.partition import Partition, home_shards
from peakscale.algorithms.geometry.sampling import NodeSample
from peakscale.algorithms.neighbors.lists import mean_distances
from peakscale.algorithms.records import Held
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.copies import Copies, find_copies
from peakscale.pipeline.stages.dataset import GIVEN_GRAPH, Dataset, graph_key
from peakscale.pipeline.stages.exchange import owners
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.shard import Members, Points, Shard, arrange, as_points

SAMPLE_NODES = 4096
SAMPLE_VALUES = 1 << 19


class Derived(NamedTuple):
    """Points made from others, their sources."""

    name: str
    points: Points
    most_pieces: int
    source: Column  # Per node: the id of the source that it is a piece of.
    stand_in: Column  # Per source: the id of the node whose labels it takes.

    def dataset(self, data: Dataset) -> Dataset:
        return Dataset(data.job, self.points, data.seed, {}, data.caches, self.name, self.most_pieces)


class Evened(NamedTuple):
    first_row: Column  # Per node of the run: the first row that it repeats, exactly or nearly, or its own.
    folded: Derived | None
    spread: Derived | None


class _Pieces(NamedTuple, Generic[Held]):
    """What becomes of each source. One of weight zero has no piece."""

    number: Held
    is_island: Held
    rows: Held  # How many it stands for.
    weight: Held


class _Mass(NamedTuple, Generic[Held]):
    spacing: Held
    weight: Held


class _Heaviness(NamedTuple, Generic[Held]):
    is_island: Held
    coincident: Held
    totals: Held  # Of those two.


class _Settled(NamedTuple, Generic[Held]):
    shard: Shard[Held]
    source: Held
    most_pieces: Held


def even_out(data: Dataset, k: int) -> Evened:
    """`k` is the length of the lists that the method will ask for."""
    name = f"even-{graph_key(k)}/"

    def build() -> Evened:
        plain, graph = data, data.graph(k)
        sample, distances = _glance(data, graph)
        copies = find_copies(data, graph, scale_of_copies(data, graph, (sample, distances)))
        evened = Evened(copies.first_row if copies else data.points.rows, None, None)
        if GIVEN_GRAPH in data.graphs:  # New points would need a search of our own.
            return evened
        if copies and copies.crowd_lists:
            evened = evened._replace(folded=(folded := _fold(data, copies, name + "folded/")))
            plain = folded.dataset(data)
            sample, distances = _glance(plain, graph := plain.graph(k))
        return evened._replace(spread=_spread(plain, graph, sample, distances, name + "spread/"))

    return data.remember(name, build)


def scale_of_copies(
    data: Dataset, graph: Graph, glance: tuple[NodeSample, Floats] | None = None
) -> CopyScale:
    def measure() -> CopyScale:
        sample, distances = glance or _glance(data, graph)
        return copy_scale(distances, sample.coordinates, data.points.n_nodes)

    return data.remember(f"copy-scale-{graph.k}", measure)


def _glance(data: Dataset, graph: Graph) -> tuple[NodeSample, Floats]:
    sample = data.sample(
        int(np.clip(SAMPLE_VALUES // data.points.width, intervals.GLANCE_NODES, SAMPLE_NODES))
    )
    [distances] = data.take(sample.nodes, graph.distances)
    return sample, np.ascontiguousarray(distances[:, :DEFAULT_NEIGHBORS])


def _fold(data: Dataset, copies: Copies, name: str) -> Derived:
    pieces = data.job.map(_originals_only, copies.counts, copies.weights).split(_Pieces)
    return _derive(data, pieces, Rounding([], False, 0.0), name, copies.original)


def _originals_only(counts: Ints, weights: Floats) -> _Pieces[Array]:
    return _Pieces(np.minimum(counts, 1), np.zeros(len(counts), np.bool_), counts, weights)


def _spread(data: Dataset, graph: Graph, sample: NodeSample, distances: Floats, name: str) -> Derived | None:
    job, points = data.job, data.points
    if points.n_nodes == 1:
        return None
    rounding = intervals.find_rounding(sample.coordinates, sample.weights, distances)
    heaviness, share = None, 0.0
    if points.has_mass:
        [counts] = data.take(sample.nodes, points.counts)
        common = intervals.common_weight(sample.weights, counts)
        are_few = intervals.are_few_values(sample.weights, common, rounding)
        rounding = rounding._replace(ladders=[], is_lattice=False) if are_few else rounding
        unit = _weight_unit(job, points.weights) if rounding.is_lattice else None
        mass = data.around(
            graph, _Mass(job.map(mean_distances, graph.distances, DEFAULT_NEIGHBORS), points.weights)
        )
        dimension = intrinsic_dimension(measure_growth(distances, DEFAULT_NEIGHBORS), points.width)
        heaviness = job.map(
            _weigh, graph.neighbors, mass, common if are_few else None, unit, dimension
        ).split(_Heaviness)
        n_islands, n_coincident = heaviness.totals.total()
        if not (n_islands or rounding.ladders):
            return None
        share = intervals.thinning(n_coincident, points.n_nodes)
    elif not rounding.ladders:
        return None
    pieces = job.map(_count_pieces, heaviness, share, points.counts, points.weights).split(_Pieces)
    return _derive(data, pieces, rounding, name)


def _weight_unit(job: Job, weights: Column) -> float:
    """The weight of one row: giving every row twice, or in other units, tells nothing new."""
    divisors, least = np.stack(job.map(_divisors, weights).collect()).T
    return float(np.gcd.reduce(divisors.astype(np.int64)) if (divisors >= 0).all() else least.min())


def _divisors(weights: Floats) -> Floats:
    is_whole = (weights == np.rint(weights)).all() and weights.max(initial=0) < 2**53
    return np.array(
        [np.gcd.reduce(weights.astype(np.int64)) if is_whole else -1, weights.min(initial=np.inf)]
    )


def _weigh(
    lists: Ints, mass: _Mass[Array], island_weight: float | None, unit: float | None, dimension: float
) -> _Heaviness[Array]:
    lists = lists[:, :DEFAULT_NEIGHBORS]
    islands = (
        intervals.find_islands(lists, *mass, dimension)
        if island_weight is None
        else mass.weight[: len(lists)] >= island_weight
    )
    coincident = np.ones(len(lists)) if unit is None else intervals.coincident_rows(lists, mass.weight / unit)
    return _Heaviness(islands, coincident, np.array([islands.sum(), np.rint(coincident).sum()]))


def _count_pieces(
    heaviness: _Heaviness[Array] | None, share: float, counts: Ints, weights: Floats
) -> _Pieces[Array]:
    if heaviness is None:
        return _Pieces(np.ones(len(counts), np.int64), np.zeros(len(counts), np.bool_), counts, weights)
    pieces = np.maximum(np.rint(share * heaviness.coincident), 1).astype(np.int64)
    pieces[heaviness.is_island] = intervals.ISLAND_PIECES
    return _Pieces(pieces, heaviness.is_island, counts, weights)


def _derive(
    data: Dataset, pieces: _Pieces[Column], rounding: Rounding, name: str, originals: Column | None = None
) -> Derived:
    job, points, space = data.job, data.points, data.points.space
    n_rows = points.origin.layout.n_rows
    with job.progress.stage("shard"):
        shard = points.coordinates, points.rows, points.first_nodes
        origin = space.center / (space.column_units * space.unit)
        _, sent = job.send(_send_pieces, *shard, pieces, rounding, origin, points.partition, n_rows)
        settled: _Settled[Column] = job.map(_settle, sent, points.engine, data.seed, n_rows).split(_Settled)
        del sent
        derived = as_points(settled.shard, space, points.partition, points.origin, points.engine, True)
        _, firsts = job.send(
            _send_firsts, derived.rows, settled.source, derived.first_nodes, points.starts, n_rows
        )
        stand_in = job.map(_by_source, firsts, points.rows)
        stand_in = stand_in if originals is None else data.lookup(stand_in, originals)
        _, members = job.send(_send_members, points.origin.members, stand_in, derived.starts)
        derived.origin = replace(
            points.origin, members=job.map(Received.read_as, members, Members).split(Members)
        )
    return Derived(name, derived, int(max(settled.most_pieces.collect())), settled.source, stand_in)


def _send_pieces(
    points: Floats,
    rows: RowIds,
    first_node: int,
    pieces: _Pieces[Array],
    rounding: Rounding,
    origin: Floats,
    partition: Partition | None,
    n_rows: int,
) -> Outgoing:
    codes = np.zeros(len(points), np.uint64)
    if (moving := np.flatnonzero(pieces.is_island | bool(rounding.ladders))).size:
        codes[moving] = intervals.codes_of(points[moving], origin, rounding.nearest)
    placed, sources, numbers = intervals.scatter_pieces(
        points, codes, pieces.number, pieces.is_island, rounding
    )
    fields = {
        "point": placed,
        "row": rows[sources] + numbers * n_rows,
        "count": np.maximum(pieces.rows[sources] // pieces.number[sources], 1),
        "weight": pieces.weight[sources] / pieces.number[sources],
        "source": sources + first_node,
    }
    return Outgoing(
        np.zeros(len(placed), np.int32) if partition is None else home_shards(partition, placed), fields
    )


def _settle(received: Received, engine: str, seed: int, n_rows: int) -> _Settled[Array]:
    records = received.read()
    order = np.argsort(records["row"])  # As a fit of these very points would have them.
    points, rows, counts, weights, sources = (
        records.pop(name).take(order, axis=0) for name in ("point", "row", "count", "weight", "source")
    )
    nobody = np.empty(0, np.int32)
    shard = arrange(
        Shard(points, rows, counts, weights, Members(nobody, nobody, nobody), {}), engine, seed, True
    )
    return _Settled(shard, sources[np.searchsorted(rows, shard.rows)], rows.max(initial=0) // n_rows + 1)


def _send_firsts(rows: RowIds, sources: RowIds, first_node: int, starts: RowIds, n_rows: int) -> Outgoing:
    firsts = np.flatnonzero(rows < n_rows)
    to = owners(starts, sources[firsts])
    return Outgoing(to, {"place": sources[firsts] - starts[to], "node": firsts + first_node})


def _by_source(received: Received, rows: RowIds) -> RowIds:
    records, nodes = received.read(), np.full(len(rows), -1)
    nodes[records["place"]] = records["node"]
    return nodes


def _send_members(members: Members[Array], stand_in: RowIds, starts: RowIds) -> Outgoing:
    nodes = stand_in[members.node]
    to = owners(starts, nodes)
    return Outgoing(to, members._replace(node=(nodes - starts[to]).astype(np.int32)))
