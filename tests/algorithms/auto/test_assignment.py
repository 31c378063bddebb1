import numpy as np

from peakscale.algorithms.auto.assignment import moved_rows, reassign


def test_a_node_joins_the_nearest_leaf_of_the_cluster_that_it_is_linked_to_most():
    rng = np.random.default_rng(0)
    lists, affinities = rng.integers(60, size=(50, 6), dtype=np.int32), rng.random((50, 6), np.float32)
    lists[::7, 4:], affinities[::7, 4:] = -1, 0
    leaves, cluster_of = rng.integers(9, size=60, dtype=np.int32), np.arange(9, dtype=np.int32) % 3
    uphill, counts = np.where(np.arange(50) % 5, 1, -1), rng.integers(1, 9, 50)
    voted = reassign(lists, affinities, uphill, leaves, cluster_of)
    for node, listed in enumerate(leaves[lists]):
        winner = np.bincount(cluster_of[listed], affinities[node]).argmax()
        stays = uphill[node] < 0 or winner == cluster_of[leaves[node]]
        assert voted[node] == (leaves[node] if stays else listed[cluster_of[listed] == winner][0])

    moved = moved_rows(leaves[:50], voted, counts)
    gains = np.bincount(voted, counts, 9) - np.bincount(leaves[:50], counts, 9)
    np.testing.assert_array_equal(np.bincount(moved.leaf, moved.rows, 9), gains)
