"""A shard's part in a search for each node's nearest source."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.cmeans import rank_centers
from peakscale.algorithms.fuzzy.paths import (
    NO_SOURCE,
    Edges,
    Reached,
    relax,
)


class News(NamedTuple):
    node: RowIds
    span: Floats
    source: Ints


def _unreached(count: int) -> Reached[Array]:
    return Reached(np.full(count, np.inf), np.full(count, NO_SOURCE, np.int32))


def plant(rows: RowIds, ghosts: RowIds, first_node: int, nodes: RowIds) -> Reached[Array]:
    state = _unreached(len(rows) + len(ghosts))
    own = np.flatnonzero((nodes >= first_node) & (nodes < first_node + len(rows)))
    state.span[nodes[own] - first_node], state.source[nodes[own] - first_node] = 0, own
    return state


def search_shard(
    state: Reached[Array], news: News | None, edges: Edges, ghosts: RowIds, first_node: int
) -> tuple[Reached[Array], Bools, int]:
    """The new state, the slots that other shards should hear of, and the ties that `relax` met."""
    spans, sources, n_own = state.span.copy(), state.source.copy(), len(edges.neighbors)
    if news is None:
        active = np.flatnonzero(sources != NO_SOURCE)
    else:
        active = _take_news(news, ghosts, first_node, spans, sources)
    heard_spans, heard_sources, ties = spans.copy(), sources.copy(), 0
    if len(active):
        ties = relax(edges, active, spans, sources)
    changed: Bools = (spans != heard_spans) | (sources != heard_sources)
    # An owner passes on what it hears. No one repeats to an owner what it said itself.
    changed[active[active < n_own]] = True
    return Reached(spans, sources), changed, ties


def _take_news(news: News, ghosts: RowIds, first_node: int, spans: Floats, sources: Ints) -> Ints:
    """Returns the slots that gained."""
    n_own = len(spans) - len(ghosts)
    slots = news.node - first_node
    outside = (slots < 0) | (slots >= n_own)
    slots[outside] = n_own + np.searchsorted(ghosts, news.node[outside])
    before_spans, before_sources = spans.copy(), sources.copy()
    np.minimum.at(spans, slots, news.span)
    sources[spans < before_spans] = NO_SOURCE
    best = news.span == spans[slots]
    np.minimum.at(sources, slots[best], news.source[best])
    return np.flatnonzero((spans < before_spans) | (sources < before_sources))


def forget_sources(state: Reached[Array], given: Reached[Array]) -> Reached[Array]:
    return Reached(state.span, np.where(state.span == given.span, given.source, np.int32(NO_SOURCE)))


def count_stranded(spans: Floats) -> int:
    return int(np.count_nonzero(np.isinf(spans)))


def bridge(spans: Floats, points: Floats, landmarks: Floats, rate: float) -> Reached[Array]:
    """A straight edge from each stranded node to its nearest landmark."""
    stranded = np.flatnonzero(np.isinf(spans[: len(points)]))
    nearest, bridged = rank_centers(points[stranded], landmarks, 1), _unreached(len(spans))
    bridged.span[stranded], bridged.source[stranded] = rate * nearest.distance, nearest.clusters[0]
    return bridged


def nearer(one: Reached[Array], other: Reached[Array]) -> Reached[Array]:
    is_one = one.span <= other.span
    return Reached(np.where(is_one, one.span, other.span), np.where(is_one, one.source, other.source))
