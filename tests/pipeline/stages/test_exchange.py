import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, dataset

from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.exchange import exchange, follow, lookup, subscribe, take
from peakscale.pipeline.stages.shard import unfold

NODES = 60
cuts = st.lists(st.integers(0, NODES), max_size=6).map(lambda inner: np.array([0, *sorted(inner), NODES]))


def split(values, starts):
    return Column(np.split(values, starts[1:-1]))


@given(cuts, st.integers(0, 99))
def test_values_cross_any_borders(starts, seed):
    rng, job = np.random.default_rng(seed), Job()
    values, wanted = rng.random((NODES, 2)), rng.integers(-1, NODES, (NODES, 3))
    found = lookup(job, starts, split(values, starts), split(wanted, starts)).gather()
    np.testing.assert_array_equal(found, values[wanted] * (wanted >= 0)[..., None])
    chosen = rng.integers(NODES, size=9)
    np.testing.assert_array_equal(take(job, starts, [split(values, starts)], chosen)[0], values[chosen])
    own = np.split(np.arange(NODES), starts[1:-1])
    by_shard = [np.setdiff1d(rng.integers(NODES, size=8) if len(own) > 1 else ids, ids) for ids in own]
    around = exchange(job, subscribe(job, starts, Column(by_shard)), split(values, starts))
    for seen, ids, ghosts in zip(job.map(np.copy, around).collect(), own, by_shard, strict=True):
        np.testing.assert_array_equal(seen, values[np.concatenate([ids, ghosts])])


@given(cuts, st.integers(0, 99))
def test_follow_finds_each_root(starts, seed):
    rng = np.random.default_rng(seed)
    order, parents = rng.permutation(NODES), np.full(NODES, -1)
    for place in range(1, NODES):
        parents[order[place]] = order[max(0, place - rng.integers(1, 3))] if rng.random() < 0.95 else -1
    roots = np.arange(NODES)
    for _ in range(NODES):
        roots = np.where(parents[roots] < 0, roots, parents[roots])
    np.testing.assert_array_equal(follow(Job(), starts, split(parents, starts)).gather(), roots)


@pytest.mark.parametrize("shard_rows", [None, 40])
def test_equal_rows_fold_and_unfold(shard_rows):
    values = np.round(blobs()[0])
    data = dataset(values, shard_rows=shard_rows)
    points = data.points
    unique, firsts, counts = np.unique(values, axis=0, return_index=True, return_counts=True)
    assert sorted(zip(points.rows.gather(), points.counts.gather(), strict=True)) == sorted(
        zip(firsts, counts, strict=True)
    )
    assert points.n_nodes == len(unique) < len(values)
    back = unfold(data.job, points.origin, {"point": points.coordinates})["point"].gather()
    np.testing.assert_array_equal(points.space.restore(back), values)


def test_the_sample_ignores_the_sharding_and_keeps_the_mass():
    values = np.concatenate([blobs(3000)[0], np.zeros((3000, 3))])
    whole, sharded = dataset(values).sample(400), dataset(values, shard_rows=200).sample(400)
    np.testing.assert_array_equal(whole.rows, sharded.rows)
    assert whole.weights.max() == 3000
    assert whole.weights.sum() == pytest.approx(6000, rel=0.1)
