"""Where a job runs: this process's threads, worker processes that it starts, or a cluster that it joins."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.executor import Executor, ThreadExecutor
from peakscale.pipeline.options import Options, option


@dataclass(kw_only=True, repr=False, eq=False)
class Resources(Options):
    """None of these changes the labels."""

    workers: int | None = option(None, int, "Start this many worker processes, on loopback.", least=1)
    threads: int | None = option(None, int, "Threads per worker.", least=1)
    memory_limit: str | None = option(None, str, "Memory per worker, such as 1.5GB.")
    scheduler: str | None = option(None, str, "Join the Dask scheduler at this address.")
    scheduler_file: str | None = option(None, str, "Join the Dask scheduler that this file describes.")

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

        try:
            return parse_bytes(self.memory_limit)
        except ValueError:
            raise InputError(
                f"--memory-limit must be a size such as 1.5GB, not {self.memory_limit!r}."
            ) from None


def current_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@contextmanager
def open_executor(resources: Resources) -> Iterator[Executor]:
    if resources.workers or resources.scheduler or resources.scheduler_file:
        from peakscale.pipeline.dask_executor import DaskExecutor

        with _connect(resources) as client:
            yield DaskExecutor(client)
    elif not (resources.threads or resources.memory_limit) and (client := current_client()):
        from peakscale.pipeline.dask_executor import DaskExecutor

        yield DaskExecutor(client)
    else:
        yield ThreadExecutor(resources.threads)


@contextmanager
def _connect(resources: Resources) -> Iterator[Any]:
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    if not resources.workers:
        with Client(
            resources.scheduler, scheduler_file=resources.scheduler_file, set_as_default=False
        ) as client:
            yield client
        return
    with (
        LocalCluster(
            n_workers=resources.workers,
            threads_per_worker=resources.threads or max(1, CPU_COUNT // resources.workers),
            memory_limit=resources.memory_bytes() or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
