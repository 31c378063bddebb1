import json
import os
import signal
import subprocess
import sys
import time
import uuid

import pyarrow.parquet as pq
import pytest
from samples import run_cli
from troubles import FIT, held_cli_command, held_worker, running, stopped_fit

import peakscale
from peakscale import JobError
from peakscale.pipeline.storage import lock
from peakscale.pipeline.storage.store import Store

INPUT = "s3://tests/input/"


@pytest.fixture
def output(s3):
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 2.0)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.2)


def test_workers_that_share_no_disk(s3, output, labels, tmp_path):
    def alone(command):
        """With a disk of its own."""
        script = f'mount -t tmpfs tmpfs {tmp_path} && cd {tmp_path} && TMPDIR={tmp_path} exec "$@"'
        return running(["unshare", "--mount", "sh", "-c", script, "-", "dask", *command.split(), *pages])

    pages = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = "worker tcp://127.0.0.1:8700 --nthreads 1 --no-nanny"
    with alone("scheduler --port 8700"), alone(worker), alone(worker):
        run = peakscale.fit(INPUT, output, scheduler="tcp://127.0.0.1:8700", **FIT)
        assert run.read_labels().equals(labels)
        with pytest.raises(JobError, match=f"the worker at .* cannot see {tmp_path}/run"):
            peakscale.fit(INPUT, tmp_path / "run", scheduler="tcp://127.0.0.1:8700", **FIT)
    names = [path.rpartition("/")[2] for path in s3.find(output)]
    assert not [name for name in names if "receipts" in name or name in ("lease", "publishing.json")]


def test_recut_predict_overwrite_and_download(s3, output, labels, rows, tmp_path):
    run = peakscale.fit(INPUT, output, **FIT)
    assert run.recut(f"{output}-2", n_clusters=2).summary["n_clusters"] == 2
    assert run.predict(INPUT, f"{output}-new").read_labels()["cluster"].equals(labels["cluster"])
    assert run.recut(tmp_path / "local", n_clusters=3).recut(f"{output}-3").summary["n_clusters"] == 3
    with pytest.raises(peakscale.InputError, match="--overwrite"):
        peakscale.fit(INPUT, output, **FIT)
    s3.pipe_file(f"{output}/notes.txt", b"mine")
    assert run.recut(output, n_clusters=2, overwrite=True).summary["n_clusters"] == 2
    assert s3.cat_file(f"{output}/notes.txt") == b"mine"
    s3.get(output, str(tmp_path / "copy"), recursive=True)
    assert peakscale.open_run(tmp_path / "copy").recut(tmp_path / "again").summary["n_clusters"] == 2


def test_a_killed_client_is_succeeded(output, labels, tmp_path):
    command = [*held_cli_command(tmp_path), "fit", INPUT, "-o", output, "--shard-rows", 1000]
    with running(command):
        held_worker(tmp_path)
        with pytest.raises(JobError, match="another job is writing"):
            peakscale.fit(INPUT, output, **FIT)
    run = peakscale.fit(INPUT, output, **FIT)
    assert run.read_labels().equals(labels)
    assert run.summary["reused_tasks"]["neighbours"] == run.summary["tasks"]["neighbours"]


def test_a_client_that_lost_its_lease_does_not_publish(s3, output, tmp_path):
    command = [*held_cli_command(tmp_path), "fit", INPUT, "-o", output, "--clusters", 2]
    with running(command) as frozen:
        held_worker(tmp_path)
        frozen.send_signal(signal.SIGSTOP)
        peakscale.fit(INPUT, output, n_clusters=3, **FIT)
        before = s3.find(output)
        (tmp_path / "go").touch()
        frozen.send_signal(signal.SIGCONT)
        said = frozen.communicate(timeout=60)[0]
    assert frozen.returncode == 1 and "taken over by another job" in said
    assert s3.find(output) == before
    assert peakscale.open_run(output).summary["n_clusters"] == 3


def test_one_of_many_takes_a_stale_lease(s3, output, short_leases):
    from concurrent.futures import ThreadPoolExecutor

    state = Store.at(output).child("state")
    state.write_bytes(lock.LEASE, json.dumps({"job": "gone", "table": 0, "pid": 1}).encode())

    def take(_):
        try:
            with lock.exclusive(state):
                time.sleep(3)
        except JobError:
            return False
        return True

    assert sum(ThreadPoolExecutor(6).map(take, range(6))) == 1


def test_the_server_honours_the_conditions(output):
    store = Store.at(output)
    store.write_if("file", b"1", False, None)
    first = store.version("file")
    store.write_if("file", b"2", True, first)
    for exists in (False, True):
        with pytest.raises(JobError):
            store.write_if("file", b"3", exists, first)
    assert store.read_bytes("file") == b"2"


@pytest.mark.parametrize("keep", [0, 0.5])
def test_truncated_work_is_rebuilt(s3, output, labels, keep):
    stopped_fit(INPUT, output)
    for path in s3.find(output):
        if path.endswith(".arrow"):
            content = s3.cat_file(path)
            s3.pipe_file(path, content[: max(1, int(keep * len(content)))])
    assert peakscale.fit(INPUT, output, **FIT).read_labels().equals(labels)


def test_credentials_stay_out_of_the_run_and_the_logs(s3, output, monkeypatch):
    keys = {"key": os.environ["AWS_ACCESS_KEY_ID"], "secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-one")
    script = f"""import logging, peakscale; logging.basicConfig(level="INFO")
run = peakscale.fit({INPUT!r}, {output!r}, workers=1, storage_options={keys!r}); print(run, run._root)"""
    done = subprocess.run([sys.executable, "-"], input=script.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    for content in (done.stdout, done.stderr, *s3.cat(s3.find(output)).values()):
        assert not any(secret.encode() in content for secret in keys.values())


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "cannot use s3://tests/"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_MAX_ATTEMPTS": "1"}, "Could not connect"),
    ],
)
def test_a_failing_store_is_named(rows, output, setting, words):
    done = run_cli("fit", rows, "-o", output, env=os.environ | setting)
    print(done.stderr)
    assert done.returncode == 1 and words in done.stderr
    assert "Traceback" not in done.stderr and "wrong-secret" not in done.stderr


def test_an_iceberg_table_is_read(output, labels, rows, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    through_s3fs = {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    catalog = SqlCatalog("tests", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=output, **through_s3fs)
    catalog.create_namespace("lake")
    content = pq.read_table(rows)
    table = catalog.create_table("lake.rows", content.schema)
    table.append(content.slice(0, 5))
    table.overwrite(content)
    run = peakscale.fit(table.location(), tmp_path / "run", workers=1, **FIT)
    assert run.read_labels().equals(labels)
    assert run.summary["input"]["table"]["version"] == str(table.current_snapshot().snapshot_id)
