import numpy as np
import pytest

from peakscale.algorithms.neighbors import blocks, descent
from peakscale.algorithms.neighbors.block_kernels import Replies
from peakscale.algorithms.neighbors.request import NO_RANK, as_targets

K = 8


def lists_among(table, known):
    table = np.where(known | known.T, table, np.inf)
    found = np.argsort(table, axis=1)[:, :K].astype(np.int32)
    distances = np.take_along_axis(table, found, axis=1)
    return np.where(distances < np.inf, found, -1), distances


@pytest.mark.parametrize("known_share", [0.01, 0.3])
def test_lists_gain_their_neighbours_neighbours_and_stay_in_order(known_share):
    rng = np.random.default_rng(0)
    # Whole numbers have exact distances, and wide ones seldom tie.
    points = 60 * rng.normal(size=(40, 20)).repeat(12, axis=0) + 20 * rng.normal(size=(480, 20))
    points = np.rint(points).astype(np.float32)
    table = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(table, np.inf)
    before, bounds = lists_among(table, rng.random(table.shape) < known_share)
    lists, targets = np.full((len(points), 16), 0x7F800000 << 32 | NO_RANK), as_targets(points)
    lists[:, :K] = bounds.view(np.int32).astype(np.int64) << 32 | before.astype(np.int64) & NO_RANK
    descent.follow(targets, before, points, lists, K, Replies(lists, targets.ranks), np.arange(len(points)))
    found, distances = blocks.read_lists(lists, K, targets)

    listed = found >= 0
    np.testing.assert_array_equal(distances[listed], np.take_along_axis(table, found, axis=1)[listed])
    np.testing.assert_array_equal(distances, np.sort(distances))
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)
    assert (distances <= bounds).all()
    assert (distances < bounds).mean() > 0.3
    # The first row reads the list of its nearest before any other row has had a turn.
    offered = before[before[0, 0]]
    assert all(other in found[0] for other in offered if other >= 0 and table[0, other] < distances[0, -1])
