from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.geometry.fold import fold


@given(st.integers(0, 200), st.integers(1, 4), st.integers(1, 3), st.sampled_from([np.float32, np.float64]))
def test_groups_match_a_dictionary(n_rows, width, copies, dtype):
    points = np.random.default_rng(n_rows).integers(3, size=(n_rows, width)).astype(dtype)
    seen, numbers, expected = Counter(), {}, []
    for row in map(tuple, points):
        seen[row] += 1
        expected.append(numbers.setdefault((row, min(seen[row], copies)), len(numbers)))
    firsts, groups = fold(points, copies)
    assert groups.tolist() == expected
    assert firsts.tolist() == [expected.index(group) for group in range(len(numbers))]
