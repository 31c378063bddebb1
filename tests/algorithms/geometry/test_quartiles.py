import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.geometry.quartiles import BINS_PER_UNIT, count_bins, quartiles
from peakscale.algorithms.records import concatenated


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([0.1, 30]))
def test_any_split_gives_the_plain_quartiles(seed, n_shards, spread):
    rng = np.random.default_rng(seed)
    clusters, logs, homes = np.arange(200) % 3, rng.normal(-2, spread, 200), rng.integers(n_shards, size=200)
    bins = [count_bins(clusters[homes == shard], logs[homes == shard], 3) for shard in range(n_shards)]
    found = np.array(quartiles(concatenated(bins), 3))
    for cluster in range(3):
        own = np.sort(logs[clusters == cluster])
        expected = [len(own), *own[np.arange(1, 4) * len(own) // 4]]
        np.testing.assert_allclose(found[:, cluster], expected, atol=0.5 / BINS_PER_UNIT)
