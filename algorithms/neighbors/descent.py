"""Neighbours of neighbours: a row that has met one of its cluster finds the others in that one's list."""

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.neighbors.block_kernels import Replies, fetch_row, insert, pair_distance
from peakscale.algorithms.neighbors.request import NO_RANK, Targets

MOST_FOLLOWED = 4  # The lists that one query reads,
FOLLOWED_LENGTH = 10  # and how much of each.


def follow(
    targets: Targets,
    graph: Ints,
    queries: Floats,
    lists: Ints,
    k: int,
    replies: Replies,
    own: Ints | None = None,
) -> None:
    """Improve the queries' lists from the `graph` of the targets. `own` is each query's place among those."""
    places = read_only(np.full(len(queries), -1) if own is None else own, np.int64)
    scratch = np.full(len(graph), -1, np.int32), np.empty(FOLLOWED_LENGTH, np.int32)
    _follow(targets, read_only(graph), read_only(queries), places, lists, k, replies, *scratch)


@inner_kernel
def _listed(lists: Ints, query: int, place: int, by_rank: Ints) -> int:
    rank = lists[query, place] & NO_RANK
    return -1 if rank == NO_RANK else int(by_rank[rank])


@kernel
def _follow(
    targets: Targets,
    graph: Ints,
    queries: Floats,
    own: Ints,
    lists: Ints,
    k: int,
    replies: Replies,
    seen: Ints,
    fresh: Ints,
) -> None:
    """Each query reads the list of its nearest find that it has not yet followed, a few times over.

    `seen` holds twice the number of the last query that measured a point, plus one if it followed that.
    """
    points, ranks, by_rank, theirs = targets.points, targets.ranks, targets.by_rank, replies.lists
    for query in range(len(queries)):
        if own[query] >= 0:
            seen[own[query]] = 2 * query
        for place in range(k):
            point = _listed(lists, query, place, by_rank)
            if point < 0:
                break
            seen[point] = 2 * query
            if place < MOST_FOLLOWED:
                lanes.prefetch(graph, point * graph.shape[1])
        for _ in range(MOST_FOLLOWED):
            guide = -1
            for place in range(k):
                point = _listed(lists, query, place, by_rank)
                if point < 0 or seen[point] == 2 * query:
                    guide = point
                    break
            if guide < 0:
                break
            seen[guide], n_fresh = 2 * query + 1, 0
            for place in range(min(len(fresh), graph.shape[1])):
                point = graph[guide, place]
                if point >= 0 and seen[point] < 2 * query:
                    seen[point], fresh[n_fresh] = 2 * query, point
                    n_fresh += 1
                    fetch_row(points, point)
                    fetch_row(theirs, point)
            for turn in range(n_fresh):
                distance = pair_distance(queries, query, points, fresh[turn])
                insert(lists, query, distance, ranks[fresh[turn]])
                insert(theirs, fresh[turn], distance, replies.ranks[query])
