"""CSV and TSV files. Every cell is read as text, so that nothing is guessed about ids."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import HEAD_ROWS, to_numbers
from peakscale.pipeline.sources.numerals import decimal_mark, parse_numbers, read_number
from peakscale.pipeline.sources.partitions import PLAIN_INTEGER
from peakscale.pipeline.sources.storage import InputFile

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_DELIMITERS = "\t;,|"
_BLOCK_BYTES = 1 << 22  # Also the longest row.
_HEAD_BYTES = 1 << 20
_SAVE_AS_UTF8 = 'Save it as "CSV UTF-8".'
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|average|mean):?\s*", re.IGNORECASE)


@contextmanager
def _open(file: InputFile) -> Iterator[pa.NativeFile]:
    with file.open() as stream:
        yield pa.input_stream(stream, compression=_CODECS.get(file.location.lower().rpartition(".")[2]))


@dataclass(frozen=True)
class TextTable:
    file: InputFile
    delimiter: str
    header_lines: int  # The header and whatever stands above it.
    names: tuple[str, ...]
    decimal: str | None = None  # Set to read the cells as numbers.

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.names])

    def whole(self) -> TextTable:
        return self

    def as_numbers(self, columns: Sequence[str]) -> TextTable:
        """The same rows, read with the decimal mark that these columns use."""
        head = next(self.batches([name for name in columns if name in self.names], HEAD_ROWS), None)
        return replace(self, decimal="." if head is None else decimal_mark(head, self.delimiter, self.locate))

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        positions = {name: position for position, name in enumerate(self.names)}
        start = 0
        for block in self._filled_blocks():
            cells = block.select([positions[name] for name in columns])
            if columns:
                arrays = [self._decode(*named, start) for named in zip(columns, cells.columns, strict=True)]
                cells = pa.RecordBatch.from_arrays(arrays, list(columns))
            yield from (cells.slice(offset, max_rows) for offset in range(0, block.num_rows, max_rows))
            start += block.num_rows

    def _decode(self, name: str, cells: pa.Array, start: int) -> pa.Array:
        try:
            texts = cells.cast(pa.string())
        except pa.ArrowInvalid:
            raw = enumerate(cells.to_pylist())
            row = next(i for i, cell in raw if cell and cell.decode(errors="ignore").encode() != cell)
            raise InputError(
                f'{self.locate(start + row)}: "{name}" is not UTF-8 text. {_SAVE_AS_UTF8}'
            ) from None
        if self.decimal is None:
            return texts
        return parse_numbers(texts, self.decimal, lambda row: f'{self.locate(start + row)}: "{name}"')

    def _filled_blocks(self) -> Iterator[pa.RecordBatch]:
        """Leave out the empty rows below the table. Those within it stay, so that positions hold."""
        pending: list[pa.RecordBatch] = []
        n_rows, last = 0, None
        for block in self._blocks():
            end = block.num_rows
            if all(column.null_count for column in block.columns):
                filled = np.any([to_numbers(column.is_valid()) for column in block.columns], axis=0)
                end = int(np.flatnonzero(filled).max(initial=-1)) + 1
            if end:
                last = block.slice(end - 1, 1)
                for ready in (*pending, block.slice(0, end)):
                    n_rows += ready.num_rows
                    yield ready
                pending = []
            pending.append(block.slice(end))
        label = next((cell[0].as_py() for cell in last.columns if not cell.null_count), b"") if last else b""
        if _TOTAL.fullmatch(text := label.decode(errors="replace")):
            raise InputError(f"{self.locate(n_rows - 1)}: the last row is a summary ({text!r}). Delete it.")

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        keys = [str(position) for position in range(len(self.names))]
        with _open(self.file) as stream:
            try:
                yield from pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        use_threads=False,
                        block_size=_BLOCK_BYTES,
                        skip_rows=self.header_lines,
                        column_names=keys,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=len(keys) > 1
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(keys, pa.binary()),
                        null_values=[""],
                        strings_can_be_null=True,
                    ),
                )
            except pa.ArrowInvalid:
                self._refuse_uneven_rows()
                raise

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, which pyarrow does not tell. Slow: for messages only."""
        with _open(self.file) as stream:
            lines = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="")
            reader = csv.reader(islice(lines, self.header_lines, None), delimiter=self.delimiter)
            line = self.header_lines + 1
            for cells in reader:
                if cells or len(self.names) == 1:
                    yield line, cells or [""]
                line = self.header_lines + reader.line_num + 1

    def _refuse_uneven_rows(self) -> None:
        for line, cells in self._records():
            if len(cells) != len(self.names):
                raise InputError(
                    f"{self.file.name}, line {line}: found {len(cells)} cells where the header has "
                    f"{len(self.names)}, in {self.delimiter.join(cells)!r:.80}. Fix or delete the line."
                ) from None

    def locate(self, offset: int) -> str:
        line, _ = next(islice(self._records(), offset, None))
        return f"{self.file.name}, row {offset} (line {line})"


def read_header(file: InputFile) -> TextTable | None:
    """Find the delimiter and the header. None if the file has no rows."""
    with _open(file) as stream:
        head = stream.read(_HEAD_BYTES)
    text = head.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{file.name} is not UTF-8 text; it may be UTF-16 or a workbook. {_SAVE_AS_UTF8}")
    lines = io.StringIO(text, newline="").readlines()
    lines = lines[:-1] if len(head) == _HEAD_BYTES and len(lines) > 2 else lines
    splits = {delimiter: _split(lines[:200], delimiter) for delimiter in _DELIMITERS}
    delimiter = max(splits, key=lambda candidate: _regularity(splits[candidate]))
    if not _regularity(splits[delimiter]):
        delimiter = ","
    rows = splits[delimiter]
    width = _usual_width(rows)
    # A title above the table fills the first cell of its row at most.
    while len(rows) > 1 and width > 1 and not any(cell.strip() for cell in rows[0][1][1:]):
        rows = rows[1:]
    if len(rows) < 2:
        return None
    line, header = rows[0]
    names = tuple(name.strip() for name in header)
    if any("\ufffd" in name for name in names):
        raise InputError(f"{file.name}, line {line}: the header is not UTF-8 text. {_SAVE_AS_UTF8}")
    named = [name for name in names if name]
    counts_up = named == [str(i) for i in range(len(named))]  # As pandas names the columns of an array.
    if not counts_up and all(read_number(name) is not None for name in named):
        raise InputError(f"{file.name}, line {line} holds numbers, not column names. Add a header above it.")
    return TextTable(file, delimiter, line, names)


def _split(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line on which it ends."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append((reader.line_num, cells))
    except csv.Error:  # A cell beyond this module's size limit: the rows so far will do.
        rows.append((reader.line_num, rows[-1][1] if rows else []))
    return rows


def _usual_width(rows: list[tuple[int, list[str]]]) -> int:
    return Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0] if rows else 0


def _regularity(rows: list[tuple[int, list[str]]]) -> int:
    """How many rows a delimiter cuts into the usual number of cells."""
    width = _usual_width(rows)
    return sum(len(cells) == width for _, cells in rows) if width > 1 else 0


def integer_columns(tables: Sequence[Any], columns: Sequence[str]) -> set[str]:
    """The columns in which every cell is an int64 that prints back as it was written."""
    remaining = set(columns)
    for table in tables:
        names = [name for name in remaining if name in table.names]
        for batch in table.batches(names, 1 << 20) if names else ():
            remaining -= {name for name in names if not _all_integers(batch.column(name))}
            if not remaining:
                return remaining
    return remaining


def _all_integers(texts: pa.Array) -> bool:
    try:
        texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return bool(pc.all(pc.match_substring_regex(texts, PLAIN_INTEGER), min_count=0).as_py())
