"""The columns of a set of Parquet or CSV files, which need not all be alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.files import parquet
from peakscale.pipeline.sources.files.delimited import open_table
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

        partitions, partition_types = read_partitions([table.file for table in self.tables])
        self.spans: dict[str, Span] = {}
        self.schemas: list[
            tuple[pa.Schema, Span]
        ] = []  # Each distinct schema, with the first file to have it.
        seen = set()
        for table, partition in zip(self.tables, partitions, strict=True):
            schema = table.schema
            added = {key: value for key, value in partition.items() if not schema.get_all_field_indices(key)}
            span = self.spans[table.file.location] = Span(table.whole(), added)
            if (key := (id(schema) if self.is_parquet else table.names, *added)) not in seen:
                seen.add(key)
                fields = [*schema, *(pa.field(name, partition_types[name]) for name in added)]
                self.schemas.append((pa.schema(fields, schema.metadata), span))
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
