"""Parquet files, read a few row groups at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from peakscale.pipeline.storage.inputs import InputFile

_ADVICE = "If it is truncated or damaged, write or copy it again."
_LOCAL_BUFFER, _REMOTE_BUFFER, _ALL_BUFFERS = 1 << 18, 1 << 23, 1 << 26


def _reader(stream: Any, buffer_size: int) -> pq.ParquetFile:
    footer = pq.read_metadata(stream)
    # Spark's INT96 timestamps are microseconds. Read as nanoseconds, 9999-12-31 would wrap around.
    is_spark = any(key.startswith(b"org.apache.spark") for key in footer.metadata or ())
    return pq.ParquetFile(
        stream,
        metadata=footer,
        # Without a buffer size, or with pre_buffer, pyarrow loads whole column chunks.
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us" if is_spark else "ns",
        page_checksum_verification=True,
    )


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: InputFile
    groups: range
    first_row: int
    n_rows: int

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        buffer = _LOCAL_BUFFER if self.file.store.is_local else _REMOTE_BUFFER
        buffer = min(buffer, _ALL_BUFFERS // max(len(columns), 1))
        with self.file.open(_ADVICE) as stream:
            reader = _reader(stream, buffer)
            n_read = 0
            # One group at a time: a batch of nested dictionaries cannot span two.
            for group in self.groups:
                for batch in reader.iter_batches(max_rows, [group], list(columns), use_threads=False):
                    n_read += batch.num_rows
                    yield batch
            if n_read != self.n_rows:
                raise OSError(f"its footer promises {self.n_rows} rows where there are {n_read}")

    def locate(self, offset: int) -> str:
        return f"{self.file.name}, row {self.first_row + offset}"


@dataclass(frozen=True)
class ParquetTable:
    """What a file's footer says."""

    file: InputFile
    schema: pa.Schema
    group_rows: tuple[int, ...]

    @property
    def n_rows(self) -> int:
        return sum(self.group_rows)

    def whole(self) -> RowGroups:
        return RowGroups(self.file, range(len(self.group_rows)), 0, self.n_rows)


def read_footers(files: Sequence[InputFile]) -> list[ParquetTable]:
    schemas: dict[bytes, pa.Schema] = {}  # Thousands of files share a few schemas.

    def read(file: InputFile) -> ParquetTable:
        with file.open(_ADVICE) as stream:
            reader = _reader(stream, 0)
            schema, footer = reader.schema_arrow, reader.metadata
            group_rows = tuple(footer.row_group(i).num_rows for i in range(footer.num_row_groups))
            return ParquetTable(file, schemas.setdefault(schema.serialize().to_pybytes(), schema), group_rows)

    if all(file.store.is_local for file in files):
        return [read(file) for file in files]
    # Elsewhere each thread has a connection of its own, and an SSH server takes only ten at once.
    with ThreadPoolExecutor(16 if files[0].store.is_object_store else 4) as pool:
        return list(pool.map(read, files))


def pack(tables: Sequence[ParquetTable], piece_rows: int) -> list[list[RowGroups]]:
    """Pack consecutive row groups into pieces of at most `piece_rows` rows, or of one larger group."""
    pieces: list[list[RowGroups]] = [[]]
    filled = 0
    for table in tables:
        starts = accumulate(table.group_rows, initial=0)
        for group, (n_rows, start) in enumerate(zip(table.group_rows, starts, strict=False)):
            if not n_rows:
                continue
            if filled and filled + n_rows > piece_rows:
                pieces.append([])
                filled = 0
            filled += n_rows
            span = RowGroups(table.file, range(group, group + 1), start, n_rows)
            if pieces[-1] and pieces[-1][-1].file is table.file:
                last = pieces[-1].pop()
                span = RowGroups(
                    table.file, range(last.groups.start, group + 1), last.first_row, last.n_rows + n_rows
                )
            pieces[-1].append(span)
    return pieces
