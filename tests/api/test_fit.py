import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import blobs, run_cli, write_table
from sklearn.metrics import adjusted_rand_score

import peakscale
from peakscale import InputError
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.stages import scan

POINTS, TRUTH = blobs(900)
IDS = pa.array([None if row % 7 == 0 else 2**60 + row for row in range(900)], pa.int64())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("input") / "rows.parquet", POINTS, key=IDS, label=TRUTH)


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return peakscale.fit(
        table, tmp_path_factory.mktemp("runs") / "run", features="x*", id="key", shard_rows=250
    )


def clusters_of(run):
    return run.read_labels("cluster")["cluster"].to_numpy()


def test_the_run_directory_is_as_documented(run):
    labels = pq.read_table(f"{run.path}/labels")
    levels = [f"level_{level}" for level in run.tree["level"].unique()]
    rating = ["cluster", "is_noise", "strength", "density", "delta", "duplicate_of"]
    assert labels.column_names == ["row", "key", *rating, *levels]
    assert labels["row"].to_pylist() == list(range(900))
    assert labels["key"].combine_chunks() == IDS
    assert labels["cluster"].type == pa.int32()
    found = clusters_of(run)
    assert adjusted_rand_score(TRUTH, found) == 1
    assert (
        run.clusters["size"].tolist()
        == np.bincount(found).tolist()
        == sorted(np.bincount(TRUTH), reverse=True)
    )
    for cluster in run.clusters.itertuples():
        assert cluster.exemplars[0]["row"] == cluster.center_row
        assert [(found[e["row"]], e["key"]) for e in cluster.exemplars] == [
            (cluster.cluster, IDS[e["row"]].as_py()) for e in cluster.exemplars
        ]
    assert (run.summary["format_version"], run.summary["n_rows"], run.summary["n_clusters"]) == (2, 900, 4)
    assert run.labels["key"].compute()[1] == 2**60 + 1


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_labels_ignore_workers_files_and_row_groups(run, tmp_path, workers):
    (tmp_path / "in").mkdir()
    for number, part in enumerate(np.array_split(POINTS, 4 * workers)):
        write_table(tmp_path / "in" / f"part-{number}.parquet", part, row_group_size=13 * workers)
    other = peakscale.fit(tmp_path / "in", tmp_path / "run", shard_rows=250, workers=workers)
    assert other.read_labels() == run.read_labels().drop_columns("key")


@pytest.mark.parametrize("scale", ["none", "standard", "minmax"])
def test_labels_ignore_blocks_and_exact_shards(monkeypatch, scale):
    points = np.round(POINTS, 1) * [1, 3, 0.5]
    whole = peakscale.PeakClustering(scale=scale).fit(points)
    monkeypatch.setattr(scan, "BLOCK_ROWS", 77)
    sharded = peakscale.PeakClustering(scale=scale, shard_rows=57).fit(points)
    for name in ("labels_", "is_noise_", "strength_", "delta_"):
        np.testing.assert_array_equal(getattr(sharded, name), getattr(whole, name))


@pytest.mark.parametrize("method", METHODS)
def test_recut_gives_a_fresh_fit_without_the_input(table, tmp_path, method):
    copy = shutil.copy(table, tmp_path)
    given = {"features": "x*", "id": "key", "shard_rows": 500}
    first = peakscale.fit(copy, tmp_path / "first", method="fcm" if method == "dpc" else "auto", **given)
    (tmp_path / "rows.parquet").unlink()
    again = first.recut(tmp_path / "again", method=method, n_clusters=3)
    shutil.rmtree(tmp_path / "first")
    fresh = peakscale.fit(table, tmp_path / "fresh", method=method, n_clusters=3, **given)
    columns = ["row", "key", "cluster", "is_noise"]
    assert again.read_labels(columns) == fresh.read_labels(columns)
    assert again.summary["n_clusters"] == 3
    assert "neighbours" not in again.summary["seconds"] or method == "dpc"
    np.testing.assert_array_equal(again.predict(POINTS), clusters_of(fresh))


def test_a_new_option_replaces_the_one_that_it_excludes():
    model = peakscale.DPC(n_clusters=2, dc=1.5).fit(POINTS).recut(min_delta=10)
    assert (model.n_clusters_, model.n_clusters, model.dc) == (4, None, 1.5)


def test_recut_refuses_what_the_graph_fixed(run, tmp_path):
    with pytest.raises(InputError, match="metric is built into the stored graph"):
        run.recut(tmp_path / "run", metric="cosine")


def test_predict_matches_columns_by_name_and_flags_far_rows(run, tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "BLOCK_ROWS", 100)
    points = np.concatenate([POINTS, [[500, 0, 0], [np.nan, 0, 0]]])
    shuffled = {
        "x2": points[:, 2],
        "note": [f"n{row}" for row in range(902)],
        "x0": points[:, 0],
        "x1": points[:, 1],
    }
    pq.write_table(pa.table(shuffled), tmp_path / "new.parquet")
    labels = run.predict(
        tmp_path / "new.parquet", tmp_path / "out", keep="note", invalid_rows="skip"
    ).read_labels()
    assert labels[:900].select(["cluster", "is_noise"]) == run.read_labels(["cluster", "is_noise"])
    assert labels["is_noise"][900:].to_pylist() == [True, None]
    assert labels["note"].to_pylist() == shuffled["note"]


def test_unnamed_rows_are_refused_where_the_fit_sorted_its_columns(tmp_path):
    table = pa.table({"width": POINTS[:, 0], "height": POINTS[:, 2]})
    pq.write_table(table, tmp_path / "rows.parquet")
    run = peakscale.fit(tmp_path / "rows.parquet", tmp_path / "run", method="fcm", n_clusters=4)
    np.testing.assert_array_equal(run.predict(table), clusters_of(run))
    for unnamed in (POINTS[:, ::2], table.to_pandas().set_axis([0, 1], axis=1)):
        with pytest.raises(InputError, match='"height", "width"'):
            run.predict(unnamed)
    means = [POINTS[clusters_of(run) == cluster][:, [2, 0]].mean(axis=0) for cluster in range(4)]
    np.testing.assert_allclose(np.stack(run.clusters["center"]), means, atol=0.05)


def test_score_reads_the_truth_from_the_input_while_it_is_unchanged(tmp_path):
    truth = np.where(np.arange(900) % 9 == 0, -1, TRUTH % 3)
    path = write_table(tmp_path / "rows.parquet", POINTS, label=truth)
    (tmp_path / "link.parquet").symlink_to(path)
    run = peakscale.fit(tmp_path / "l*.parquet", tmp_path / "run", features="x*")
    scores = json.loads(run_cli("score", run.path, "--truth", "label", "--json").stdout)
    assert scores["ari"] == pytest.approx(adjusted_rand_score(truth[truth >= 0], TRUTH[truth >= 0]))
    write_table(path, POINTS[::-1], label=truth)
    with pytest.raises(InputError, match="input has changed"):
        run.score("label")


def test_coordinates_are_found_by_name_and_never_swapped(tmp_path):
    path, given = tmp_path / "rows.parquet", {"metric": "haversine"}
    pq.write_table(pa.table({"pickupLng": POINTS[:, 0], "fare": POINTS[:, 1], "Y (lat)": POINTS[:, 2]}), path)
    assert peakscale.fit(path, tmp_path / "run", **given).summary["input"]["features"] == [
        "Y (lat)",
        "pickupLng",
    ]
    with pytest.raises(InputError, match="latitude first"):
        peakscale.fit(path, tmp_path / "other", features=["pickupLng", "Y (lat)"], **given)
    pq.write_table(pa.table({"x": POINTS[:, 0], "y": POINTS[:, 1]}), path)
    with pytest.raises(InputError, match="are the latitude and the longitude"):
        peakscale.fit(path, tmp_path / "other", **given)


def test_a_dominant_column_is_named(tmp_path):
    path = write_table(tmp_path / "rows.parquet", POINTS * [1, 1000, 1])
    assert '"x1" makes up 100% of the distances' in repr(peakscale.fit(path, tmp_path / "raw", scale="none"))
    assert peakscale.fit(path, tmp_path / "scaled", scale="standard").summary["dominant_feature"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clusters": 3}, 'Did you mean "n_clusters"'),
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": 901}, "more than the input's rows"),
        ({"n_clusters": 10**6}, "at most 100,000"),
        ({"n_neighbors": 10**4}, "at most 256"),
        ({"m": 2.0}, "not of auto"),
        ({"metric": "haversine"}, "two features"),
        ({"metric": "cosine", "scale": "standard"}, "distort"),
        ({"method": "kmeans"}, "must be one of"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "own workers"),
        ({"memory_limit": "lots"}, "such as 1.5GB"),
    ],
)
def test_impossible_settings_are_refused_and_leave_nothing(table, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        peakscale.fit(table, tmp_path / "run", features="x*", **options)
    assert not (tmp_path / "run").exists()


def test_fashion_mnist_and_geonames(shared_data, tmp_path):
    images = peakscale.fit(
        shared_data / "real/fashion_mnist.parquet", tmp_path / "a", features="x", n_clusters=10
    )
    assert images.score("label")["ari"] >= 0.45
    assert images.summary["recall"] >= 0.95
    towns = peakscale.fit(
        shared_data / "real/geonames.parquet",
        tmp_path / "b",
        metric="haversine",
    )
    assert towns.summary["n_rows"] == 234_908
    assert towns.summary["n_clusters"] > 1
