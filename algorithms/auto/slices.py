"""Doubtful splits, tried again on the line between their sides' means, where a whole cross-section counts."""

import math
from functools import partial

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.auto.positions import FLAT, Positions
from peakscale.algorithms.neighbors.lists import shorten_paths

LONG = 3  # Times as long as wide.
FLAT_CUT = 0.85  # A plane parts two sides if it puts this share of the smaller on the right one.
# A split is real if its depth and the surprise at its dip sum to this, and more if many were tried.
REAL_SPLIT = 8.0
GAP_DEPTH = 8.0  # Deeper splits are beyond doubt.
# A fallen split stands after all if its depth and the surprise at a dip to under half sum to this.
NEAR_EMPTY, REAL_DIP = 0.5, 6.0
MOST_RETRIALS = 32
LEAST_ROWS = 8
MOST_STRETCHES = 512  # With more, the sample says too little of each.
TANGLED_DEPTH = 2.0  # Two sides that no plane parts are real if their split is deeper than this.
CURVE_TRIALS, CURVE_ROUNDS = 5, 4
LEAST_CURVE_ROWS, AXIS_ROWS, CONTACT_ROWS = 32, 1024, 32
SIDE_BY_SIDE = 1.5  # Two sides whose means lie this many widths apart, across their length, are two curves.


def _pieces(parent: Ints, cut_off: Ints) -> Ints:
    tops = parent.copy()
    tops[cut_off] = cut_off
    shorten_paths(tops, 0)
    return tops


def with_dips(parent: Ints, children: Ints, depth: Floats, stands: Bools, positions: Positions) -> Bools:
    """The splits that stand, and those that fell although a cross-section there is near empty."""
    stands, fallen = stands.copy(), np.flatnonzero(~stands & (depth > REAL_DIP - GAP_DEPTH))
    fallen = fallen[np.argsort(-depth[fallen], kind="stable")][:MOST_RETRIALS]
    if not len(fallen):
        return stands
    # Only the few splits that may stand matter here, so each piece between them is one vertex.
    piece = _pieces(parent, children[np.append(np.flatnonzero(stands), fallen)])
    tops, sampled = np.unique(piece), piece[positions.leaf]
    above, sampled = np.searchsorted(tops, piece[parent[tops]]), np.searchsorted(tops, sampled)
    for split in fallen:
        child = np.searchsorted(tops, children[split])
        cut = _pieces(above, np.append(np.searchsorted(tops, children[stands]), child))
        share = NEAR_EMPTY if depth[split] > 0 else 1e-9  # Against the links, only a clean gap counts.
        dip = _dip(positions, (cut == child)[sampled], (cut == cut[above[child]])[sampled], share)
        stands[split] = REAL_DIP < depth[split] + dip < math.inf
    return stands


def without_slices(
    parent: Ints, children: Ints, depth: Floats, stands: Bools, positions: Positions
) -> tuple[Bools, Bools]:
    """The splits that stand, less those that only cut a long or curved stretch between gaps into lengths.

    Also returns those that fell for cutting a curve.
    """
    stands, stretch = stands.copy(), _pieces(parent, children[stands & (depth >= GAP_DEPTH)])
    doubtful, sampled = np.flatnonzero(stands & (depth < GAP_DEPTH)), stretch[positions.leaf]
    piece, is_arc = _pieces(parent, children[stands]), np.zeros(len(stands), bool)
    for top in np.unique(stretch[children[doubtful]])[:MOST_STRETCHES]:
        splits, rows = doubtful[stretch[children[doubtful]] == top], np.flatnonzero(sampled == top)
        own = Positions(
            piece[positions.leaf[rows]], positions.points[rows], positions.weights[rows], positions.dimension
        )
        ends = np.column_stack([children[splits], piece[parent[children[splits]]]])
        bar = REAL_SPLIT + 1.5 * math.log(len(splits))
        is_whole = _is_long(own.points) and not any(map(partial(_is_real, own, bar), ends, depth[splits]))
        if is_whole:
            stands[splits] = False
        elif positions.dimension > FLAT:
            is_arc[splits] = _find_arcs(own, ends, bar - depth[splits])
    return stands & ~is_arc, is_arc


def _is_real(pieces: Positions, bar: float, ends: Ints, depth: float) -> bool:
    one, other = (pieces.leaf == end for end in ends)
    dip = _dip(pieces, one, other)
    is_tangled = dip == math.inf and min(one.sum(), other.sum()) >= LEAST_ROWS
    return bool(depth > TANGLED_DEPTH if is_tangled else depth + dip > bar)


def _find_arcs(pieces: Positions, ends: Ints, bars: Floats) -> Bools:
    """Which splits only cut a thick curve; none, unless most do. `ends` are the pieces on their sides.

    The lists see only such a curve's thickness, and so allow far too little for the chance gaps along it.
    """
    names, ends = np.unique(ends, return_inverse=True)
    ends, sampled = ends.reshape(-1, 2), np.searchsorted(names, pieces.leaf)
    is_arc, joined = np.zeros(len(ends), bool), np.arange(len(names))

    def are_arcs(splits: Ints) -> Bools:
        piece = joined[sampled]
        dips = [_dip_in_curve(pieces, piece == one, piece == other) for one, other in joined[ends[splits]]]
        return dips < bars[splits]

    if are_arcs(np.arange(0, len(ends), math.ceil(len(ends) / CURVE_TRIALS))).mean() < 0.5:
        return is_arc
    for _ in range(CURVE_ROUNDS):  # As pieces join, short ones become long enough to tell.
        splits = np.flatnonzero(~is_arc)
        if not len(fallen := splits[are_arcs(splits)]):
            break
        is_arc[fallen], joined[ends[fallen, 0]] = True, ends[fallen, 1]
        shorten_paths(joined, 0)
    return is_arc


def _dip_in_curve(positions: Positions, one: Bools, other: Bools) -> float:
    """The surprise at how thin the rows are where two sides meet; infinite unless they lie on one curve."""
    sides = positions.points[one], positions.points[other]
    if min(map(len, sides)) < LEAST_ROWS:
        return math.inf
    middle, count = _contact(*sides), sum(map(len, sides))
    nearest = np.argsort(_squares(positions.points, middle), kind="stable")
    while count >= LEAST_CURVE_ROWS:  # A bent curve is straight only over a short way.
        rows, count = nearest[:count], count // 2
        offsets = positions.points[rows].astype(np.float64) - middle
        some = offsets[:: 1 + len(rows) // AXIS_ROWS]
        if not (_is_long(some) and one[rows].any() and other[rows].any()):
            continue
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(some.T)))
        apart = (offsets[one[rows]].mean(axis=0) - offsets[other[rows]].mean(axis=0)) @ axes
        if np.square(apart[:-1]).sum() <= SIDE_BY_SIDE**2 * variances[:-1].max(initial=0):
            along, weights = offsets @ axes[:, -1] * np.copysign(1, apart[-1]), positions.weights[rows]
            order = np.argsort(along, kind="stable")
            split = int(np.clip(np.count_nonzero(along < 0), 2, len(rows) - 2))
            return _surprise(along[order], np.cumsum(weights[order] / weights.mean()), split, 1)
    return math.inf


def _contact(one: Floats, other: Floats) -> Floats:
    """About where two sets of points come closest."""
    some, others = (side[:: 1 + len(side) // CONTACT_ROWS] for side in (one, other))
    start = some[_squares(some[:, None], others).min(axis=1).argmin()]
    there = other[_squares(other, start).argmin()]
    return (one[_squares(one, there).argmin()] + there) / 2


def _squares(points: Floats, point: Floats) -> Floats:
    return np.square(points - point).sum(axis=-1)


def _is_long(points: Floats) -> bool:
    offsets = points - points.sum(axis=0, dtype=np.float64) / max(len(points), 1)
    *_, across, along = 0.0, *np.linalg.eigvalsh(offsets.T @ offsets)
    return bool(along > LONG**2 * across)


def _dip(positions: Positions, one: Bools, other: Bools, share: float = 1) -> float:
    """The surprise at how thin these sampled rows are where a plane parts them; infinite if none does."""
    sides = [positions.points[side].astype(np.float64) for side in (one, other)]
    if min(map(len, sides)) < LEAST_ROWS:
        return math.inf
    line = sides[1].mean(axis=0) - sides[0].mean(axis=0)
    along = np.concatenate(sides) @ line
    order = np.argsort(along)
    is_other = order >= len(sides[0])
    wrong = np.cumsum(is_other) + len(sides[0]) - np.cumsum(~is_other)
    if wrong.min() > (1 - FLAT_CUT) * min(map(len, sides)):
        return math.inf
    weights = np.append(positions.weights[one], positions.weights[other])[order]
    return _surprise(along[order], np.cumsum(weights / weights.mean()), int(wrong.argmin()) + 1, share)


def _surprise(along: Floats, below: Floats, split: int, share: float) -> float:
    """Minus the log odds that the rows around `split` have this share of the thinner side's density."""

    def stretch(first: int, last: int) -> tuple[float, float, int]:
        return below[last] - below[first], along[last] - along[first] + 1e-300, last - first

    rest = len(along) - split
    middles = stretch(split // 4, 3 * split // 4), stretch(split + rest // 4, split + 3 * rest // 4)
    mass, length, count = min(middles, key=lambda middle: middle[0] / middle[1])
    is_gap = along[split] - along[split - 1] > max(middle[1] for middle in middles)
    surprise, half = GAP_DEPTH * is_gap, 1
    while half <= min(split, rest) // 2:
        inner, span, steps = stretch(split - half, split + half - 1)
        ratio = (inner / span) / (share * mass / length)
        if ratio < 1:  # The likelihood ratio of two rates against one.
            surprise = max(
                surprise,
                (steps + count) * math.log((steps / ratio + count) / (steps + count))
                + steps * math.log(ratio),
            )
        half *= 2
    return surprise
