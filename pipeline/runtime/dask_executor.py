"""Runs a step's tasks on a Dask cluster, and says why if the cluster cannot."""

from __future__ import annotations

import asyncio
import queue
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker

from peakscale.algorithms.errors import JobError, PeakscaleError
from peakscale.pipeline.runtime.executor import is_dask
from peakscale.pipeline.runtime.frozen_workers import FrozenWorkers
from peakscale.pipeline.runtime.progress import log
from peakscale.pipeline.runtime.remote_task import Probe, pack, run_packed
from peakscale.pipeline.runtime.task import Receipt, Task
from peakscale.pipeline.storage.store import Store, unique_name

if TYPE_CHECKING:
    from peakscale.pipeline.runtime.local_cluster import ClusterProcess

LOOK_SECONDS = 2.0  # After this long with no result, ask the scheduler how the workers are.
BUSY_LOOK_SECONDS = 10.0  # And this often while results keep coming.
PAUSED_SECONDS = 30.0
WAIT_SECONDS = 300.0
QUEUE_WAIT_SECONDS = 24 * 3600.0
BUNDLE_TASKS, QUICK_BUNDLE_TASKS = 8, 32  # The most that share a Dask task, and so are lost together.
BUNDLES_PER_THREAD = 8
QUICK_SECONDS = 0.05  # Dask takes a tenth of this to run a task that does nothing.
SUBMIT_BYTES = 2 << 20
MEMORY_ADVICE = "Raise --memory-limit, or lower --threads or --shard-rows."


class DaskExecutor:
    """Tasks keep nothing on their worker, so losing one costs only the tasks that it was running."""

    shares_memory = False

    def __init__(
        self, client: Client, worker_wait: float | None = None, own: ClusterProcess | None = None
    ) -> None:
        self.client: Any = client
        self._address = client.scheduler.address if client.scheduler else "the client's address"
        self._own = own
        self._probe: Probe | None = None
        self._threads, self._quick = 0, set[Any]()  # The functions whose tasks were quick last time.
        self._frozen, self._looked = FrozenWorkers(client), time.monotonic()
        # A manager such as dask-jobqueue's has asked a queue for workers, and a queue can take hours.
        queued = getattr(client.cluster, "job_cls", None) is not None
        self._wait = worker_wait or (QUEUE_WAIT_SECONDS if queued else WAIT_SECONDS)

    def check_access(self, store: Store) -> None:
        """From now on, a worker that cannot see the store fails its first task, and says so."""
        self._probe = Probe(store, unique_name("probe", ".json"))
        store.write_bytes(self._probe.name, b"{}")

    def capacity(self) -> tuple[int, int | None]:
        """The threads and the memory of the worker with the least memory per thread."""
        limited = [
            (worker["nthreads"], worker["memory_limit"])
            for worker in self._workers().values()
            if worker["memory_limit"]
        ]
        return min(limited, key=lambda worker: worker[1] / worker[0], default=(1, None))

    def run(self, tasks: list[Task]) -> Iterator[tuple[int, Receipt]]:
        self._refuse_disconnected()
        started, bundles = time.monotonic(), self._bundle(tasks)
        futures = dict(enumerate(self._submit(bundles)))
        outcomes: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()

        async def deliver(index: int) -> None:
            try:
                outcomes.put((index, await futures[index]))
            except BaseException as error:
                outcomes.put((index, error))

        async def deliver_all() -> None:
            await asyncio.gather(*map(deliver, list(futures)))

        delivery = asyncio.run_coroutine_threadsafe(deliver_all(), self.client.loop.asyncio_loop)
        try:
            while futures:
                index, outcome = self._next(outcomes)
                if isinstance(outcome, BaseException):
                    raise self._explained(outcome)
                futures.pop(index).release()  # Or Dask would compute it again when its worker dies.
                yield from zip((task.index for task in bundles[index]), outcome, strict=True)
            at_once = min(self._threads or len(tasks), len(tasks))
            is_quick = (time.monotonic() - started) * at_once / len(tasks) < QUICK_SECONDS
            (self._quick.add if is_quick else self._quick.discard)(tasks[0].function)
        finally:
            with suppress(RuntimeError):  # The client's loop may have closed.
                delivery.cancel()
                for future in futures.values():
                    future.release()

    def _bundle(self, tasks: list[Task]) -> list[list[Task]]:
        """Many tasks go a few at a time, to spare the scheduler; the last go singly, to end together."""
        if len(tasks) < 4 or is_dask(tasks[0].arguments[0]):
            return [[task] for task in tasks]
        threads = self._threads or sum(worker["nthreads"] for worker in self._look()) or len(tasks)
        if tasks[0].function in self._quick:
            size = min(QUICK_BUNDLE_TASKS, -(-len(tasks) // threads))
            return [tasks[start : start + size] for start in range(0, len(tasks), size)]
        bundles, start = [], 0
        while start < len(tasks):
            size = min(BUNDLE_TASKS, 1 + (len(tasks) - start) // (BUNDLES_PER_THREAD * threads))
            bundles.append(tasks[start : start + size])
            start += size
        return bundles

    def _submit(self, bundles: list[list[Task]]) -> list[Any]:
        first = bundles[0][0]
        name = f"{first.function.__name__.strip('_')}-{uuid.uuid4().hex}"
        keys = [(name, bundle[0].index) for bundle in bundles]
        if is_dask(first.arguments[0]):
            call = dask.delayed(run_packed, pure=False)
            nodes = [
                call(dask.delayed(packed, traverse=False, pure=False), task.arguments[0], dask_key_name=key)
                for packed, (task,), key in zip(pack(bundles, self._probe, 1), bundles, keys, strict=True)
            ]
            return self.client.compute(nodes)
        # In small lots, so that no message is large, and workers start while the rest is packed.
        futures: list[Any] = []
        lot, size = [], 0
        for count, packed in enumerate(pack(bundles, self._probe, 0), 1):
            lot.append(packed)
            size += packed.nbytes
            if size > SUBMIT_BYTES or count == len(bundles):
                futures += self.client.map(run_packed, lot, key=keys[len(futures) : count], pure=False)
                lot, size = [], 0
        return futures

    def _next(self, outcomes: queue.SimpleQueue[tuple[int, Any]]) -> tuple[int, Any]:
        deaths = len(self._own.deaths) if self._own else 0
        trouble, since, told = None, time.monotonic(), 0.0
        if since - self._looked > BUSY_LOOK_SECONDS:
            self._look()
        while True:
            with suppress(queue.Empty):
                return outcomes.get(timeout=LOOK_SECONDS)
            if self._own and len(self._own.deaths) - deaths >= 4 * self._own.count:
                raise JobError(f"the workers keep dying. {self._last_death()}")
            if (found := _trouble_with(self._look())) != trouble:
                trouble, since = found, time.monotonic()
            lasted = time.monotonic() - since
            if trouble == "paused" and lasted > PAUSED_SECONDS:
                raise JobError(
                    "every worker has paused for lack of memory. Give the workers more, "
                    "restart them, or lower their threads or --shard-rows."
                )
            if trouble == "absent" and lasted > self._wait:
                raise JobError(
                    f"the scheduler at {self._address} has had no workers for {self._wait:.0f} s. "
                    "Start some, or raise --worker-wait, and run the job again."
                )
            if trouble == "absent" and not self._own and (not told or time.monotonic() - told > 60):
                told = time.monotonic()
                log.warning(
                    "Waiting up to %.0f s for a worker to join %s.", self._wait - lasted, self._address
                )

    def _look(self) -> list[dict[str, Any]]:
        workers = self._workers()
        self._frozen.restart_among(workers)
        self._looked, self._threads = time.monotonic(), sum(worker["nthreads"] for worker in workers.values())
        return list(workers.values())

    def _workers(self) -> dict[str, dict[str, Any]]:
        self._refuse_disconnected()
        patience = 2 * parse_timedelta(dask.config.get("distributed.comm.timeouts.tcp"))
        try:
            identity = self.client.sync(
                self.client.scheduler.identity, n_workers=-1, callback_timeout=patience
            )
        except (OSError, RuntimeError, AttributeError):  # The last two: the client closed under us.
            raise self._lost_scheduler() from None
        return identity["workers"]

    def _refuse_disconnected(self) -> None:
        if self.client.status != "running":
            raise self._lost_scheduler()

    def _lost_scheduler(self) -> JobError:
        return JobError(f"lost the Dask scheduler at {self._address}. Once it is back, run the job again.")

    def _last_death(self) -> str:
        if not (self._own and self._own.deaths):
            return f"The likely cause is lack of memory. {MEMORY_ADVICE}"
        death = self._own.deaths[-1]
        if death.endswith("signal 9"):
            death += ", as the system does when it is out of memory"
        return f"The last one {death}. {MEMORY_ADVICE if 'memory' in death else ''}".strip()

    def _explained(self, error: BaseException) -> BaseException:
        if isinstance(error, PeakscaleError):
            return error
        if isinstance(error, KilledWorker):
            time.sleep(0.2 if self._own else 0)  # The scheduler may hear of a death before we do.
            return JobError(f"{error.allowed_failures + 1} workers died on one task. {self._last_death()}")
        if self.client.status != "running" or isinstance(error, CancelledError | asyncio.CancelledError):
            return self._lost_scheduler()
        if isinstance(error, OSError) and type(error).__name__ == "CommClosedError":
            return self._lost_scheduler()
        if "deserialization of the task graph" in str(error):
            return JobError(
                f"the scheduler at {self._address} cannot read the job. "
                "Install the same peakscale and Dask there, and on the workers, as here."
            )
        return error


def _trouble_with(workers: list[dict[str, Any]]) -> str | None:
    if not workers:
        return "absent"
    # A paused worker still finishes what it has begun, and may then have room again.
    busy = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers)
    return "paused" if all(worker.get("status") == "paused" for worker in workers) and not busy else None
