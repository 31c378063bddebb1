import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from troubles import (
    FIT,
    at_first_task,
    held_cli_command,
    held_worker,
    interrupt,
    is_gone,
    listening,
    running,
    stopped_fit,
    wait_for,
    write_rows,
)

import peakscale
from peakscale import InputError, JobError, jobs


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("input") / "rows.parquet")


@pytest.fixture(scope="module")
def whole(rows, tmp_path_factory):
    return peakscale.fit(rows, tmp_path_factory.mktemp("whole"), **FIT)


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def flip_every_bit(path):
    path.write_bytes(bytes(byte ^ 255 for byte in path.read_bytes()))


def test_a_rerun_reuses_what_was_done_even_after_a_move(rows, whole, tmp_path):
    stopped_fit(rows, tmp_path / "run")
    assert not (tmp_path / "run" / "labels").exists()
    with pytest.raises(InputError, match="not finished"):
        peakscale.open_run(tmp_path / "run")
    run = peakscale.fit(rows, shutil.move(tmp_path / "run", tmp_path / "moved"), **FIT)
    assert run.read_labels().equals(whole.read_labels())
    assert run.summary["reused_tasks"]["neighbours"] == whole.summary["tasks"]["neighbours"]
    assert "reused" in repr(run)
    assert len(files_in(run.path)) == len(files_in(whole.path))


def test_fcm_resumes_at_its_last_iteration(rows, tmp_path):
    options = {"method": "fcm", "n_clusters": 6}
    stopped_fit(rows, tmp_path / "run", **options)
    resumed, fresh = (peakscale.fit(rows, tmp_path / name, **FIT | options) for name in ("run", "fresh"))
    assert resumed.read_labels().equals(fresh.read_labels())
    assert resumed.summary["reused_tasks"]["decide"] == fresh.summary["tasks"]["decide"]


@pytest.mark.parametrize("change", ["input", "setting", "code"])
def test_stale_work_is_not_reused_and_then_goes(tmp_path, monkeypatch, change):
    rows = write_rows(tmp_path / "rows.parquet")
    stopped_fit(rows, tmp_path / "run")
    if change == "input":
        write_rows(rows, seed=1)
    if change == "code":
        monkeypatch.setattr(jobs, "BUILD", "newer")
    run = peakscale.fit(rows, tmp_path / "run", seed=int(change == "setting"), **FIT)
    assert run.summary["reused_tasks"] == {}
    assert len(list((tmp_path / "run" / "state").glob("*/"))) == 1


@pytest.mark.parametrize("pattern", ["*receipts*", "*settle*.arrow", "*route*.arrow", "*.arrow"])
@pytest.mark.parametrize("damage", [flip_every_bit, lambda path: os.truncate(path, 100)])
def test_damaged_work_is_rebuilt(rows, whole, tmp_path, caplog, pattern, damage):
    stopped_fit(rows, tmp_path)
    for path in tmp_path.glob(f"state/*/{pattern}"):
        damage(path)
    assert peakscale.fit(rows, tmp_path, **FIT).read_labels().equals(whole.read_labels())
    assert f"Repeating a step, because the file {tmp_path}" in caplog.text


def test_one_damaged_file_costs_only_its_step(rows, whole, tmp_path, caplog):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "confirm", interrupt)
        peakscale.fit(rows, tmp_path, **FIT)
    flip_every_bit(next(tmp_path.glob("state/*/labels-*.parquet")))
    run = peakscale.fit(rows, tmp_path, **FIT)
    assert run.read_labels().equals(whole.read_labels())
    assert "Starting again" not in caplog.text
    for stage in ("scan", "shard", "neighbours"):
        assert run.summary["reused_tasks"][stage] == whole.summary["tasks"][stage]


def test_work_that_is_past_repair_is_done_again(rows, whole, tmp_path, caplog):
    stopped_fit(rows, tmp_path)
    next(tmp_path.glob("state/*/read-*")).unlink()
    assert peakscale.fit(rows, tmp_path, **FIT).read_labels().equals(whole.read_labels())
    assert "Starting again" in caplog.text


def test_a_copy_stands_alone_and_its_damage_is_named(rows, whole, tmp_path, caplog):
    copy = Path(shutil.copytree(whole.path, tmp_path / "copy"))
    assert peakscale.open_run(copy).recut(tmp_path / "sound", n_clusters=2).summary["n_clusters"] == 2
    for path in copy.glob("state/*/0*.arrow"):
        flip_every_bit(path)
    for _ in range(2):
        with pytest.raises(JobError, match=f"the file {copy}/state/.* is altered"):
            peakscale.open_run(copy).recut(tmp_path / "recut", n_clusters=3)
        with pytest.raises(JobError, match=f"the file {copy}/state/.* is altered"):
            peakscale.open_run(copy).predict(rows, tmp_path / "new")
    assert "Starting again" not in caplog.text


def test_the_old_result_is_readable_until_the_new_one_is_whole(rows, whole, tmp_path):
    copy = shutil.copytree(whole.path, tmp_path / "copy")

    def read_old():
        assert peakscale.open_run(copy).read_labels().equals(whole.read_labels())

    stopped_fit(rows, copy, n_clusters=2, overwrite=True)
    with at_first_task("write", read_old):
        run = peakscale.fit(rows, copy, n_clusters=2, overwrite=True, **FIT)
    assert run.summary["n_clusters"] == 2 and run.summary["reused_tasks"]


@pytest.mark.parametrize(
    ("number", "flags", "task"),
    [
        (signal.SIGINT, ["--workers", 1], "hold"),
        (signal.SIGKILL, ["--workers", 1], "in_one_long_call"),
        (signal.SIGTERM, ["--threads", 1], "in_one_long_call"),
    ],
)
def test_a_signal_stops_every_process_and_the_job_resumes(rows, whole, tmp_path, number, flags, task):
    (tmp_path / "tmp").mkdir()
    command = [*held_cli_command(tmp_path, task), "fit", rows, "-o", "run", "--shard-rows", 1000, *flags]
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    with running(command, cwd=tmp_path, env=environment, start_new_session=True) as job:
        held_worker(tmp_path, job)
        family = psutil.Process(job.pid).children(recursive=True)
        assert {address.ip for address in listening(psutil.Process(job.pid))} <= {"127.0.0.1"}
        with pytest.raises(JobError, match="another job is writing"):
            peakscale.fit(rows, tmp_path / "run", **FIT)
        os.killpg(job.pid, number)  # As a terminal does.
        said = job.communicate(timeout=30)[0].splitlines()
    wait_for(lambda: all(map(is_gone, family)), 30)
    assert not list((tmp_path / "tmp").iterdir())
    if number != signal.SIGKILL:
        assert job.returncode == 128 + number
        assert said.pop() == "Stopped. Run the same command to resume."
    assert all(line.endswith((" s", "so far", "skip this.")) for line in said), said
    run = peakscale.fit(rows, tmp_path / "run", **FIT)
    assert run.read_labels().equals(whole.read_labels()) and run.summary["reused_tasks"]["neighbours"]


def in_namespace(script, folder):
    """Runs Python as the root of a mount namespace, which can make small and read-only disks."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    done = subprocess.run(
        [*private, sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_abandoned_work_gives_way_on_a_full_disk_and_a_read_only_one_is_named(rows, whole, tmp_path):
    script = f"""if True:
        import os, shutil, subprocess, peakscale

        subprocess.run("mount -t tmpfs -o size=16m tmpfs .".split(), check=True)
        os.chdir(os.getcwd())
        shutil.copytree({whole.path!r}, "run")
        os.mkdir("run/state/0123456789abcdef-a")
        with open("run/state/0123456789abcdef-a/abandoned", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(".").free)
        run = peakscale.fit({str(rows)!r}, "run", overwrite=True, n_clusters=2, **{FIT})
        print(run.summary["n_clusters"])
        subprocess.run("mount -o remount,bind,ro".split() + [os.getcwd()], check=True)
        for output in ("run", "new"):
            try:
                peakscale.fit({str(rows)!r}, output, overwrite=True, **{FIT})
            except peakscale.JobError as error:
                print(error)"""
    done = in_namespace(script, tmp_path)
    assert f"The disk is full. Deleting {tmp_path}/run/state/0123456789abcdef-a" in done.stderr
    count, existing, new = done.stdout.splitlines()
    assert count == "2"
    assert existing.startswith(f"cannot write to {tmp_path}/run: Read-only file system")
    assert new.startswith(f"cannot use {tmp_path}/new") and "Read-only file system" in new


def test_a_disk_that_fills_at_any_point_is_named_and_costs_no_result(rows, whole, tmp_path):
    script = f"""if True:
        import os, shutil, subprocess, peakscale
        from peakscale.pipeline import plan

        subprocess.run("mount -t tmpfs -o size=16m tmpfs .".split(), check=True)
        os.chdir(os.getcwd())
        shutil.copytree({whole.path!r}, "run")
        plan.refuse_disk = lambda *given: None  # The disk fills after the plan is made.
        with open("filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(".").free)
        old = peakscale.open_run("run").read_labels()
        for attempt in range(1, 30):
            try:
                run = peakscale.fit({str(rows)!r}, "run", overwrite=True, **{FIT})
                break
            except peakscale.JobError as error:
                assert "is full" in str(error) and peakscale.open_run("run").read_labels().equals(old)
                print(error)
            os.truncate("filler", os.path.getsize("filler") - 40_000 * attempt)
        assert run.read_labels().equals(old) and run.summary["reused_tasks"]"""
    said = in_namespace(script, tmp_path).stdout
    assert said.count("is full") > 4 and f" MB in {tmp_path}/run/state/" in said


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark forks")
def test_a_sample_of_the_fault_benchmark():
    script = Path(__file__).resolve().parents[2] / "benchmarks" / "faults.py"
    command = [sys.executable, script, "--runs", "6", "--methods", "auto,fcm"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "6 of 6 runs" in done.stdout, done.stdout + done.stderr
    assert all(f"{fault} " in done.stdout for fault in ("worker", "scheduler", "client", "freeze", "input"))


def test_a_command_replaces_a_worker_that_is_killed(rows, whole, tmp_path):
    command = [*held_cli_command(tmp_path), "fit", rows, "-o", "run", "--shard-rows", 1000, "--workers", 2]
    with running(command, cwd=tmp_path) as job:
        worker = held_worker(tmp_path, job)
        family = psutil.Process(job.pid).children(recursive=True)
        worker.kill()
        held_worker(tmp_path, job)
        (tmp_path / "go").touch()
        said = job.communicate(timeout=60)[0]
    assert job.returncode == 0 and "A worker was killed by signal 9" in said
    wait_for(lambda: all(map(is_gone, family)), 30)
    assert peakscale.open_run(tmp_path / "run").read_labels().equals(whole.read_labels())


def test_a_run_whose_folder_was_overwritten_says_so(rows, whole, tmp_path):
    copy = shutil.copytree(whole.path, tmp_path / "copy")
    unread, read = peakscale.open_run(copy), peakscale.open_run(copy)
    lazy = read.labels
    read.recut(copy, n_clusters=2, overwrite=True)
    for use in (
        lazy.compute,
        read.read_labels,
        unread.read_labels,
        lambda: unread.clusters,
        lambda: unread.estimator,
        lambda: read.recut(tmp_path / "recut", n_clusters=3),
        lambda: read.predict(rows, tmp_path / "new"),
    ):
        with pytest.raises(JobError, match=f"the run at {copy} was replaced"):
            use()
