"""Finds the delimiter and the header of a CSV or TSV file."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.files.numerals import read_number
from peakscale.pipeline.storage.inputs import InputFile

BLOCK_BYTES = 1 << 22  # Also the longest cell.
SAVE_AS_UTF8 = 'Save it as "CSV UTF-8".'
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_DELIMITERS = "\t;|,"  # In a tie the first wins, as commas also stand within numbers.
_HEAD_BYTES, _HEAD_ROWS = 1 << 20, 200

Rows = list[tuple[int, list[str]]]  # Each row's cells, with the line on which it ends.


class Header(NamedTuple):
    delimiter: str
    last_line: int
    names: tuple[str, ...]
    is_padded: bool  # A space follows each delimiter, and is no part of the next cell.


@contextmanager
def open_text(file: InputFile, native: bool = False) -> Iterator[pa.NativeFile]:
    with file.open_native() if native else file.open() as stream:
        yield pa.input_stream(stream, compression=_CODECS.get(file.location.lower().rpartition(".")[2]))


def split_lines(lines: Iterable[str], delimiter: str, is_padded: bool, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=strict)


def read_header(file: InputFile) -> Header | None:
    """None if the file has no rows."""
    with open_text(file) as stream:
        head = stream.read(_HEAD_BYTES)
    text = head.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{file.name} holds NUL bytes, as UTF-16 text and workbooks do. {SAVE_AS_UTF8}")
    lines = io.StringIO(text, newline="").readlines()
    splits = {delimiter: _first_rows(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(splits, key=lambda candidate: _regularity(splits[candidate]))
    if not _regularity(splits[delimiter]):
        delimiter = ","
    rows = splits[delimiter]
    has_columns = bool(_regularity(rows))
    # A title above the table fills the first cell of its row at most.
    while len(rows) > 1 and has_columns and not "".join(rows[0][1][1:]).strip():
        rows = rows[1:]
    if not rows and len(head) < _HEAD_BYTES:
        return None
    if len(rows) < 2 and len(head) == _HEAD_BYTES:
        raise InputError(f"{file.name} has no row of data within its first {_HEAD_BYTES >> 20} MB.")

    line, cells = rows[0]
    names = tuple(name.strip() for name in cells)
    if any("\ufffd" in name for name in names):
        raise InputError(f"{file.name}, line {line}: the header is not UTF-8 text. {SAVE_AS_UTF8}")
    if _is_data(names, rows[:2][-1][1]):
        raise InputError(
            f"{file.name}, line {line} holds numbers where the column names should be. "
            "Add a header above it, or start each name with a letter."
        )
    if len(rows) < 2 and any("\n" in name for name in names):
        raise InputError(f"{file.name}: a quote in the header is not closed properly. Fix the line.")
    top = "".join(lines[line - 1 : line + 1])
    is_padded = has_columns and top.count(delimiter) == top.count(f"{delimiter} ")
    return Header(delimiter, line, names, is_padded) if len(rows) > 1 else None


def _is_data(names: tuple[str, ...], below: list[str]) -> bool:
    """Whether the supposed header has numbers just where the row below it has."""
    pairs = [(read_number(name), read_number(cell)) for name, cell in zip(names, below, strict=False) if name]
    numbers = [number for number, _ in pairs if number is not None]
    if not numbers or any(number is None and value is not None for number, value in pairs):
        return False
    # pandas numbers the columns of an array, and a table of years or wavelengths counts up too.
    if [name for name in names if read_number(name) is not None] == list(map(str, range(len(numbers)))):
        return False
    steps = np.diff(numbers) if np.isfinite(numbers).all() else np.zeros(1)
    return not (2 < len(numbers) < len(names) and steps[0] > 0 and np.allclose(steps, steps[0], atol=0))


def _first_rows(lines: list[str], delimiter: str) -> Rows:
    reader = split_lines(lines, delimiter, is_padded=True)
    return list(islice(((reader.line_num, cells) for cells in reader if "".join(cells).strip()), _HEAD_ROWS))


def _regularity(rows: Rows) -> int:
    """How many rows a delimiter cuts into the usual number of cells."""
    widths = Counter(len(cells) for _, cells in rows)
    count = max((count for width, count in widths.items() if width > 1), default=0)
    return count if 2 * count >= widths[1] else 0
