import numpy as np

from peakscale.algorithms.auto.assignment import reassign


def test_a_node_joins_the_nearest_leaf_of_the_cluster_that_it_is_linked_to_most():
    rng = np.random.default_rng(0)
    lists, distances = (
        rng.integers(60, size=(50, 6), dtype=np.int32),
        np.sort(rng.random((50, 6), np.float32)),
    )
    lists[::7, 4:], distances[::7, 4:] = -1, np.inf
    affinities = np.zeros((50, 6))
    affinities[lists >= 0] = np.exp(-((distances / distances[:, -1:].clip(max=1e30)) ** 2))[lists >= 0]
    leaves, cluster_of = rng.integers(9, size=60, dtype=np.int32), np.arange(9, dtype=np.int32) % 3
    uphill = np.where(np.arange(50) % 5, 1, -1)
    voted = reassign(lists, distances, uphill, leaves, cluster_of, 6)
    for node, listed in enumerate(leaves[lists]):
        votes = np.bincount(cluster_of[listed], affinities[node], 3)
        stays = uphill[node] < 0 or votes.max() == votes[cluster_of[leaves[node]]]
        winners = listed[votes[cluster_of[listed]] == votes.max()]
        assert voted[node] == (leaves[node] if stays else winners[0])
