"""Numbers as spreadsheets spell them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from peakscale.algorithms.errors import InputError

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_WORDS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand or about one.


def is_missing_cell(text: str | None) -> bool:
    return text is None or text.strip().lower() in _MISSING


def without_missing(texts: pa.Array) -> pa.Array:
    """Texts, with null for a cell that says that it is missing."""
    pattern = rf"^\s*({'|'.join(map(re.escape, sorted(_MISSING)))})\s*$"
    is_missing = pc.match_substring_regex(texts, pattern, ignore_case=True)
    return pc.if_else(is_missing, pa.nulls(len(texts), texts.type), texts)


def read_number(text: str, decimal: str = ".,") -> float | None:
    """The value of a cell, or None if it is not a plain number with one of these decimal marks."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if "." in text and "." not in decimal:
        return None
    if "," in decimal:
        text = text.replace(",", ".")
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text)


def decimal_mark(columns: Mapping[str, pa.Array], delimiter: str, locate: Callable[[int], str]) -> str:
    """Tell the decimal mark from the first number in which it cannot be a thousands separator."""
    doubtful = None
    for name, column in columns.items():
        if not pc.any(pc.match_substring_regex(column, "[.,]")).as_py():
            continue
        texts = column.to_pylist()
        # A point may group thousands where semicolons separate cells, or where 987 stands beside 1.234.
        may_group = delimiter == ";" or (delimiter != "," and any(text and text.isdigit() for text in texts))
        for row, text in enumerate(texts):
            mark = text and re.search("[.,]", text)
            if not mark or read_number(text) is None:
                continue
            if not _GROUPED.fullmatch(text.strip()):
                return str(mark.group())
            if doubtful is None and (mark.group() == "," or may_group):
                doubtful = row, name, text
    if doubtful:
        row, name, text = doubtful
        raise InputError(
            f'{locate(row)}: "{name}" is {text!r}, which may have a decimal mark or a thousands separator. '
            "Save the file with commas between cells, decimal points and no thousands separators."
        )
    return "."


def parse_numbers(texts: pa.Array, decimal: str, locate: Callable[[int], str]) -> pa.Array:
    """Numbers, with null for a cell that is empty or says that it is missing."""
    plain = pc.ascii_trim_whitespace(texts)
    if decimal == ",":
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
    try:
        floats = plain.cast(pa.float64())
    except pa.ArrowInvalid:
        return _parse_each(texts, decimal, locate)
    if (pc.max(pc.abs(floats)).as_py() or 0) < 2**53:
        return floats
    try:
        return plain.cast(pa.int64())  # Left as integers, for the check on rounding.
    except pa.ArrowInvalid:
        return floats


def _parse_each(texts: pa.Array, decimal: str, locate: Callable[[int], str]) -> pa.Array:
    values = []
    for row, text in enumerate(texts.to_pylist()):
        value = read_number(text or "", decimal)
        if value is None and not is_missing_cell(text):
            advice = "Fix the cell, or leave the column out of the features."
            if text.lstrip().startswith("["):
                advice = "A CSV cell cannot hold a vector: save the table as Parquet."
            elif re.search(r"\d", text) and not text.startswith("#"):
                mark = "comma" if decimal == "," else "point"
                advice = f"Save numbers plain: a decimal {mark}, no units and no thousands separators."
            raise InputError(f"{locate(row)} holds text ({text!r:.60}), not a number. {advice}")
        values.append(value)
    return pa.array(values, pa.float64())
