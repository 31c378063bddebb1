"""The columns of a set of Parquet or CSV files, which need not all be alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.files import parquet
from peakscale.pipeline.sources.files.delimited import open_table
from peakscale.pipeline.sources.files.lakehouse import Snapshot
from peakscale.pipeline.sources.files.listing import PARQUET, Listing
from peakscale.pipeline.sources.files.partitions import read_partitions
from peakscale.pipeline.sources.files.tables import Span
from peakscale.pipeline.sources.selection import require_column


class Catalog:
    """The files that have rows, and the columns of each."""

    def __init__(self, listing: Listing) -> None:
        self.is_parquet = listing.format == PARQUET
        self.tables: list[Any]
        if self.is_parquet:
            self.tables = [table for table in parquet.read_footers(listing.files) if table.n_rows]
        else:
            self.tables = [table for table in map(open_table, listing.files) if table]
        if not self.tables:
            others = ", nor has any other file" if len(listing.files) > 1 else ""
            raise InputError(f"{listing.files[0].name} has no rows{others}.")
        self.where = self.tables[0].file.name if len(self.tables) == 1 else "the input"

        self.spans: dict[str, Span] = {}
        # Each distinct schema, with the first file to have it.
        self.schemas: list[tuple[pa.Schema, Span]] = []
        snapshot, seen = listing.snapshot, set()
        described = _in_snapshot(self.tables, snapshot) if snapshot else _in_folders(self.tables)
        for table, (schema, span) in zip(self.tables, described, strict=True):
            self.spans[table.file.location] = span
            if (key := (id(table.schema) if self.is_parquet else table.names, *span.partition)) not in seen:
                seen.add(key)
                self.schemas.append((schema, span))
        self.names = list(dict.fromkeys(name for schema, _ in self.schemas for name in schema.names))

    def require(self, columns: Sequence[str]) -> None:
        for schema, span in self.schemas:
            for name in columns:
                if schema.get_field_index(name) < 0:
                    require_column(name, schema.names, span.rows.file.name)

    def types(self, name: str) -> dict[pa.DataType, Span]:
        """Each type that a column has, with the first file in which it has it."""
        return {
            schema.field(index).type: span
            for schema, span in reversed(self.schemas)
            for index in schema.get_all_field_indices(name)
        }

    def chunks(self, name: str) -> Iterator[pa.Array]:
        return (batch.column(0) for span in self.spans.values() for batch in span.batches([name], HEAD_ROWS))


def _in_folders(tables: Sequence[Any]) -> Iterator[tuple[pa.Schema, Span]]:
    """Each file's columns, and those that its folders add."""
    partitions, types = read_partitions([table.file for table in tables])
    for table, partition in zip(tables, partitions, strict=True):
        schema = table.schema
        added = {key: value for key, value in partition.items() if not schema.get_all_field_indices(key)}
        for name in added:
            schema = schema.append(pa.field(name, types[name]))
        yield schema, Span(table.whole(), added)


def _in_snapshot(tables: Sequence[Any], snapshot: Snapshot) -> Iterator[tuple[pa.Schema, Span]]:
    """Each file has the table's columns of today, whichever it was written with."""
    for table in tables:
        stored, values = snapshot.stored_fields(table.schema), snapshot.values[table.file.location]
        fields = [stored.get(column.name, column).with_name(column.name) for column in snapshot.schema]
        added = {
            column.name: pa.scalar(values.get(column.name), column.type)
            for column in snapshot.schema
            if column.name not in stored
        }
        renamed = {name: column.name for name, column in stored.items() if column.name != name}
        yield pa.schema(fields), Span(table.whole(), added, renamed)
