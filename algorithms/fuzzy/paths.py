"""Density-sensitive shortest paths, in logs.

An edge of Euclidean length d costs exp(r d) - 1, which soon overflows. So a path of total cost S is held
as its span ln(1 + S). One edge's span is r d, and a span over r is the density-sensitive distance.
"""

import math
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.records import Held

NO_SOURCE = np.iinfo(np.int32).max
SHORTEST_EDGE = 1e-37  # Distinct nodes can be closer than a float32 distance shows.


class Mentions(NamedTuple, Generic[Held]):
    """Where the lists name each slot: at `entries[starts[i]:starts[i + 1]]` of the lists laid end to end."""

    starts: Held
    entries: Held


class Edges(NamedTuple):
    """Each entry of the first nodes' lists, which -1 pads, in both directions.

    Only the mentions take long to find, so a search that comes in rounds keeps those, and not every edge.
    """

    neighbors: Ints
    lengths: Floats
    k: int  # How much of each list counts.
    rate: float  # An edge's span over its length.
    mentions: Mentions[Array]
    shortest: float = SHORTEST_EDGE


class Reached(NamedTuple, Generic[Held]):
    """Per slot: the span to the nearest source, and that source's number."""

    span: Held
    source: Held


class Crossings(NamedTuple):
    pair: Ints  # Of sources, as a place in their flat matrix.
    span: Floats


@inner_kernel
def _join(one: float, other: float) -> float:
    high, low = max(one, other), min(one, other)
    if high - low > 40:  # The lesser is lost in rounding.
        return high
    return high + math.log1p(math.exp(low - high) * -math.expm1(-low))


@inner_kernel
def _least_join(one: float, other: float) -> float:
    """A bound just under `_join`, which takes a tenth of its time and rules out most offers."""
    high, low = max(one, other), min(one, other)
    share = max(1 + (low - high) / 8, 0.0) ** 8 * low
    return high + 1.99 * share / (2 + 2 * low + share)


def join(one: Floats, other: Floats) -> Floats:
    """The span of two finite paths end to end."""
    high, low = np.maximum(one, other), np.minimum(one, other)
    return high + np.log1p(np.exp(low - high) * -np.expm1(-low))


@kernel
def _mention(neighbors: Ints, k: int, cursors: Ints, entries: Ints) -> None:
    """With no room for entries, only count."""
    for node in range(len(neighbors)):
        for place in range(k):
            other = neighbors[node, place]
            if other >= 0:
                if len(entries):
                    entries[cursors[other]] = node * neighbors.shape[1] + place
                cursors[other] += 1


def find_mentions(neighbors: Ints, k: int, n_slots: int) -> Mentions[Array]:
    lists, starts = read_only(neighbors, np.int32), np.zeros(n_slots + 1, np.int64)
    kind = np.int32 if lists.size < 2**31 else np.int64
    _mention(lists, k, starts[1:], np.empty(0, kind))
    np.cumsum(starts, out=starts)
    entries = np.empty(starts[-1], kind)
    _mention(lists, k, starts.copy(), entries)
    return Mentions(starts, entries)


def edges_of_lists(
    neighbors: Ints, distances: Floats, k: int, rate: float, mentions: Mentions[Array]
) -> Edges:
    return Edges(
        read_only(neighbors, np.int32),
        read_only(distances),
        k,
        float(rate),
        Mentions(*map(read_only, mentions)),
    )


def edges_of_matrix(spans: Floats) -> Edges:
    """An infinite span is no edge. Of a pair's two entries the lesser counts."""
    spans = np.minimum(spans, spans.T)
    k = int((spans < np.inf).sum(axis=1).max())
    neighbors = np.argsort(spans == np.inf, axis=1, kind="stable")[:, :k]
    spans = np.take_along_axis(spans, neighbors, axis=1)
    none = Mentions[Array](
        np.zeros(len(spans) + 1, np.int64), np.empty(0, np.int32)
    )  # Both ends list each edge.
    return edges_of_lists(np.where(spans < np.inf, neighbors, -1), spans, k, 1, none)._replace(shortest=0.0)


@inner_kernel
def _raise(heap: Ints, keys: Floats, places: Ints, place: int, node: int, key: float) -> None:
    while place > 0 and keys[(place - 1) >> 2] > key:
        parent = (place - 1) >> 2
        heap[place], keys[place], places[heap[parent]] = heap[parent], keys[parent], place
        place = parent
    heap[place], keys[place], places[node] = node, key, place


@inner_kernel
def _drop_top(heap: Ints, keys: Floats, places: Ints, size: int) -> None:
    """`size` is that of the four-way heap afterwards."""
    top, node, key, place = heap[0], heap[size], keys[size], 0
    while 4 * place + 1 < size:
        child = 4 * place + 1
        for sibling in range(child + 1, min(child + 4, size)):
            child = sibling if keys[sibling] < keys[child] else child
        if keys[child] >= key:
            break
        heap[place], keys[place], places[heap[child]] = heap[child], keys[child], place
        place = child
    heap[place], keys[place], places[node] = node, key, place
    places[top] = -1


@kernel
def _relax(
    edges: Edges, active: Ints, spans: Floats, sources: Ints, heap: Ints, keys: Floats, places: Ints
) -> int:
    size = ties = 0
    (starts, entries), width = edges.mentions, edges.neighbors.shape[1]
    listed, lengths = edges.neighbors.reshape(-1), edges.lengths.reshape(-1)
    for node in active:
        _raise(heap, keys, places, size, node, spans[node])
        size += 1
    while size:
        node, span = heap[0], keys[0]
        size -= 1
        _drop_top(heap, keys, places, size)
        n_listed, first = edges.k if node < len(edges.neighbors) else 0, starts[node]
        while n_listed and listed[node * width + n_listed - 1] < 0:
            n_listed -= 1
        for edge in range(n_listed + starts[node + 1] - first):
            entry = node * width + edge if edge < n_listed else entries[first + edge - n_listed]
            end = listed[entry] if edge < n_listed else entry // width
            if spans[end] < span:
                continue
            step = edges.rate * max(np.float64(lengths[entry]), edges.shortest)
            if spans[end] < _least_join(span, step):
                continue
            offer = _join(span, step)
            ties += offer == spans[end] and sources[node] > sources[end]
            if offer < spans[end] or (offer == spans[end] and sources[node] < sources[end]):
                spans[end], sources[end] = offer, sources[node]
                place = places[end]
                if place < 0:
                    place, size = size, size + 1
                _raise(heap, keys, places, place, end, offer)
    return ties


def relax(edges: Edges, active: Ints, spans: Floats, sources: Ints) -> int:
    """Dijkstra's search from the distinct `active` nodes, which lowers `spans` and `sources` in place.

    Of equally near sources the lower wins. Returns how often a higher one lost such a tie.
    """
    heap, places = np.full((2, len(spans)), -1, np.int32)
    return _relax(edges, active.astype(np.int32), spans, sources, heap, np.empty(len(spans)), places)


def nearest_sources(edges: Edges, nodes: Ints) -> tuple[Floats, Ints]:
    """Each node's span to the nearest of `nodes`, and which that is.

    Past a long edge, the spans to all of them round to one number. The search still finds the right one.
    """
    spans = np.full(len(edges.mentions.starts) - 1, np.inf)
    sources = np.full(len(spans), NO_SOURCE, np.int32)
    spans[nodes], sources[nodes] = 0, np.arange(len(nodes))
    relax(edges, nodes, spans, sources)
    return spans, sources


def all_pairs(edges: Edges) -> Floats:
    spans = np.array(
        [nearest_sources(edges, node)[0] for node in np.arange(len(edges.mentions.starts) - 1)[:, None]]
    )
    return np.minimum(spans, spans.T)


@kernel
def _cross(
    neighbors: Ints, distances: Floats, rate: float, spans: Floats, sources: Ints, best: Floats
) -> None:
    for node in range(neighbors.shape[0]):
        for place in range(neighbors.shape[1]):
            other = neighbors[node, place]
            if other < 0 or sources[other] == sources[node]:
                continue
            low, high = min(sources[node], sources[other]), max(sources[node], sources[other])
            span = rate * max(np.float64(distances[node, place]), SHORTEST_EDGE)
            if max(span, spans[node], spans[other]) < best[low, high]:
                best[low, high] = min(best[low, high], _join(_join(spans[node], spans[other]), span))


def crossings(
    neighbors: Ints, distances: Floats, rate: float, reached: Reached[Array], n_sources: int
) -> Crossings:
    """The shortest path between each two sources whose regions share an edge of these lists."""
    best = np.full((n_sources, n_sources), np.inf)
    lists = read_only(neighbors, np.int32), read_only(distances, np.float32), float(rate)
    _cross(*lists, read_only(reached.span), read_only(reached.source), best)
    pairs = np.flatnonzero(np.isfinite(best))
    return Crossings(pairs.astype(np.int32), best.ravel()[pairs])


def shortest_crossings(found: Crossings, n_sources: int) -> Floats:
    spans = np.full(n_sources * n_sources, np.inf)
    np.minimum.at(spans, found.pair, found.span)
    return spans.reshape(n_sources, n_sources)


def spanning_tree(distances: Floats) -> tuple[Ints, Ints]:
    """The edges of a minimum spanning tree, by Prim's method. Ties go to the lower index."""
    count = len(distances)
    gaps, parents, outside = distances[0].copy(), np.zeros(count, np.int64), np.arange(count) > 0
    for _ in range(count - 1):
        node = np.argmin(np.where(outside, gaps, np.inf))
        outside[node] = False
        closer = outside & (distances[node] < gaps)
        gaps[closer], parents[closer] = distances[node, closer], node
    return np.arange(1, count), parents[1:]
