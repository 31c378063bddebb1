import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peakscale
from peakscale.pipeline.results import overview


def fitted(folder, values, name="run", **options):
    pq.write_table(pa.table({f"x{i}": column for i, column in enumerate(values.T)}), folder / "in.parquet")
    return peakscale.fit(folder / "in.parquet", folder / name, threads=1, **options)


@pytest.fixture
def small_samples(monkeypatch):
    for name in ("LAID_OUT_NODES", "FLAT_NODES", "DECISION_SAMPLE_NODES"):
        monkeypatch.setattr(overview, name, 100)
    monkeypatch.setattr(overview, "OUTSTANDING_NODES", 20)


@pytest.fixture
def uneven():
    values = np.random.default_rng(0).normal(size=(3000, 4))
    values[1500:, 0] += 30
    values[:30] = values[:30] / 10 + [0, 0, 60, 0]
    return values


def test_a_small_cluster_shows_with_its_labels_at_every_level(tmp_path, small_samples, uneven):
    run = fitted(tmp_path, uneven * 1000, n_clusters=3, scale="standard")
    found = run._model.overview
    assert len(found["map_row"]) < 300
    assert set(found["map_row"][found["map_cluster"] == 2]) == set(range(30))
    assert (run.read_labels()["cluster"].to_numpy()[found["map_row"]] == found["map_cluster"]).all()
    for number, level in enumerate(run._model.clustering.levels[found["map_finest"]].T):
        assert (run.read_labels()[f"level_{number}"].to_numpy()[found["map_row"]] == level).all()


def test_the_decision_graph_has_the_top_gammas_and_the_centres(tmp_path, small_samples, uneven):
    run = fitted(tmp_path, uneven, method="dpc", n_clusters=3, shard_rows=700)
    found, labels = run._model.overview, run.read_labels()
    density, delta = labels["density"].to_numpy(), labels["delta"].to_numpy()
    assert set(np.argsort(-density * delta)[:20]) <= set(found["decision_row"])
    assert set(found["decision_row"][found["decision_is_center"]]) == set(run.clusters["center_row"])
    np.testing.assert_array_equal(found["decision_delta"], delta[found["decision_row"]])
    assert len(found["decision_row"]) <= 100 + 2 * 20 + 3


def test_shards_do_not_change_the_map_and_a_recut_keeps_it(tmp_path, small_samples, uneven):
    whole = fitted(tmp_path, uneven, n_clusters=3)
    sharded = fitted(tmp_path, uneven, "sharded", n_clusters=3, shard_rows=700)
    recut = fitted(tmp_path, uneven, "two", n_clusters=2).recut(tmp_path / "three", n_clusters=3, threads=1)
    for other in (sharded, recut):
        for name in ("map_row", "map_position"):
            np.testing.assert_array_equal(other._model.overview[name], whole._model.overview[name])
    two = peakscale.open_run(tmp_path / "two")._model.overview
    np.testing.assert_array_equal(two["map_position"][:70], whole._model.overview["map_position"][:70])


def test_of_very_many_features_those_that_vary_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(overview, "WIDEST", 5)
    values = np.random.default_rng(0).normal(size=(400, 12))
    values[:150, 9] += 50
    found = fitted(tmp_path, values, method="fcm", n_clusters=2, scale="none")._model.overview
    positions, clusters = found["map_position"], found["map_cluster"]
    gaps = np.linalg.norm(positions[:, None] - positions, axis=2) + np.diag(np.full(len(positions), np.inf))
    assert (clusters[gaps.argmin(axis=1)] == clusters).mean() > 0.95


def test_two_features_are_drawn_where_they_are(tmp_path):
    places = np.random.default_rng(0).uniform([40, -5], [50, 10], (200, 2))
    for metric, expected in {"euclidean": places, "haversine": places[:, ::-1]}.items():
        found = fitted(tmp_path, places, metric, metric=metric)._model.overview
        assert len(found["map_row"]) == 200
        np.testing.assert_allclose(found["map_position"], expected[found["map_row"]], atol=1e-7)
