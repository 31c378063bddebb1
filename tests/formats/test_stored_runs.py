import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from formats.make import N_ROWS, RUNS, centers, rows, table
from matplotlib.figure import Figure
from samples import write_table

import peakscale
from peakscale.pipeline.methods.auto import method as auto
from peakscale.pipeline.results import migrations, schema
from peakscale.pipeline.results.rundir import FORMAT_VERSION

HERE = Path(__file__).parent
RELEASED = (1, 2)  # A format gets its samples when it is released, and until then may change.


def test_every_earlier_format_has_its_samples_and_its_migration():
    assert set(migrations.STEPS) == set(range(1, FORMAT_VERSION)) <= set(RELEASED)
    for version in RELEASED:
        assert {folder.name for folder in (HERE / f"v{version}").iterdir()} >= set(RUNS)


@pytest.mark.parametrize("tag", schema.SCHEMA)
def test_the_schema_lists_every_field_that_a_model_holds(tag):
    kind, names = schema.SCHEMA[tag]
    held = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind._fields
    )
    assert set(held) - {"caches"} == set(names.split())


def assert_opens_whole(run, name, tmp_path):
    n_features, options = RUNS[name]
    labels = run.labels.compute()
    assert labels["key"].tolist() == [2**60 + row for row in range(N_ROWS)]
    assert run.score("label")["ari"] == 1
    assert run.clusters["size"].tolist() == np.bincount(labels["cluster"]).tolist()
    np.testing.assert_array_equal(run.estimator.labels_, labels["cluster"])
    np.testing.assert_array_equal(run.estimator.cluster_sizes_, run.clusters["size"])
    predicted = run.predict(centers(n_features, options.get("metric")))
    np.testing.assert_array_equal(predicted[labels["label"].to_numpy()], labels["cluster"])
    assert run.plot.map(ax=Figure().subplots()).collections
    assert run.recut(tmp_path / "two", n_clusters=2).summary["n_clusters"] == 2
    for method in ("dpc", "auto"):
        assert run.recut(tmp_path / method, method=method, n_clusters=4).score("label")["ari"] == 1


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "stored",
    [HERE / f"v{version}" / name for version in RELEASED for name in RUNS],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_stored_run_opens_whole_and_unchanged(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "run")
    before = contents(copy)
    run = peakscale.open_run(copy)
    assert run.read_labels().equals(pq.read_table(stored / "labels"))
    assert_opens_whole(run, stored.name, tmp_path)
    assert contents(copy) == before


@pytest.mark.parametrize("version", RELEASED[1:])
def test_a_stored_update_of_a_weighted_table_opens_whole(version, tmp_path):
    copy = shutil.copytree(HERE / f"v{version}" / "updated", tmp_path / "run")
    before, run = contents(copy), peakscale.open_run(copy)
    labels, more = run.labels.compute(), table(100, 2)
    assert run.summary["n_waiting_rows"] == 6 and run.score("label")["ari"] == 1
    np.testing.assert_array_equal(run.estimator.labels_, labels["cluster"])
    np.testing.assert_array_equal(
        run.estimator.cluster_sizes_, labels.groupby("cluster")["weight"].sum()[run.changes["cluster"]]
    )
    ids = labels.groupby("label")["cluster"].first().to_numpy()[more["label"].to_numpy()]
    predicted = run.predict(more, tmp_path / "predicted", invalid_rows="impute")
    np.testing.assert_array_equal(predicted.read_labels()["cluster"], ids)
    later = run.update(more, tmp_path / "later")
    np.testing.assert_array_equal(later.read_labels()["cluster"], np.append(labels["cluster"], ids))
    assert later.clusters.set_index("cluster")["name"][0] == "Mine"
    assert run.recut(tmp_path / "again").score("label")["ari"] == 1
    assert contents(copy) == before


@pytest.mark.parametrize("name", ["narrow", "fuzzy"])
def test_a_run_without_names_gains_them_and_takes_the_users(name, tmp_path):
    run = peakscale.open_run(shutil.copytree(HERE / "v1" / name, tmp_path / "run"))
    names = run.clusters["name"].tolist()
    assert len(set(names)) == len(names)
    run.rename({0: "Mine"})
    assert peakscale.open_run(run.path).tree["name"].tolist() == ["Mine", *names[1:]]
    near = centers(RUNS[name][0], None)
    novelty = run.estimator.predict_columns(np.concatenate([near, near + 1000]))["novelty"]
    assert novelty[: len(near)].max() < 0.99 < novelty[len(near) :].min()


def fit_sample(name, tmp_path):
    n_features, options = RUNS[name]
    points, truth = rows(n_features, options.get("metric"))
    path = write_table(tmp_path / "rows.parquet", points, key=2**60 + np.arange(N_ROWS), label=truth)
    return peakscale.fit(path, tmp_path / "run", features="x*", id="key", keep="label", **options)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_today_opens_whole(name, tmp_path):
    assert_opens_whole(peakscale.open_run(fit_sample(name, tmp_path).path), name, tmp_path)


def test_a_cache_is_used_by_the_code_that_made_it_and_rebuilt_by_any_other(tmp_path, monkeypatch):
    path, grown, grow = fit_sample("narrow", tmp_path).path, [], auto.grow_tree
    monkeypatch.setattr(auto, "grow_tree", lambda *arguments: grown.append(1) or grow(*arguments))
    peakscale.open_run(path).recut(tmp_path / "fresh")
    assert not grown
    monkeypatch.setattr(schema, "BUILD", "a later one")
    assert peakscale.open_run(path).recut(tmp_path / "stale").score("label")["ari"] == 1
    assert len(grown) == 1
