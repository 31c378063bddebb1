"""A model as files: one JSON manifest, and the Arrow files that it names."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from peakscale.pipeline.results.migrations import migrated
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.schema import as_document, from_document
from peakscale.pipeline.runtime.codec import from_json, to_json
from peakscale.pipeline.runtime.columns import Column, is_record
from peakscale.pipeline.runtime.task import INLINE_BYTES
from peakscale.pipeline.storage.store import Store, Stored, array_writer, checksum

MANIFEST = "model.json"


def save_model(model: Model, store: Store) -> tuple[int, set[str]]:
    """Make `store` hold all of the model. Returns the manifest's checksum, and the files that it needs."""
    needed = {MANIFEST}
    present = set(store.names())
    with array_writer(store, "model") as writer:

        def place(array: Any) -> Any:
            if isinstance(array, np.ndarray):
                if array.nbytes <= INLINE_BYTES:
                    return array
                array = writer.add(array)
            elif array.store != store and array.file not in needed:
                if array.file in present:  # An earlier attempt may have stopped halfway through it.
                    store.remove([array.file])
                store.copy_in(array.store, array.file, array.file)
            needed.add(array.file)
            return array

        content = to_json(as_document(model), place)
    store.write_bytes(MANIFEST, content)
    return checksum(content), needed


def open_model(store: Store, manifest_checksum: int, format_version: int) -> Model:
    """The arrays stay on disk until a task needs them."""
    model = from_document(migrated(from_json(store, MANIFEST, manifest_checksum), format_version))
    # What the client uses whole is read now; columns are left to their tasks.
    return _map_stored(model, Stored.load, into_columns=False)


def in_memory(model: Model) -> Model:
    return _map_stored(model, lambda stored: stored.load().copy(), into_columns=True)


def _map_stored(value: Any, function: Callable[[Stored], Any], into_columns: bool) -> Any:
    def visit(item: Any) -> Any:
        if isinstance(item, Stored):
            return function(item)
        if isinstance(item, Column):
            return Column(visit(item.parts), item.key) if into_columns else item
        if isinstance(item, dict):
            return {name: visit(member) for name, member in item.items()}
        if is_record(item):
            return item._make(map(visit, item))
        if isinstance(item, list):
            return [visit(member) for member in item]
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            return dataclasses.replace(item, **visit(vars(item)))
        return item

    return visit(value)
