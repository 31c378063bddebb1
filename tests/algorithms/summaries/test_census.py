import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.records import concatenated
from peakscale.algorithms.summaries.census import EXEMPLARS, count_shard, merge_counts


@given(st.integers(0, 1000), st.integers(1, 6))
def test_any_split_gives_the_plain_counts(seed, n_shards):
    rng = np.random.default_rng(seed)
    clusters, scores, counts = (
        rng.integers(5, size=40),
        rng.integers(4, size=40) * 1.0,
        rng.integers(1, 4, 40),
    )
    noise, weights, rows, homes = (
        rng.random(40) < 0.2,
        rng.random(40),
        rng.permutation(40),
        rng.integers(n_shards, size=40),
    )
    columns = (clusters, noise, scores, counts, weights, rows)
    tables = [count_shard(*(column[homes == shard] for column in columns), 6) for shard in range(n_shards)]
    census = merge_counts(concatenated(tables), 6)
    for cluster in range(6):
        own = clusters == cluster
        best = rows[own][np.lexsort((rows[own], -scores[own]))][:EXEMPLARS].tolist()
        assert census["exemplars"][cluster].tolist() == best + [-1] * (EXEMPLARS - len(best))
        assert census["rows"][cluster] == counts[own].sum()
        assert census["noise"][cluster] == counts[own & noise].sum()
        assert census["weight"][cluster] == pytest.approx(weights[own].sum())
