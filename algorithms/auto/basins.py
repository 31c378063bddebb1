"""From neighbour lists to basins, the small groups that the default method merges.

A node's level is minus the log of its spacing: its log density, divided by the dimension. Lists name slots,
and end at the first -1. Sums that cross shards are integers, so that their order cannot matter.
"""

import math
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.geometry.copies import WIDEST
from peakscale.algorithms.geometry.dimension import (
    LEAST_DISTANCE,
    LOG_UNIT,
    Growth,
    intrinsic_dimension,
    measure_growth,
)
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import Lists, node_ids, places_among
from peakscale.algorithms.neighbors.parents import Parents
from peakscale.algorithms.records import Held

UPHILL_CHOICES = 5  # A node follows only one of its strongest links, so basins seldom cross a boundary.
INNER_PLACE = 4  # Lists this short stay within all but the smallest groups, and so show the data's texture.
GROUP_GAP = 2.5  # A small group's gap is this many times its own width, and the usual spacing.
CURVE_DIMENSION = 1.5
UNBROKEN_CURVE = 1024  # Lists of 15 seldom break a curve of fewer nodes.
NO_AFFINITY = 1e-9
MOST_LOG_WEIGHT = 40  # Flux stays finite.
GHOST_BATCH = 1 << 17


class Texture(NamedTuple):
    """Of the nearest few neighbours, and of the weights. Those of shards add up; logs are in LOG_UNIT."""

    growth: Growth
    log_spacing: int
    log_weight: int


class Gaps(NamedTuple):
    """What it takes for a jump in a list to be the edge of a group that is smaller than the list."""

    ratios: Floats  # By place.
    least_inside: float
    least_outside: float


class Measured(NamedTuple, Generic[Held]):
    spacing: Held  # Each node's mean neighbour distance.
    growth: Growth


class Local(NamedTuple, Generic[Held]):
    density: Held  # Its log.
    mass: Held  # The weight of the rows around, over that of a usual row.


class Surroundings(NamedTuple, Generic[Held]):
    """What a climb must know of each slot."""

    density: Held
    spacing: Held
    rows: Held


class BasinPeaks(NamedTuple, Generic[Held]):
    node: Held
    row: Held
    density: Held


class Bridges(NamedTuple, Generic[Held]):
    """From each peak to its nearest denser node, which makes one graph of parts that no list joins."""

    to: Held
    gap: Held


class Climbed(NamedTuple, Generic[Held]):
    affinities: Held
    uphill: Held  # Per node: the id of the next node towards its peak, or -1.
    peaks: BasinPeaks[Held]
    bridges: Bridges[Held]


def list_length(n_neighbors: int, n_nodes: int) -> int:
    """Among few rows, a full list would reach right across the clusters."""
    return min(n_neighbors, max(2, math.isqrt(n_nodes)))


def extra_neighbors(dimension: float, n_nodes: int) -> int:
    """On a curve, one chance gap that no list crosses cuts a cluster. Each more neighbour halves the odds."""
    return (n_nodes // UNBROKEN_CURVE).bit_length() if dimension < CURVE_DIMENSION else 0


def measure_texture(distances: Floats, weights: Floats) -> Texture:
    spacing = distances[:, INNER_PLACE - 1]
    logs = np.log(spacing[spacing < np.inf] + np.float32(LEAST_DISTANCE)), np.log(weights[weights != 1])
    sums = (int((LOG_UNIT * values).astype(np.int64).sum()) for values in logs)
    return Texture(measure_growth(distances, INNER_PLACE), *sums)


def usual_weight(texture: Texture, n_nodes: int) -> float:
    return math.exp(texture.log_weight / LOG_UNIT / n_nodes)


def find_gaps(texture: Texture, n_nodes: int, width: int, k: int) -> Gaps:
    """Among even rows, the distance jumps t-fold after the mth neighbour at odds of t^(-m D)."""
    spacing = math.exp(texture.log_spacing / LOG_UNIT / n_nodes)
    powers = np.arange(1, k) * intrinsic_dimension(texture.growth, width)
    ratios = np.maximum((100.0 * n_nodes) ** (1 / powers), GROUP_GAP)
    ratios[:1] = np.inf  # Two rows are no group.
    return Gaps(ratios, WIDEST * spacing, GROUP_GAP * spacing)


def measure_lists(distances: Floats, gaps: Gaps) -> Measured[Array]:
    """Each list counts up to its first gap."""
    spacing, lengths = np.empty(len(distances)), np.empty(len(distances), np.int32)
    _measure_lists(distances, gaps, spacing, lengths)
    k = len(gaps.ratios) + 1
    if (lengths < k).any():
        distances = np.where(np.arange(k) < lengths[:, None], distances[:, :k], np.float32(np.inf))
    return Measured(spacing, measure_growth(distances, k))


@kernel
def _measure_lists(distances: Floats, gaps: Gaps, spacing: Floats, lengths: Ints) -> None:
    for node in range(len(distances)):
        total, length = 0.0, 0
        while length <= len(gaps.ratios) and distances[node, length] < np.inf:
            distance = distances[node, length]
            if length and distance > gaps.least_outside:
                inside = distances[node, length - 1]
                if inside > gaps.least_inside and distance > gaps.ratios[length - 1] * inside:
                    break
            total += distance
            length += 1
        spacing[node], lengths[node] = total / length + LEAST_DISTANCE if length else 1.0, length


def estimate_density(
    neighbors: Ints, spacing: Floats, weights: Floats | None, k: int, dimension: float, usual: float
) -> Local[Array]:
    """`weights` is by slot. Their geometric mean over a list keeps one much-copied row from being a peak."""
    density = -dimension * np.log(spacing)
    if weights is None:
        return Local(density, np.empty(0, np.float32))
    logs = np.append(np.clip(np.log(weights / usual), -MOST_LOG_WEIGHT, MOST_LOG_WEIGHT), 0)
    total = logs[: len(spacing)].copy()
    for place in range(k):
        total += logs[neighbors[:, place]]
    return Local(density + total / (k + 1), np.exp(total / (k + 1)).astype(np.float32))


def lists_by_slot(lists: Lists[Array], ghost_lists: RowIds, first_node: int, k: int) -> Ints:
    """The shard's own lists, and then those of its ghosts, which come as node ids.

    A node that none of this shard's lists name cannot be shared with them, so it becomes -1.
    """
    n_own, parts = len(lists.neighbors), [lists.neighbors[:, :k]]
    for start in range(0, len(lists.ghosts), GHOST_BATCH):
        ids = ghost_lists[start : start + GHOST_BATCH]
        slots = (ids - first_node).astype(np.int32)
        outside = np.flatnonzero((ids < first_node) | (ids >= first_node + n_own))
        places = places_among(lists.ghosts, ids.take(outside))
        slots.put(outside, np.where(places < 0, -1, places + n_own))
        parts.append(slots)
    return np.concatenate(parts)


def climb(
    lists: Lists[Array], by_slot: Ints, nearby: Surroundings[Array], parents: Parents[Array], first_node: int
) -> Climbed[Array]:
    """Weigh a shard's links, and take one step from each node. `by_slot` is from `lists_by_slot`."""
    n_own = len(lists.neighbors)
    affinities, uphill = np.zeros((n_own, by_slot.shape[1]), np.float32), np.empty(n_own, np.int32)
    weigh_links(by_slot, lists.distances, nearby.spacing, np.zeros(len(by_slot) + 1, np.uint8), affinities)
    step_uphill(by_slot, affinities, nearby.density, nearby.rows, uphill)
    peaks = np.flatnonzero(uphill < 0)
    above = parents.parent[peaks]
    return Climbed(
        affinities,
        node_ids(uphill, lists.ghosts, first_node, n_own),
        BasinPeaks(peaks + first_node, nearby.rows[peaks], nearby.density[peaks]),
        Bridges(np.where(above < 0, peaks + first_node, above), parents.delta[peaks]),
    )


@kernel
def weigh_links(lists: Ints, distances: Floats, spacing: Floats, marks: Ints, affinities: Floats) -> None:
    """A link is strong if it is short for the spacing at both its ends, and their lists overlap.

    `lists` and `spacing` are by slot. `marks` is zeros: one for -1, and then one per slot.
    """
    k, entries = affinities.shape[1], lists.reshape(-1)
    for node in range(len(affinities)):
        for place in range(k):
            marks[lists[node, place] + 1] = 1
            ahead = lists[min(node + 2, len(affinities) - 1), place]
            lanes.prefetch(entries, ahead * k)
            lanes.prefetch(entries, ahead * k + k - 1)
        marks[node + 1], marks[0] = 1, 0
        for place in range(k):
            other = lists[node, place]
            if other < 0:
                break
            shared = 1
            for entry in range(np.uint64(other * k), np.uint64(other * k + k)):  # Unsigned: nothing to wrap.
                shared += marks[np.uint32(entries[entry] + 1)]
            length = np.float64(distances[node, place])
            closeness = math.exp(-length * length / (spacing[node] * spacing[other]))
            affinities[node, place] = closeness * shared / (2 * k + 2 - shared)
        for place in range(k):
            marks[lists[node, place] + 1] = 0
        marks[node + 1] = 0


@kernel
def step_uphill(lists: Ints, affinities: Floats, density: Floats, rows: RowIds, uphill: Ints) -> None:
    """The slot of each node's strongest link to a denser node, or -1 at a peak."""
    for node in range(len(affinities)):
        best, strongest = -1, -1.0
        for place in range(affinities.shape[1]):
            other = lists[node, place]
            if other >= 0 and affinities[node, place] > strongest:
                gain = density[other] - density[node]
                if gain > 0 or (gain == 0 and rows[other] < rows[node]):
                    best, strongest = other, affinities[node, place]
        stronger = 0
        for place in range(affinities.shape[1]):
            stronger += affinities[node, place] > strongest
        leaves_group = strongest < NO_AFFINITY <= affinities[node, 0]
        uphill[node] = best if stronger < UPHILL_CHOICES and not leaves_group else -1


def order_by(keys: Ints, n_keys: int) -> Ints:
    """A stable argsort of keys in range(n_keys), in linear time."""
    counts = np.bincount(keys, minlength=n_keys)
    order = np.empty(len(keys), np.int64)
    _deal(np.ascontiguousarray(keys, np.int64), np.cumsum(counts) - counts, order)
    return order


@kernel
def _deal(keys: Ints, places: Ints, order: Ints) -> None:
    for item in range(len(keys)):
        order[places[keys[item]]] = item
        places[keys[item]] += 1
