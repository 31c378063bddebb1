import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from sklearn import metrics

from peakscale.algorithms.summaries.scores import agreement


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(2, 9))
def test_scores_match_scikit_learn(seed, n_classes, n_clusters):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=300)
    found = np.where(rng.random(300) < 0.6, truth % n_clusters, rng.integers(n_clusters, size=300))
    table = metrics.cluster.contingency_matrix(truth, found)
    pairs = metrics.pair_confusion_matrix(truth, found)
    f_scores = 2 * table / (table.sum(axis=1, keepdims=True) + table.sum(axis=0))
    assert agreement(*np.nonzero(table), table[table > 0]) == pytest.approx(
        {
            "ari": metrics.adjusted_rand_score(truth, found),
            "ami": metrics.adjusted_mutual_info_score(truth, found),
            "accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / 300,
            "fmi": metrics.fowlkes_mallows_score(truth, found),
            "rand": metrics.rand_score(truth, found),
            "jaccard": pairs[1, 1] / (pairs.sum() - pairs[0, 0]),
            "f_measure": f_scores.max(axis=1) @ table.sum(axis=1) / 300,
        },
        abs=1e-9,
    )
