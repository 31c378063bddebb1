"""Which splits of the tree stand: those that leave the clusters that last longest as the bar on depth falls.

A cluster appears at the depth of the split that frees it, and ends at the depth of its own deepest split.
"""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.auto.merging import Merges
from peakscale.algorithms.kernel import inner_kernel, kernel

WHOLE_DEPTH = 2.0  # Nothing frees the whole data, so it is taken to appear at this depth.
SOFTNESS = 0.7  # How far below a depth of 0 a split still counts for something.
SURE_CHANCES = 2.0


def standing_splits(merges: Merges, sizes: Floats) -> Ints:
    """A mask over the merges, whose ends span leaves of these sizes."""
    depth = merges.depth
    order = np.argsort(depth, kind="stable")
    lasting = np.zeros(len(depth), bool)
    lasting[order] = lasting_splits(merges.ends.take(order, axis=0), _heights(depth[order]), sizes)
    # Gaps deepen without end as rows are added. They must not outweigh a split that chance cannot explain.
    return lasting | (depth > WHOLE_DEPTH / 2 + SURE_CHANCES * merges.chance)


def _heights(depth: Floats) -> Floats:
    """Depths on the scale of lifetimes, where great ones differ little, and those far below 0 not at all."""
    return np.log1p(np.logaddexp(0, depth / SOFTNESS))


def lasting_splits(ends: Ints, heights: Floats, sizes: Floats) -> Ints:
    """The splits, lowest first, that give the greatest sum of size times lifetime."""
    n_leaves = len(sizes)
    stands = np.zeros(len(ends), np.uint8)
    if len(ends):
        _weigh_lifetimes(
            ends,
            np.concatenate([np.zeros(n_leaves), heights, _heights(np.array([WHOLE_DEPTH]))]),
            np.append(sizes / sizes.sum(), np.zeros(len(ends))),
            np.arange(n_leaves + len(ends)),
            np.arange(n_leaves + len(ends)),
            np.zeros(n_leaves + len(ends)),
            stands,
        )
    return stands > 0


@inner_kernel
def _top(above: Ints, piece: int) -> int:
    while above[piece] != piece:
        above[piece] = above[above[piece]]
        piece = above[piece]
    return piece


@kernel
def _weigh_lifetimes(
    ends: Ints, heights: Floats, shares: Floats, above: Ints, parent: Ints, worth_split: Floats, stands: Ints
) -> None:
    """Pieces are the leaves, and then what each merge makes. The last height is where the whole appears."""
    n_leaves, whole = len(ends) + 1, heights[-1]
    for merge in range(len(ends)):
        made = n_leaves + merge
        for side in range(2):
            piece = _top(above, ends[merge, side])
            # To be freed from a few outlying rows says little.
            appears = heights[made] - shares[piece] * max(heights[made] - whole, 0.0)
            worth_whole = shares[piece] * (appears - heights[piece])
            if worth_split[piece] > worth_whole and piece >= n_leaves:
                stands[piece - n_leaves] = 1
            worth_split[made] += max(worth_whole, worth_split[piece])
            shares[made] += shares[piece]
            above[piece] = parent[piece] = made
    stands[-1] = worth_split[-1] > whole - heights[-2]
    for merge in range(len(ends) - 2, -1, -1):
        stands[merge] &= stands[parent[n_leaves + merge] - n_leaves]
