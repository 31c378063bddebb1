import numpy as np
import pytest

from peakscale.algorithms.auto import patches as patching
from peakscale.algorithms.auto.patches import Patches, mend, nest
from peakscale.algorithms.auto.positions import BLUR, Positions, Witnesses


def chain(places, strengths):
    """Patches of 20 rows each along a line, each linked to the next. The first and last are the densest."""
    count = len(places)
    points = np.repeat(places, 20)[:, None] + np.random.default_rng(0).standard_normal((20 * count, 1))
    sums = points.reshape(count, 20).sum(axis=1, keepdims=True)
    ends, ranks = np.column_stack([np.arange(count - 1), np.arange(1, count)]), np.r_[0, 2:count, 1]
    parents, mass = np.maximum(np.arange(count) - 1, 0), np.full(count, 20.0)
    found = Patches(
        np.arange(count), parents, ranks, ends, np.array(strengths), mass, mass, sums, points.T @ points
    )
    return found, Positions(np.arange(count).repeat(20), points, np.ones(len(points)), 1)


def test_spreading_is_the_sum_of_a_random_walks_steps():
    patches, _ = chain(np.arange(5), [1.0, 2, 3, 4])
    walk, odds = patches.links(np.arange(5), 5) / 20, np.random.default_rng(0).random((5, 3))
    expected = sum(np.linalg.matrix_power(walk, step + 1) @ odds for step in range(patching.STEPS))
    np.testing.assert_allclose(patching._spread(patches, odds), expected, rtol=1e-5)


def test_a_patch_joins_the_cluster_that_it_lies_in_unless_no_link_leads_there():
    places, labels = [0, 0, 0, 6, 6, 6], np.array([0, 0, 0, 0, 1, 1])
    assert mend(chain(places, [3.0, 3, 3, 3, 3])[0], labels).tolist() == [0, 0, 0, 1, 1, 1]
    assert mend(chain(places, [3.0, 3, 3, 1e-9, 3])[0], labels).tolist() == labels.tolist()


def test_a_finer_cluster_is_drawn_back_within_its_parent():
    patches, labels = chain([0, 2, 4, 6, 8, 10], [1.0] * 5)[0], np.array([0, 0, 0, 1, 1, 1])
    assert nest(patches, labels, np.array([0, 1, 1, 1, 2, 2])).tolist() == [0, 1, 1, 2, 2, 2]


def test_clearance_counts_rows_along_the_line_between_means():
    patches, positions = chain([0, 1, 5, 6, 12], [1.0] * 4)
    witnesses, x = Witnesses(positions, np.arange(5), 5), positions.points[:, 0]
    for labels in (np.array([0, 0, 1, 1, 1]), np.array([0, 0, 1, 1, 2])):
        own = labels.repeat(20)
        means, masses = np.bincount(own, x) / np.bincount(own), np.bincount(own)
        squares = np.where(own[:, None] == np.arange(len(means)), np.inf, (x[:, None] - means) ** 2)
        without_self = (means[own] * masses[own] - x) / (masses[own] - 1)
        along = (squares.min(axis=1) - (x - without_self) ** 2) / (
            means[own] - means[squares.argmin(axis=1)]
        ) ** 2
        found = witnesses.clearance(labels, *patches.means(labels, len(means)))
        assert found.midway == pytest.approx(np.bincount(own, 2 * np.exp(-((along / BLUR) ** 2) / 2)))
        assert found.central == pytest.approx(np.bincount(own, np.exp(-(((along - 1) / BLUR) ** 2) / 2)))
        assert found.roundness == np.mean(along > 0)
