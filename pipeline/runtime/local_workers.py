"""The worker processes of `--workers`, kept alive and within their memory.

Dask's Nanny would start them only after its scheduler, import the user's script again in each, change this
process's environment, and count mapped files, which the system can drop at will, as memory in use.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from typing import Any, Self

import psutil

from peakscale.pipeline.runtime.progress import log

WATCH_SECONDS = 0.05
SERIAL = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class _Fork:
    """A worker that is a copy of this process, with as much of `Popen` as is used here."""

    def __init__(self) -> None:
        reader, writer = os.pipe()
        self.stdin = open(writer, "wb", buffering=0)  # noqa: SIM115
        self._status: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            try:
                self._become_worker(reader)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(1)  # Never back into the client's code.
        os.close(reader)

    def _become_worker(self, pipe: int) -> None:
        from peakscale.pipeline.runtime import worker

        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for fork in (self, *_forks):  # Or their pipes would stay open when the client dies.
            fork.stdin.close()
        worker.main(pipe)

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, flags: int = 0) -> int | None:
        if self._status is None:
            try:
                ended, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # Whoever started us ignores SIGCHLD, so no status is kept.
                ended, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


_forks: list[_Fork] = []  # Waiting for a job.


def fork_ahead(count: int) -> None:
    """Load the libraries once, for this process and the workers of its next job.

    Only for a process that is ours and has done nothing yet: a copy would inherit open files, locks and
    connections. Elsewhere than on Linux, system libraries do not survive a fork.
    """
    if sys.platform == "linux":
        from peakscale.pipeline.runtime.worker import load_libraries

        os.environ.update(SERIAL)
        load_libraries()
        for _ in range(count):
            _forks.append(_Fork())


class LocalWorkers:
    """Those that were not forked ahead start at once, and do their imports while the scheduler comes up."""

    def __init__(self, count: int, threads: int) -> None:
        self.count = count
        self.deaths: list[str] = []  # How each died.
        self.folder = tempfile.mkdtemp(prefix="peakscale-")
        self._threads = threads
        self._processes: list[subprocess.Popen[bytes] | _Fork] = []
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

    def _start(self) -> subprocess.Popen[bytes] | _Fork:
        process = _forks.pop() if _forks else self._spawn()
        _tell(process, folder=self.folder)
        return process

    def _spawn(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "peakscale.pipeline.runtime.worker"],
            stdin=subprocess.PIPE,  # It closes when we die, however we die, and the worker then exits.
            bufsize=0,
            env=os.environ | SERIAL | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for us to handle.
        )

    def _direct(self, process: Any) -> None:
        _tell(process, address=self._address, threads=self._threads, memory_limit=self._memory_limit)

    def _watch(self) -> None:
        while not self._ended.wait(WATCH_SECONDS):
            for place, process in enumerate(self._processes):
                if death := self._death_of(process):
                    _reap(process)
                    self.deaths.append(death)
                    log.warning("A worker %s. Starting another.", death)
                    self._processes[place] = self._start()
                    self._direct(self._processes[place])

    def _death_of(self, process: subprocess.Popen[bytes] | _Fork) -> str | None:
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


def _tell(process: Any, **orders: Any) -> None:
    with suppress(OSError):  # If it has died, the watcher will see that.
        process.stdin.write(json.dumps(orders).encode() + b"\n")


def _reap(process: Any) -> None:
    process.wait()
    process.stdin.close()
