import numpy as np
import pytest

from peakscale.algorithms.neighbors import recall
from peakscale.algorithms.records import concatenated


@pytest.mark.parametrize("offset", [0, 3000])
@pytest.mark.parametrize("missed", [0, 1, 5])
def test_recall_is_the_share_of_true_neighbours_listed(missed, offset, monkeypatch):
    monkeypatch.setattr(recall, "TILE_VALUES", 1000)
    points = (np.random.default_rng(0).standard_normal((400, 20)) + offset).astype(np.float32)
    points[-1, 0] = 1e13
    true = np.sort(np.linalg.norm(points[:30, None].astype(float) - points, axis=2), axis=1)
    listed = true[:, 1 + missed : 6 + missed].astype(np.float32)
    found = [recall.scan_all(shard, points[:30], listed[:, -1], 6) for shard in np.split(points, [90, 90])]
    assert recall.share_found(listed, concatenated(found)) == pytest.approx(1 - missed / 5)
