"""From neighbour lists to basins, the small groups that the default method merges.

A node's level is minus the log of its spacing: its log density, divided by the dimension. Lists name slots,
and end at the first -1. Sums that cross shards are integers, so that their order cannot matter.
"""

import math

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.kernel import kernel

UNIT = 2.0**30  # An affinity of 1, as an integer.
LEAST_AFFINITY = 64  # No link weighs nothing, and its level survives rounding.
LEAST_DISTANCE = 1e-30
UPHILL_CHOICES = 5  # A node follows only one of its strongest links, so basins seldom cross a boundary.
GRAIN_STEPS = 20  # On a full grid, spacings under about this many steps count as equal.
FEW_STEPS = 200  # Ties among a handful of rows show no grid.
CURVE_DIMENSION = 1.5
UNBROKEN_CURVE = 4096  # Lists of 15 break a curve of this many nodes about once in a hundred times.

# What is summed over the lists. Logs are in multiples of 1 / LOG_UNIT.
LISTS, STEPS, TIES, GROWTH, NEAREST = range(5)
LOG_UNIT = 2.0**20

# The columns of a tally, which sums the links from one basin to another, or to itself.
TALLY_LINKS, TALLY_AFFINITY, TALLY_LEVEL, TALLY_ROWS = range(4)


def list_length(n_neighbors: int, n_nodes: int) -> int:
    """Among few rows, a full list would reach right across the clusters."""
    return min(n_neighbors, max(2, math.isqrt(n_nodes)))


def extra_neighbors(dimension: float, n_nodes: int) -> int:
    """On a curve, one chance gap that no list crosses cuts a cluster. Each more neighbour halves the odds."""
    return (n_nodes // UNBROKEN_CURVE).bit_length() if dimension < CURVE_DIMENSION else 0


def measure_lists(distances: Floats, k: int) -> Arrays:
    """Each node's mean neighbour distance, its "spacing", and the "sums" that `texture_from` reads."""
    spacing, sums = np.empty(len(distances)), np.zeros(5, np.int64)
    _measure_lists(distances, k, spacing, sums)
    return {"spacing": spacing, "sums": sums}


@kernel
def _measure_lists(distances: Floats, k: int, spacing: Floats, sums: Ints) -> None:
    for node in range(len(distances)):
        length = k
        while length > 0 and distances[node, length - 1] == np.inf:
            length -= 1
        spacing[node] = 1.0
        if length == 0:
            continue
        farthest = distances[node, length - 1] + LEAST_DISTANCE
        total, product, previous = 0.0, 1.0, -1.0
        for place in range(length):
            distance = np.float64(distances[node, place])
            total += distance
            product *= max(distance / farthest, 0.01)  # Near copies say nothing of the dimension.
            sums[TIES] += distance - previous < 1e-5 * distance
            previous = distance
        spacing[node] = total / length + LEAST_DISTANCE
        sums[LISTS] += 1
        sums[STEPS] += length - 1
        sums[GROWTH] += int(-LOG_UNIT * math.log(product + 1e-300))
        sums[NEAREST] += int(LOG_UNIT * math.log(distances[node, 0] + LEAST_DISTANCE))


def texture_from(sums: Ints, width: int) -> tuple[float, float]:
    """The intrinsic dimension, by Levina and Bickel's estimate, and the grain: the least spacing to believe.

    Tied distances betray rounded values, whose gaps of a few steps are not in what was measured.
    """
    dimension = np.clip(LOG_UNIT * sums[STEPS] / max(sums[GROWTH], 1), 1, width)
    step = math.exp(sums[NEAREST] / LOG_UNIT / max(sums[LISTS], 1))
    tied = sums[TIES] / max(sums[STEPS], FEW_STEPS)
    return float(dimension), float(GRAIN_STEPS * step * tied**2)


def estimate_density(
    neighbors: Ints, spacing: Floats, counts: Ints, k: int, dimension: float, grain: float
) -> Arrays:
    """The log "density", and the "spacing" as blurred by the grain.

    `counts` is by slot. Its geometric mean over a list keeps one much-copied row from being a peak.
    """
    spacing = np.sqrt(spacing**2 + grain**2)
    density = -dimension * np.log(spacing)
    if counts.max(initial=1) > 1:
        copies = np.append(np.log(counts), 0)
        total = copies[: len(spacing)].copy()
        for place in range(k):
            total += copies[neighbors[:, place]]
        density += total / (k + 1)
    return {"density": density, "spacing": spacing}


@kernel
def weigh_links(lists: Ints, distances: Floats, spacing: Floats, marks: Ints, affinities: Floats) -> None:
    """A link is strong if it is short for the spacing at both its ends, and their lists overlap.

    `lists` and `spacing` are by slot. `marks` is zeros: one per slot, and one more for -1.
    """
    k = affinities.shape[1]
    for node in range(len(affinities)):
        for place in range(k):
            marks[lists[node, place]] = 1
        marks[node], marks[-1] = 1, 0
        for place in range(k):
            other = lists[node, place]
            if other < 0:
                break
            shared = 1
            for theirs in range(k):
                shared += marks[lists[other, theirs]]
            length = np.float64(distances[node, place])
            closeness = math.exp(-length * length / (spacing[node] * spacing[other]))
            affinities[node, place] = closeness * shared / (2 * k + 2 - shared)
        for place in range(k):
            marks[lists[node, place]] = 0
        marks[node] = 0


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
        uphill[node] = best if stronger < UPHILL_CHOICES else -1


def tally_links(
    lists: Ints, affinities: Floats, levels: Floats, counts: Ints, basins: Ints, n_basins: int, nodes: Ints
) -> tuple[Ints, Ints]:
    """Pairs of basins, from and to, and their tallies over `nodes`. `levels` and `basins` are by slot."""
    most = len(nodes) * (affinities.shape[1] + 1)  # Untouched pages cost nothing.
    pairs, tallies = np.empty((most, 2), np.int32), np.zeros((most, 4), np.int64)
    order = nodes[order_by(basins[nodes], n_basins)]
    count = _tally_links(
        lists, affinities, levels, counts, basins, order, np.full(n_basins, -1), pairs, tallies
    )
    return pairs[:count], tallies[:count]


@kernel
def _tally_links(
    lists: Ints,
    affinities: Floats,
    levels: Floats,
    counts: Ints,
    basins: Ints,
    order: Ints,
    entries: Ints,
    pairs: Ints,
    tallies: Ints,
) -> int:
    count = first = 0
    for node in order:
        home = basins[node]
        if count == 0 or pairs[first, 0] != home:
            first = entries[home] = count
            pairs[first, 0] = pairs[first, 1] = home
            count += 1
        tallies[first, TALLY_ROWS] += counts[node]
        for place in range(affinities.shape[1]):
            other = lists[node, place]
            if other < 0:
                break
            entry = entries[basins[other]]
            if entry < first:
                entry = entries[basins[other]] = count
                pairs[entry, 0], pairs[entry, 1] = home, basins[other]
                count += 1
            affinity = int(affinities[node, place] * UNIT) + LEAST_AFFINITY
            tallies[entry, TALLY_LINKS] += 1
            tallies[entry, TALLY_AFFINITY] += affinity
            tallies[entry, TALLY_LEVEL] += int(affinity * (levels[node] + levels[other]) / 2)
    return count


def bridge_tallies(gaps: Floats) -> Ints:
    """The weakest of links, across each gap: it decides nothing unless no list crosses there."""
    tallies = np.zeros((len(gaps), 4), np.int64)
    tallies[:, TALLY_AFFINITY] = LEAST_AFFINITY
    tallies[:, TALLY_LEVEL] = -LEAST_AFFINITY * np.log(gaps.astype(np.float64) + LEAST_DISTANCE)
    return tallies


def sum_tallies(pairs: Ints, tallies: Ints, n_basins: int) -> tuple[Ints, Ints]:
    """One tally per pair, in ascending order of the basins that they leave."""
    new_pairs, sums = np.empty_like(pairs), np.zeros(tallies.shape, np.int64)
    order = order_by(pairs[:, 0], n_basins)
    count = _sum_tallies(pairs, tallies, order, np.full(n_basins, -1), new_pairs, sums)
    return new_pairs[:count], sums[:count]


@kernel
def _sum_tallies(pairs: Ints, tallies: Ints, order: Ints, entries: Ints, new_pairs: Ints, sums: Ints) -> int:
    count = 0
    for tally in order:
        home, other = pairs[tally, 0], pairs[tally, 1]
        entry = entries[other]
        if entry < 0 or new_pairs[entry, 0] != home:
            entry = entries[other] = count
            new_pairs[entry, 0], new_pairs[entry, 1] = home, other
            count += 1
        for column in range(tallies.shape[1]):
            sums[entry, column] += tallies[tally, column]
    return count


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
