"""What a method works with, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.sampling import (
    Drawn,
    NodeSample,
    draw_limits,
    draw_nodes,
    keep_highest,
)
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, MAX_NEIGHBORS
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages import exchange
from peakscale.pipeline.stages.delta import find_parents
from peakscale.pipeline.stages.graph import Graph, build_graph
from peakscale.pipeline.stages.shard import Points

Value = TypeVar("Value")

GIVEN_GRAPH = "given-graph"

LEVEL_COLUMNS = tuple(f"level_{number}" for number in range(5))  # Coarsest first.
# Every column that some method writes. An input column of such a name is carried under another.
LABEL_COLUMNS = (
    *("row", "cluster", "is_noise", "strength", "density", "delta", "duplicate_of", "novelty"),
    *LEVEL_COLUMNS,
    *("cluster_2", "cluster_3", "membership", "membership_2", "membership_3"),
)


@dataclass
class Clustering:
    """A method's answer. It numbers its clusters from 0 in any order; they are then renumbered by size."""

    # Per node, named from LABEL_COLUMNS: "cluster" (int32), "is_noise" and "strength" (float32) at least.
    # "delta" is in working units.
    columns: dict[str, Column]
    centers: RowIds  # The node id of each cluster's centre.
    distinctness: Floats  # Per cluster, from 0 to 1.
    per_cluster: Arrays = field(default_factory=dict)  # Reordered along with the clusters.
    arrays: Arrays = field(default_factory=dict)  # Bounded, for plots.
    details: dict[str, Any] = field(default_factory=dict)  # Plain values for the summary: what was resolved.
    # Nested levels, broadest first, "cluster" among them: a column for each, and a row for each value of
    # the node column "finest".
    levels: Ints | None = None


@dataclass
class Dataset:
    """Sharded points, with the shared stages as methods."""

    job: Job
    points: Points
    seed: int
    graphs: dict[str, Graph] = field(default_factory=dict)
    caches: dict[str, Any] = field(default_factory=dict)
    # Points that were derived from the run's own have a name, under which their graphs are cached too.
    name: str = ""
    most_pieces: int = 1  # A node's pieces have the rows `row`, `row + n_rows`, and so on.

    def remember(self, key: str, build: Callable[[], Value]) -> Value:
        """Cache a result in the run, for `recut`. The key must name every option that it depends on.

        The result may nest named tuples, dicts, lists, arrays, columns and plain values.
        """
        if (key := self.name + key) not in self.caches:
            self.caches[key] = build()
        return self.caches[key]

    @property
    def most_neighbors(self) -> int:
        """The longest lists that `graph` can give."""
        given = self.graphs.get(GIVEN_GRAPH)
        return given.k if given else MAX_NEIGHBORS

    def graph(self, k: int = DEFAULT_NEIGHBORS) -> Graph:
        """A graph of at least `k` neighbours per node, so that most methods share one."""

        if given := self.graphs.get(GIVEN_GRAPH):
            if given.k < k:
                raise InputError(f"the given graph has {given.k} neighbours per row, and {k} are needed.")
            return given

        def build() -> Graph:
            with self.job.progress.stage("neighbours"):
                length = max(k, DEFAULT_NEIGHBORS)
                return build_graph(self.job, self.points, length, self.most_pieces, for_labels=True)

        if self.name:
            return self.remember(graph_key(k), build)
        if graph_key(k) not in self.graphs:
            self.graphs[graph_key(k)] = build()
        return self.graphs[graph_key(k)]

    def around(self, graph: Graph, columns: Column | tuple[Column, ...]) -> Any:
        """As a task's argument: a column, or a record of them, by slot, so that `values[neighbors]` works."""
        return exchange.exchange(self.job, graph.subscriptions, columns)

    def parents(self, graph: Graph, density: Column, exact: bool = True) -> Parents[Column]:
        """Each node's nearest denser node, and how far that is."""
        with self.job.progress.stage("delta"):
            return find_parents(self.job, self.points, graph, density, exact)

    def follow(self, parents: Column) -> Column:
        return exchange.follow(self.job, self.points.starts, parents)

    def lookup(self, column: Column, nodes: Column) -> Column:
        return exchange.lookup(self.job, self.points.starts, column, nodes)

    def take(self, nodes: Ints, *columns: Column) -> list[Array]:
        return exchange.take(self.job, self.points.starts, columns, nodes)

    def sample(self, size: int) -> NodeSample:
        """Up to `size` nodes on the client, in random order, whatever the sharding."""
        job, points = self.job, self.points
        totals = job.map(np.sum, points.weights).gather()
        limits = Each(draw_limits(totals, points.rows.sizes(), size).tolist(), key=str(size))
        drawn = job.map(draw_nodes, points.rows, points.weights, points.first_nodes, limits, self.seed)
        nodes, least_weight = keep_highest(drawn.gather_as(Drawn), size)
        rows, coordinates, weights = self.take(nodes, points.rows, points.coordinates, points.weights)
        return NodeSample(nodes, rows, coordinates, np.maximum(weights, least_weight))


def graph_key(k: int) -> str:
    return f"graph-{max(k, DEFAULT_NEIGHBORS)}"
