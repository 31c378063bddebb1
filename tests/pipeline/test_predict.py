import numpy as np
import pyarrow.parquet as pq
import pytest
from samples import blobs, write_table
from sklearn.metrics import roc_auc_score

import peakscale
from peakscale import FuzzyCMeans, PeakClustering

POINTS, FRESH = blobs(2000)[0], blobs(2000, seed=1)[0]


@pytest.mark.parametrize("model", [PeakClustering(), FuzzyCMeans(n_clusters=4)], ids=["auto", "fcm"])
def test_novelty_is_a_rank_among_the_fitted_rows(model):
    novelty = model.fit(POINTS).predict_columns(FRESH)["novelty"]
    np.testing.assert_allclose(np.quantile(novelty, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.05)
    far, farther = model.predict_columns(POINTS[0] + np.array([[100], [1000]]))["novelty"]
    assert 0.995 < far < farther <= 1


def test_novelty_owes_nothing_to_shards_and_a_copy_has_none():
    rows = np.concatenate([POINTS[:10], FRESH])
    one, many = (
        PeakClustering(shard_rows=size).fit(POINTS).predict_columns(rows)["novelty"] for size in (None, 150)
    )
    np.testing.assert_allclose(one, many, atol=1e-4)
    assert not one[:10].any()


def test_beside_a_single_point_all_else_is_novel():
    model = PeakClustering().fit(np.ones((5, 2)))
    assert model.predict_columns(np.array([[1.0, 1], [2, 2]]))["novelty"].tolist() == [0, 1]


def test_files_keep_the_fits_id_and_are_counted_by_cluster(tmp_path):
    fitted = write_table(tmp_path / "old.parquet", POINTS, key=np.arange(2000))
    run = peakscale.fit(fitted, tmp_path / "run", id="key")
    new = run.predict(write_table(tmp_path / "new.parquet", FRESH[:50], key=-np.arange(50)), tmp_path / "a")
    labels = new.read_labels()
    assert labels["key"].to_pylist() == list(range(0, -50, -1))
    assert labels["novelty"].to_pylist() == run.estimator.predict_columns(FRESH[:50])["novelty"].tolist()
    counts = np.bincount(labels["cluster"], minlength=len(run.clusters))
    assert [(row["rows"], row["share"], row["fit_share"]) for row in new.summary["clusters"]] == list(
        zip(counts, counts / 50, run.clusters["size"] / 2000, strict=True)
    )
    nameless = run.predict(write_table(tmp_path / "bare.parquet", FRESH[:50]), tmp_path / "b")
    assert "key" not in nameless.read_labels().column_names


def test_intents_that_the_fit_never_saw_are_flagged(shared_data):
    table = pq.read_table(shared_data / "real/banking77.parquet")
    x, intent = table["x"].combine_chunks().flatten().to_numpy().reshape(-1, 384), table["label"].to_numpy()
    results = []
    for rng in map(np.random.default_rng, range(5)):
        held_out = np.isin(intent, rng.choice(77, 8, replace=False))
        is_new = held_out | (rng.random(len(x)) < 0.2)
        found = PeakClustering(metric="cosine").fit(x[~is_new]).predict_columns(x[is_new])
        unseen, flagged = held_out[is_new], found["is_noise"]
        results.append(
            (roc_auc_score(unseen, found["novelty"]), flagged[unseen].mean(), flagged[~unseen].mean())
        )
    auc, caught, mistaken = np.mean(results, axis=0)
    assert auc > 0.895 and caught >= 0.5 and mistaken <= 0.05
