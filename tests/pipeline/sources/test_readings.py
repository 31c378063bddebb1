"""A file that changes, and keeps its size and date, never gets the labels of what it held before."""

import hashlib
import io
import os
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from samples import as_table, blobs
from troubles import FIT, at_first_task, stopped_fit

import peakscale
from peakscale import InputError, jobs
from peakscale.pipeline.sources.readings import holds_features

POINTS = blobs(600, 2)[0]
IDS = np.arange(1000, 1600)
SWAPPED = [0, *range(598, 0, -1), 599]


def encoded(suffix, points=POINTS, ids=IDS):
    sink = io.BytesIO()
    if suffix == "npy":
        np.save(sink, points)
    elif suffix == "csv":
        as_table(points, id=ids).to_pandas().to_csv(sink, index=False)
    else:
        pq.write_table(as_table(points, id=ids), sink, 200, compression="none", use_dictionary=False)
    return sink.getvalue()


def put(location, content):
    """Write a file. One that is there already keeps its size and date."""
    if location.startswith("memory://"):
        memory = fsspec.filesystem("memory")
        if not memory.exists(location):
            return memory.pipe_file(location, content)
        memory.open(location).getbuffer()[:] = content
    else:
        before = os.path.exists(location) and os.stat(location)
        Path(location).write_bytes(content)
        if before:
            assert before.st_size == len(content)
            os.utime(location, ns=(before.st_atime_ns, before.st_mtime_ns))


CASES = [
    (place, suffix, change)
    for place in ("disk", "memory")
    for suffix in ("parquet", "csv")
    for change in ("points", "ids")
]


@pytest.fixture(params=[*CASES, ("disk", "npy", "points")], ids="-".join)
def changing(request, tmp_path):
    """A file, the options that read it, and a function that changes it."""
    place, suffix, change = request.param
    location = f"{tmp_path if place == 'disk' else f'memory://{uuid.uuid4().hex}'}/rows.{suffix}"
    put(location, encoded(suffix))
    later = encoded(suffix, **{change: {"points": POINTS, "ids": IDS}[change][SWAPPED]})
    return location, {} if suffix == "npy" else {"id": "id"}, lambda: put(location, later)


def after_the_labels_are_written(monkeypatch, action):
    def write_model(*arguments, write=jobs.write_model):
        result = write(*arguments)
        action()
        return result

    monkeypatch.setattr(jobs, "write_model", write_model)


def test_a_change_during_a_job_is_refused(changing, tmp_path, monkeypatch):
    location, options, change = changing
    after_the_labels_are_written(monkeypatch, change)
    with pytest.raises(InputError, match=r"rows\.\w+ changed while the job ran"):
        peakscale.fit(location, tmp_path / "run", **FIT, **options)
    assert not (tmp_path / "run").exists()


def test_a_change_before_a_resume_gives_the_labels_of_the_new_rows(changing, tmp_path):
    location, options, change = changing
    stopped_fit(location, tmp_path / "run", "check", **options)
    change()
    resumed, fresh = (peakscale.fit(location, tmp_path / name, **FIT, **options) for name in ("run", "fresh"))
    assert resumed.read_labels().equals(fresh.read_labels())
    assert not resumed.summary["reused_tasks"]


def test_rows_that_are_swapped_between_the_scan_and_the_ids_are_refused(tmp_path):
    location, later = f"memory://{tmp_path.name}.parquet", encoded("parquet", POINTS[SWAPPED], IDS[SWAPPED])
    put(location, encoded("parquet"))
    run = peakscale.fit(location, tmp_path / "run", id="id", **FIT)
    with at_first_task("predict", lambda: put(location, later)), pytest.raises(InputError, match="changed"):
        run.predict(location, tmp_path / "new", id="id")


def test_a_change_that_is_undone_before_the_end_is_still_refused(tmp_path, monkeypatch):
    location = str(tmp_path / "rows.parquet")
    put(location, encoded("parquet"))
    after_the_labels_are_written(monkeypatch, lambda: put(location, encoded("parquet")))
    change = at_first_task("shard", lambda: put(location, encoded("parquet", POINTS[SWAPPED], IDS[SWAPPED])))
    with change, pytest.raises(InputError, match="changed"):
        peakscale.fit(location, tmp_path / "run", id="id", **FIT)


def test_a_run_s_digest_knows_its_features_however_they_are_cut(opened, tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", POINTS[:250])
    np.save(tmp_path / "in/b.npy", POINTS[250:])
    summary = peakscale.fit(tmp_path / "in", tmp_path / "run", **FIT).summary
    for points, is_same in ((POINTS, True), (POINTS[SWAPPED], False), (POINTS[:-1], False)):
        np.save(tmp_path / "whole.npy", points)
        source = opened(tmp_path / "whole.npy")
        assert holds_features(source, summary["input"]["content"], summary["label_rows"]) == is_same


def test_the_fingerprint_is_the_one_that_stored_runs_hold(opened, tmp_path):
    """`score` compares it with the summary's, in runs of every format."""
    path = tmp_path / "rows.npy"
    np.save(path, POINTS)
    described = ascii([(str(path), path.stat().st_size, str(path.stat().st_mtime_ns))])
    assert opened(path).fingerprint == hashlib.sha256(described.encode()).hexdigest()[:32]


def test_score_refuses_rows_that_were_swapped_after_the_run(tmp_path):
    location = str(tmp_path / "rows.parquet")
    put(location, encoded("parquet"))
    run = peakscale.fit(location, tmp_path / "run", **FIT)
    scores = run.score("id")
    content = run.summary["input"].pop("content")  # As in a run of format 1.
    assert run.score("id") == scores
    run.summary["input"]["content"] = content
    put(location, encoded("parquet", POINTS[SWAPPED], IDS[SWAPPED]))
    with pytest.raises(InputError, match="input has changed"):
        run.score("id")
