import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, dataset

from peakscale.pipeline.stages import delta as delta_stage


def parents_by_row(points, density, exact=True, **settings):
    data = dataset(points, **settings)
    rows = data.points.rows
    found = data.parents(data.graph(), data.job.map(np.take, density, rows), exact)
    order = np.argsort(rows.gather())
    return np.append(rows.gather(), -1)[found.parent.gather()][order], data.points.space.to_metric(
        found.delta.gather()[order]
    )


@given(st.sampled_from([2, 20]), st.sampled_from([3, 300]), st.sampled_from([1, 3, 16]), st.integers(0, 99))
def test_parents_match_a_dense_table_even_among_ties(width, n_rows, n_shards, seed):
    rng = np.random.default_rng(seed)
    points = rng.permutation(np.unique(rng.integers(0, 2 + 60 // width, (n_rows, width)), axis=0)).astype(
        float
    )
    density, rows = rng.integers(0, 4, len(points)).astype(float), np.arange(len(points))
    parent, delta = parents_by_row(points, density, shard_rows=-(-len(points) // n_shards))
    table = np.linalg.norm(points[:, None] - points, axis=2)
    top, farthest = density.argmax(), table[density.argmax()].max()
    table[(density < density[:, None]) | ((density == density[:, None]) & (rows >= rows[:, None]))] = np.inf
    np.testing.assert_array_equal(parent, np.where(rows == top, -1, table.argmin(axis=1)))
    np.testing.assert_allclose(delta, np.where(rows == top, farthest, table.min(axis=1)), rtol=1e-6)


@pytest.mark.parametrize("exact", [True, False])
def test_every_node_but_one_has_a_denser_parent_in_a_large_job(exact):
    points, _ = blobs(16_000, 20, n_clusters=8)
    density = np.random.default_rng(0).random(len(points))
    parent, delta = parents_by_row(points, density, exact, shard_rows=2000)
    assert np.flatnonzero(parent < 0).tolist() == [density.argmax()]
    assert (density[parent] > density)[parent >= 0].all()
    peaks = np.argsort(-density)[1:100]
    true = [np.linalg.norm(points[density > density[p]] - points[p], axis=1).min() for p in peaks]
    assert np.isclose(delta[peaks], true, rtol=1e-5).mean() >= (1 if exact else 0.9)


def test_a_large_job_searches_exactly_only_for_its_likely_centres(monkeypatch):
    asked, search = {True: set(), False: set()}, delta_stage._search

    def recording(index, points, ranks, queries, exact):
        asked[exact].update(queries.row.tolist())
        return search(index, points, ranks, queries, exact)

    monkeypatch.setattr(delta_stage, "_search", recording)
    points, _ = blobs(34_000, 20, n_clusters=8)
    density = np.random.default_rng(0).random(len(points))
    parent, delta = parents_by_row(points, density, shard_rows=8500)
    assert (density[parent] > density)[parent >= 0].all()
    assert 0 < len(asked[True]) <= delta_stage.EXACT_QUERIES < len(asked[False])
    peaks = np.argsort(-density)[1:100]
    true = [np.linalg.norm(points[density > density[p]] - points[p], axis=1).min() for p in peaks]
    assert np.isclose(delta[peaks], true, rtol=1e-5).mean() > 0.97
