import numpy as np

from peakscale.algorithms.summaries.exemplars import covering


def test_exemplars_start_at_the_centre_and_reach_every_part_but_no_stray():
    part = np.repeat(np.arange(5), [20, 5, 5, 5, 5])
    points = 10 * np.eye(5)[part] + np.random.default_rng(0).normal(size=(40, 5))
    points[1] -= 8
    rows = np.arange(40) + 100
    few = np.append([100, 103], np.full(38, -1))
    chosen = covering(np.stack([rows, few]), rows[::-1], points[::-1])
    assert chosen[0, 0] == 100
    assert sorted(part[chosen[0] - 100]) == [0, 1, 2, 3, 4]
    assert chosen[1].tolist() == [100, 103, -1, -1, -1]
