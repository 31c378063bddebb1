"""Pieces of files that have named columns, whether Parquet or CSV."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import HEAD_ROWS, NAMED_ROWS, FeatureColumns, is_text
from peakscale.pipeline.sources.files.partitions import Partition, constant_column
from peakscale.pipeline.sources.numbers import as_matrix
from peakscale.pipeline.storage.inputs import InputFile


class Rows(Protocol):
    """Consecutive rows of one file."""

    @property
    def file(self) -> InputFile: ...

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]: ...

    def locate(self, offset: int) -> str: ...


@dataclass(frozen=True)
class Span:
    """Rows of one file, with the columns that its folders add."""

    rows: Rows
    partition: Partition
    stored_as: dict[str, str] = field(default_factory=dict)  # Columns that a table has since renamed.

    def batches(self, columns: Sequence[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        """Yield exactly these columns, in this order."""
        added = [name for name in columns if name in self.partition]
        held = [name for name in columns if name not in added]
        stored = [self.stored_as.get(name, name) for name in held]
        for batch in self.rows.batches(stored, max_rows):
            if stored != held:
                batch = batch.select(stored).rename_columns(held)
            for name in added:
                batch = batch.append_column(name, constant_column(self.partition[name], batch.num_rows))
            yield batch.select(list(columns))


@dataclass(frozen=True)
class TablePiece:
    feature_spans: tuple[Span, ...]
    carried_spans: tuple[Span, ...]  # The same rows. A CSV file reads these as text, not as numbers.
    layout: FeatureColumns
    carried_columns: tuple[str, ...]
    carried_schema: pa.Schema | None
    converts_carried: bool

    @property
    def name(self) -> str:
        first, last = (self.feature_spans[end].rows.file.name for end in (0, -1))
        return first if first == last else f"one of the files from {first} to {last}"

    def features(self, max_rows: int) -> Iterator[Floats]:
        if self.converts_carried:  # A conversion can fail, and should do so before the heavy work.
            deque(self.carried(max_rows), maxlen=0)
        first = self.feature_spans[0].rows
        matrices = self.layout.matrices(
            self._batches(max_rows), first.file.name, getattr(first, "first_row", 0)
        )
        return _gather(matrices, max_rows)

    def _batches(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        return (batch for span in self.feature_spans for batch in span.batches(self.layout.columns, max_rows))

    def category_names(self, keys: Floats) -> dict[float, str]:
        return self.layout.category_names(self._batches(NAMED_ROWS), keys)

    def describe_fault(self, offset: int, column: int | None) -> str:
        for span in self.feature_spans:
            start = 0
            for batch in span.batches(self.layout.columns, HEAD_ROWS):
                if offset < start + batch.num_rows:
                    fault = self.layout.describe(batch.slice(offset - start, 1), column)
                    return f"{span.rows.locate(offset)}: {fault}"
                start += batch.num_rows
            offset -= start
        raise IndexError("the row is past the end of the piece")

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        assert self.carried_schema is not None
        for span in self.carried_spans:
            for batch in span.batches(self.carried_columns, max_rows):
                fields = zip(self.carried_columns, batch.columns, self.carried_schema.types, strict=True)
                columns = [_convert(column, kind, name, span.rows.file) for name, column, kind in fields]
                yield pa.RecordBatch.from_arrays(columns, schema=self.carried_schema)


def _gather(matrices: Iterator[Floats], max_rows: int) -> Iterator[Floats]:
    """Join what small files and row groups give, since each matrix becomes a task later on."""
    held: list[Floats] = []
    n_rows = 0
    for matrix in matrices:
        is_large = 4 * len(matrix) > max_rows
        if held and (is_large or n_rows + len(matrix) > max_rows):
            yield as_matrix(np.concatenate(held))
            held, n_rows = [], 0
        if is_large:
            yield matrix
        else:
            held.append(matrix)
            n_rows += len(matrix)
    if held:
        yield as_matrix(np.concatenate(held))


def _convert(column: pa.Array, kind: pa.DataType, name: str, file: InputFile) -> pa.Array:
    try:
        return column if column.type == kind else column.cast(kind)
    except pa.ArrowException as error:
        raise InputError(
            f'{file.name}: "{name}" is {column.type} here, and does not fit {kind}, '
            f"which the other files call for ({error}). Give it one type in every file."
        ) from None


def writable(kind: pa.DataType) -> pa.DataType:
    """The same Parquet type, in an Arrow form that can be sliced, joined and written.

    pyarrow cannot write slices of views, nor join small dictionaries whose union outgrows their index.
    """
    if pa.types.is_dictionary(kind):
        index = kind.index_type if kind.index_type.bit_width >= 32 else pa.int32()
        return pa.dictionary(index, writable(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(writable(member.type)) for member in kind])
    if pa.types.is_map(kind):
        return pa.map_(writable(kind.key_type), writable(kind.item_type), kind.keys_sorted)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        item = kind.value_field.with_type(writable(kind.value_type))
        return (
            pa.large_list(item)
            if pa.types.is_large_list(kind)
            else pa.list_(item, getattr(kind, "list_size", -1))
        )
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def common_type(name: str, types: dict[pa.DataType, str]) -> pa.DataType:
    """The type that holds a carried column's values exactly, given an example file for each of its types."""
    kinds = [kind for kind in types if not pa.types.is_null(kind)] or [pa.null()]
    distinct = list(dict.fromkeys(map(writable, kinds)))
    if len(distinct) == 1:
        return distinct[0]
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in distinct]
    if all(map(is_text, plain)):
        return pa.large_string()
    # Arrow would settle for a float too narrow for the integers.
    if any(map(pa.types.is_integer, plain)):
        plain = [pa.float64() if pa.types.is_floating(kind) else kind for kind in plain]
    try:
        schemas = [pa.schema([(name, kind)]) for kind in plain]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        found = " but ".join(f"{kind} in {types[kind]}" for kind in kinds[:3])
        raise InputError(f'"{name}" is {found}. Give it one type in every file.') from None
