"""Tasks that misbehave, and ways to stop a job. Worker processes can import this module."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import blobs, write_table

import peakscale
from peakscale.pipeline.runtime.progress import Progress

FOLDER = str(Path(__file__).parent)
FIT = {"shard_rows": 1000, "progress": False}


def write_rows(path, seed=0):
    return write_table(path, blobs(3000, 2, seed=seed)[0])


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def at_first_task(stage, action):
    """Within this, a job calls `action` once, as the first task of `stage` ends."""
    finish_task, actions = Progress.finish_task, [action]

    def hooked(progress):
        finish_task(progress)
        if actions and progress._open and progress._open[-1].name == stage:
            actions.pop()()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Progress, "finish_task", hooked)
        yield
    assert not actions


def interrupt(*arguments):
    raise KeyboardInterrupt


def stopped_fit(source, output, stage="write", **options):
    with at_first_task(stage, interrupt), pytest.raises(KeyboardInterrupt):
        peakscale.fit(source, output, **FIT | options)


def hold(folder):
    """Says that it has begun, waits for the word, and returns enough to need a file."""
    Path(folder, f"begun-{os.getpid()}").touch()
    wait_for(Path(folder, "go").exists, 600)
    return np.zeros(10_000)


def count_calls(number, folder):
    with open(Path(folder, f"calls-{number}"), "a") as file:
        file.write("x")
    return np.full(10_000, number)


def count_or_hold(number, folder):
    return hold(folder) if number is None else count_calls(number, folder)


def hoard(number):
    hoarded = np.ones(1 << 26)
    time.sleep(60)
    return hoarded[:1]


def map_file(path):
    """Reads a file through a mapping, for long enough to be seen, and returns the memory then resident."""
    mapped = np.memmap(path, mode="r")
    mapped[::4096].sum()
    time.sleep(0.3)
    return np.array([psutil.Process().memory_info().rss])


def hold_the_gil(seconds):
    """Computes while no other thread of the process can run."""
    interval, end = sys.getswitchinterval(), time.monotonic() + seconds
    sys.setswitchinterval(100 * seconds)
    time.sleep(0.05)  # Threads that were waiting take up the new interval.
    while time.monotonic() < end:
        pass
    sys.setswitchinterval(interval)
    return np.array([os.getpid()])


def in_one_long_call(folder):
    """As deaf to signals as a kernel: native code that has let go of the GIL."""
    import hashlib

    Path(folder, f"begun-{os.getpid()}").touch()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)


def held_cli_command(folder, task="hold"):
    """A stand-in for `peakscale` whose jobs get stuck in a task, after the graph is built."""
    script = f"""if True:
        import sys
        sys.path.insert(0, {FOLDER!r})
        import troubles
        from peakscale import cli
        from peakscale import jobs
        from peakscale.pipeline.runtime.columns import Each

        def held(job, *arguments, write_model=jobs.write_model):
            job.map(troubles.{task}, Each([{str(folder)!r}]))
            return write_model(job, *arguments)

        jobs.write_model = held
        cli.main()"""
    return [sys.executable, "-c", script]


@contextmanager
def running(command, **options):
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    try:
        yield process
    finally:
        process.kill()
        with suppress(subprocess.TimeoutExpired, ValueError):
            print(process.communicate(timeout=5)[0])  # pytest shows it if the test fails.


def held_worker(folder, job=None):
    """The process whose task has got stuck."""
    wait_for(lambda: list(Path(folder).glob("begun-*")) or (job and job.poll() is not None))
    begun = next(Path(folder).glob("begun-*"))
    begun.unlink()
    return psutil.Process(int(begun.name.partition("-")[2]))


def listening(process):
    """The addresses on which a process and its descendants accept connections."""
    family = [process, *process.children(recursive=True)]
    return [
        connection.laddr
        for member in family
        for connection in member.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
