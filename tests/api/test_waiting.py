"""Updates of a large run by a few rows. The bar for a large run is lowered."""

import numpy as np
import pytest
from samples import assert_same_clusters, write_table
from sklearn.neighbors import NearestNeighbors

import peakscale
from peakscale import updating
from peakscale.algorithms.auto.assignment import voted_places
from peakscale.pipeline import waiting

SIZES = [1500, 1490, 1000, 700]


def draw(sizes, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return 14 * np.eye(6)[kinds] + rng.standard_normal((len(kinds), 6)), kinds


OLD, KINDS = draw(SIZES, 0)
# They make the second cluster the largest.
NEW, NEW_KINDS = draw([5, 30, 10, 5], 1)


@pytest.fixture(autouse=True)
def every_run_is_large(monkeypatch):
    monkeypatch.setattr(waiting, "MEDIUM_ROWS", 0)


def column(run, name="cluster"):
    return run.read_labels(name)[name].to_numpy()


def write(path, points, kinds, **others):
    return write_table(path, points, kind=kinds, **others)


@pytest.fixture(scope="module", params=[None, 1000])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("waiting")
    old = write(folder / "old.parquet", OLD, KINDS)
    fitted = peakscale.fit(old, folder / "run", features="x*", keep="kind", shard_rows=request.param)
    fitted.rename({1: "Mine"})
    return fitted


def assert_tables_match_labels(run, weights=None):
    labels = run.read_labels().to_pandas().assign(weight=1 if weights is None else weights)
    for level, rows in run.tree.groupby("level"):
        sizes = labels.groupby(f"level_{level}")["weight"].sum()
        np.testing.assert_allclose(rows["size"], sizes[rows["cluster"]])
        assert rows["size"].is_monotonic_decreasing and len(rows) == len(sizes)
    clusters = run.clusters
    np.testing.assert_allclose(
        clusters["size"], labels.groupby("cluster")["weight"].sum()[clusters["cluster"]]
    )
    assert (
        clusters["noise"].tolist()
        == labels.groupby("cluster")["is_noise"].sum()[clusters["cluster"]].tolist()
    )
    for cluster in clusters.itertuples():
        shown = [cluster.center_row, *(exemplar["row"] for exemplar in cluster.exemplars)]
        assert set(labels["cluster"][shown]) == {cluster.cluster}
        assert [exemplar["kind"] for exemplar in cluster.exemplars] == labels["kind"][shown[1:]].tolist()
    assert labels["row"].tolist() == list(range(run.summary["n_rows"]))
    estimator = run.estimator  # It reads the stored model, and not the labels' files.
    np.testing.assert_array_equal(estimator.labels_, labels["cluster"].fillna(-1))
    np.testing.assert_array_equal(estimator.density_, labels["density"])
    np.testing.assert_array_equal(estimator.cluster_ids_, clusters["cluster"])


def test_a_few_more_rows_are_labelled_without_deciding_again(run, tmp_path, monkeypatch):
    monkeypatch.delattr("peakscale.pipeline.fit.decide")
    later = run.update(write(tmp_path / "new.parquet", NEW, NEW_KINDS), tmp_path / "later")
    assert later.summary["n_waiting_rows"] == len(NEW)
    assert later.read_labels().slice(0, len(OLD)).equals(run.read_labels())
    np.testing.assert_array_equal(column(later), np.append(KINDS, NEW_KINDS))
    assert later.clusters[["cluster", "name"]].values.tolist()[0] == [1, "Mine"]
    assert later.changes[["cluster", "change", "size_before", "size"]].values.tolist()[:2] == [
        [1, "kept", 1490, 1520],
        [0, "kept", 1500, 1505],
    ]
    np.testing.assert_array_equal(later.predict(NEW), NEW_KINDS)
    assert_tables_match_labels(later)


def test_waiting_rows_add_up_until_they_are_too_many(run, tmp_path):
    later, kinds, waited = run, KINDS, []
    for number in range(4):
        points, added = draw([5, 30, 10, 5] if number % 2 == 0 else [40, 0, 5, 5], 10 + number)
        later = later.update(write(tmp_path / f"{number}.parquet", points, added), tmp_path / str(number))
        kinds = np.append(kinds, added)
        waited.append(later.summary["n_waiting_rows"])
        np.testing.assert_array_equal(column(later), kinds)
        assert_tables_match_labels(later)
    assert waited == [50, 100, 0, 50]
    assert later.clusters.set_index("cluster")["name"][1] == "Mine"


def test_a_new_cluster_is_found_even_if_it_trickles_in(run, tmp_path):
    later, counts = run, []
    for number in range(6):
        points, kinds = draw([2, 2, 2, 2, 4], 20 + number)
        points[kinds == 4] *= [1, 1, 1, 1, 3, 1]
        later = later.update(write(tmp_path / f"{number}.parquet", points, kinds), tmp_path / str(number))
        counts.append(later.summary["n_clusters"])
        if number == 0:
            assert later.summary["n_waiting_rows"] == 12 and column(later, "is_noise")[-12:][kinds == 4].all()
    assert counts[0] == 4 and counts[-1] == 5
    assert_same_clusters(column(later), column(later, "kind"))


def test_waiting_rows_name_the_rows_that_they_repeat(run, tmp_path):
    points = np.concatenate([NEW, OLD[[7]], OLD[[9]] + 1e-4, NEW[[3]], NEW[[4]] + 1e-4, NEW[[4]] + 1.5e-4])
    later = run.update(
        write(tmp_path / "new.parquet", points, np.zeros(len(points), int)), tmp_path / "later"
    )
    assert later.summary["n_waiting_rows"] == len(points)
    originals = later.read_labels("duplicate_of")["duplicate_of"].to_pylist()[len(OLD) :]
    assert originals == [None] * len(NEW) + [7, 9, len(OLD) + 3, len(OLD) + 4, len(OLD) + 4]
    again = later.update(write(tmp_path / "again.parquet", NEW[[5]], NEW_KINDS[[5]]), tmp_path / "again")
    assert again.read_labels("duplicate_of")["duplicate_of"].to_pylist()[-1] == len(OLD) + 5


def test_a_row_joins_the_cluster_that_it_is_linked_to_most():
    distances = np.array([[1, 1.1, 1.2, 1.3], [1, 3, 3, np.inf], [1, 1, 1, 1]], np.float32)
    clusters = np.array([[5, 2, 2, 7], [5, 2, 7, 2], [3, 3, 3, 3]], np.int32)
    assert voted_places(distances, clusters).tolist() == [1, 0, 0]


def test_a_recut_and_the_graph_take_in_the_waiting_rows(run, tmp_path):
    later = run.update(write(tmp_path / "new.parquet", NEW, NEW_KINDS), tmp_path / "later")
    true = NearestNeighbors(n_neighbors=15).fit(np.concatenate([OLD, NEW])).kneighbors_graph(mode="distance")
    assert abs(later.estimator.neighbor_graph() - true).max() < 1e-5
    fresh = later.recut(tmp_path / "fresh")
    assert (fresh.summary["n_waiting_rows"], fresh.summary["n_distinct_rows"]) == (0, len(OLD) + len(NEW))
    assert_same_clusters(column(fresh), np.append(KINDS, NEW_KINDS))
    assert fresh.clusters["name"][0] == "Mine"
    saved = later.estimator.save(tmp_path / "saved")
    np.testing.assert_array_equal(column(saved), column(later))


def test_weights_count_and_a_heavy_row_does_not_wait(tmp_path):
    weights, more = np.where(np.arange(len(OLD)) < 5, 0, 1.5), np.resize([2.0, 0, 0.5], len(NEW))
    old = write(tmp_path / "old.parquet", OLD, KINDS, w=weights)
    run = peakscale.fit(old, tmp_path / "run", features="x*", keep="kind", weight="w")
    later = run.update(write(tmp_path / "new.parquet", NEW, NEW_KINDS, w=more), tmp_path / "later")
    assert later.summary["n_waiting_rows"] == np.count_nonzero(more)
    assert_same_clusters(column(later), np.append(KINDS, NEW_KINDS))
    assert_tables_match_labels(later, np.append(weights, more))
    last = later.update(
        write(tmp_path / "last.parquet", NEW[:1] + 1, NEW_KINDS[:1], w=[60.0]), tmp_path / "last"
    )
    assert last.summary["n_waiting_rows"] == 0
    assert_tables_match_labels(last, np.concatenate([weights, more, [60]]))


def test_skipped_rows_and_a_stop_do_no_harm(run, tmp_path, monkeypatch):
    points = np.where(np.arange(len(NEW))[:, None] == 3, np.nan, NEW)
    added = write(tmp_path / "new.parquet", points, NEW_KINDS)
    with monkeypatch.context() as patch, pytest.raises(NameError):
        patch.delattr(updating, "_changes_table")
        run.update(added, tmp_path / "later", invalid_rows="skip")
    later = run.update(added, tmp_path / "later", invalid_rows="skip")
    assert sum(later.summary["reused_tasks"].values()) > 0
    assert (later.summary["n_waiting_rows"], later.summary["n_invalid_rows"]) == (len(NEW) - 1, 1)
    expected = [None if row == 3 else kind for row, kind in enumerate(NEW_KINDS)]
    assert later.read_labels("cluster")["cluster"].to_pylist()[len(OLD) :] == expected
