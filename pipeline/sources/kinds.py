"""What a scalar column holds, and how dates and categories travel as floats.

A date is its seconds since 1970. A category is a hash of its text, so that no reader need know the others'.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import xxhash

from peakscale.algorithms.errors import InputError

NUMBER, DATE, CATEGORY = "number", "date", "category"
BLANK = "blank"  # Its first rows are all empty. It is read as numbers, and matches any kind.
FEW_SPELLINGS = 12  # So few texts such as "1st" and "2nd" are categories, and more are amounts with units.
LEAST_TEXTS = 20  # Of fewer, it is no wonder if all differ.

DRESSED_NUMBER = re.compile(r"([A-Z]{3}\s)?\W{0,4}\d[\d\s.,'\u2019]*(\W{0,4}|\s?[^\W\d]{1,3})")
_PLAIN_NUMBER = re.compile(
    r"[+\u2212-]?([\d.,]*\d[.,]?(e[+-]?\d+)?|nan|inf|infinity)|true|false", re.IGNORECASE
)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_OTHER_DATE = re.compile(r"\d{1,4}[/.-]\d\d?[/.-]\d{2,4}([T ].*)?")
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_time(kind: pa.DataType) -> bool:
    types = pa.types
    return any(test(kind) for test in (types.is_timestamp, types.is_date, types.is_time, types.is_duration))


def kind_of_time(kind: pa.DataType) -> str:
    """A time of day and a duration are numbers of seconds."""
    return DATE if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else NUMBER


def kind_of_texts(cells: Iterable[str | None], is_declared: bool, may_all_differ: bool) -> str:
    """From a column's first cells. NUMBER stands for all that is neither, and is refused if it is no number.

    `is_declared` says that the column's type is a categorical one.
    """
    texts = [cell.strip() for cell in cells if cell and cell.strip()]
    if is_declared:
        return CATEGORY

    def mostly(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(text)) for text in texts) >= len(texts)

    if not texts:
        return BLANK
    if mostly(_PLAIN_NUMBER):
        return NUMBER
    if mostly(_ISO_DATE):
        return DATE
    n_distinct = len(set(texts))
    is_amount = mostly(DRESSED_NUMBER) and (n_distinct > FEW_SPELLINGS or n_distinct == len(texts) > 1)
    is_prose = len(texts) >= LEAST_TEXTS and n_distinct > 0.95 * len(texts)
    is_vector = any(text.startswith("[") and text.endswith("]") for text in texts)
    if is_vector or mostly(_OTHER_DATE) or ((is_amount or is_prose) and not may_all_differ):
        return NUMBER
    return CATEGORY


def key_of(text: str | None) -> float:
    """NaN for an empty cell. Spaces around a text do not count."""
    text = text and text.strip()
    return float(xxhash.xxh3_64_intdigest(text.encode()) >> 12) if text else np.nan


def ticks_of(column: pa.Array) -> tuple[pa.Array, float]:
    """A column of times as integers, and how many of them make a second."""
    kind = column.type
    unit = "ms" if pa.types.is_date64(kind) else getattr(kind, "unit", None)
    return column.view(pa.int64() if kind.bit_width == 64 else pa.int32()), _PER_SECOND.get(
        unit or "", 1 / 86400
    )


def parse_dates(texts: pa.Array, locate: Callable[[int], str]) -> pa.Array:
    """ISO 8601 texts as timestamps. Those without a zone are taken as UTC."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            return texts.cast(kind)
        except pa.ArrowInvalid:
            continue
    moments = []
    for row, text in enumerate(texts.to_pylist()):
        try:
            moment = datetime.fromisoformat(text.strip()) if text and text.strip() else None
        except ValueError:
            raise InputError(
                f"{locate(row)} holds {text!r:.60}, not a date such as 2024-01-31. Fix the cell."
            ) from None
        moments.append(moment and moment.replace(tzinfo=moment.tzinfo or UTC))
    return pa.array(moments, pa.timestamp("us", "UTC"))
