"""Dask's LocalCluster for `--workers`, in a process of its own.

In the user's process, its nannies would import the user's script again in each worker, change the
environment, and pass Ctrl-C on to workers that then fill the terminal.
"""

from __future__ import annotations

import asyncio
import logging
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from typing import Any

import psutil

from peakscale.algorithms.errors import JobError
from peakscale.pipeline.runtime.progress import log

WATCH_SECONDS = 0.05
# Whatever the user has set for clusters of their own.
CONFIG: dict[str, Any] = {
    "distributed.comm.require-encryption": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.preload": [],
    "distributed.scheduler.contact-address": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.scheduler.worker-ttl": None,  # The client tells a frozen worker from a busy one.
    "distributed.scheduler.work-stealing-interval": "100ms",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.nanny.preload": [],
    # Dask's value hands each freed array back to the system, and the next one then faults its pages in.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.worker.http.routes": [],
    "distributed.worker.preload": [],
    "distributed.worker.profile.enabled": False,
    # Tasks leave nothing on a worker to spill, and a worker that paused would never have less to hold.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,  # It counts mapped files, which the system can drop.
}
SERIAL = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
READY = "Scheduler ready: "
DEATH = re.compile(r"Worker process (\d+) ((?:was killed by|exited with|went over) .*)")


class ClusterProcess:
    """The client's handle on the cluster, which starts while the client imports Dask."""

    def __init__(self, count: int, threads: int, memory_limit: int | None) -> None:
        self.count = count
        self.deaths: list[str] = []  # How each worker died.
        self.folder = tempfile.mkdtemp(prefix="peakscale-")
        arguments = map(str, (self.folder, count, threads, memory_limit or 0))
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__, *arguments],
            stdin=subprocess.PIPE,  # It closes when we die, however we die, and the cluster then stops.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            env=os.environ | SERIAL | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for us to handle.
        )

    def wait_for_address(self) -> str:
        said = ""
        for line in self._process.stdout:
            if line.startswith(READY):
                threading.Thread(target=self._note_deaths, name="peakscale-workers", daemon=True).start()
                return line.removeprefix(READY).strip()
            said += line
            if "nanny-instantiate-failed" in line:  # An older Dask would now wait for ever.
                break
        first_error = re.search(r"^[\w.]+Error: .*", said, re.MULTILINE)
        raise JobError(f"the workers could not start: {first_error[0] if first_error else said[-500:]}")

    def stop(self) -> None:
        with suppress(OSError), self._process.stdin as orders:
            orders.write("stop\n")  # A fork of this process may be holding the pipe open.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _note_deaths(self) -> None:
        dead = set()
        with self._process.stdout as lines:
            for found in filter(None, map(DEATH.search, lines)):
                pid, death = found.groups()
                if pid not in dead:  # One that we kill for its memory is reported by its nanny too.
                    dead.add(pid)
                    self.deaths.append(death)
                    log.warning("A worker %s. Starting another.", death)


def _kill_if_over(pid: int, memory_limit: int) -> None:
    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        memory = worker.memory_info()
        if memory.rss - getattr(memory, "shared", 0) > memory_limit:
            print(f"Worker process {pid} went over its memory limit of {memory_limit / 1e6:,.0f} MB")
            worker.kill()


async def _serve(folder: str, count: int, threads: int, memory_limit: int) -> None:
    import dask
    from distributed import LocalCluster
    from distributed.system import MEMORY_LIMIT

    dask.config.set({**CONFIG, "temporary-directory": folder})
    nanny_log = logging.getLogger("distributed.nanny")  # Only there does a nanny say how its worker died.
    nanny_log.setLevel(logging.INFO)
    nanny_log.addHandler(logging.StreamHandler())
    memory_limit = memory_limit or MEMORY_LIMIT // count
    cluster: Any = await LocalCluster(
        n_workers=count,
        threads_per_worker=threads,
        memory_limit=memory_limit,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=False,
        asynchronous=True,
    )
    print(READY + cluster.scheduler_address)
    while True:
        for pid in filter(None, (nanny.pid for nanny in cluster.workers.values())):
            _kill_if_over(pid, memory_limit)
        await asyncio.sleep(WATCH_SECONDS)


async def _main(folder: str, *numbers: str) -> None:
    serving = asyncio.create_task(_serve(folder, *map(int, numbers)))
    stopping = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
    try:
        await next(asyncio.as_completed([serving, stopping]))
    except Exception:
        traceback.print_exc()
    finally:
        # Workers hold nothing, and Dask's orderly close would wait for their tasks.
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
