"""Users' values as short plain text, for a table that people read."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

CELL_CHARACTERS = 240
SIGNIFICANT_DIGITS = 7


def clipped(text: str, limit: int = CELL_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def short_float(value: float) -> str:
    """Rounded to a few digits, but none before the point: it may be an id."""
    return (
        f"{value:.0f}" if 10**SIGNIFICANT_DIGITS <= abs(value) < 2**53 else f"{value:.{SIGNIFICANT_DIGITS}g}"
    )


def number_text(size: float) -> str:
    """A count of rows, or a sum of weights."""
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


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
    if pa.types.is_floating(value.type):  # From the shortest digits that are exact at its own precision.
        return short_float(float(str(np.dtype(f"f{value.type.byte_width}").type(value.as_py()))))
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
