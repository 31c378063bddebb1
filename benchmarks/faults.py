"""Disturbs a job at seeded points, and compares its labels with an undisturbed run's.

    python benchmarks/faults.py [--runs N] [--seed 0] [--methods auto,fcm] [--faults worker,disk]
                                [--commands fit,update]
    python benchmarks/faults.py --resume-cost [--rows 2_000_000] [--features 8] [-- FLAGS OF FIT]

    worker, scheduler, client   that process dies by SIGKILL
    freeze                      a worker is stopped by SIGSTOP
    disk                        the output's disk fills up; needs a mount namespace, for a small one
    input                       a file is swapped for one of the same size and date, with its rows reversed

A job that ends in an error must name the cause, and then finish when it is run again. The processes are
forked from this one, so that a run does not spend most of its time on imports. Linux only.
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
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import distributed
import pyarrow.parquet as pq
from generate import write_parquet

import peakscale
from peakscale import cli
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.results import rundir
from peakscale.pipeline.runtime import dask_executor, frozen_workers
from peakscale.pipeline.runtime.progress import Progress
from peakscale.pipeline.sources.files import opening as files
from peakscale.pipeline.storage import filesystems

FORK = multiprocessing.get_context("fork")
FAULTS = ("worker", "scheduler", "client", "freeze", "disk", "input")
ERRORS = {"scheduler": "lost the Dask scheduler", "disk": "is full", "input": "changed while"}
MOUNT_NAMESPACE = ["unshare", "--map-root-user", "--mount"]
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
            operation = getattr(filesystems.FileSystem, name)
            setattr(filesystems.FileSystem, name, counting(operation, lambda _: True))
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


def fit_here(folder, output, method, shard_rows, rows="rows"):
    options = {"features": "x*", "keep": "label", "threads": 1, "progress": False, "overwrite": True}
    return peakscale.fit(folder / rows, folder / output, method=method, shard_rows=shard_rows, **options)


def job_here(folder, output, command, method, shard_rows):
    """An update adds the rows to a run of others, which `disturb_at_random` has made."""
    if command == "fit":
        return fit_here(folder, output, method, shard_rows)
    earlier = peakscale.open_run(folder / f"earlier-{method}")
    return earlier.update(folder / "rows", folder / output, threads=1, progress=False, overwrite=True)


def disturbed_run(folder, cluster, reference, fault, stage, rng):
    """Says how the job ended."""
    output, filler = folder / "disk" / "run", folder / "disk" / "filler"
    log, struck, summary = folder / "log", folder / "struck", reference.summary
    method, shard_rows = summary["method"], summary["settings"]["shard_rows"]
    arguments = ["fit", folder / "rows", "-o", output, "--method", method, "--features", "x*"]
    arguments += ["--keep", "label", "--shard-rows", shard_rows]
    if "changes" in summary:
        arguments = ["update", folder / f"earlier-{method}", folder / "rows", "-o", output]
    point = rng.randint(1, PUBLISH_POINTS if stage == PUBLISH else summary["tasks"][stage])
    worker, file = rng.choice(cluster.workers), rng.choice(sorted((folder / "rows").iterdir()))
    delay = rng.uniform(0, 0.01)  # Other tasks go on meanwhile.
    actions = {
        "worker": lambda: os.kill(worker.pid, signal.SIGKILL),
        "scheduler": lambda: os.kill(cluster.scheduler.pid, signal.SIGKILL),
        "client": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "freeze": lambda: os.kill(worker.pid, signal.SIGSTOP),
        "disk": lambda: fill_disk(filler),
        "input": lambda: reverse_rows(file),
    }

    def strike():
        struck.touch()
        time.sleep(delay)
        actions[fault]()

    expected = [reference.read_labels()]
    struck.unlink(missing_ok=True)
    try:
        status, said = run_client(arguments, cluster, log, lambda: arm(stage, point, strike))
        if fault == "input" and stage == "scan" and status == 0:  # It may have come before the first reading.
            expected.append(job_here(folder, "swapped", arguments[0], method, shard_rows).read_labels())
    finally:
        filler.unlink(missing_ok=True)
        if fault == "input" and struck.exists():
            reverse_rows(file)
        if fault == "freeze":
            worker.kill()
            worker.join()
        if fault == "scheduler":
            cluster.stop()
            cluster.__init__(folder)
    assert struck.exists(), f"nothing was disturbed: {said}"
    assert "Traceback" not in said, said
    is_named = status == 1 and fault in ERRORS and ERRORS[fault] in said
    assert is_named or status == (-signal.SIGKILL if fault == "client" else 0), said
    if (output / "summary.json").exists():
        assert peakscale.open_run(output).read_labels() in expected, "marked as whole, with other labels"
    if status != 0:
        again, said = run_client(arguments, cluster, log)
        assert again == 0 and (fault == "input" or "Starting again" not in said), said
    run = peakscale.open_run(output)
    assert run.read_labels() in expected, "the labels differ"
    assert count_files(output) == count_files(reference.path), "work was left behind"
    return f"stopped, then reused {sum(run.summary['reused_tasks'].values())}" if status else "went on"


def disturb_at_random(folder, runs, seed, commands, methods, faults, rows):
    rng = random.Random(seed)
    files._FEWEST_PIECE_VALUES = rows  # So that even this little input is read and written in pieces.
    frozen_workers.SILENT_SECONDS, dask_executor.LOOK_SECONDS = 4, 0.5  # Or each freeze would take a minute.
    write_parquet(folder / "whole", rows, 3, n_clusters=5, seed=seed)
    split(folder / "whole" / "part-00000.parquet", folder / "rows")
    shard_rows = -(-rows // SHARDS)
    if "update" in commands:
        write_parquet(folder / "others", rows, 3, n_clusters=5, seed=seed + 1)
        for method in methods:
            fit_here(folder, f"earlier-{method}", method, 2 * shard_rows, "others")
    references = {
        (command, method): job_here(folder, f"{command}-{method}", command, method, shard_rows)
        for method in methods
        for command in commands
    }
    places = [
        (*job, stage)
        for job, reference in references.items()
        for stage in [*(stage for stage, tasks in reference.summary["tasks"].items() if tasks), PUBLISH]
    ]
    # The faults take turns, so that a few runs show them all.
    orders = [[(*place, fault) for place in rng.sample(places, len(places))] for fault in faults]
    cases = [case for turn in zip(*orders, strict=True) for case in turn]
    gc.freeze()
    cluster, tally, failures = Cluster(folder), Counter(), 0
    try:
        for number in range(runs or len(cases)):
            command, method, stage, fault = cases[number % len(cases)]
            try:
                outcome = disturbed_run(folder, cluster, references[command, method], fault, stage, rng)
            except AssertionError as error:
                outcome, failures = f"FAILED: {error}", failures + 1
            print(f"{number + 1:4} {command:<7}{method:<9}{stage:<12}{fault:<10}{outcome}", flush=True)
            tally.update([fault, stage, method, command])
            cluster.replace_dead_workers()
            shutil.rmtree(folder / "disk" / "run", ignore_errors=True)
    finally:
        cluster.stop()
    print(", ".join(f"{name} {count}" for name, count in sorted(tally.items())))
    print(f"{number + 1 - failures} of {number + 1} runs ended with the undisturbed labels")
    return failures == 0


def split(file, folder):
    table = pq.read_table(file)
    folder.mkdir()
    size = -(-len(table) // 3)
    for part in range(3):
        write_plain(table.slice(part * size, size), folder / f"{part}.parquet")


def write_plain(table, path):
    """So that the file's size does not depend on the order of its rows."""
    pq.write_table(table, path, compression="none", use_dictionary=False)


def reverse_rows(path):
    table, before, spare = pq.read_table(path), path.stat(), path.parents[1] / "spare"
    write_plain(table.take(list(reversed(range(len(table))))), spare)
    assert spare.stat().st_size == before.st_size
    os.utime(spare, ns=(before.st_atime_ns, before.st_mtime_ns))
    spare.replace(path)


def fill_disk(filler):
    with open(filler, "wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(1 << 20))


@contextmanager
def output_disk(folder, small):
    folder.mkdir()
    if small:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        if small:
            subprocess.run(["umount", "--lazy", folder], check=True)


def enter_mount_namespace():
    """Starts this command again in a namespace of its own, or says that there is none to be had."""
    if "PEAKSCALE_FAULTS_NAMESPACE" in os.environ:
        return True
    if not shutil.which("unshare") or subprocess.run([*MOUNT_NAMESPACE, "true"]).returncode:
        return False
    environment = os.environ | {"PEAKSCALE_FAULTS_NAMESPACE": "1"}
    os.execvpe("unshare", [*MOUNT_NAMESPACE, sys.executable, *sys.argv], environment)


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
    parser.add_argument("--runs", type=int, help="default: each fault in each stage of each method")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commands", type=lambda text: text.split(","), default=["fit", "update"])
    parser.add_argument("--methods", type=lambda text: text.split(","), default=list(METHODS))
    parser.add_argument("--faults", type=lambda text: text.split(","), default=list(FAULTS))
    parser.add_argument("--resume-cost", action="store_true", help="time the rerun of a job killed at 80%%")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--features", type=int, default=8)
    parser.add_argument("flags", nargs="*", help="with --resume-cost: passed to `peakscale fit`")
    given = parser.parse_args()
    if "disk" in given.faults and not given.resume_cost and not enter_mount_namespace():
        print("Leaving out the full disk, which needs a mount namespace.")
        given.faults.remove("disk")
    with tempfile.TemporaryDirectory() as scratch:
        if given.resume_cost:
            passed = resume_cost(Path(scratch), given.rows or 2_000_000, given.features, given.flags)
        else:
            with output_disk(Path(scratch, "disk"), small="disk" in given.faults):
                passed = disturb_at_random(
                    Path(scratch),
                    given.runs,
                    given.seed,
                    given.commands,
                    given.methods,
                    given.faults,
                    given.rows or 2000,
                )
    sys.exit(not passed)
