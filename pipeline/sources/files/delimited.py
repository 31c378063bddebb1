"""CSV and TSV files. Every cell is read as text, so that nothing is guessed about ids."""

from __future__ import annotations

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import HEAD_ROWS, to_numbers
from peakscale.pipeline.sources.files.header import (
    BLOCK_BYTES,
    SAVE_AS_UTF8,
    open_text,
    read_header,
    split_lines,
)
from peakscale.pipeline.sources.files.numerals import decimal_mark, parse_numbers, without_missing
from peakscale.pipeline.sources.files.partitions import PLAIN_INTEGER
from peakscale.pipeline.storage.inputs import InputFile

_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum):?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class TextTable:
    file: InputFile
    delimiter: str
    header_lines: int  # The header and whatever stands above it.
    names: tuple[str, ...]
    is_padded: bool
    as_numbers: bool = False
    worded: tuple[str, ...] = ()  # Features that stay text even so: categories and dates.

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.names])

    def whole(self) -> TextTable:
        return self

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        positions = {name: position for position, name in enumerate(self.names)}
        start, decimal = 0, None
        for block in self._filled_blocks():
            if not block.num_rows:
                continue
            cells = block.select([positions[name] for name in columns])
            named = {name: self._decode(name, cells.column(i), start) for i, name in enumerate(columns)}
            if self.as_numbers:
                numerals = {name: texts for name, texts in named.items() if name not in self.worded}
                decimal = decimal or decimal_mark(numerals, self.delimiter, self.locate)
                named = {name: self._parse(name, texts, start, decimal) for name, texts in named.items()}
            if named:  # A batch of no columns would forget its length.
                cells = pa.RecordBatch.from_arrays(list(named.values()), list(named))
            yield from (cells.slice(offset, max_rows) for offset in range(0, block.num_rows, max_rows))
            start += block.num_rows

    def _decode(self, name: str, cells: pa.Array, start: int) -> pa.Array:
        try:
            return cells.cast(pa.string())
        except pa.ArrowInvalid:
            raw = enumerate(cells.to_pylist())
            row = next(i for i, cell in raw if cell and cell.decode(errors="ignore").encode() != cell)
            raise InputError(
                f'{self.locate(start + row)}: "{name}" is not UTF-8 text. {SAVE_AS_UTF8}'
            ) from None

    def _parse(self, name: str, texts: pa.Array, start: int, decimal: str) -> pa.Array:
        if name in self.worded:
            return without_missing(texts)
        return parse_numbers(texts, decimal, lambda row: f'{self.locate(start + row)}: "{name}"')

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
        read = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=BLOCK_BYTES, skip_rows=self.header_lines, column_names=keys
        )
        # No invalid_row_handler: a Python callback held by pyarrow's threads can abort the exit.
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=len(keys) > 1
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.binary()), null_values=[""], strings_can_be_null=True
        )
        n_rows, has_line_breaks = 0, False
        with open_text(self.file, native=True) as stream:
            try:
                for block in pyarrow.csv.open_csv(stream, read, parse, convert):
                    if self.is_padded and any(_holds(cells, b'"') for cells in block.columns):
                        raise pa.ArrowInvalid("pyarrow takes a quote after a space for text")
                    has_line_breaks = has_line_breaks or any(
                        _holds(cells, b"\r\n") for cells in block.columns
                    )
                    n_rows += block.num_rows
                    yield _unpadded(block) if self.is_padded else block
            except pa.ArrowInvalid:
                # The slow reader names the line at fault, or gets past it if it holds only spaces.
                rest = islice(self._checked_rows(), n_rows, None)
                while rows := list(islice(rest, HEAD_ROWS)):
                    cells = (
                        [cell.encode(errors="surrogateescape") or None for cell in c]
                        for c in zip(*rows, strict=True)
                    )
                    yield pa.record_batch([pa.array(column, pa.binary()) for column in cells], keys)
                return
        if has_line_breaks:  # pyarrow lets a stray quote swallow the rows after it.
            deque(self._checked_rows(), maxlen=0)

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with its line number, which pyarrow does not tell. Slow, so kept for doubtful files."""
        with open_text(self.file, native=True) as stream:
            lines = io.TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape", newline="")
            reader = split_lines(
                islice(lines, self.header_lines, None), self.delimiter, self.is_padded, strict
            )
            line = self.header_lines + 1
            try:
                for cells in reader:
                    if len(cells) > 1 or "".join(cells).strip() or len(self.names) == 1:
                        yield line, cells or [""]
                    line = self.header_lines + reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.file.name}, line {line}: a quote is not closed properly ({error}). Fix the line."
                ) from None

    def _checked_rows(self) -> Iterator[list[str]]:
        for line, cells in self._records(strict=True):
            if len(cells) != len(self.names):
                raise InputError(
                    f"{self.file.name}, line {line}: the header has {len(self.names)} cells but this has "
                    f"{len(cells)}: {self.delimiter.join(cells)!r:.80}. Fix or delete the line."
                ) from None
            yield cells

    def locate(self, offset: int) -> str:
        line, _ = next(islice(self._records(), offset, None))
        return f"{self.file.name}, row {offset} (line {line})"


def _holds(cells: pa.Array, characters: bytes) -> bool:
    text = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return any((text == character).any() for character in characters)


def _unpadded(block: pa.RecordBatch) -> pa.RecordBatch:
    """A view as text checks no encoding, which matters only in the columns that are read."""
    texts = [pc.ascii_ltrim(cells.view(pa.string()), " ").view(pa.binary()) for cells in block.columns]
    filled = [pc.if_else(pc.equal(cells, b""), None, cells) for cells in texts]
    return pa.record_batch(filled, block.schema.names)


def open_table(file: InputFile) -> TextTable | None:
    """None if the file has no rows."""
    header = read_header(file)
    return header and TextTable(file, *header)


def integer_columns(tables: Sequence[TextTable], columns: Sequence[str]) -> set[str]:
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
