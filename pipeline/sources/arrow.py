"""From Arrow columns to matrices.

Values are read from the buffers, because `to_numpy`, `pa.array` and `pa.scalar` import pandas.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Array, Bools, Floats, Ints
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.summaries.sketch import SKETCH_WIDTH, sketch
from peakscale.pipeline.options import MAX_FEATURES
from peakscale.pipeline.sources.kinds import (
    BLANK,
    CATEGORY,
    DATE,
    NUMBER,
    is_time,
    key_of,
    kind_of_texts,
    kind_of_time,
    parse_dates,
    ticks_of,
)
from peakscale.pipeline.sources.numbers import (
    RoundingGuard,
    as_matrix,
    describe_row,
    describe_value,
    first_invalid,
    float_type,
)

HEAD_ROWS = 1000  # The rows from which vector widths and the contents of columns are judged.
NAMED_ROWS = 1 << 16  # At a time, in the search for the texts of categories.
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_SPARK_SPARSE = 0


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _plain(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return _plain(column.storage)
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def is_number(kind: pa.DataType) -> bool:
    # pandas stores periods as extension types over integers; those are not numbers.
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.Bool8Type):
        return False
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return any(test(_plain_type(kind)) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    return _plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_vector(kind: pa.DataType) -> bool:
    kind = _plain_type(kind)
    if pa.types.is_struct(kind):
        return sorted(field.name for field in kind) == ["indices", "size", "type", "values"]
    return isinstance(kind, _LISTS) and is_number(kind.value_type)


def kind_of(column: pa.Array, may_all_differ: bool) -> str:
    """What a scalar column holds, given its first rows."""
    if is_time(column.type):
        return kind_of_time(column.type)
    if not is_text(column.type):
        return BLANK if column.null_count == len(column) else NUMBER
    return kind_of_texts(column.to_pylist(), pa.types.is_dictionary(column.type), may_all_differ)


def is_readable(kind: pa.DataType, held: str) -> bool:
    """Whether a column of this type can hold a feature of that kind."""
    if pa.types.is_null(kind) or (is_text(kind) and held in (CATEGORY, DATE)):
        return True
    if is_time(kind):
        return held == kind_of_time(kind)
    return held in (NUMBER, BLANK) and (is_number(kind) or is_vector(kind))


def not_numeric(where: str, name: str, column: pa.Array, first_row: int = 0) -> InputError:
    """The refusal of a feature column, given its first rows."""
    values = column.slice(0, HEAD_ROWS)
    row = int(np.argmax(_valid(values))) if len(values) else None
    advice = "Convert it to numbers, or leave it out of the features."
    if row is None or not is_text(column.type):
        return InputError(f'{where}: "{name}" holds {column.type}, not numbers or vectors of them. {advice}')
    # A column is often text because of one stray word, which is then the value to show.
    texts = values.to_pylist()
    row = next((i for i, text in enumerate(texts) if text and not is_numeral(text)), row)
    return InputError(
        f'{where}, row {first_row + row}: "{name}" holds text ({texts[row]!r:.60}), not a number. {advice}'
    )


def is_numeral(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Bools:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + length + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[offset % 8 :][:length].view(np.bool_)


def _valid(column: pa.Array) -> Bools:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0)
    return _bits(column.buffers()[0], column.offset, len(column))


def _stored(column: pa.Array) -> Array:
    """A number column's values in their own type, with anything at all in place of nulls."""
    kind = column.type
    if column.null_count == len(column):
        return np.zeros(len(column), np.float32)
    if pa.types.is_boolean(kind):
        return _bits(column.buffers()[1], column.offset, len(column))
    if pa.types.is_decimal(kind):
        # The direct cast can be off in the last bit, so 0.1 would differ from a float column's 0.1.
        return _stored(column.cast(pa.string()).cast(pa.float64()))
    code = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype = np.dtype(f"{code}{kind.byte_width}")
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def to_numbers(column: pa.Array, guard: RoundingGuard | None = None, name: str = "", width: int = 0) -> Array:
    """A number column as NumPy, with NaN for nulls. With `width`, as rows of that many values."""
    column = _plain(column)
    shape = (-1, width) if width else (-1,)
    values = _stored(column).reshape(shape)
    valid = _valid(column).reshape(shape) if column.null_count else None
    if guard:
        guard.watch(name, values if valid is None else values[valid.all(axis=1) if width else valid])
    if valid is not None:
        values = values.astype(float_type(values.dtype))
        values[~valid] = np.nan
    return values


def _distinct_texts(column: pa.Array) -> pa.DictionaryArray:
    return _plain(column).cast(pa.large_string()).dictionary_encode()


def _to_floats(
    column: pa.Array, kind: str, guard: RoundingGuard | None, name: str, locate: Callable[[int], str]
) -> Array:
    """A scalar column of any kind."""
    if kind == CATEGORY and is_text(column.type):
        texts = _distinct_texts(column)
        return np.array([*map(key_of, texts.dictionary.to_pylist()), np.nan])[_integers(texts.indices)]
    if kind == DATE and is_text(column.type):
        column = parse_dates(_plain(column).cast(pa.string()), lambda row: f"{locate(row)}: {name}")
    if is_time(column.type):
        ticks, per_second = ticks_of(column)
        numbers = to_numbers(ticks).astype(np.float64)
        return numbers / per_second if per_second >= 1 else numbers * round(1 / per_second)
    return to_numbers(column, guard, name)


def _integers(column: pa.Array) -> Ints:
    """With -1 for nulls."""
    return np.where(_valid(column), _stored(column).astype(np.int64), -1)


def _spark_fields(vectors: pa.StructArray) -> dict[str, pa.Array]:
    return dict(zip((field.name for field in vectors.type), vectors.flatten(), strict=True))


def vector_lengths(vectors: pa.Array) -> Ints:
    """The number of values in each row, or -1 where the row is null."""
    vectors = _plain(vectors)
    if vectors.null_count == len(vectors):
        return np.full(len(vectors), -1)
    if isinstance(vectors, pa.StructArray):
        fields = _spark_fields(vectors)
        is_sparse = _integers(fields["type"]) == _SPARK_SPARSE
        return np.where(is_sparse, _integers(fields["size"]), vector_lengths(fields["values"]))
    return _integers(vectors.value_lengths())


def usual_width(chunks: Iterable[pa.Array]) -> int | None:
    """The commonest length among the first vectors, so that an odd first row is the one blamed."""
    lengths: list[int] = []
    for chunk in chunks:
        found = vector_lengths(chunk)
        lengths += found[found > 0][: HEAD_ROWS - len(lengths)].tolist()
        if len(lengths) == HEAD_ROWS:
            break
    return Counter(lengths).most_common(1)[0][0] if lengths else None


def _mask(chosen: Bools) -> pa.Array:
    return pa.Array.from_buffers(
        pa.bool_(), len(chosen), [None, pa.py_buffer(np.packbits(chosen, bitorder="little"))]
    )


def _list_matrix(lists: pa.Array, width: int, guard: RoundingGuard | None, name: str) -> Array:
    whole = vector_lengths(lists) == width
    if whole.all():
        return to_numbers(lists.flatten(), guard, name, width)
    if not whole.any():
        return np.full((len(lists), width), np.nan, np.float32)
    values = to_numbers(lists.filter(_mask(whole)).flatten(), guard, name, width)
    matrix = np.full((len(lists), width), np.nan, float_type(values.dtype))
    matrix[whole] = values
    return matrix


def _spark_matrix(vectors: pa.StructArray, width: int) -> Array:
    fields = _spark_fields(vectors)
    is_sparse = _integers(fields["type"]) == _SPARK_SPARSE
    matrix = _list_matrix(fields["values"], width, None, "")
    if not is_sparse.any():
        return matrix
    matrix = matrix.astype(np.float64)
    matrix[is_sparse] = np.nan
    counts = vector_lengths(fields["indices"])
    sound = is_sparse & (_integers(fields["size"]) == width) & (counts >= 0)
    sound &= counts == vector_lengths(fields["values"])
    if sound.any():
        rows = np.repeat(np.flatnonzero(sound), counts[sound])
        positions = _integers(fields["indices"].filter(_mask(sound)).flatten())
        inside = (positions >= 0) & (positions < width)
        matrix[sound] = 0
        matrix[rows[inside], positions[inside]] = to_numbers(fields["values"].filter(_mask(sound)).flatten())[
            inside
        ]
        matrix[rows[~inside]] = np.nan
    return matrix


def _sketched(vectors: pa.Array, width: int) -> Floats:
    """Spark's vectors, sparse or dense, or plain lists."""
    matrix, values = np.full((len(vectors), SKETCH_WIDTH), np.nan, np.float32), vectors
    sound = vector_lengths(vectors) == width
    is_sparse = np.zeros(len(vectors), np.bool_)
    if isinstance(vectors, pa.StructArray):
        fields = _spark_fields(vectors)
        values, is_sparse = fields["values"], _integers(fields["type"]) == _SPARK_SPARSE
        sound &= ~is_sparse | (vector_lengths(fields["indices"]) == vector_lengths(values))
    sound &= (counts := vector_lengths(values)) >= 0
    if sound.any():
        rows = np.repeat(np.arange(sound.sum()), counts[sound])
        columns = np.arange(len(rows)) - (np.cumsum(counts[sound]) - counts[sound])[rows]
        if (sound & is_sparse).any():
            listed = fields["indices"].filter(_mask(sound & is_sparse)).flatten()
            columns[is_sparse[sound][rows]] = _integers(listed)
        numbers = to_numbers(values.filter(_mask(sound)).flatten()).astype(np.float64)
        numbers[(columns < 0) | (columns >= width)] = np.nan
        matrix[sound] = sketch(rows, columns, numbers, int(sound.sum()))
    return matrix


@dataclass(frozen=True)
class FeatureColumns:
    """The feature columns: scalars, or one column of vectors."""

    columns: tuple[str, ...]
    vector_width: int | None = None
    kinds: tuple[str, ...] | None = None  # Per column, unless all are numbers.

    @classmethod
    def of_kinds(cls, columns: tuple[str, ...], kinds: Iterable[str]) -> FeatureColumns:
        kinds = tuple(kinds)
        return cls(columns, None, None if set(kinds) == {NUMBER} else kinds)

    @property
    def all_kinds(self) -> tuple[str, ...]:
        return self.kinds or (NUMBER,) * len(self.columns)

    def category_names(self, batches: Iterable[pa.RecordBatch], keys: Floats) -> dict[float, str]:
        wanted = set(keys.tolist())
        names: dict[float, str] = {}
        for batch in batches:
            for column, kind in zip(batch.columns, self.all_kinds, strict=True):
                if kind == CATEGORY and is_text(column.type):
                    texts = _distinct_texts(column).dictionary.to_pylist()
                    names |= {key: text.strip() for text in texts if (key := key_of(text)) in wanted}
            if len(names) == len(wanted):
                break
        return names

    @property
    def n_features(self) -> int:
        return SKETCH_WIDTH if self.sparse_width else self.vector_width or len(self.columns)

    @property
    def sparse_width(self) -> int | None:
        """Vectors that are too wide to hold as they are, as hashed terms are, come out as sketches."""
        return self.vector_width if (self.vector_width or 0) > MAX_FEATURES else None

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.vector_width else self.columns

    def matrices(self, batches: Iterable[pa.RecordBatch], where: str, first_row: int = 0) -> Iterator[Floats]:
        """Decode batches that hold the feature columns, in order."""
        guard = RoundingGuard()
        for batch in batches:
            if batch.num_rows:
                yield self._matrix(batch, guard, where, first_row)
            first_row += batch.num_rows
        guard.check(where)

    def _matrix(
        self, batch: pa.RecordBatch, guard: RoundingGuard | None, where: str = "", first_row: int = 0
    ) -> Floats:
        if self.vector_width:
            vectors = _plain(batch.column(0))
            if self.sparse_width:
                return _sketched(vectors, self.sparse_width)
            if isinstance(vectors, pa.StructArray):
                return as_matrix(_spark_matrix(vectors, self.vector_width))
            return as_matrix(
                _list_matrix(vectors, self.vector_width, guard, f'"{self.columns[0]}" at position')
            )
        columns = [
            _to_floats(column, kind, guard, f'"{name}"', lambda row: f"{where}, row {first_row + row}")
            for name, kind, column in zip(self.columns, self.all_kinds, batch.columns, strict=True)
        ]
        dtype = float_type(*(column.dtype for column in columns))
        return np.ascontiguousarray(np.array(columns, dtype).T)

    def describe(self, row: pa.RecordBatch, column: int | None) -> str:
        """Say what a one-row batch holds in feature `column`, or what is wrong with it as a whole."""
        values: list[Any] = self._matrix(row, None)[0].tolist()
        name = f'"{self.columns[0]}"'
        if self.vector_width:
            vector = _plain(row.column(0))
            length = vector_lengths(vector)[0]
            if length < 0:
                return f"{name} is null"
            if length != self.vector_width:
                return (
                    f"{name} has {length} value{'s' * int(length != 1)}; other rows have {self.vector_width}"
                )
            if self.sparse_width:
                return f"{name} {'holds a bad index or value' if any(values) else 'is all zeros'}"
            valid = (
                np.ones(length) if isinstance(vector, pa.StructArray) else _valid(_plain(vector.flatten()))
            )
        else:
            valid = np.array([not _plain(cell).null_count for cell in row.columns])
        values = [value if present else None for value, present in zip(values, valid, strict=True)]
        column = first_invalid(values) if column is None else column
        if column is None:
            return f"{name if self.vector_width else 'the row'} {describe_row(values)}"
        name = f"{name} at position {column}" if self.vector_width else f'"{self.columns[column]}"'
        return f"{name} {describe_value(values[column])}"


def lone_vector(columns: tuple[str, ...], vectors: Iterable[str]) -> bool:
    """Whether the features are one vector column, given which of them hold vectors."""
    vector = next(iter(vectors), None)
    if vector is not None and len(columns) > 1:
        other = next(name for name in columns if name != vector)
        raise InputError(
            f'The features include the vector column "{vector}" and also "{other}". '
            "Choose either one vector column or any number of scalar columns."
        )
    return vector is not None


def row_at(batches: Iterable[pa.RecordBatch], offset: int) -> pa.RecordBatch:
    for batch in batches:
        if offset < batch.num_rows:
            return batch.slice(offset, 1)
        offset -= batch.num_rows
    raise IndexError("the row is past the end of the piece")
