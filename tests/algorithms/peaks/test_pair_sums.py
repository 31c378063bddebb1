import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from peakscale.algorithms.peaks.pair_sums import (
    gaussian_stripe,
    gaussian_sums,
    nearest_lower,
    tagged,
    tile_order,
    weight_within,
)


@given(
    st.integers(0, 70),
    st.integers(1, 300),
    st.integers(1, 5),
    st.floats(0.01, 3),
    st.booleans(),
    st.integers(0, 99),
)
def test_sums_match_the_full_matrix_in_any_chunks(n_queries, n_sources, width, radius, tuned, seed):
    rng = np.random.default_rng(seed)

    def draw(count):
        points = rng.standard_normal((count, width))
        scales = rng.uniform(0.01, 2, count) if tuned else None
        return tagged(points, (points[:, 0] > 0) * rng.integers(1, 3, count), scales).take(tile_order(points))

    queries, sources, weights = draw(n_queries), draw(n_sources), rng.uniform(1, 9, n_sources)
    d = cdist(queries.points, sources.points)
    if tuned:
        d *= np.sqrt(-np.expm1(-(d**2) / np.outer(queries.scales, sources.scales)))
    others = queries.tags[:, None] != sources.tags
    sums = gaussian_sums(queries, sources, weights, radius)
    np.testing.assert_allclose(
        sums, (others * np.exp(-((d / radius) ** 2))) @ weights, rtol=1e-9, atol=1e-290
    )
    np.testing.assert_allclose(
        weight_within(queries, sources, weights, radius), (others & (d < radius)) @ weights
    )
    lower = np.where(sources.tags < queries.tags[:, None], d, np.inf).min(axis=1)
    np.testing.assert_allclose(nearest_lower(queries, sources), lower, rtol=1e-9, atol=1e-8)
    apart = sources._replace(tags=np.arange(n_sources))
    near = sum(gaussian_stripe(apart, weights, radius, stripe, 3) for stripe in range(3))
    both_ways = gaussian_sums(apart, apart, weights, radius)
    np.testing.assert_allclose(gaussian_sums(apart, apart, weights, radius, near), both_ways, rtol=1e-7)
    some = rng.permutation(n_queries)[:9]
    np.testing.assert_array_equal(gaussian_sums(queries.take(some), sources, weights, radius), sums[some])
