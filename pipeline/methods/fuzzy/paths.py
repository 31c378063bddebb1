"""Shortest paths over the sharded graph: each shard searches its own edges, and then tells the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.paths import (
    Crossings,
    Mentions,
    Reached,
    crossings,
    edges_of_lists,
    find_mentions,
    shortest_crossings,
)
from peakscale.algorithms.fuzzy.regions import (
    News,
    bridge,
    count_stranded,
    forget_sources,
    nearer,
    plant,
    search_shard,
)
from peakscale.algorithms.neighbors.lists import Lists
from peakscale.algorithms.records import Held
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.exchange import Subscriptions, owners
from peakscale.pipeline.stages.graph import Graph


class _Round(NamedTuple, Generic[Held]):
    state: Reached[Held]
    n_sent: Held
    n_ties: Held


@dataclass
class PathSearch:
    """Paths along each node's first `k` edges, either way. An edge's span is `rate` times its length."""

    data: Dataset
    graph: Graph
    k: int
    mentions: Mentions[Column]
    rate: float

    def spread(self, given: Reached[Column]) -> Reached[Column]:
        """Lower the given state along the edges, until no shard has news for another."""
        state, ties = self._rounds(given)
        if ties and len(given.span) > 1:
            # A node's source can change while the span that it offers does not, and what it offered
            # before would then stay. With the spans final, a second search hands the sources out afresh.
            state, _ = self._rounds(self.data.job.map(forget_sources, state, given).split(Reached))
        return state

    def regions(self, nodes: RowIds, coordinates: Floats) -> Reached[Column]:
        """Give every node to the nearest of the given ones, by a straight edge if the graph has no path."""
        job, points = self.data.job, self.data.points
        planted = job.map(plant, points.rows, self.graph.ghosts, points.first_nodes, nodes)
        state = self.spread(planted.split(Reached))
        del planted
        if not job.map(count_stranded, state.span).total():
            return state
        bridged = job.map(bridge, state.span, points.coordinates, coordinates, self.rate).split(Reached)
        bridged = self.spread(bridged)
        return job.map(nearer, state, bridged).split(Reached)

    def between_regions(self, state: Reached[Column], count: int) -> Floats:
        """The span from source to source where their regions touch, and infinity elsewhere."""
        found = self.data.job.map(_cross, self.graph.lists, self.k, self.rate, state, count)
        return shortest_crossings(found.gather_as(Crossings), count)

    def _rounds(self, state: Reached[Column]) -> tuple[Reached[Column], int]:
        points, graph = self.data.points, self.graph
        shard = (graph.lists, self.k, self.mentions, self.rate, graph.subscriptions, points.first_nodes)
        news, ties = None, 0
        while True:
            done, news = self.data.job.send(_search, state, news, *shard, points.starts)
            state, n_sent, n_ties = done.split(_Round)
            ties += n_ties.total()
            if not n_sent.total():
                return state, ties


def mentions_in(data: Dataset, graph: Graph, k: int) -> Mentions[Column]:
    return data.job.map(_mention, graph.neighbors, graph.ghosts, k).split(Mentions)


def _mention(neighbors: Ints, ghosts: RowIds, k: int) -> Mentions[Array]:
    return find_mentions(neighbors, k, len(neighbors) + len(ghosts))


def _search(
    state: Reached[Array],
    received: Received | None,
    lists: Lists[Array],
    k: int,
    mentions: Mentions[Array],
    rate: float,
    subscriptions: Subscriptions[Array],
    first_node: int,
    starts: RowIds,
) -> Outgoing:
    heard = None if received is None else received.read_as(News)
    edges = edges_of_lists(lists.neighbors, lists.distances, k, rate, mentions)
    state, changed, ties = search_shard(state, heard, edges, lists.ghosts, first_node)
    n_own = len(lists.neighbors)
    subscribed, outside = changed[subscriptions.node], np.flatnonzero(changed[n_own:])
    own, ghosts = subscriptions.node[subscribed].astype(np.int64), lists.ghosts[outside]
    slots = np.concatenate([own, outside + n_own])
    to = np.concatenate([subscriptions.sender[subscribed], owners(starts, ghosts)])
    news = News(np.append(own + first_node, ghosts), state.span[slots], state.source[slots])
    return Outgoing(to, news, kept=_Round(state, np.array(len(to)), np.array(ties)))


def _cross(lists: Lists[Array], k: int, rate: float, state: Reached[Array], count: int) -> Crossings:
    return crossings(lists.neighbors[:, :k], lists.distances[:, :k], rate, state, count)
