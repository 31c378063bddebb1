import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.neighbors.lists import distinct, places_among


@given(st.integers(0, 300), st.sampled_from([0, -1]), st.sampled_from([1, 16, 2**40]), st.integers(0, 99))
def test_ids_are_numbered_in_order_however_sparse(count, least, stride, seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(least, 200, (count, 2)) * stride
    unique, places = distinct(ids.T)
    np.testing.assert_array_equal(unique, np.unique(ids))
    np.testing.assert_array_equal(unique[places], ids.T)
    asked = np.arange(250) * stride
    wanted = np.where(np.isin(asked, unique), np.searchsorted(unique, asked), -1)
    np.testing.assert_array_equal(places_among(unique, asked), wanted)
