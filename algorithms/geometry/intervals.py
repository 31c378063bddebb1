"""A rounded value stands for an interval, and a much-repeated row for many rows.

Each node becomes one or more pieces, placed by lot within its intervals. The lots follow from its values
alone, so neither the order of the rows nor their splitting into files or copies can matter.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.hashing import mix

GLANCE_NODES = 128
REPEATED_SHARE = 0.9  # A column is rounded if this share of its cells hold a value that another does too.
COARSE_STEP = 0.9  # Of the distance to a nearest neighbour. The gaps of a finer step part no rows.
BLUR_LIMIT = 1.5  # Finer steps are spread only if their squares sum to less, in nearest distances squared.
WIDEST_STEP = 1.25  # Of the whole data's deviation. A wider gap is structure, whatever made it.
TIED_SHARE = 0.25  # Of a list's distances. With more ties, the order of the rows would choose the neighbours.
TIE_BREAKING = 1 / 64  # Of a step.
# Columns that were worked out from other rounded values leave gaps of a few steps. So in a column of many
# values an interval is wider: a step for each so many values, up to a limit.
SHORT_LADDER, MOST_STEPS = 16, 4

FEW_VALUES = 64  # So few distinct rows show no spacing. If they are about equally common, each is a cluster;
HANDFUL = 8  # and so few are, however common.
COMMON_ROWS = 15
EVEN_COUNTS = 20  # Counts within this ratio show no tails, and so no rounded measurement.
ISLAND_PIECES = 32  # Enough to fill their own lists.
ISLAND_WIDTH = 0.01  # Of the usual distance to a nearest neighbour.
ISOLATION, LEAST_ISOLATION = 6, 1.3  # Times the spacing of its neighbours, for a light island and for any.
MOST_PIECES = 20_000  # Or twice the nodes, if that is more.


class Ladder(NamedTuple):
    """The values that a rounded column takes, and how far each one's interval reaches."""

    column: int
    rungs: Floats
    below: Floats
    above: Floats


class Rounding(NamedTuple):
    ladders: list[Ladder]
    is_lattice: bool  # Every column that varies is coarse, so that equal rows are coincidences.
    nearest: float  # The usual distance to a nearest neighbour.


def find_rounding(points: Floats, weights: Floats, distances: Floats) -> Rounding:
    """From a sample of the nodes, in random order, and of their lists."""
    nearest = float(np.median(distances[:, 0]))
    is_tied = ties_in(distances).mean() > TIED_SHARE
    gaps = np.diff(np.sort(points[:GLANCE_NODES], axis=0), axis=0)
    finest = gaps.min(axis=0, where=gaps > 0, initial=np.inf)
    # In many dimensions all near rows are about equally far, and a much finer step decides who is nearest.
    with np.errstate(invalid="ignore"):
        felt = np.sqrt(np.median(distances[:, -1] ** 2 - distances[:, 0] ** 2)) / 2
    coarse = COARSE_STEP * nearest
    if np.sum(finest**2, where=(finest >= felt) & (finest < coarse)) < BLUR_LIMIT * nearest**2:
        coarse = float(np.fmin(coarse, felt))
    suspects = np.flatnonzero(is_tied | (finest >= coarse))
    if not len(suspects) or not np.isfinite(nearest):
        return Rounding([], False, nearest)
    varies = np.ptp(points, axis=0) > 1e-6 * nearest
    widest = WIDEST_STEP * _deviation(points, weights)
    ladders, n_coarse = [], 0
    for column in suspects[varies[suspects]].tolist():
        rungs = _rungs(points[:, column], weights if np.count_nonzero(varies) == 1 else None)
        step = np.median(np.diff(rungs)) if len(rungs) > 1 else np.inf
        is_coarse = step >= coarse
        if step <= widest and (is_coarse or is_tied):
            steps = min(len(rungs) / SHORT_LADDER, MOST_STEPS) if len(rungs) > 2 * SHORT_LADDER else is_coarse
            ladders.append(_ladder(column, rungs, max(steps, TIE_BREAKING)))
            n_coarse += is_coarse
    return Rounding(ladders, bool(0 < n_coarse == np.count_nonzero(varies)), nearest)


def ties_in(distances: Floats) -> Bools:
    """Whether each distance but a list's first equals the one before."""
    return (distances[:, 1:] < np.inf) & (distances[:, :-1] >= (1 - 1e-5) * distances[:, 1:])


def _deviation(points: Floats, weights: Floats) -> float:
    """The root mean square distance from the middle, but for wild rows."""
    offsets = points - np.median(points, axis=0).astype(np.float64)
    lengths = np.einsum("ij,ij->i", offsets, offsets)
    tame = lengths <= 100 * np.sort(lengths)[len(lengths) * 9 // 10]
    mean = np.average(offsets[tame], axis=0, weights=weights[tame])
    return float(np.sqrt(max(np.average(lengths[tame], weights=weights[tame]) - mean @ mean, 0)))


def _rungs(values: Floats, weights: Floats | None) -> Floats:
    """A lone column repeats no value among distinct rows, so its repeats show in their `weights`."""
    rungs, places, counts = np.unique(values.astype(np.float64), return_inverse=True, return_counts=True)
    if weights is None:
        is_repeated = counts > 1
        return rungs[is_repeated] if is_repeated[places].mean() >= REPEATED_SHARE else rungs[:0]
    gaps = np.diff(rungs)
    return rungs if np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.01) > 0.5 else rungs[:0]


def _ladder(column: int, rungs: Floats, share: float) -> Ladder:
    """Neighbouring intervals meet, unless their gap is far wider than the gaps beside it."""
    gaps = np.diff(rungs)
    beside = np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
    halves = share * np.where(gaps > 1.8 * beside, beside, gaps) / 2
    return Ladder(column, rungs, np.append(halves[0], halves), np.append(halves, halves[-1]))


def common_weight(weights: Floats, counts: Ints) -> float:
    """That of COMMON_ROWS rows. Weights that were divided by their sum still stand for whole rows."""
    return COMMON_ROWS * min(float(weights.sum() / counts.sum()), 1.0)


def are_few_values(weights: Floats, least: float, rounding: Rounding) -> bool:
    """Whether these, all the nodes, are a few distinct answers and not steps along a scale."""
    common = weights[weights >= least]
    if len(weights) > FEW_VALUES or not len(common):
        return False
    if rounding.is_lattice:
        return bool(weights.min() * EVEN_COUNTS >= weights.max())
    return bool(len(weights) <= HANDFUL or common.min() * EVEN_COUNTS >= common.max())


def list_mean(lists: Ints, values: Floats) -> Floats:
    """The geometric mean of each list's values, which are by slot. An empty list has its own node's."""
    logs, total, count = np.log(values), np.zeros(len(lists)), np.zeros(len(lists))
    for others in lists.T:
        total += np.where(others < 0, 0, logs[others])
        count += others >= 0
    return np.exp(np.where(count > 0, total / np.maximum(count, 1), logs[: len(lists)]))


def find_islands(lists: Ints, spacing: Floats, weights: Floats, dimension: float) -> Bools:
    """The nodes that outweigh their whole lists and lie outside their neighbours' crowd.

    The heavier one is, and the more dimensions there are, the less far out it need be.
    `spacing` and `weights` are by slot.
    """
    islands, k = np.zeros(len(lists), np.bool_), lists.shape[1]
    heavy = np.flatnonzero(weights[: len(lists)] >= k * weights.min(initial=np.inf))
    mass = weights[heavy] / (k * list_mean(lists[heavy], weights))
    isolation = spacing[heavy] / list_mean(lists[heavy], spacing)
    needed = (1 + ISOLATION / np.sqrt(mass)) ** np.sqrt(2 / max(dimension, 2))
    islands[heavy] = (mass >= 1) & (
        isolation > np.maximum(needed, max(4 ** (1 / dimension), LEAST_ISOLATION))
    )
    return islands


def coincident_rows(lists: Ints, counts: Floats) -> Floats:
    """How many of each node's rows met there by rounding. One row that was copied has light neighbours."""
    return np.minimum(counts[: len(lists)], np.maximum(list_mean(lists, counts), 1) ** 2)


def thinning(total_rows: float, n_nodes: int) -> float:
    """The share of the coincident rows that become pieces."""
    return min(1.0, max(MOST_PIECES, 2 * n_nodes) / total_rows)


def codes_of(points: Floats, origin: Floats, nearest: float) -> Ints:
    """A hash of each point, from the values that it had before it was centred at `origin`."""
    # Far finer than any gap between rows, and far coarser than the error of centring.
    grain = 2.0 ** (np.floor(np.log2(nearest) + 0.123) - (20 if points.dtype == np.float64 else 8))
    codes = np.zeros(len(points), np.uint64)
    for column, values in enumerate(points.T):
        steps = np.floor((values.astype(np.float64) + origin[column]) / grain + 0.381)
        codes = mix(codes ^ steps.view(np.uint64), 0)
    return codes


def scatter_pieces(
    points: Floats, codes: Ints, pieces: Ints, islands: Bools, rounding: Rounding
) -> tuple[Floats, Ints, Ints]:
    """The pieces' points, the node that each is of, and its number among that node's."""
    nodes = np.repeat(np.arange(len(points)), pieces)
    numbers = np.arange(len(nodes)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    codes, placed, is_island = codes[nodes] + numbers.astype(np.uint64), points[nodes], islands[nodes]

    def lots(column: int, chosen: Bools) -> Floats:
        return (mix(codes[chosen], column + 1) >> np.uint64(11)) * 2.0**-53

    # A node takes the label of its first piece, which therefore stays in the middle of the others.
    moves = ~is_island & ((numbers > 0) | (pieces[nodes] == 1))
    for column, rungs, below, above in rounding.ladders:
        rung = np.searchsorted((rungs[1:] + rungs[:-1]) / 2, placed[moves, column])
        shares = lots(column, moves)
        if rounding.is_lattice and 2 < len(rungs) <= 2 * SHORT_LADDER:  # Or else the counts form terraces.
            shares += lots(column + points.shape[1], moves) - 0.5
        placed[moves, column] += shares * (below + above)[rung] - below[rung]
    if (moves := is_island & (numbers > 0)).any():
        # Wide enough for the pieces to differ, however far out they lie.
        least = 256 * np.spacing(np.abs(placed[moves]))
        widths = np.maximum(ISLAND_WIDTH * rounding.nearest / np.sqrt(points.shape[1]), least)
        for column in range(points.shape[1]):
            placed[moves, column] += (lots(column, moves) - 0.5) * widths[:, column]
    return placed, nodes, numbers
