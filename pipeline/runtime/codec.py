"""Nested values as JSON that names arrays in a store. There is no pickle, so reading runs no code."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.storage.store import Store, Stored, checksum


def to_json(value: Any, place: Callable[[Any], Any] = lambda array: array) -> bytes:
    """`place` may move each array first."""

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray | Stored):
            array = place(item)
            form = {"dtype": array.dtype.str, "shape": array.shape}
            if isinstance(array, Stored):
                return {
                    "$": "stored",
                    "file": array.file,
                    "offset": array.offset,
                    "sum": array.checksum,
                } | form
            return {"$": "array", "bytes": base64.b64encode(array.tobytes()).decode()} | form
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Column):
            return {"$": "column", "parts": item.parts, "key": item.key}
        raise TypeError(f"a {type(item).__name__} cannot be stored")

    return json.dumps(value, default=encode, separators=(",", ":")).encode()


def from_json(store: Store, name: str, expected: int) -> Any:
    """Read the file `name`, whose checksum must be `expected`."""
    try:
        content = store.read_bytes(name)
    except FileNotFoundError:
        raise store.damaged(name, "missing") from None
    if checksum(content) != expected:
        raise store.damaged(name, "truncated or altered")

    def decode(item: dict[str, Any]) -> Any:
        tag = item.get("$")
        if tag == "column":
            return Column(item["parts"], item["key"])
        if tag not in ("stored", "array"):
            return item
        dtype, shape = np.dtype(item["dtype"]), tuple(item["shape"])
        if tag == "stored":
            return Stored(store, item["file"], item["offset"], dtype, shape, item["sum"])
        return np.frombuffer(base64.b64decode(item["bytes"]), dtype).reshape(shape).copy()

    return json.loads(content, object_hook=decode)
