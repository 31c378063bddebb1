"""Rounds of merging on the workers, until what is left of the basin graph fits the client.

A group keeps the id and the shard of the basin that the others joined.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Ints
from peakscale.algorithms.auto import rounds
from peakscale.algorithms.auto.groups import (
    Boundaries,
    Crossed,
    Groups,
)
from peakscale.algorithms.auto.merging import Profiles
from peakscale.algorithms.auto.rounds import Borders, Joiners, Leftovers, MoveOffers
from peakscale.algorithms.neighbors.pointers import Walk
from peakscale.algorithms.records import Held, take_rows
from peakscale.pipeline.runtime.columns import Column, Each, Spent, part_numbers
from peakscale.pipeline.runtime.job import Fused, Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received, Shuffle
from peakscale.pipeline.stages.exchange import arrive, id_dtype, owners, reply, request, set_out
from peakscale.pipeline.stages.scan import starts_of

MOST_LEAVES = 200_000
MOST_BOUNDARIES = 2_000_000
STALLED = 0.9  # A round that leaves this share of the groups has met too many distinct ones.


class State(NamedTuple, Generic[Held]):
    """What a shard holds between rounds."""

    groups: Groups
    live: Held  # The place of each group among the shard's basins.
    roots: Held  # The group of each of those basins.
    borders: Borders
    n_boundaries: Held


class Tables(NamedTuple):
    """Each shard's state, and its requests for the groups that its boundaries name."""

    state: State[Column]
    requests: Shuffle


class _Moves(NamedTuple, Generic[Held]):
    walk: Walk[Held]
    crossed: Crossed


@dataclass
class Leaves:
    """The groups that reach the client, in the order of their peaks' rows."""

    groups: Groups
    boundaries: Boundaries
    starts: Ints  # The id of each shard's first basin.
    of_basin: Column
    merged_depth: float  # Above 0 if distinct clusters had to merge, since there were too many.


def coarsen(job: Job, tables: Tables, n_nodes: int, dimension: float) -> Leaves:
    state, requests = tables
    del tables  # Each round's state is the largest thing that a job keeps.
    starts, shards = starts_of(state.live.sizes()), part_numbers(len(state.live))
    n_groups, limit = int(starts[-1]), 0.0
    while n_groups > MOST_LEAVES or state.n_boundaries.total() > MOST_BOUNDARIES:
        state, requests = _merge_round(job, state, requests, starts, limit, n_nodes, dimension)
        before, n_groups = n_groups, int(state.live.sizes().sum())
        if n_groups > max(MOST_LEAVES, STALLED * before) or n_groups == before:
            limit = 2 * limit + 0.25

    left = job.map(_leftovers, state, starts, shards).gather_as(Leftovers)
    groups, boundaries, numbers = rounds.as_leaves(left)
    of_basin = job.map(rounds.number_leaves, state.roots, left.ids, numbers)
    return Leaves(groups, boundaries, starts, of_basin, limit)


def _merge_round(
    job: Job,
    state: State[Column],
    requests: Shuffle,
    starts: Ints,
    limit: float,
    n_nodes: int,
    dimension: float,
) -> Tables:
    borders, shard = state.borders, (starts, part_numbers(len(state.live)))
    n_basins = Each(np.diff(starts).tolist())
    profiles = Fused(rounds.profile_basins, state.groups, state.live, n_basins, n_nodes, dimension)
    _, offers = job.send(
        _offer_moves, borders, reply(job, requests, profiles, Profiles), starts, dimension, limit
    )
    kept, shuffled = job.send(_pick_moves, offers, state.roots, *shard)
    moves = kept.split(_Moves)
    reached = arrive(job, starts, moves.walk, shuffled)
    roots, joiners = job.send(_send_joiners, state.groups, state.live, moves.crossed, reached, starts)
    del offers, kept, moves, shuffled, reached
    named_roots = reply(job, requests, roots)
    _, boundaries = job.send(_send_boundaries, borders, named_roots, *shard)
    kept, requests = job.send(_absorb, joiners, boundaries, Spent(borders), named_roots, roots, *shard)
    return Tables(kept.split(State), requests)


def _state(by_basin: Groups, borders: Borders, roots: Ints, starts: Ints) -> Outgoing:
    live = np.flatnonzero(by_basin.nodes)
    state = State(take_rows(by_basin, live), live, roots, borders, np.array(len(borders.halved.ends)))
    return request(borders.named, starts).keeping(state)


def first_state(groups: Groups, boundaries: Boundaries, named: Ints, starts: Ints, shard: int) -> Outgoing:
    borders = Borders(named, rounds.halve(boundaries))
    return _state(groups, borders, np.arange(starts[shard], starts[shard + 1]), starts)


def _offer_moves(
    borders: Borders, profiles: Profiles, starts: Ints, dimension: float, limit: float
) -> Outgoing:
    offers = rounds.offer_moves(borders, profiles, dimension, limit)
    return Outgoing(owners(starts, offers.group), offers)


def _pick_moves(received: Received, roots: Ints, starts: Ints, shard: int) -> Outgoing:
    to, crossed = rounds.pick_moves(received.read_as(MoveOffers), roots, starts[shard])
    started = set_out(to, starts, shard)
    return started.keeping(_Moves(started.kept, crossed))


def _send_joiners(groups: Groups, live: Ints, crossed: Crossed, roots: Ints, starts: Ints) -> Outgoing:
    joiners = Joiners(roots[live], groups, take_rows(crossed, live))
    return Outgoing(owners(starts, joiners.root), joiners, kept=roots)


def _keepers(borders: Borders, roots: Ints, starts: Ints) -> Ints:
    """The shard that will keep each boundary, or -1 if both its sides have joined one group."""
    keepers = np.empty(len(borders.halved.ends), np.int32)
    rounds.deal_boundaries(borders.halved.ends, roots, owners(starts, roots), keepers)
    return keepers


def _send_boundaries(borders: Borders, roots: Ints, starts: Ints, shard: int) -> Outgoing:
    keepers = _keepers(borders, roots, starts)
    places = np.flatnonzero((keepers >= 0) & (keepers != shard))
    leaving = take_rows(borders.halved, places)
    ends = roots.astype(id_dtype(starts[-1])).take(leaving.ends)
    return Outgoing(keepers[places], leaving._replace(ends=ends))


def _absorb(
    joiners: Received,
    arrived: Received,
    borders: Borders,
    named_roots: Ints,
    roots: Ints,
    starts: Ints,
    shard: int,
) -> Outgoing:
    groups = rounds.pool_joiners(joiners.read_as(Joiners), starts[shard], len(roots))
    staying = np.flatnonzero(_keepers(borders, named_roots, starts) == shard)
    borders = rounds.join_borders(borders.halved, staying, named_roots, arrived.read_as(Boundaries))
    return _state(groups, borders, roots, starts)


def _leftovers(state: State[Array], starts: Ints, shard: int) -> Leftovers:
    named, halved = state.borders
    return Leftovers(state.live + starts[shard], state.groups, halved._replace(ends=named.take(halved.ends)))
