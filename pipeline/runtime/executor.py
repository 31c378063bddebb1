"""Runs a step's tasks on this process's threads."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from peakscale.pipeline.runtime.task import Receipt, Task
    from peakscale.pipeline.storage.store import Store


class Executor(Protocol):
    shares_memory: bool

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Receipt]]:
        """Yield each task's index and receipt as it finishes."""

    def check_access(self, store: Store) -> None:
        """Refuse a store that the tasks cannot see."""

    def capacity(self) -> tuple[int, int | None]:
        """The threads and the memory limit of the worker with the least memory per thread."""


def is_dask(value: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(value)


def as_delayed(task: Task) -> Any:
    """A task whose first argument is part of a Dask collection, as a node of that collection's graph."""
    import dask

    lazy, *task.arguments = task.arguments
    return dask.delayed(type(task).run, name=task.stem, traverse=False)(
        dask.delayed(task, traverse=False), lazy
    )


@lru_cache(maxsize=1)
def _thread_pools(loaded_modules: int) -> Any:
    """Finding the libraries takes milliseconds, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def serial_blas() -> Any:
    """A context in which BLAS starts no threads: ours fill the cores, and results then ignore their count."""
    return _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")


class ThreadExecutor:
    shares_memory = True

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads

    @property
    def threads(self) -> int:
        """By default, the cores that this process was granted."""
        if self._threads is None:
            from dask.system import CPU_COUNT

            return CPU_COUNT
        return self._threads

    def check_access(self, store: Store) -> None:
        """Threads see what their process sees."""

    def capacity(self) -> tuple[int, int | None]:
        return self.threads, None

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Receipt]]:
        if is_dask(tasks[0].arguments[0]):
            import dask

            # In one graph, so that work which the partitions share is done once.
            receipts = dask.compute(*map(as_delayed, tasks), scheduler="threads", num_workers=self.threads)
            yield from zip((task.index for task in tasks), receipts, strict=True)
        elif len(tasks) == 1 or self.threads == 1:
            yield from ((task.index, task.run()) for task in tasks)
        else:
            pool = ThreadPoolExecutor(self.threads, "peakscale")
            try:
                futures = {pool.submit(task.run): task.index for task in tasks}
                for future in as_completed(futures):
                    yield futures[future], future.result()
            except Exception:
                pool.shutdown(cancel_futures=True)  # Let running tasks end before anyone cleans up.
                raise
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
