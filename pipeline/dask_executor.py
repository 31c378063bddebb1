"""Runs a step's tasks on a Dask cluster."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from typing import Any

from distributed import Client, KilledWorker, as_completed

from peakscale.algorithms.errors import JobError
from peakscale.pipeline.executor import as_delayed, is_dask
from peakscale.pipeline.store import Store, unique_name
from peakscale.pipeline.task import Receipt, Task


class DaskExecutor:
    """Tasks keep nothing on their worker, so losing one costs only the tasks that it was running."""

    shares_memory = False

    def __init__(self, client: Client) -> None:
        self.client = client

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Receipt]]:
        if is_dask(tasks[0].arguments[0]):
            futures = self.client.compute([as_delayed(task) for task in tasks])
        else:
            name = f"{tasks[0].function.__name__.strip('_')}-{uuid.uuid4().hex}"
            futures = self.client.map(Task.run, tasks, key=[(name, task.index) for task in tasks])
        indices = {future.key: task.index for future, task in zip(futures, tasks, strict=True)}
        try:
            for future, receipt in as_completed(futures, loop=self.client.loop, with_results=True):
                yield indices[future.key], receipt
        except KilledWorker as error:
            raise JobError(
                f"a task killed {error.allowed_failures + 1} workers, most likely for lack of memory. "
                "Raise --memory-limit, or lower --threads or --shard-rows."
            ) from None
        except BaseException:
            self.client.cancel(futures)
            raise

    def check_access(self, store: Store) -> None:
        """Refuse a store that the workers cannot see."""
        probe = unique_name("probe", ".json")
        store.write_bytes(probe, b"{}")
        try:
            blind = [worker for worker, sees in self.client.run(_sees, store, probe).items() if not sees]
        finally:
            store.remove([probe])
        if blind:
            raise JobError(
                f"the worker at {blind[0]} cannot see {store.url}. "
                "Choose a shared folder or an object store that every worker can read and write."
            )

    def capacity(self) -> tuple[int, int | None]:
        """The threads and the memory of the worker with the least memory per thread."""
        workers: list[dict[str, Any]] = list(self.client.scheduler_info(n_workers=-1)["workers"].values())
        limited = [
            (worker["nthreads"], worker["memory_limit"]) for worker in workers if worker["memory_limit"]
        ]
        return min(limited, key=lambda worker: worker[1] / worker[0], default=(1, None))


def _sees(store: Store, name: str) -> bool:
    return bool(store.fs.exists(store.path(name)))
