"""Rounds of merging on the workers, until what is left of the basin graph fits the client.

A group keeps the id and the shard of the basin that the others joined; their rows of the table become zeros.
The sharding does not affect a sum: groups are added in the order of their peaks, and boundaries are stored
with 32 bits to spare, so that theirs are exact unless the terms differ a billionfold.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.auto import merging
from peakscale.algorithms.auto.basins import order_by
from peakscale.algorithms.auto.merging import NODES, PEAK_ROW, TIE_BREAK
from peakscale.algorithms.neighbors.lists import distinct
from peakscale.pipeline.runtime.columns import Column, Spent, part_numbers
from peakscale.pipeline.runtime.job import Fused, Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received, Shuffle
from peakscale.pipeline.stages.exchange import arrive, id_dtype, owners, reply, request, set_out
from peakscale.pipeline.stages.scan import starts_of

MOST_LEAVES = 200_000
MOST_BOUNDARIES = 2_000_000
STALLED = 0.9  # A round that leaves this share of the groups has met too many distinct ones.


class Tables(NamedTuple):
    """Each shard's `_state`, and its requests for the groups that its boundaries name."""

    state: Column
    requests: Shuffle


@dataclass
class Leaves:
    """The groups that reach the client, in the order of their peaks' rows."""

    groups: Floats
    ends: Ints
    boundaries: Floats
    starts: Ints  # The id of each shard's first basin.
    of_basin: Column
    merged_depth: float  # Above 0 if distinct clusters had to merge, since there were too many.


def coarsen(job: Job, tables: Tables, n_nodes: int, dimension: float) -> Leaves:
    state, requests = tables
    del tables  # Each round's state is the largest thing that a job keeps.
    starts, shards = starts_of(state["groups"].sizes()), part_numbers(len(state))
    n_groups, limit = int(starts[-1]), 0.0
    while n_groups > MOST_LEAVES or state["links"]["ends"].sizes().sum() > MOST_BOUNDARIES:
        state, requests = _merge_round(job, state, requests, starts, limit, n_nodes, dimension)
        before, n_groups = n_groups, int(state["live"].sizes().sum())
        if n_groups > max(MOST_LEAVES, STALLED * before) or n_groups == before:
            limit = 2 * limit + 0.25

    left = job.map(_leftovers, state, starts, shards).gather()
    by_row = np.argsort(left["groups"][:, PEAK_ROW])
    numbers = np.argsort(by_row)
    # The graph is connected, so its ends name every group that is left.
    ends, summed = merging.contract(distinct(left["ends"])[1], _widen(left["boundaries"]), numbers, n_groups)
    order = order_by(ends[:, 1], n_groups)
    of_basin = job.map(_number_leaves, state["roots"], left["ids"], numbers.astype(np.int32))
    return Leaves(
        left["groups"][by_row],
        ends.take(order, axis=0),
        summed.take(order, axis=0),
        starts,
        of_basin,
        limit,
    )


def _merge_round(
    job: Job, state: Column, requests: Shuffle, starts: Ints, limit: float, n_nodes: int, dimension: float
) -> tuple[Column, Shuffle]:
    links, shard = state["links"], (starts, part_numbers(len(state)))
    profiles = Fused(_profiles, state["groups"], state["live"], *shard, n_nodes, dimension)
    _, offers = job.send(_offer_moves, links, reply(job, requests, profiles), starts, dimension, limit)
    moves, shuffled = job.send(_pick_moves, offers, state["roots"], *shard)
    roots = arrive(job, starts, moves, shuffled)
    moved, members = job.send(_send_members, state["groups"], state["live"], moves["crossed"], roots, starts)
    del offers, moves, shuffled, roots
    named_roots = reply(job, requests, moved["roots"])
    _, boundaries = job.send(_send_boundaries, links, named_roots, *shard)
    return job.send(_absorb, members, boundaries, Spent(links), named_roots, moved["roots"], *shard)


def _state(groups: Floats, links: Arrays, roots: Ints, starts: Ints) -> Outgoing:
    """The "ends" of its links are places in "named", so that a group with many is looked up once."""
    live = np.flatnonzero(groups[:, NODES])
    outgoing = request(links["named"], starts)
    return outgoing.keeping({"groups": groups[live], "live": live, "roots": roots, "links": links})


def _halve(values: Floats) -> Ints:
    """The upper half of each float64: all of its range and six digits, for the table that fills the disk."""
    return np.right_shift(values.view(np.uint64), 32, out=np.empty(values.shape, np.uint32), casting="unsafe")


def _widen(halves: Ints) -> Floats:
    return np.left_shift(halves, 32, dtype=np.uint64).view(np.float64)


def first_state(tables: Arrays, named: Ints, starts: Ints, shard: int) -> Outgoing:
    links = {"named": named, "ends": tables["ends"], "boundaries": _halve(tables["boundaries"])}
    return _state(tables["groups"], links, np.arange(starts[shard], starts[shard + 1]), starts)


def _profiles(groups: Floats, live: Ints, starts: Ints, shard: int, n_nodes: int, dimension: float) -> Floats:
    known = merging.profile(groups, n_nodes, dimension)
    profiles = np.zeros((starts[shard + 1] - starts[shard], known.shape[1]))
    profiles[live] = known
    return profiles


def _offer_moves(links: Arrays, profiles: Floats, starts: Ints, dimension: float, limit: float) -> Outgoing:
    choices = merging.choose(links["ends"], _widen(links["boundaries"]), profiles, dimension, limit)
    group = links["named"][choices.group]
    offers = {
        "group": group,
        "to": np.where(choices.is_smaller, links["named"][choices.other], group),
        "cost": choices.cost,
        "tie_break": profiles[choices.other, TIE_BREAK],
        "crossed": _widen(links["boundaries"][choices.boundary, :2]) * choices.is_smaller[:, None],
    }
    return Outgoing(owners(starts, group), offers)


def _pick_moves(received: Received, roots: Ints, starts: Ints, shard: int) -> Outgoing:
    offers = received.read()
    order = np.lexsort((offers["tie_break"], offers["cost"], offers["group"]))
    best = order[np.diff(offers["group"][order], prepend=-1) > 0]
    to, crossed, places = roots.copy(), np.zeros((len(roots), 2)), offers["group"][best] - starts[shard]
    to[places], crossed[places] = offers["to"][best], offers["crossed"][best]
    started = set_out(to, starts, shard)
    return started.keeping(started.kept | {"crossed": crossed})


def _send_members(groups: Floats, live: Ints, crossed: Floats, roots: Ints, starts: Ints) -> Outgoing:
    members = {"root": roots[live], "group": groups, "crossed": crossed[live]}
    return Outgoing(owners(starts, roots[live]), members, kept={"roots": roots})


def _keepers(ends: Ints, roots: Ints, starts: Ints) -> Ints:
    """The shard that will keep each boundary, or -1 if both its sides have joined one group."""
    keepers = np.empty(len(ends), np.int32)
    merging.deal_boundaries(ends, roots, owners(starts, roots), keepers)
    return keepers


def _send_boundaries(links: Arrays, roots: Ints, starts: Ints, shard: int) -> Outgoing:
    keepers = _keepers(links["ends"], roots, starts)
    leaving = np.flatnonzero((keepers >= 0) & (keepers != shard))
    ends = roots.astype(id_dtype(starts[-1])).take(links["ends"].take(leaving, axis=0))
    return Outgoing(keepers[leaving], {"ends": ends, "boundary": links["boundaries"].take(leaving, axis=0)})


def _absorb(
    members: Received,
    received: Received,
    links: Arrays,
    named_roots: Ints,
    roots: Ints,
    starts: Ints,
    shard: int,
) -> Outgoing:
    joined = members.read()
    order = np.argsort(joined["group"][:, PEAK_ROW])
    into = joined["root"][order] - starts[shard]
    groups = merging.pool(joined["group"][order], joined["crossed"][order], into, len(roots))

    staying = np.flatnonzero(_keepers(links["ends"], named_roots, starts) == shard)
    arrived = received.read()
    named, places = distinct(np.append(named_roots, arrived.pop("ends")))
    ends = np.concatenate(
        [places.take(links["ends"].take(staying, axis=0)), places[len(named_roots) :].reshape(-1, 2)]
    )
    boundaries = np.concatenate([links["boundaries"].take(staying, axis=0), arrived.pop("boundary")])
    del staying, places, arrived
    ends, boundaries = merging.contract(ends, _widen(boundaries), np.arange(len(named)), len(named))
    used, ends = distinct(ends)
    return _state(
        groups, {"named": named[used], "ends": ends, "boundaries": _halve(boundaries)}, roots, starts
    )


def _leftovers(state: dict[str, Any], starts: Ints, shard: int) -> Arrays:
    links = state["links"]
    left = {"ends": links["named"].take(links["ends"]), "boundaries": links["boundaries"]}
    return left | {"groups": state["groups"], "ids": state["live"] + starts[shard]}


def _number_leaves(roots: Ints, ids: Ints, numbers: Ints) -> Ints:
    return numbers[np.searchsorted(ids, roots)]
