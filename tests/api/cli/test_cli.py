import json

import numpy as np
import pytest
from samples import blobs, run_cli, write_table

import peakscale


def test_demo_recut_and_predict(tmp_path):
    demo = run_cli("demo", "-o", "run", "--rows", 5000, cwd=tmp_path)
    assert "7 clusters in 5,000 rows" in demo.stdout
    assert "neighbours: " in demo.stderr
    assert peakscale.open_run(tmp_path / "run").score("shape")["ari"] > 0.95
    assert "3 clusters" in run_cli("recut", "run", "-o", "three", "--clusters", 3, cwd=tmp_path).stdout
    predicted = run_cli("predict", "three", "run/labels", "-o", "new", cwd=tmp_path)
    assert "Labelled 5,000 rows" in predicted.stdout
    new, three = (peakscale.open_run(tmp_path / name).read_labels("cluster") for name in ("new", "three"))
    assert new == three


@pytest.mark.parametrize(
    ("fault", "arguments", "words"),
    [
        (np.nan, [], ["rows.parquet", "row 41", '"x1"', "NaN", "--invalid-rows skip"]),
        (np.inf, [], ["rows.parquet", "row 41", '"x1"', "infinite"]),
        (1e200, [], ["row 41", "within"]),
        (95.0, ["--metric", "haversine", "--features", "x1,x0"], ["row 41", '"x1"', "latitude"]),
        (0.0, ["--features", "x0,xx1"], ['"xx1"', '"x1"']),
    ],
)
def test_bad_input_is_named_with_no_traceback(tmp_path, fault, arguments, words):
    points = blobs()[0]
    points[41, 1] = fault
    before = write_table(tmp_path / "rows.parquet", points).read_bytes()
    done = run_cli("fit", "rows.parquet", "-o", "run", *arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert [word for word in words if word not in done.stderr] == []
    assert [path.name for path in tmp_path.iterdir()] == ["rows.parquet"]
    assert (tmp_path / "rows.parquet").read_bytes() == before


def test_plan_shows_what_fit_then_does_and_refuses(tmp_path):
    write_table(tmp_path / "rows.parquet", blobs(3000)[0])
    plan = json.loads(run_cli("plan", "rows.parquet", "--shard-rows", 800, "--json", cwd=tmp_path).stdout)
    run = peakscale.fit(tmp_path / "rows.parquet", tmp_path / "run", shard_rows=800)
    assert plan["n_shards"] == run.summary["n_shards"] == 4
    refused = run_cli(
        "fit", "rows.parquet", "-o", "small", "--workers", 1, "--memory-limit", "100MB", cwd=tmp_path
    )
    assert refused.returncode == 1
    assert "--memory-limit" in refused.stderr
    assert not (tmp_path / "small").exists()
