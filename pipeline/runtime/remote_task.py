"""Tasks as they travel to a Dask worker, and the checks that the worker makes around them."""

from __future__ import annotations

import dataclasses
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from cloudpickle import dumps
from distributed import get_worker

from peakscale.algorithms.errors import InputError, JobError, PeakscaleError
from peakscale.pipeline.runtime.build import BUILD
from peakscale.pipeline.runtime.columns import items_in, map_items
from peakscale.pipeline.runtime.executor import serial_blas
from peakscale.pipeline.runtime.task import Receipt, Task
from peakscale.pipeline.storage.store import Store, listing_writes

VISIBLE_SECONDS = 65  # By default NFS may trust what it knows of a folder for 60 s.


@dataclass(frozen=True)
class Probe:
    """A file that lies in the store for as long as one attempt at a job is wanted."""

    store: Store
    name: str


@dataclass(repr=False, eq=False)
class PackedTasks:
    """Opaque, so that the scheduler need not unpack it, and no log of Dask's can show a credential."""

    build: str
    probe: bytes
    tasks: list[tuple[bytes, list[Any]]]  # Each with its arguments.

    @property
    def nbytes(self) -> int:
        parts = (item for _, arguments in self.tasks for argument in arguments for item in items_in(argument))
        return sum(map(len, parts)) + sum(len(task) for task, _ in self.tasks)


def pack(bundles: list[list[Task]], probe: Probe | None, skipped: int) -> Iterator[PackedTasks]:
    """Dask itself supplies the first `skipped` arguments."""
    packed: dict[int, bytes] = {}  # What the tasks share is packed, held and sent to the scheduler once.

    def pack_item(item: Any) -> bytes:
        if id(item) not in packed:
            packed[id(item)] = dumps(item)
        return packed[id(item)]

    def pack_task(task: Task) -> tuple[bytes, list[Any]]:
        arguments = [map_items(pack_item, argument) for argument in task.arguments[skipped:]]
        return dumps(dataclasses.replace(task, arguments=[])), arguments

    return (PackedTasks(BUILD, pack_item(probe), list(map(pack_task, bundle))) for bundle in bundles)


def _unpack(packed: bytes, arguments: list[Any]) -> Task:
    task = pickle.loads(packed)
    task.arguments = [map_items(pickle.loads, argument) for argument in arguments]
    return task


def run_packed(packed: PackedTasks, *computed: Any) -> list[Receipt] | PeakscaleError:
    """A failure that has a message is returned, so that Dask does not log it as a crash.

    Every release must keep this function's name and its first check.
    """
    worker = f"the worker at {get_worker().address}"
    if packed.build != BUILD:
        return JobError(
            f"{worker} has peakscale build {BUILD}, and this client has {packed.build}. "
            "Install the same version on both, and restart the workers."
        )
    try:
        probe = pickle.loads(packed.probe)
        _refuse_unseen(probe, worker)
        with _leaving_no_litter(probe), _serial_blas.held():
            return [_unpack(*task).run(*computed) for task in packed.tasks]
    except PeakscaleError as error:
        if isinstance(error, InputError) and isinstance(error.__context__, FileNotFoundError):
            return JobError(f"{worker} cannot see the input: {error} Put it where every worker can read it.")
        return error.with_traceback(None)
    except MemoryError:
        return JobError(f"{worker} ran out of memory. Give it more, or lower --threads or --shard-rows.")
    except OSError as error:
        return JobError(f"{worker} failed to read or write: {error}")


_seen: set[Probe] = set()


def _refuse_unseen(probe: Probe | None, worker: str) -> None:
    """Each task asks, since workers may join at any time."""
    if probe is None or probe in _seen:
        return
    deadline, reason = time.monotonic() + VISIBLE_SECONDS, ""
    try:
        while time.monotonic() < deadline:
            if probe.store.holds(probe.name):
                return _seen.add(probe)
            if probe.store.files.is_object_store:  # It shows a file at once or never.
                break
            time.sleep(0.2)
    except JobError as error:
        reason = f" ({str(error).partition(': ')[2].rstrip('.')})"
    raise JobError(
        f"{worker} cannot see {probe.store.url}{reason}. "
        "Choose a shared folder or an object store that every worker can read and write."
    )


@contextmanager
def _leaving_no_litter(probe: Probe | None) -> Iterator[None]:
    """A task outlives a killed client, and may end after a rerun has tidied the store."""
    wanted = False
    with listing_writes() as written:
        try:
            yield
            wanted = not (probe and written) or probe.store.holds(probe.name)
        finally:
            if probe and not wanted:
                with suppress(JobError, OSError):
                    probe.store.remove(written)
    if probe and not wanted:
        raise JobError(f"{probe.store.url} was removed, or taken over by another job, while this one ran.")


class _SharedLimit:
    """The limit on BLAS threads is the process's: the first task sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._turn, self._tasks, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._turn:
            if self._tasks == 0:
                self._limit.enter_context(serial_blas())
            self._tasks += 1
        try:
            yield
        finally:
            with self._turn:
                self._tasks -= 1
                if self._tasks == 0:
                    self._limit.close()


_serial_blas = _SharedLimit()
