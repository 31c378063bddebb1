"""Rounds of merging on the workers, until what is left of the basin graph fits the client.

A group keeps the id and the shard of the basin that the others joined; their rows of the table become zeros.
Every float sum is taken in an order that the sharding does not affect.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from peakscale.algorithms import merging
from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.basins import order_by, renumber
from peakscale.algorithms.merging import FLUX, FLUX_LEVEL, NODES, PEAK_ROW, TIE_BREAK
from peakscale.pipeline.columns import Column
from peakscale.pipeline.exchange import follow, id_dtype, lookup, owners, shard_numbers
from peakscale.pipeline.job import Job, Mail
from peakscale.pipeline.mail import Inbox, Received
from peakscale.pipeline.scan import starts_of

MOST_CELLS = 200_000
MOST_BOUNDARIES = 2_000_000
STALLED = 0.9  # A round that leaves this share of the groups has met too many distinct ones.


@dataclass
class Cells:
    """The groups that reach the client, in the order of their peaks' rows."""

    groups: Floats
    ends: Ints
    boundaries: Floats
    starts: Ints  # The id of each shard's first basin.
    of_basin: Column
    merged_depth: float  # Above 0 if distinct clusters had to merge, since there were too many.


def coarsen(job: Job, tables: Column, n_nodes: int, dimension: float) -> Cells:
    starts = starts_of(tables["groups"].sizes())
    shards = shard_numbers(starts)
    state = job.map(_begin, tables, starts, shards, n_nodes, dimension)
    del tables  # These, and each round's state, are the largest things that a job keeps.
    n_groups, limit = int(starts[-1]), 0.0
    while n_groups > MOST_CELLS or state["ends"].sizes().sum() > MOST_BOUNDARIES:
        members, boundaries, roots = _move_groups(job, state, starts, limit)
        del state
        state = job.map(_absorb, members, boundaries, roots, starts, shards, n_nodes, dimension)
        del members, boundaries
        before, n_groups = n_groups, int(state["live"].sizes().sum())
        if n_groups > max(MOST_CELLS, STALLED * before) or n_groups == before:
            limit = 2 * limit + 0.25

    left = job.map(_leftovers, state, starts, shards).gather()
    by_row = np.argsort(left["groups"][:, PEAK_ROW])
    numbers = np.argsort(by_row)
    # The graph is connected, so its ends name every group that is left.
    ends, summed = merging.contract(renumber(left["ends"])[1], left["boundaries"], numbers, n_groups)
    order = order_by(ends[:, 1], n_groups)
    of_basin = job.map(_number_cells, state["roots"], left["ids"], numbers.astype(np.int32))
    return Cells(
        left["groups"][by_row],
        ends.take(order, axis=0),
        summed.take(order, axis=0),
        starts,
        of_basin,
        limit,
    )


def _move_groups(job: Job, state: Column, starts: Ints, limit: float) -> tuple[Inbox, Inbox, Column]:
    shards = shard_numbers(starts)
    links = {name: state[name] for name in ("named", "ends", "boundaries")}
    profiles = lookup(job, starts, state["profiles"], state["named"])
    _, offers = job.send(_offer_moves, links, profiles, starts, limit)
    moves = job.map(_pick_moves, offers, state["roots"], starts, shards)
    roots = follow(job, starts, moves["to"])
    _, members = job.send(_send_members, state["groups"], state["live"], moves["crossed"], roots, starts)
    _, boundaries = job.send(_send_boundaries, links, lookup(job, starts, roots, state["named"]), starts)
    return members, boundaries, roots


def _state(
    groups: Floats, ends: Ints, boundaries: Floats, roots: Ints, n_nodes: int, dimension: float
) -> Arrays:
    """Its "ends" are places in "named", so that a group with many boundaries is looked up once."""
    live = np.flatnonzero(groups[:, NODES])
    profiles = np.zeros((len(groups), 4))
    profiles[live] = merging.profile(groups[live], n_nodes, dimension)
    named, places = renumber(ends)
    links = {"named": named, "ends": places, "boundaries": boundaries}
    return links | {"groups": groups[live], "live": live, "profiles": profiles, "roots": roots}


def _begin(tables: Arrays, starts: Ints, shard: int, n_nodes: int, dimension: float) -> Arrays:
    roots = np.arange(starts[shard], starts[shard + 1])
    return _state(tables["groups"], tables["ends"], tables["boundaries"], roots, n_nodes, dimension)


def _offer_moves(links: Arrays, profiles: Floats, starts: Ints, limit: float) -> Mail:
    choices = merging.choose(links["ends"], links["boundaries"], profiles, limit)
    group = links["named"][choices.group]
    offers = {
        "group": group,
        "to": np.where(choices.is_smaller, links["named"][choices.other], group),
        "cost": choices.cost,
        "tie_break": profiles[choices.other, TIE_BREAK],
        "crossed": links["boundaries"][choices.boundary, :2] * choices.is_smaller[:, None],
    }
    return Mail(owners(starts, group), offers)


def _pick_moves(received: Received, roots: Ints, starts: Ints, shard: int) -> Arrays:
    offers = received.read()
    order = np.lexsort((offers["tie_break"], offers["cost"], offers["group"]))
    best = order[np.diff(offers["group"][order], prepend=-1) > 0]
    to, crossed, places = roots.copy(), np.zeros((len(roots), 2)), offers["group"][best] - starts[shard]
    to[places], crossed[places] = offers["to"][best], offers["crossed"][best]
    return {"to": to, "crossed": crossed}


def _send_members(groups: Floats, live: Ints, crossed: Floats, roots: Ints, starts: Ints) -> Mail:
    return Mail(owners(starts, roots[live]), {"root": roots[live], "group": groups, "crossed": crossed[live]})


def _send_boundaries(links: Arrays, roots: Ints, starts: Ints) -> Mail:
    ends = roots.astype(id_dtype(starts[-1]))[links["ends"]]
    outer = np.flatnonzero(ends[:, 0] != ends[:, 1])
    low, high = np.minimum(ends[outer, 0], ends[outer, 1]), np.maximum(ends[outer, 0], ends[outer, 1])
    to = owners(
        starts, np.where((low ^ high) & 1, low, high)
    )  # Always the lower would swamp the first shards.
    return Mail(to, {"ends": ends, "boundary": links["boundaries"]}, pick=outer)


def _absorb(
    members: Received,
    boundaries: Received,
    roots: Ints,
    starts: Ints,
    shard: int,
    n_nodes: int,
    dimension: float,
) -> Arrays:
    joined = members.read()
    order = np.argsort(joined["group"][:, PEAK_ROW])
    into = joined["root"][order] - starts[shard]
    groups = merging.pool(joined["group"][order], joined["crossed"][order], into, len(roots))

    links = boundaries.read()
    bits = links["boundary"].view(np.uint64)
    order = np.argsort(bits[:, 0] + 3 * bits[:, FLUX] + 5 * bits[:, FLUX_LEVEL])
    del bits
    named, places = renumber(links.pop("ends").take(order, axis=0))
    ends, summed = merging.contract(
        places, links.pop("boundary").take(order, axis=0), np.arange(len(named)), len(named)
    )
    return _state(groups, named[ends], summed, roots, n_nodes, dimension)


def _leftovers(state: Arrays, starts: Ints, shard: int) -> Arrays:
    links = {"ends": state["named"][state["ends"]], "boundaries": state["boundaries"]}
    return links | {"groups": state["groups"], "ids": state["live"] + starts[shard]}


def _number_cells(roots: Ints, ids: Ints, numbers: Ints) -> Ints:
    return numbers[np.searchsorted(ids, roots)]
