"""The columns that hive-style folders such as `year=2024/` stand for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from peakscale.pipeline.storage.inputs import InputFile

# Only what prints back the same is an integer, so "01" stays text.
PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")  # The second is DuckDB's.

Partition = dict[str, int | str | pa.Scalar | None]


def read_partitions(files: Sequence[InputFile]) -> tuple[list[Partition], dict[str, pa.DataType]]:
    """Each file's values, and each key's type."""
    texts = []
    for file in files:
        pairs = (folder.partition("=") for folder in file.location.split("/")[:-1])
        texts.append(
            {unquote(k): None if v in _NULLS else unquote(v) for k, equals, v in pairs if k and equals}
        )
    types: dict[str, pa.DataType] = {}
    for key, text in dict.fromkeys(pair for found in texts for pair in found.items()):
        if text is None or (re.match(PLAIN_INTEGER, text) and abs(int(text)) < 2**63):
            types.setdefault(key, pa.int64())
        else:
            types[key] = pa.string()
    values: list[Partition] = [
        {key: int(text) if text and types[key] == pa.int64() else text for key, text in found.items()}
        for found in texts
    ]
    return values, types


def constant_column(value: int | str | pa.Scalar | None, length: int) -> pa.Array:
    if value is None:
        return pa.nulls(length)
    if isinstance(value, int):
        return pa.Array.from_buffers(
            pa.int64(), length, [None, pa.py_buffer(np.full(length, value, np.int64))]
        )
    return pa.repeat(value, length)
