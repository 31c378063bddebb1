"""Users' values as short plain text, for a table that people read."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

CELL_CHARACTERS = 240
KEYWORDS = 4
WORD = re.compile(r"[^\W\d_]{3,30}(?:['\u2019][^\W\d_]{1,3})?")


def clipped(text: str, limit: int = CELL_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def cell_text(value: Any, limit: int = CELL_CHARACTERS) -> str:
    """Any Arrow scalar. It avoids `as_py` where that would import pandas, overflow or copy megabytes."""
    if not value.is_valid:
        return "null"
    if isinstance(value, pa.BinaryScalar | pa.FixedSizeBinaryScalar):  # Strings are of this class too.
        start = value.as_buffer()[: 4 * limit + 4].to_pybytes()
        return clipped(start.decode(errors="replace") if is_text(value) else f"0x{start.hex()}", limit)
    if isinstance(value, pa.UuidScalar):
        return str(value.as_py())
    if isinstance(value, pa.DictionaryScalar | pa.ExtensionScalar | pa.UnionScalar):
        return cell_text(value.value, limit)
    if isinstance(value, pa.StructScalar):
        fields = (f"{field.name}: {cell_text(value[i], limit)}" for i, field in enumerate(value.type))
        return _joined("{", fields, "}", limit)
    if isinstance(value, pa.ListScalar):
        return _joined("[", (cell_text(item, limit) for item in value.values), "]", limit)
    if pa.types.is_temporal(value.type):
        try:
            unit = f" {value.type.unit}" if pa.types.is_duration(value.type) else ""
            return re.sub(r"\.0+(?!\d)", "", value.cast(pa.string()).as_py()) + unit
        except pa.ArrowException:  # A time zone that this machine does not know.
            return f"{value.value} ({value.type})"
    if pa.types.is_floating(value.type):  # The shortest digits that are exact at the value's own precision.
        return str(np.dtype(f"f{value.type.byte_width}").type(value.as_py()))
    return str(value.as_py())


def is_text(value: Any) -> bool:
    return isinstance(value, pa.StringScalar | pa.LargeStringScalar | pa.StringViewScalar)


def _joined(opening: str, items: Iterable[str], closing: str, limit: int) -> str:
    text = ""
    for item in items:
        text += f", {item}" if text else item
        if len(text) > limit:
            break
    return clipped(opening + text + closing, limit)


def keywords(texts: list[list[str]]) -> list[list[str]]:
    """For each cluster, the words that recur in its exemplars' texts and are rare in the others'."""
    counts = [Counter(word for text in own for word in set(WORD.findall(text.lower()))) for own in texts]
    spread = Counter(word for own in counts for word in own)

    def best(own: Counter[str]) -> list[str]:
        scores = {
            word: count * math.log(len(texts) / spread[word]) for word, count in own.items() if count > 1
        }
        ranked = sorted(scores, key=lambda word: (-scores[word], word))
        return [word for word in ranked[:KEYWORDS] if scores[word] > 0.4 * scores[ranked[0]]]

    return [best(own) for own in counts]
