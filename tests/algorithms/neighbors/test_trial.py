import numpy as np
import pytest

from peakscale.algorithms.neighbors.trial import choose_engine


@pytest.mark.parametrize(
    ("n_rows", "width", "rank", "engine"),
    [
        (1_000_000, 16, 3, "kdtree"),
        (1_000_000, 16, 10, "cells"),
        (1_000_000, 32, 2, "kdtree"),
        (1_000_000, 8, 8, "cells"),
        (50_000, 8, 8, "kdtree"),
    ],
)
def test_the_tree_serves_rows_that_fill_few_dimensions(n_rows, width, rank, engine):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.standard_normal((width, rank)))[0].T
    assert choose_engine(n_rows, width, lambda count: rng.standard_normal((count, rank)) @ axes) == engine


@pytest.mark.parametrize(
    ("n_rows", "width", "engine"),
    [(100_000_000, 6, "kdtree"), (10_000, 16, "kdtree"), (50, 17, "cells"), (1_000_000, 128, "cells")],
)
def test_a_plain_case_draws_no_sample(n_rows, width, engine):
    assert choose_engine(n_rows, width, None) == engine


def test_a_few_distinct_rows_get_the_tree():
    assert choose_engine(1_000_000, 12, lambda count: np.eye(12)) == "kdtree"
