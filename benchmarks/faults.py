"""Kills a worker, the scheduler or the client at seeded points of a job, and compares the labels.

    python benchmarks/faults.py [--runs N] [--seed 0] [--methods auto,fcm]
    python benchmarks/faults.py --resume-cost [--rows 2_000_000] [--features 8] [-- FLAGS OF FIT]

The scheduler, each worker and the client are processes of their own, and die by SIGKILL. They are forked
from this one, so that a run does not spend most of its time on imports. Linux only.
"""

import argparse
import asyncio
import gc
import logging
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import dask
import distributed
from generate import write_parquet

import peakscale
from peakscale import cli
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.results import rundir
from peakscale.pipeline.runtime import dask_executor  # noqa: F401
from peakscale.pipeline.runtime.progress import Progress
from peakscale.pipeline.sources.files import opening as files
from peakscale.pipeline.storage import filesystems

FORK = multiprocessing.get_context("fork")
VICTIMS = ("worker", "scheduler", "client")
PUBLISH = "publish"  # No stage of tasks: its points are the file operations that put a result in place.
PUBLISH_POINTS = 16
HANG_SECONDS = 180
SHARDS = 5
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}


def fork(target, *arguments):
    process = FORK.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def serve(make, folder):
    async def run():
        async with make() as server:
            await server.finished()

    logging.disable()
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
    dask.config.set({"temporary-directory": str(folder), **quiet})
    asyncio.run(run())


class Cluster:
    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.file = str(self.folder / "scheduler.json")
        self.scheduler = fork(
            serve, lambda: distributed.Scheduler(port=0, scheduler_file=self.file, **LOOPBACK), self.folder
        )
        self.workers = [self.worker(), self.worker()]

    def worker(self):
        return fork(
            serve, lambda: distributed.Worker(scheduler_file=self.file, nthreads=1, **LOOPBACK), self.folder
        )

    def replace_dead_workers(self):
        self.workers = [worker if worker.is_alive() else self.worker() for worker in self.workers]

    def stop(self):
        for process in (self.scheduler, *self.workers):
            process.kill()
            process.join()


def arm(stage, point, strike):
    """Call `strike` at the end of the stage's task number `point`."""
    passed = 0

    def counting(function, applies):
        def counted(self, *arguments):
            nonlocal passed
            result = function(self, *arguments)
            if applies(self):
                passed += 1
                if passed == point:
                    strike()
            return result

        return counted

    def count_file_operations(*arguments):
        for name in ("write", "clone", "remove"):
            operation = getattr(filesystems.LocalFiles, name)
            setattr(filesystems.LocalFiles, name, counting(operation, lambda _: True))
        return publish(*arguments)

    if stage == PUBLISH:
        publish, rundir.Draft.publish = rundir.Draft.publish, count_file_operations
    else:
        Progress.finish_task = counting(
            Progress.finish_task, lambda progress: progress._open and progress._open[-1].name == stage
        )


def run_client(arguments, cluster, log, prepare=lambda: None):
    """The command line's exit status and output."""

    def main():
        with open(log, "wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        prepare()
        sys.argv = ["peakscale", *map(str, arguments), "--scheduler-file", cluster.file]
        cli.main()

    client = fork(main)
    client.join(HANG_SECONDS)
    if client.is_alive():
        client.kill()
        client.join()
        raise AssertionError(f"the job hung: {log.read_text()}")
    return client.exitcode, log.read_text()


def count_files(folder):
    return sum(path.is_file() for path in Path(folder).rglob("*"))


def disturbed_run(folder, cluster, reference, victim, stage, rng):
    """Returns the number of tasks that the rerun reused."""
    output, log, struck = folder / "run", folder / "log", folder / "struck"
    summary = reference.summary
    arguments = ["fit", folder / "rows", "-o", output, "--method", summary["method"], "--features", "x*"]
    arguments += ["--keep", "label", "--shard-rows", summary["settings"]["shard_rows"]]
    point = rng.randint(1, PUBLISH_POINTS if stage == PUBLISH else summary["tasks"][stage])
    target = {"worker": rng.choice(cluster.workers).pid, "scheduler": cluster.scheduler.pid}.get(victim)
    delay = rng.uniform(0, 0.01)  # Other tasks go on meanwhile.

    def strike():
        struck.touch()
        time.sleep(delay)
        os.kill(target or os.getpid(), signal.SIGKILL)

    status, said = run_client(arguments, cluster, log, lambda: arm(stage, point, strike))
    assert struck.exists(), f"nothing was killed: {said}"
    assert "Traceback" not in said, said
    if victim == "scheduler":
        assert status == 0 or "lost the Dask scheduler" in said, said
        cluster.stop()
        cluster.__init__(folder)
    else:
        assert status == (-signal.SIGKILL if victim == "client" else 0), said
    if (output / "summary.json").exists():
        assert peakscale.open_run(output).read_labels().equals(reference.read_labels()), "partial, yet marked"
    if status != 0:
        status, said = run_client(arguments, cluster, log)
        assert status == 0 and "Starting again" not in said, said
    run = peakscale.open_run(output)
    assert run.read_labels().equals(reference.read_labels()), "the labels differ"
    assert count_files(output) == count_files(reference.path), "work was left behind"
    return sum(run.summary["reused_tasks"].values())


def kill_at_random(folder, runs, seed, methods, rows):
    rng = random.Random(seed)
    files._FEWEST_PIECE_VALUES = rows  # So that even this little input is read and written in pieces.
    write_parquet(folder / "whole", rows, 3, n_clusters=5, seed=seed)
    split(folder / "whole" / "part-00000.parquet", folder / "rows")
    options = {"features": "x*", "keep": "label", "shard_rows": -(-rows // SHARDS), "threads": 1}
    references = {
        method: peakscale.fit(folder / "rows", folder / method, method=method, progress=False, **options)
        for method in methods
    }
    cases = [
        (method, stage, victim)
        for method, reference in references.items()
        for stage in [*(stage for stage, tasks in reference.summary["tasks"].items() if tasks), PUBLISH]
        for victim in VICTIMS
    ]
    rng.shuffle(cases)
    gc.freeze()
    cluster, tally, failures = Cluster(folder), Counter(), 0
    try:
        for number in range(runs or len(cases)):
            method, stage, victim = cases[number % len(cases)]
            try:
                outcome = f"reused {disturbed_run(folder, cluster, references[method], victim, stage, rng)}"
            except AssertionError as error:
                outcome, failures = f"FAILED: {error}", failures + 1
            print(f"{number + 1:4} {method:<9}{stage:<12}{victim:<10}{outcome}", flush=True)
            tally.update([victim, stage, method])
            cluster.replace_dead_workers()
            shutil.rmtree(folder / "run", ignore_errors=True)
            (folder / "struck").unlink(missing_ok=True)
    finally:
        cluster.stop()
    print(", ".join(f"{name} {count}" for name, count in sorted(tally.items())))
    print(f"{number + 1 - failures} of {number + 1} runs ended with the undisturbed labels")
    return failures == 0


def split(file, folder):
    import pyarrow.parquet as pq

    table = pq.read_table(file)
    folder.mkdir()
    size = -(-len(table) // 3)
    for part in range(3):
        pq.write_table(table.slice(part * size, size), folder / f"{part}.parquet")


def resume_cost(folder, rows, features, flags):
    """Whole commands by the wall clock, start-up included."""
    write_parquet(folder / "rows", rows, features)
    write_parquet(folder / "few", min(rows, 200_000), features)

    def fit(source, output, kill_after=None):
        command = [sys.executable, "-m", "peakscale", "fit", folder / source, "-o", folder / output]
        started = time.monotonic()
        with suppress(subprocess.TimeoutExpired):  # By then `run` has sent SIGKILL.
            done = subprocess.run(
                [*command, "--features", "x*", *flags], capture_output=True, timeout=kill_after
            )
            if done.returncode or kill_after:
                sys.exit(
                    done.stderr.decode()
                    if done.returncode
                    else "It ended before the kill: is the machine busy?"
                )
        return time.monotonic() - started

    fit("few", "compiled")
    full = fit("rows", "full")
    fit("rows", "killed", kill_after=0.8 * full)
    rest = fit("rows", "killed")
    whole, resumed = (peakscale.open_run(folder / name) for name in ("full", "killed"))
    same = whole.read_labels().equals(resumed.read_labels())
    print(f"full run {full:.1f} s; after a kill at 80%, {rest:.1f} s: {rest / full:.0%} (target: under 35%)")
    print(f"same labels: {same}; reused tasks: {resumed.summary['reused_tasks']}")
    return same and rest < 0.35 * full


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, help="default: each victim in each stage of each method")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--methods", type=lambda text: text.split(","), default=list(METHODS))
    parser.add_argument("--resume-cost", action="store_true", help="time the rerun of a job killed at 80%%")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("flags", nargs="*", help="with --resume-cost: passed to `peakscale fit`")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.resume_cost:
            passed = resume_cost(Path(scratch), given.rows or 2_000_000, given.features, given.flags)
        else:
            passed = kill_at_random(Path(scratch), given.runs, given.seed, given.methods, given.rows or 2000)
    sys.exit(not passed)
