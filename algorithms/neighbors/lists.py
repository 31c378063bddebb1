"""Neighbour lists and parent pointers that reach into other shards."""

from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.geometry.dimension import LEAST_DISTANCE
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.records import Held

TABLE_ENTRIES = 1 << 16


class Lists(NamedTuple, Generic[Held]):
    """A shard's part of the graph."""

    neighbors: Held  # Slots: its own nodes, and then its ghosts.
    distances: Held
    ghosts: Held  # The ids of the outside nodes that its lists name, ascending.


class Slots(NamedTuple, Generic[Held]):
    """`Lists` that are not yet measured."""

    neighbors: Held
    ghosts: Held


class Offers(NamedTuple):
    """Outside nodes for the lists of a shard's own, the targets."""

    node: RowIds
    row: RowIds
    target: Ints
    distance: Floats


def node_ids(slots: Ints, ghosts: RowIds, first_node: int, n_own: int) -> RowIds:
    """Slots as node ids; -1 stays."""
    return np.concatenate([np.arange(first_node, first_node + n_own), ghosts, [-1]])[slots]


def as_slots(nodes: RowIds, first_node: int) -> Slots[Array]:
    """A shard's lists of node ids as slots; -1 stays."""
    slots = np.where(nodes < 0, -1, nodes - first_node)
    outside = (nodes >= 0) & ((slots < 0) | (slots >= len(nodes)))
    ghosts, places = distinct(nodes[outside])
    slots[outside] = places + len(nodes)
    return Slots(slots.astype(np.int32), ghosts)


def distinct(ids: Ints) -> tuple[Ints, Ints]:
    """The sorted distinct ids, which may come in any shape, and where each id is among them."""
    if ids.min(initial=0) >= 0 and (span := int(ids.max(initial=0)) + 1) <= TABLE_ENTRIES + 2 * ids.size:
        seen, places = np.zeros(span, bool), np.empty(span, np.int32)
        seen[ids] = True
        unique = np.flatnonzero(seen)
        places[unique] = np.arange(len(unique))
        return unique, places.take(ids)
    ordered = np.sort(ids, axis=None)
    unique = ordered[np.append(True, ordered[1:] != ordered[:-1])].astype(np.int64)
    return unique, places_among(unique, ids)


def places_among(known: Ints, ids: Ints) -> Ints:
    """Where each id is among the known ones, which are distinct, or else -1."""
    places = np.full(ids.shape, -1, np.int32)
    if places.size and len(known):
        table = np.full(4 << len(known).bit_length(), -1, np.int32)
        _hash_places(known.astype(np.int64), ids.astype(np.int64, order="C").ravel(), table, places.ravel())
    return places


@kernel
def _hash_places(known: Ints, ids: Ints, table: Ints, places: Ints) -> None:
    mask = len(table) - 1
    for item in range(len(known) + len(ids)):
        wanted = known[item] if item < len(known) else ids[item - len(known)]
        # Runs of 16 ids share a cache line, as ids that come together are mostly close.
        at = (((wanted >> 4) * 0x61C8864680B583EB >> 30) + (wanted & 15)) & mask
        while table[at] >= 0 and known[table[at]] != wanted:
            at = (at + 17) & mask
        if item < len(known):
            table[at] = item
        else:
            places[item - len(known)] = table[at]


@kernel
def insert_offers(
    neighbors: Ints, distances: Floats, rows: RowIds, targets: Ints, offers: Ints, offered_distances: Floats
) -> None:
    """Put each offer in its target's list, by distance and then by row. `rows` is indexed like the lists."""
    last = neighbors.shape[1] - 1
    for offer in range(len(targets)):
        ahead = targets[min(offer + 8, len(targets) - 1)] * (last + 1)
        for end in (ahead, ahead + last):
            lanes.prefetch(distances, end)
            lanes.prefetch(neighbors, end)
        target, distance = targets[offer], offered_distances[offer]
        if distance > distances[target, last]:
            continue
        place, row = last + 1, rows[offers[offer]]
        for held_at in range(last + 1):  # Both of a pair may have found the other.
            if distances[target, held_at] == distance and rows[neighbors[target, held_at]] == row:
                place = -1
        if place < 0:
            continue
        while place > 0:
            held = distances[target, place - 1]
            if held < distance or (held == distance and rows[neighbors[target, place - 1]] < row):
                break
            if place <= last:
                neighbors[target, place] = neighbors[target, place - 1]
                distances[target, place] = held
            place -= 1
        if place <= last:
            neighbors[target, place] = offers[offer]
            distances[target, place] = distance


def merge_offers(neighbors: Ints, distances: Floats, rows: RowIds, offers: Offers) -> Lists[Array]:
    # Each offer has a slot of its own until it is known which are kept.
    slots = np.arange(len(rows), len(rows) + len(offers.row), dtype=np.int32)
    slot_rows = np.concatenate([rows, offers.row])
    neighbors, distances = neighbors.copy(), distances.copy()
    insert_offers(neighbors, distances, slot_rows, offers.target, slots, offers.distance)
    outside = np.flatnonzero(neighbors >= len(rows))
    ghosts, places = distinct(offers.node[neighbors.take(outside) - len(rows)])
    neighbors.put(outside, places + len(rows))
    return Lists(neighbors, distances, ghosts)


def best_offers(targets: Ints, costs: Floats, tie_breaks: Ints) -> Ints:
    """The place of each target's cheapest offer."""
    order = np.lexsort((tie_breaks, costs, targets))
    return order[np.diff(targets[order], prepend=-1) > 0]


@kernel
def first_denser(neighbors: Ints, density: Floats, rows: RowIds, places: Ints) -> None:
    """The place in each list of its first denser entry, or -1."""
    for node in range(neighbors.shape[0]):
        places[node] = -1
        for place in range(neighbors.shape[1]):
            other = neighbors[node, place]
            if other < 0:
                break
            # Ties go to the lower row id, so that every shard sees the same order.
            if density[other] > density[node] or (
                density[other] == density[node] and rows[other] < rows[node]
            ):
                places[node] = place
                break


@kernel
def shorten_paths(pointers: RowIds, start: int) -> None:
    """Point each node at its root, or at the first node on its path that is outside this shard."""
    count = len(pointers)
    for node in range(count):
        end = node + start
        while 0 <= end - start < count and pointers[end - start] != end:
            end = pointers[end - start]
        walker = node + start
        while walker != end:
            following = pointers[walker - start]
            pointers[walker - start] = end
            walker = following


def tidy_lists(given: Slots[Array], points: Floats, rows: RowIds, width: int) -> Lists[Array]:
    """Lists as the engines give them: measured, in order, `width` long, with no repeat and no self."""
    slots = np.sort(given.neighbors, axis=1)
    fresh = (np.diff(slots, axis=1, prepend=-1) > 0) & (slots != np.arange(len(slots))[:, None])
    tidy = np.full((len(slots), width), -1, np.int32)
    distances = np.full(tidy.shape, np.inf, np.float32)
    for column in range(slots.shape[1]):
        targets = np.flatnonzero(fresh[:, column]).astype(np.int32)
        offers = slots[targets, column]
        lengths = np.linalg.norm(points[targets] - points[offers], axis=1).astype(np.float32)
        insert_offers(tidy, distances, rows, targets, offers, lengths)
    return Lists(tidy, distances, given.ghosts)


def mean_distances(distances: Floats, k: int) -> Floats:
    """Over the first `k` of each list, none of which may be empty."""
    listed = distances[:, :k]
    return listed.mean(axis=1, where=listed < np.inf, dtype=np.float64) + LEAST_DISTANCE
