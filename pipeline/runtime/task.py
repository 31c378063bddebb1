"""One task: read its arguments, call a function, and put what it returns where others can read it."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.pipeline.runtime.columns import OWN_FILE_BYTES, is_record, items_in, load, map_items
from peakscale.pipeline.runtime.shuffle import Outgoing, Relays, post
from peakscale.pipeline.storage.filesystems import NO_ROOM, DiskFullError
from peakscale.pipeline.storage.store import ArrayWriter, Store, array_writer

INLINE_BYTES = 8192  # Smaller results travel in the receipt, and cost no file.

Receipt = list[dict[str, Any]]  # Per output part: its "value" and, if it sent any, its "outgoing".


@dataclass
class Task:
    function: Callable[..., Any]
    arguments: list[Any]
    index: int
    stem: str
    store: Store | None
    relays: Relays | None

    def __getstate__(self) -> dict[str, Any]:
        # numba pickles a kernel by value, and the copy would compile again with no disk cache.
        if hasattr(self.function, "py_func"):
            return vars(self) | {"function": (self.function.__module__, self.function.__name__)}
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["function"], tuple):
            module, name = state["function"]
            self.function = getattr(importlib.import_module(module), name)

    def run(self, *computed: Any) -> Receipt:
        """`computed` holds the first argument, where Dask had to compute it."""
        try:
            result = self.function(*computed, *map(load, self.arguments))
            return [self._keep(part) for part in (result if isinstance(result, Iterator) else [result])]
        except OSError as error:
            if error.errno in NO_ROOM and self.store is not None:
                raise DiskFullError from None
            raise

    def _keep(self, result: Any) -> dict[str, Any]:
        outgoing = result if isinstance(result, Outgoing) else None
        value = _as_arrays(outgoing.kept if outgoing else result)
        if self.store is None:
            return {"value": value, "outgoing": outgoing and post(outgoing, self.index, None, None)}
        with array_writer(self.store, self.stem) as writer:
            if isinstance(value, dict):
                value = {name: self._write_entry(entry, writer) for name, entry in value.items()}
            else:
                value = _write(value, writer)
        # Sent records have a file of their own, since they are spent sooner.
        with array_writer(self.store, f"{self.stem}-outgoing") as writer:
            return {"value": value, "outgoing": outgoing and post(outgoing, self.index, writer, self.relays)}

    def _write_entry(self, entry: Any, shared: ArrayWriter) -> Any:
        if sum(array.nbytes for array in items_in(entry)) <= OWN_FILE_BYTES:
            return _write(entry, shared)
        with array_writer(shared.store, self.stem) as writer:
            return _write(entry, writer)


def _as_arrays(value: Any) -> Any:
    """A receipt names no classes, so records become dicts."""
    entries = value._asdict() if is_record(value) else value
    if isinstance(entries, dict):
        return {name: _as_arrays(entry) for name, entry in entries.items()}
    return np.asarray(value)


def _write(value: Any, writer: ArrayWriter) -> Any:
    return map_items(lambda array: writer.add(array) if array.nbytes > INLINE_BYTES else array.copy(), value)
