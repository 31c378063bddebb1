"""The worker processes of `--workers`, kept alive and within their memory.

Dask's Nanny would start them only after its scheduler, import the user's script again in each, change this
process's environment, and count mapped files, which the system can drop at will, as memory in use.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any, Self

import psutil

from peakscale.pipeline.progress import log

WATCH_SECONDS = 0.05
SERIAL = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class LocalWorkers:
    """They start at once, and do their imports while the scheduler comes up."""

    def __init__(self, count: int, threads: int) -> None:
        self.count = count
        self.deaths: list[str] = []  # How each died.
        self.folder = tempfile.mkdtemp(prefix="peakscale-")
        self._threads = threads
        self._processes: list[subprocess.Popen[bytes]] = []
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="peakscale-workers", daemon=True)
        self._address, self._memory_limit = "", 0

    def __enter__(self) -> Self:
        try:
            for _ in range(self.count):
                self._processes.append(self._start())
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def join(self, address: str, memory_limit: int) -> None:
        self._address, self._memory_limit = address, memory_limit
        for process in self._processes:
            self._direct(process)
        self._watcher.start()

    def stop(self) -> None:
        """They hold nothing, so there is nothing to wait for."""
        self._ended.set()
        if self._watcher.is_alive():
            self._watcher.join()
        for process in self._processes:
            process.kill()
        while self._processes:
            _reap(self._processes.pop())

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "peakscale.pipeline.worker", self.folder],
            stdin=subprocess.PIPE,  # It closes when we die, however we die, and the worker then exits.
            bufsize=0,
            env=os.environ | SERIAL | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for us to handle.
        )

    def _direct(self, process: Any) -> None:
        orders = {"address": self._address, "threads": self._threads, "memory_limit": self._memory_limit}
        with suppress(OSError):  # If it has died, the watcher will see that.
            process.stdin.write(json.dumps(orders).encode() + b"\n")

    def _watch(self) -> None:
        while not self._ended.wait(WATCH_SECONDS):
            for place, process in enumerate(self._processes):
                if death := self._death_of(process):
                    _reap(process)
                    self.deaths.append(death)
                    log.warning("A worker %s. Starting another.", death)
                    self._processes[place] = self._start()
                    self._direct(self._processes[place])

    def _death_of(self, process: subprocess.Popen[bytes]) -> str | None:
        if (status := process.poll()) is not None:
            if status == -9:
                return "was killed by signal 9, as the system does when it is out of memory"
            return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        with suppress(psutil.Error):
            memory = psutil.Process(process.pid).memory_info()
            if memory.rss - getattr(memory, "shared", 0) > self._memory_limit:
                process.kill()
                return f"went over its memory limit of {self._memory_limit / 1e6:,.0f} MB"
        return None


def _reap(process: Any) -> None:
    process.wait()
    process.stdin.close()
