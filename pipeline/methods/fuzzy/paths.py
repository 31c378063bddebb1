"""Shortest paths over the sharded graph: each shard searches its own edges, and then tells the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.cmeans import rank_centers
from peakscale.algorithms.fuzzy.paths import NO_SOURCE, crossings, edges_of_lists, relax
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.exchange import Subscriptions, owners
from peakscale.pipeline.stages.graph import Graph


@dataclass
class PathSearch:
    """Paths along each node's first `k` edges, either way. An edge's span is `rate` times its length.

    A search's state holds, by slot, the "span" to the nearest source and that "source"'s number.
    """

    data: Dataset
    graph: Graph
    k: int
    rate: float

    def spread(self, given: Column) -> Column:
        """Lower the given state along the edges, until no shard has news for another."""
        state, ties = self._rounds(given)
        if ties and len(given) > 1:
            # A node's source can change while the span that it offers does not, and what it offered
            # before would then stay. With the spans final, a second search hands the sources out afresh.
            state, _ = self._rounds(self.data.job.map(_forget_sources, state, given))
        return state

    def regions(self, nodes: RowIds, coordinates: Floats) -> Column:
        """Give every node to the nearest of the given ones, by a straight edge if the graph has no path."""
        job, points = self.data.job, self.data.points
        state = self.spread(job.map(_plant, points.rows, self.graph.ghosts, points.first_nodes, nodes))
        if not job.map(_count_stranded, state).total():
            return state
        bridged = self.spread(job.map(_bridge, state, points.coordinates, coordinates, self.rate))
        return job.map(_nearer, state, bridged)

    def between_regions(self, state: Column, count: int) -> Floats:
        """The span from source to source where their regions touch, and infinity elsewhere."""
        found = self.data.job.map(_cross, self._lists, self.k, self.rate, state, count).gather()
        spans = np.full(count * count, np.inf)
        np.minimum.at(spans, found["pair"], found["span"])
        return spans.reshape(count, count)

    @property
    def _lists(self) -> dict[str, Column]:
        return {"neighbors": self.graph.neighbors, "distances": self.graph.distances}

    def _rounds(self, state: Column) -> tuple[Column, int]:
        points, graph = self.data.points, self.graph
        shard = (self._lists, self.k, self.rate, graph.ghosts, graph.subscriptions, points.first_nodes)
        news, ties = None, 0
        while True:
            done, news = self.data.job.send(_search, state, news, *shard, points.starts)
            state, (sent, tied) = done["state"], done["counts"].total()
            ties += tied
            if not sent:
                return state, ties


def _search(
    state: Arrays,
    news: Received | None,
    lists: Arrays,
    k: int,
    rate: float,
    ghosts: RowIds,
    subscriptions: Subscriptions[Array],
    first_node: int,
    starts: RowIds,
) -> Outgoing:
    spans, sources, n_own = state["span"].copy(), state["source"].copy(), len(lists["neighbors"])
    if news is None:
        active = np.flatnonzero(sources != NO_SOURCE)
    else:
        active = _take_news(news.read(), ghosts, first_node, spans, sources)
    heard_spans, heard_sources, ties = spans.copy(), sources.copy(), 0
    if len(active):
        edges = edges_of_lists(lists["neighbors"][:, :k], lists["distances"][:, :k], rate, len(spans))
        ties = relax(edges, active, spans, sources)
    changed: Bools = (spans != heard_spans) | (sources != heard_sources)
    # An owner passes on what it hears. No one repeats to an owner what it said itself.
    changed[active[active < n_own]] = True
    subscribed, outside = changed[subscriptions.node], np.flatnonzero(changed[n_own:])
    own = subscriptions.node[subscribed].astype(np.int64)
    slots = np.concatenate([own, outside + n_own])
    to = np.concatenate([subscriptions.sender[subscribed], owners(starts, ghosts[outside])])
    fields = {
        "node": np.append(own + first_node, ghosts[outside]),
        "span": spans[slots],
        "source": sources[slots],
    }
    kept = {
        "state": {"span": spans, "source": sources},
        "counts": np.array([len(to), ties]),
    }
    return Outgoing(to, fields).keeping(kept)


def _take_news(news: Arrays, ghosts: RowIds, first_node: int, spans: Floats, sources: Ints) -> Ints:
    """Returns the slots that gained."""
    n_own = len(spans) - len(ghosts)
    slots = news["node"] - first_node
    outside = (slots < 0) | (slots >= n_own)
    slots[outside] = n_own + np.searchsorted(ghosts, news["node"][outside])
    before_spans, before_sources = spans.copy(), sources.copy()
    np.minimum.at(spans, slots, news["span"])
    sources[spans < before_spans] = NO_SOURCE
    best = news["span"] == spans[slots]
    np.minimum.at(sources, slots[best], news["source"][best])
    return np.flatnonzero((spans < before_spans) | (sources < before_sources))


def _unreached(count: int) -> Arrays:
    return {"span": np.full(count, np.inf), "source": np.full(count, NO_SOURCE, np.int32)}


def _plant(rows: RowIds, ghosts: RowIds, first_node: int, nodes: RowIds) -> Arrays:
    state = _unreached(len(rows) + len(ghosts))
    own = np.flatnonzero((nodes >= first_node) & (nodes < first_node + len(rows)))
    state["span"][nodes[own] - first_node], state["source"][nodes[own] - first_node] = 0, own
    return state


def _forget_sources(state: Arrays, given: Arrays) -> Arrays:
    return state | {"source": np.where(state["span"] == given["span"], given["source"], np.int32(NO_SOURCE))}


def _count_stranded(state: Arrays) -> int:
    return int(np.count_nonzero(np.isinf(state["span"])))


def _bridge(state: Arrays, points: Floats, landmarks: Floats, rate: float) -> Arrays:
    stranded = np.flatnonzero(np.isinf(state["span"][: len(points)]))
    nearest, bridged = rank_centers(points[stranded], landmarks, 1), _unreached(len(state["span"]))
    bridged["span"][stranded], bridged["source"][stranded] = (
        rate * nearest["distance"],
        nearest["clusters"][0],
    )
    return bridged


def _nearer(one: Arrays, other: Arrays) -> Arrays:
    return {name: np.where(one["span"] <= other["span"], one[name], other[name]) for name in one}


def _cross(lists: Arrays, k: int, rate: float, state: Arrays, count: int) -> Arrays:
    return crossings(lists["neighbors"][:, :k], lists["distances"][:, :k], rate, state, count)
