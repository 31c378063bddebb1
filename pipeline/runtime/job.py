"""A job is a sequence of steps, each one function mapped over parts. It runs the same with any executor."""

from __future__ import annotations

import dataclasses
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import xxhash

from peakscale.pipeline.runtime.checkpoints import Checkpoints
from peakscale.pipeline.runtime.columns import (
    Column,
    Deferred,
    Hold,
    Parted,
    Spent,
    items_in,
    load,
    map_items,
)
from peakscale.pipeline.runtime.executor import Executor, ThreadExecutor
from peakscale.pipeline.runtime.progress import Progress
from peakscale.pipeline.runtime.shuffle import Outgoing, Relays, Shuffle, forward
from peakscale.pipeline.runtime.task import Receipt, Task
from peakscale.pipeline.storage.store import Store, Stored, array_writer

__all__ = ["Fused", "Job", "Outgoing", "digest"]

BROADCAST_BYTES = 64 << 10  # Larger arguments reach workers through the store, not once per task.


class Job:
    """With no store, results stay in memory. With one, each is durable, and a rerun reuses it.

    A rerun replays the client's code, so that code must be deterministic.
    """

    def __init__(
        self, executor: Executor | None = None, store: Store | None = None, progress: Progress | None = None
    ) -> None:
        self.executor = executor or ThreadExecutor(1)
        self.store = store
        self.progress = progress or Progress()
        self._checkpoints = store and Checkpoints(store)
        self._steps = 0
        self._holds: list[tuple[weakref.ref[Hold], list[bool], list[str]]] = []

    def map(self, function: Callable[..., Any], *arguments: Any) -> Column:
        """Call a module-level function or kernel once per part.

        Each task gets its own part of a `Parted` argument (also in a dict or a record), and any other
        argument whole. It must not change them. It returns an array, a scalar, or a dict or record of
        them; a generator makes one part per item.
        """
        return self._step(function, arguments, None)[0]

    def send(
        self, function: Callable[..., Any], *arguments: Any, boxes: int | None = None
    ) -> tuple[Column, Shuffle]:
        """As `map`, for a function that returns `Outgoing`. Gives what the tasks kept, and what they sent.

        There is one box per task, unless `boxes` says otherwise.
        """
        senders = _count_parts(arguments)
        boxes = boxes or senders
        relays = Relays.between(senders, boxes) if self.store else None
        values, posted = self._step(function, arguments, relays)
        if relays:
            at_relays = self._shuffle(posted, relays.count, values.key)
            posted = self._step(forward, (at_relays, posted[0]["once"]), None)[1]
        return values, self._shuffle(posted, boxes, values.key)

    def _shuffle(self, posted: list[Any], boxes: int, key: str) -> Shuffle:
        shuffled = Shuffle(posted, boxes, self.store, f"{key}/outgoing")
        if self.store:
            self._keep(shuffled.hold, [file for sent in posted for file in sent["places"]])
        return shuffled

    def _step(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], relays: Relays | None
    ) -> tuple[Column, list[Any]]:
        count = _count_parts(arguments)
        self._steps += 1
        key = f"{self._steps:04d}-{function.__name__.strip('_')}"
        receipts: dict[int, Receipt] = {}
        if self._checkpoints:
            key += f"-{digest(arguments)[:8]}"
            receipts = self._checkpoints.finished(key)
            self.delete_unused()
        self.progress.add_tasks(count, reused=len(receipts))
        missing = [index for index in range(count) if index not in receipts]
        if missing:
            broadcast = Hold()
            arguments = self._broadcast(arguments, key, broadcast)
            tasks = [
                Task(function, _select(arguments, index), index, f"{key}-{index}", self.store, relays)
                for index in missing
            ]
            spent = {index: _spent_by(arguments, index) for index in missing if self.store}
            with self._checkpoints.recording(key, spent) if self._checkpoints else nullcontext() as record:
                for index, receipt in self.executor.run(tasks):
                    receipts[index] = receipt
                    if record:
                        record(index, receipt)
                    self.progress.finish_task()
        parts = [part for index in range(count) for part in receipts[index]]
        values = Column([part["value"] for part in parts], key)
        if self.store:
            self._keep_by_entry(values)
        return values, [part["outgoing"] for part in parts]

    def _broadcast(self, arguments: tuple[Any, ...], key: str, hold: Hold) -> tuple[Any, ...]:
        if self.store is None or self.executor.shares_memory:
            return arguments
        with array_writer(self.store, f"{key}-arguments") as writer:

            def place(item: Any) -> Any:
                return (
                    writer.add(item)
                    if isinstance(item, np.ndarray) and item.nbytes > BROADCAST_BYTES
                    else item
                )

            placed = tuple(map_items(place, argument) for argument in arguments)
        self._keep(hold, [name for name in _files(list(placed)) if name == writer.file])
        return placed

    def _keep_by_entry(self, values: Column) -> None:
        shared = set(_files(values.parts))
        if values.parts and isinstance(values.parts[0], dict):
            files = {name: _files([part[name] for part in values.parts]) for name in values.parts[0]}
            users = Counter(file for held in files.values() for file in held)
            for name, held in files.items():
                if alone := [file for file in held if users[file] == 1]:
                    values.entry_holds[name] = Hold(whole=values.hold)
                    self._keep(values.entry_holds[name], alone)
                    shared.difference_update(alone)
        self._keep(values.hold, list(shared))

    def _keep(self, hold: Hold, files: list[str]) -> None:
        if files:
            self._holds.append((weakref.ref(hold), hold.pinned, files))

    def delete_unused(self) -> None:
        """Only between steps: handles also die as an error unwinds the job, and a rerun needs the files."""
        if self.store is None:
            return
        held = []
        for hold, pinned, files in self._holds:
            if hold() is not None:
                held.append((hold, pinned, files))
            elif not pinned[0]:
                self.store.remove(files)
        self._holds = held


class Fused(Parted):
    """What `Job.map` would give, but computed inside each task that takes it: it costs no step or file."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    @property
    def key(self) -> str:  # type: ignore[override]
        return digest((self._function, self._arguments))

    def __len__(self) -> int:
        return _count_parts(self._arguments)

    def part(self, index: int) -> _Call:
        return _Call(self._function, _select(self._arguments, index))


@dataclasses.dataclass
class _Call(Deferred):
    function: Callable[..., Any]
    arguments: list[Any]

    def load(self) -> Any:
        return self.function(*map(load, self.arguments))


def _files(parts: list[Any]) -> list[str]:
    return list({item.file for part in parts for item in items_in(part) if isinstance(item, Stored)})


def _spent_by(arguments: tuple[Any, ...], index: int) -> set[str]:
    last_uses = [item for argument in arguments for item in items_in(argument) if isinstance(item, Spent)]
    parts = [column.spent_part(index) for column in last_uses if not column.hold.pinned[0]]
    return set(_files(parts)).union(*(a.spent_by(index) for a in arguments if isinstance(a, Shuffle)))


def _count_parts(arguments: tuple[Any, ...]) -> int:
    counts = {len(item) for argument in arguments for item in items_in(argument) if isinstance(item, Parted)}
    if len(counts) != 1:
        raise ValueError(f"a step's arguments must have one number of parts, not {sorted(counts)}")
    return counts.pop()


def _select(arguments: tuple[Any, ...], index: int) -> list[Any]:
    def select(item: Any) -> Any:
        return item.part(index) if isinstance(item, Parted) else item

    return [map_items(select, argument) for argument in arguments]


def digest(value: Any) -> str:
    """A hash of nested values that is the same in every process."""
    hasher = xxhash.xxh3_128()

    def add(item: Any) -> None:
        if isinstance(item, Parted):
            hasher.update(item.key.encode())
        elif isinstance(item, Stored):
            add(item.checksum)
        elif isinstance(item, np.ndarray):
            add((item.dtype.str, item.shape))
            hasher.update(item.tobytes())
        elif isinstance(item, dict):
            add(list(item.items()))
        elif isinstance(item, list | tuple):
            add(len(item))
            for member in item:
                add(member)
        elif dataclasses.is_dataclass(item):
            add([getattr(item, field.name) for field in dataclasses.fields(item) if field.compare])
        else:
            hasher.update(f"{item.__name__ if callable(item) else item!r};".encode())

    add(value)
    return hasher.hexdigest()
