"""Doubtful splits, tried again on the line between their sides' means, where a whole cross-section counts."""

import math

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.auto.positions import Positions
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


def without_slices(parent: Ints, children: Ints, depth: Floats, stands: Bools, positions: Positions) -> Bools:
    """The splits that stand, less those of any long stretch between gaps in which not one is real."""
    piece, stretch = (
        _pieces(parent, children[stands]),
        _pieces(parent, children[stands & (depth >= GAP_DEPTH)]),
    )
    doubtful, sampled, stands = (
        np.flatnonzero(stands & (depth < GAP_DEPTH)),
        piece[positions.leaf],
        stands.copy(),
    )
    for top in np.unique(stretch[children[doubtful]])[:MOST_STRETCHES]:
        if not _is_long(positions.points[stretch[positions.leaf] == top]):
            continue
        splits = doubtful[stretch[children[doubtful]] == top]
        sides = (
            (sampled == children[split], sampled == piece[parent[children[split]]], split) for split in splits
        )
        bar = REAL_SPLIT + 1.5 * math.log(len(splits))
        stands[splits] = any(depth[split] + _dip(positions, one, other) > bar for one, other, split in sides)
    return stands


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
