import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats.make import RUNS, centers
from samples import assert_same_clusters, blobs, run_cli, touching_blobs, write_table
from sklearn.neighbors import NearestNeighbors

import peakscale
from peakscale import InputError, updating
from peakscale.pipeline import mending

FORMATS = Path(__file__).parents[1] / "formats"
OLD, KINDS = blobs(600)
# More rows of the old kinds, and then a new kind that is larger than any of them.
NEW = np.concatenate([blobs(100, seed=1)[0], np.random.default_rng(2).normal(-40, 1, (300, 3))])
NEW_KINDS = np.append(blobs(100, seed=1)[1], np.full(300, 4))
WORDS = np.array(["apple", "brick", "cloud", "drum", "ember"])


def column(run, name="cluster"):
    return run.read_labels(name)[name].to_numpy()


def write(path, points, kinds, first=0):
    others = {"key": first + np.arange(len(points)), "body": WORDS[kinds], "kind": kinds}
    return write_table(path, points, **others)


def fit(folder, **options):
    old = write(folder / "old.parquet", OLD, KINDS)
    return peakscale.fit(old, folder / "run", features="x*", id="key", text="body", **options)


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weeks")
    run = fit(folder, shard_rows=250)
    run.rename({1: "Mine"})
    return run, run.update(write(folder / "new.parquet", NEW, NEW_KINDS, 600), folder / "later")


def test_old_clusters_keep_their_ids_and_names_beside_a_new_one(weeks):
    run, later = weeks
    labels = column(later)
    assert labels[:600].tolist() == column(run).tolist()
    assert column(later, "key").tolist() == column(later, "row").tolist() == list(range(1000))
    assert_same_clusters(labels, np.append(KINDS, NEW_KINDS))
    new, changes = labels[-1], later.changes.set_index("cluster")
    assert new > run.tree["cluster"].max() and later.clusters["cluster"][0] == new
    assert changes["change"].to_dict() == {new: "new"} | dict.fromkeys(range(4), "kept")
    assert [list(changes["from"][cluster]) for cluster in (new, 2)] == [[], [2]]
    assert changes["size"].tolist() == np.bincount(labels)[changes.index].tolist()
    assert changes["size_before"].sort_index().tolist() == [*run.clusters["size"], 0]
    names = later.clusters.set_index("cluster")["name"]
    assert (names[1], names[new]) == ("Mine", "ember")
    assert later.summary["changes"]["kept_share"] == 1 and later.summary["changes"]["largest_new"] == [new]


def test_an_updated_run_is_a_whole_run(weeks, tmp_path):
    shutil.copytree(weeks[1].path, tmp_path / "later")
    later = peakscale.open_run(tmp_path / "later")
    labels = column(later)
    again = write(tmp_path / "again.parquet", NEW[::10], NEW_KINDS[::10], 1000)
    predicted = later.predict(again, tmp_path / "predicted")
    assert column(predicted).tolist() == later.predict(NEW[::10]).tolist() == labels[600::10].tolist()
    assert predicted.summary["clusters"][0]["cluster"] == labels[-1]
    assert predicted.summary["clusters"][0]["rows"] == 30
    assert later.estimator.labels_.tolist() == labels.tolist()
    assert later.score("kind")["ari"] == later.recut(tmp_path / "recut").score("kind")["ari"] == 1
    assert later.estimator.cluster_ids_.tolist() == later.clusters["cluster"].tolist()
    assert later.estimator.profiles_[0][0].text == later.clusters["profile"][0][0]["text"]
    assert "400 rows; 100.0% of the old rows keep" in repr(later) and "4 kept, 1 new" in repr(later)
    assert later.plot.map().collections
    later.rename(lambda cluster: f"{cluster['cluster']} {cluster['exemplars'][0]['body']}")
    third = later.update(again, tmp_path / "third")
    assert third.clusters["name"][0] == f"{labels[-1]} ember"
    assert column(third).tolist() == [*labels, *labels[600::10]]
    assert column(third, "duplicate_of")[1000:].tolist() == list(range(600, 1000, 10))
    with pytest.raises(InputError, match="was not made by update"):
        _ = peakscale.open_run(tmp_path / "recut").changes


@pytest.mark.parametrize("method", ["auto", "dpc", "adpc", "dpc-fcm", "fcm", "ammf-dsd"])
def test_every_method_updates_without_the_old_input(method, tmp_path):
    run = fit(tmp_path, method=method)
    os.remove(tmp_path / "old.parquet")
    before = {path: path.read_bytes() for path in Path(run.path).rglob("*") if path.is_file()}
    later = run.update(write(tmp_path / "new.parquet", NEW, NEW_KINDS), tmp_path / "later")
    assert before == {path: path.read_bytes() for path in Path(run.path).rglob("*") if path.is_file()}
    assert column(later)[:600].tolist() == column(run).tolist()
    shutil.rmtree(run.path)
    assert later.predict(NEW).tolist() == column(later)[600:].tolist()
    assert_same_clusters(column(later), np.append(KINDS, NEW_KINDS))


def test_a_bridge_merges_two_clusters_whose_id_is_never_used_again(tmp_path):
    rng = np.random.default_rng(0)

    def strip(name, start, stop, rows):
        return write_table(tmp_path / name, rng.uniform([start, 0], [stop, 1], (rows, 2)))

    run = peakscale.fit([strip("a.parquet", 0, 2, 600), strip("b.parquet", 3, 4, 300)], tmp_path / "run")
    merged = run.update(strip("c.parquet", 2, 3, 300), tmp_path / "merged")
    [change] = merged.changes.itertuples(index=False)
    assert (*change[:2], list(change[2]), *change[3:]) == (0, "merged", [0, 1], 600, 1200)
    assert column(merged.update(strip("d.parquet", 9, 10, 300), tmp_path / "third"))[-1] > 1


def test_the_levels_stay_nested_and_owe_nothing_to_the_files(tmp_path):
    points = touching_blobs(1500)
    run = peakscale.fit(write_table(tmp_path / "old.parquet", points[:500]), tmp_path / "run", shard_rows=400)
    whole = run.update(write_table(tmp_path / "new.parquet", points[500:]), tmp_path / "whole")
    parts = [write_table(tmp_path / f"{n}.parquet", part) for n, part in enumerate(np.split(points[500:], 4))]
    assert run.update(parts, tmp_path / "parts", threads=1).read_labels() == whole.read_labels()
    assert_tree_matches_labels(whole)


def assert_tree_matches_labels(run):
    labels = run.read_labels().to_pandas()
    for level, rows in run.tree.groupby("level"):
        own, rows = labels.groupby(f"level_{level}"), rows.set_index("cluster")
        assert rows["size"].to_dict() == own.size().to_dict()
        assert not level or own[f"level_{level - 1}"].agg(set).tolist() == [
            {p} for p in rows.sort_index().parent
        ]
    assert labels["cluster"][run.clusters["center_row"]].tolist() == run.clusters["cluster"].tolist()


def test_weights_gaps_and_scaling_are_as_in_the_fit(tmp_path):
    options = {"weight": "w", "scale": "standard", "invalid_rows": "skip", "features": "x*"}
    run = peakscale.fit(
        write_table(tmp_path / "a.parquet", OLD, w=np.full(600, 2)), tmp_path / "a", **options
    )
    new, weights = NEW.copy(), np.tile([0, 1.5], 200)
    new[0, 0] = np.nan
    later = run.update(write_table(tmp_path / "b.parquet", new, w=weights), tmp_path / "b")
    assert later.clusters["size"].sum() == 1500 and later.clusters["rows"].sum() == 999
    assert column(later, "w").tolist() == [2] * 600 + weights.tolist()
    assert_same_clusters(np.delete(column(later), 600), np.append(KINDS, NEW_KINDS[1:]))
    assert later._model.points.space.column_units.tolist() == run._model.points.space.column_units.tolist()
    third = later.update(write_table(tmp_path / "c.parquet", OLD[:5] + 0.1, w=np.ones(5)), tmp_path / "c")
    assert column(third)[1000:].tolist() == column(run)[:5].tolist()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_format_1_updates(name, tmp_path):
    run = peakscale.open_run(shutil.copytree(FORMATS / "v1" / name, tmp_path / "run"))
    n_features, options = RUNS[name]
    added = centers(n_features, options.get("metric"))
    new = write_table(tmp_path / "new.parquet", added, key=np.arange(4, dtype=np.int32), label=np.arange(4))
    later = run.update(new, tmp_path / "later")
    assert column(later).tolist() == [*column(run), *run.predict(added)]
    assert column(later, "key").tolist() == [*column(run, "key"), 0, 1, 2, 3]


def test_new_rows_are_encoded_and_filled_as_the_old_ones_were(tmp_path):
    old = write_table(tmp_path / "old.parquet", OLD, word=WORDS[KINDS])
    run = peakscale.fit(old, tmp_path / "run", features=["x*", "word"], text="word", invalid_rows="impute")
    new = OLD[:50] + np.array([0.01, np.nan, 0])
    later = run.update(write_table(tmp_path / "new.parquet", new, word=WORDS[KINDS[:50]]), tmp_path / "later")
    assert column(later).tolist() == [*column(run), *column(run)[:50]]
    assert len(later._model.features.sample.cells.gather()) == 650


@pytest.mark.parametrize("shard_rows", [None, 3000])
def test_a_large_graph_is_mended_until_it_has_grown_by_a_tenth(shard_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(mending, "MEDIUM_ROWS", 0)
    points = np.random.default_rng(0).standard_normal((10_000, 10))
    first, second, third = (
        write_table(tmp_path / f"{number}.parquet", part)
        for number, part in enumerate(np.split(points, [9000, 9500]))
    )
    run = peakscale.fit(first, tmp_path / "run", engine="cells", shard_rows=shard_rows)
    with monkeypatch.context() as patch:
        patch.delattr("peakscale.pipeline.stages.dataset.build_graph")
        later = run.update(second, tmp_path / "later")
    found = later.estimator.neighbor_graph()
    true = NearestNeighbors(n_neighbors=15).fit(points[:9500]).kneighbors_graph(mode="distance")
    is_found = found.astype(bool).multiply(true.astype(bool))
    assert found.nnz == true.nnz and is_found.sum() > 0.99 * true.nnz
    for of_new_rows in (np.s_[9000:], np.s_[:9000, 9000:]):
        assert is_found[of_new_rows].sum() > 0.9 * true[of_new_rows].nnz
    assert abs(is_found.multiply(found - true)).max() < 1e-5
    assert mending.searched_nodes(later.update(third, tmp_path / "third")._model) == 10_000


def test_frames_are_added_as_files_are(weeks, tmp_path):
    run, later = weeks
    frame = pq.read_table(Path(run.path).parent / "new.parquet").to_pandas()
    framed = run.update(frame, tmp_path / "framed")
    assert column(framed).tolist() == column(later).tolist()
    with pytest.raises(InputError, match="already holds these very rows"):
        framed.update(frame, tmp_path / "twice")


def test_a_fuzzy_cluster_without_rows_has_its_row_in_the_changes(tmp_path):
    options = {"method": "fcm", "init": [*centers(3).tolist(), [30, 1000, 10]], "max_iter": 1}
    run = peakscale.fit(write_table(tmp_path / "old.parquet", OLD), tmp_path / "run", **options)
    later = run.update(write_table(tmp_path / "new.parquet", NEW[:100]), tmp_path / "later")
    assert later.changes["size"].tolist() == later.clusters["size"].tolist()
    assert later.changes["size"].tolist()[-1] == 0


def test_what_cannot_be_added_is_refused(weeks, tmp_path):
    later, folder = weeks[1], Path(weeks[1].path).parent
    fresh, table = write(tmp_path / "a.parquet", NEW + 1, NEW_KINDS), pq.read_table(folder / "new.parquet")
    pq.write_table(table.set_column(3, "key", table["body"]), tmp_path / "typed.parquet")
    for files, message in [
        ([fresh, folder / "old.parquet"], "old.parquet is already in the run"),
        (shutil.copy(folder / "new.parquet", tmp_path), "already holds these very rows"),
        (write(tmp_path / "narrow.parquet", NEW[:, :2], NEW_KINDS), 'no column "x2"'),
        (write_table(tmp_path / "bare.parquet", NEW), 'no column "key"'),
        (tmp_path / "typed.parquet", '"key" is int64 in the run but string in the new files'),
    ]:
        with pytest.raises(InputError, match=message):
            later.update(files, tmp_path / "out")
        assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="has 2 features, but the fit had 3"):
        later.update(fresh, tmp_path / "out", features=["x0", "x1"])
    with pytest.raises(InputError, match="would replace the run"):
        later.update(fresh, later.path, overwrite=True)


def test_a_stopped_update_resumes(weeks, tmp_path, monkeypatch):
    run, later = weeks
    new = Path(run.path).parent / "new.parquet"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(updating, "_changes_table", lambda *_: 1 / 0)
        run.update(new, tmp_path / "out")
    result = run_cli("update", run.path, new, "-o", tmp_path / "out")
    assert "reused" in result.stdout, result.stderr
    resumed = peakscale.open_run(tmp_path / "out")
    assert resumed.summary["reused_tasks"]["neighbours"] == resumed.summary["tasks"]["neighbours"]
    assert resumed.read_labels() == later.read_labels()


@pytest.fixture(scope="module")
def banking(shared_data):
    return pq.read_table(shared_data / "real/banking77.parquet", columns=["x", "label"])


def fit_in_turn(table, parts, folder):
    folder.mkdir()
    for number, rows in enumerate(parts):
        pq.write_table(table.take(pa.array(rows)), folder / f"{number}.parquet")
    runs = [peakscale.fit(folder / "0.parquet", folder / "0", features="x", metric="cosine", keep="label")]
    for number in range(1, len(parts)):
        runs.append(runs[-1].update(folder / f"{number}.parquet", folder / str(number)))
    return runs


def test_a_quarter_more_rows_move_few_old_ones_and_find_the_new_intents(banking, tmp_path):
    results = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        held_out = np.isin(banking["label"], rng.choice(77, 8, replace=False))
        is_new = held_out | (rng.random(len(banking)) < 0.108)
        parts = np.flatnonzero(~is_new), np.flatnonzero(is_new)
        run, later = fit_in_turn(banking, parts, tmp_path / str(seed))
        assert_tree_matches_labels(later)
        unseen, labels = held_out[np.append(*parts)], column(later)
        fresh = column(later.recut(tmp_path / f"fresh{seed}"))
        in_their_own = [
            (np.bincount(own, unseen) > np.bincount(own) / 2)[own[unseen]].mean() for own in (labels, fresh)
        ]
        assert np.mean(labels[: len(parts[0])] == column(run)) >= 0.95
        results.append((np.mean(~np.isin(labels[unseen], column(run))), *in_their_own))
    under_new_ids, after_update, after_a_fit = np.mean(results, axis=0)
    assert under_new_ids > 0.5 and after_update > after_a_fit - 0.05


def test_ten_updates_stay_near_a_fresh_fit(banking, tmp_path):
    first, rest = np.array_split(np.random.default_rng(0).permutation(len(banking)), 2)
    last = fit_in_turn(banking, [first, *np.array_split(rest, 10)], tmp_path / "weeks")[-1]
    assert last.score("label")["ari"] > last.recut(tmp_path / "fresh").score("label")["ari"] - 0.03
