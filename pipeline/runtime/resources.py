"""Where a job runs: this process's threads, worker processes that it starts, or a cluster that it joins."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from peakscale.algorithms.errors import InputError, JobError
from peakscale.pipeline.options import Options, option
from peakscale.pipeline.runtime.executor import Executor, ThreadExecutor


@dataclass(kw_only=True, repr=False, eq=False)
class Resources(Options):
    """None of these changes the labels."""

    workers: int | None = option(None, int, "Start this many worker processes, on loopback.", least=1)
    threads: int | None = option(None, int, "Threads per worker.", least=1)
    memory_limit: str | None = option(None, str, "Memory per worker, such as 1.5GB.")
    scheduler: str | None = option(None, str, "Join the Dask scheduler at this address.")
    scheduler_file: str | None = option(None, str, "Join the Dask scheduler that this file describes.")
    worker_wait: float | None = option(
        None, float, "Seconds to wait while a cluster has no workers. Default: 300.", above=0
    )

    def refuse_conflicts(self) -> None:
        if self.scheduler and self.scheduler_file:
            raise InputError("pass --scheduler or --scheduler-file, not both.")
        if (self.scheduler or self.scheduler_file) and (self.workers or self.threads or self.memory_limit):
            raise InputError(
                "that cluster has its own workers: leave out --workers, --threads and --memory-limit."
            )
        self.memory_bytes()

    def memory_bytes(self) -> int | None:
        if self.memory_limit is None:
            return None
        from dask.utils import parse_bytes

        with suppress(ValueError, OverflowError):
            if (size := parse_bytes(self.memory_limit)) >= 1_000_000:
                return size
        raise InputError(f"--memory-limit must be a size such as 1.5GB, not {self.memory_limit!r}.")


def current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@contextmanager
def open_executor(resources: Resources) -> Iterator[Executor]:
    with ExitStack() as stack:
        own = client = None
        if resources.workers:
            own, client = _start_cluster(resources, resources.workers, stack)
        elif resources.scheduler or resources.scheduler_file:
            client = _join_cluster(resources, stack)
        elif not (resources.threads or resources.memory_limit):
            client = current_client()
        if client is None:
            yield ThreadExecutor(resources.threads)
            return
        from peakscale.pipeline.runtime.dask_executor import DaskExecutor

        yield DaskExecutor(client, resources.worker_wait, own)


def _start_cluster(resources: Resources, count: int, stack: ExitStack) -> tuple[Any, Any]:
    from dask.system import CPU_COUNT

    from peakscale.pipeline.runtime.local_cluster import ClusterProcess

    cluster = ClusterProcess(count, resources.threads or max(1, CPU_COUNT // count), resources.memory_bytes())
    stack.callback(cluster.stop)
    from distributed import Client, Security

    _silence_dask(stack)
    client = Client(
        cluster.wait_for_address(), security=Security(require_encryption=False), set_as_default=False
    )
    stack.callback(_close, client)
    return cluster, client


def _join_cluster(resources: Resources, stack: ExitStack) -> Any:
    import dask
    from dask.utils import parse_timedelta
    from distributed import Client

    if resources.scheduler and "@" in resources.scheduler:
        raise InputError(
            "a scheduler's address holds no user or password. Dask takes TLS certificates instead."
        )
    _silence_dask(stack)
    if path := resources.scheduler_file:
        # Dask would wait for ever. A scheduler that starts beside the job needs only a moment.
        deadline = time.monotonic() + parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        while not os.path.exists(path):
            if time.monotonic() > deadline:
                raise JobError(f"the scheduler file {path} does not exist. Is the scheduler running?")
            time.sleep(0.1)
    try:
        client = Client(resources.scheduler, scheduler_file=path, set_as_default=False)
    except Exception as error:  # Dask has no one class for a bad address, file or certificate.
        where = f"in {path}" if path else f"at {resources.scheduler}"
        reason = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".") or "no answer"
        raise JobError(
            f"cannot reach the Dask scheduler {where}: {reason}. "
            "Check that it is running, and that its address and any TLS settings are right."
        ) from None
    stack.callback(_close, client)
    return client


def _silence_dask(stack: ExitStack) -> None:
    """We report what matters, once. A user's own client keeps its logs."""
    if current_client() is None:
        for handler in logging.getLogger("distributed").handlers:
            stack.callback(handler.setLevel, handler.level)
            handler.setLevel(logging.CRITICAL)


def _close(connection: Any) -> None:
    with suppress(Exception):  # A scheduler that is gone or stuck must not hide the job's own outcome.
        connection.close(timeout=2)
