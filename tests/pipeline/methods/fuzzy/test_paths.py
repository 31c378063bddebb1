import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import dataset
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from peakscale.algorithms.fuzzy.paths import all_pairs, edges_of_matrix, nearest_sources
from peakscale.pipeline.methods.fuzzy.paths import PathSearch, mentions_in

K = 6


def regions_by_row(points, source_rows, rate, shard_rows):
    """Each row's span and source, and the spans between regions. `rate` is in the input's units."""
    data = dataset(points, shard_rows=shard_rows)
    nodes = np.argsort(data.points.rows.gather())
    search = PathSearch(
        data, data.graph(K), K, mentions_in(data, data.graph(K), K), rate * data.points.space.unit
    )
    state = search.regions(nodes[source_rows], data.points.coordinates.gather()[nodes[source_rows]])
    sizes = data.points.rows.sizes()
    spans, sources = (
        np.concatenate([part[:own] for part, own in zip(column.collect(), sizes, strict=True)])
        for column in state
    )
    return spans[nodes], sources[nodes], search.between_regions(state, len(source_rows))


def scipy_spans(points, source_rows, rate):
    d = cdist(points, points)
    listed = d <= np.sort(d, axis=1)[:, K : K + 1]
    return np.log1p(dijkstra(np.where(listed, np.expm1(rate * d), 0), directed=False, indices=source_rows))


@given(
    st.integers(0, 1000), st.integers(1, 20), st.sampled_from([0.01, 30, 300]), st.sampled_from([None, 40])
)
def test_shortest_paths_match_scipy(seed, n_sources, rate, shard_rows):
    points, source_rows = np.random.default_rng(seed).random((300, 3)), np.arange(n_sources)
    spans, sources, between = regions_by_row(points, source_rows, rate, shard_rows)
    expected = scipy_spans(points, source_rows, rate)
    np.testing.assert_allclose(spans, expected.min(axis=0), rtol=1e-6)
    np.testing.assert_allclose(spans, expected[sources, np.arange(300)], rtol=1e-6)
    # The contracted graph's paths are real ones, and each source's nearest other is exact.
    contracted, true = all_pairs(edges_of_matrix(between)), expected[:, source_rows]
    assert (contracted >= true * (1 - 1e-6)).all()
    np.testing.assert_allclose(np.sort(contracted)[:, :2], np.sort(true)[:, :2], rtol=1e-6)


@pytest.mark.parametrize("shard_rows", [None, 25])
def test_with_every_row_a_source_all_pairs_match_scipy(shard_rows):
    points, rows = np.random.default_rng(0).random((150, 2)), np.arange(150)
    spans = all_pairs(edges_of_matrix(regions_by_row(points, rows, 40, shard_rows)[2]))
    np.testing.assert_allclose(spans, scipy_spans(points, rows, 40), rtol=1e-6)


@pytest.mark.parametrize("rate", [1, 1e4])
@pytest.mark.parametrize("on_grid", [False, True])
def test_ties_and_islands_ignore_the_sharding(rate, on_grid):
    rng = np.random.default_rng(1)
    points = np.unique(rng.integers(40, size=(900, 2)), axis=0) / 40 if on_grid else rng.random((700, 2))
    points = np.concatenate([points, 3 + rng.random((60, 2))])
    one, many = (regions_by_row(points, np.arange(0, 600, 40), rate, size) for size in (None, 35))
    assert np.isfinite(one[0]).all()
    for expected, found in zip(one, many, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_huge_edge_neither_overflows_nor_hides_the_nearest_source():
    spans = np.full((4, 4), np.inf)
    spans[0, 2], spans[1, 2], spans[2, 3] = 2, 1, 1e6
    found, sources = nearest_sources(edges_of_matrix(spans), np.array([0, 1]))
    assert found.tolist() == [0, 0, 1, 1e6] and sources.tolist() == [0, 1, 1, 1]
