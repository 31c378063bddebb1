"""Writes per-row results as Parquet, in input order, beside the columns that the user carries."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from peakscale.algorithms.arrays import Array, Arrays, Bools, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.options import suggest
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.runtime.columns import Each, Parted, as_record, load
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import LEVEL_COLUMNS
from peakscale.pipeline.stages.scan import Layout, starts_of
from peakscale.pipeline.storage.store import Store, unique_name

CARRIED_BATCH_ROWS = 1 << 16  # Kept columns may be long texts.


@dataclass(frozen=True)
class Written:
    files: list[str]
    rows: list[int]
    n_noise: int
    exemplars: pa.Table  # "row" and the carried columns, for the rows that were asked for.


class _Block(NamedTuple):
    start: int
    usable: Bools
    values: Arrays


class _File(NamedTuple):
    name: str
    checksum: int
    n_noise: int
    exemplars: Array  # The bytes of an Arrow stream.


@dataclass(frozen=True)
class LabelsPiece:
    """Some columns of a Parquet file that a run wrote. It serves as a piece that carries them."""

    store: Store
    file: str
    columns: list[str] | None

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with self.store.open(self.file, "rb") as file:
                reader = pq.ParquetFile(file, page_checksum_verification=True)
                for name in set(self.columns or ()) - set(reader.schema_arrow.names):
                    raise InputError(
                        f'the labels have no column "{name}".{suggest(name, reader.schema_arrow.names)}'
                    )
                yield reader
        except PermissionError:
            raise
        except (OSError, pa.ArrowInvalid):
            raise self.store.damaged(self.file, "missing or damaged") from None

    def count_rows(self) -> int:
        with self._open() as reader:
            return reader.metadata.num_rows

    def read(self, rows: bool = True) -> pa.Table:
        with self._open() as reader:
            table = reader.read(self.columns) if rows else reader.read_row_groups([], self.columns)
            return table.select(self.columns) if self.columns else table

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        with self._open() as reader:
            for group in range(reader.num_row_groups):  # Nested dictionaries cannot span row groups.
                for batch in reader.iter_batches(max_rows, [group], self.columns, use_threads=False):
                    yield batch.select(self.columns)


def check_labels(folder: Store, files: list[str], rows: list[int]) -> None:
    for name, expected in zip(files, rows, strict=True):
        if LabelsPiece(folder, name, None).count_rows() != expected:
            raise folder.damaged(name, "not the one that this run wrote")


def as_arrow(values: Array, valid: Bools | None = None) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than a small job."""

    def bits(flags: Bools) -> pa.Buffer:
        return pa.py_buffer(np.packbits(flags, bitorder="little"))

    content = bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, content])


def write_labels(
    job: Job,
    layout: Layout,
    values: Parted,
    pieces: Sequence[Any],
    carried: pa.Schema | None,
    wanted: RowIds,
    first_row: int = 0,
) -> Written:
    """One file in the job's store per piece that has rows. `pieces` is those, if columns are carried."""
    starts = layout.starts + first_row
    spans = [span for span in layout.blocks_by_piece() if span]
    blocks = [[_Block(int(starts[i]), layout.usable.part(i), values.part(i)) for i in span] for span in spans]
    sources = Each(pieces) if carried else None
    wanted = np.unique(wanted[wanted >= 0])
    # A piece of a Dask frame is computed only as a task's first argument.
    parts = job.map(_write_piece, sources, Each(blocks, values.key), carried, wanted, job.store).collect()
    written = [as_record(_File, part) for part in parts]
    _verify_reused(job, parts)
    return Written(
        [str(part.name) for part in written],
        [int(starts[span.stop] - starts[span.start]) for span in spans],
        sum(int(part.n_noise) for part in written),
        pa.concat_tables(pa.ipc.open_stream(pa.py_buffer(part.exemplars)).read_all() for part in written),
    )


def copy_labels(job: Job, pieces: Sequence[LabelsPiece]) -> list[str]:
    """Another run's files, in the job's store. Not as links, since users may write to those of either run."""
    parts = job.map(_copy_piece, Each(pieces), job.store).collect()
    _verify_reused(job, parts)
    return [str(part["name"]) for part in parts]


def _copy_piece(piece: LabelsPiece, store: Store) -> dict[str, Any]:
    name = unique_name("labels", ".parquet")
    with piece.store.open(piece.file, "rb") as source, store.open(name, "wb") as file:
        shutil.copyfileobj(source, file, 8 << 20)
    return {"name": name, "checksum": _file_checksum(store, name)}


def _verify_reused(job: Job, files: list[dict[str, Any]]) -> None:
    assert job.store is not None
    for file in files if job.progress.reused_any else ():
        if _file_checksum(job.store, str(file["name"])) != file["checksum"]:
            raise job.store.damaged(str(file["name"]), "truncated or altered")


def _file_checksum(store: Store, name: str) -> int:
    hasher = xxhash.xxh3_64()
    try:
        with store.open(name, "rb") as file:
            while chunk := file.read(8 << 20):
                hasher.update(chunk)
    except FileNotFoundError:
        raise store.damaged(name, "missing") from None
    return hasher.intdigest() >> 1


def _block_table(start: int, usable: Bools, values: Arrays) -> pa.Table:
    columns = {"row": as_arrow(np.arange(start, start + len(usable)))}
    for name, array in values.items():
        valid = None
        if len(array) < len(usable):
            valid, array, own = usable, np.zeros(len(usable), array.dtype), array
            array[usable] = own
        columns[name] = as_arrow(array, usable & (array >= 0) if name == "duplicate_of" else valid)
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def side_by_side(left: Iterator[Any], right: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Two streams of tables or batches over the same rows, cut at the same places."""
    changed = InputError("the input changed while it was being read. Run the job again.")
    pending: Any = ()
    for table in left:
        while len(table):
            while not len(pending):
                if (pending := next(right, None)) is None:
                    raise changed
            rows = min(len(table), len(pending))
            yield table.slice(0, rows), pending.slice(0, rows)
            table, pending = table.slice(rows), pending.slice(rows)
    if len(pending) or any(map(len, right)):
        raise changed


def _with_carried(
    tables: Iterator[pa.Table], batches: Iterator[pa.RecordBatch], carried: pa.Schema
) -> Iterator[pa.Table]:
    for table, batch in side_by_side(tables, batches):
        for place, field in enumerate(carried):
            table = table.add_column(1 + place, field, _as_type(batch.column(place), field))
        yield table


def _as_type(column: pa.Array, field: pa.Field) -> pa.Array:
    """The rows that an update adds may need a wider type than the old ones have, or have a narrower one."""
    try:
        return column if column.type == field.type else column.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f'"{field.name}" cannot be held as {field.type} in every row: {error}.') from None


def _write_piece(
    piece: Any, blocks: list[_Block], carried: pa.Schema | None, wanted: RowIds, store: Store
) -> _File:
    noise = 0

    def block_tables() -> Iterator[pa.Table]:
        nonlocal noise
        for block in map(load, blocks):
            noise += int(block.values["is_noise"].sum())
            yield _block_table(*block)

    tables = block_tables()
    if carried:
        tables = _with_carried(tables, iter(piece.carried(CARRIED_BATCH_ROWS)), carried)
    name, writer, exemplars, start = unique_name("labels", ".parquet"), None, [], blocks[0].start
    with store.open(name, "wb") as file:
        try:
            for table in tables:
                writer = writer or _labels_writer(file, table.schema, carried)
                writer.write_table(table)
                first, last = np.searchsorted(wanted, [start, start + len(table)])
                shown = table.select(range(1 + len(carried or ())))
                rows = [shown.slice(0, 0), *(shown.slice(row - start, 1) for row in wanted[first:last])]
                exemplars.append(_to_bytes(pa.concat_tables(rows)))  # A slice would hold its whole batch.
                start += len(table)
        finally:
            if writer is not None:
                writer.close()
    shown = pa.concat_tables(pa.ipc.open_stream(content).read_all() for content in exemplars)
    content = np.frombuffer(_to_bytes(shown), np.uint8)
    return _File(name, _file_checksum(store, name), noise, content)


def _to_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _labels_writer(file: Any, schema: pa.Schema, carried: pa.Schema | None) -> pq.ParquetWriter:
    # Trying a dictionary on columns of distinct numbers would double the time.
    repetitive = [
        "cluster",
        *LEVEL_COLUMNS,
        *(field.name for field in carried or () if not pa.types.is_primitive(field.type)),
    ]
    schema = schema.with_metadata(
        _pandas_hints([*(carried or ()), *(f for f in schema if f.name == "duplicate_of")])
    )
    return pq.ParquetWriter(file, schema, use_dictionary=repetitive, write_page_checksum=True)


def _pandas_hints(carried: Iterable[pa.Field]) -> dict[str, str]:
    """Unless told otherwise, pandas reads 64-bit ids as floats, and so rounds them, if one is null."""
    nullable = {pa.int64(): "Int64", pa.uint64(): "UInt64"}
    columns = [
        {"name": field.name, "pandas_type": str(field.type), "numpy_type": dtype, "metadata": None}
        for field in carried
        if (dtype := nullable.get(field.type))
    ]
    hints = {"index_columns": [], "column_indexes": [], "columns": columns}
    return {"pandas": json.dumps(hints)} if columns else {}


def clusters_table(
    census: Arrays, distinctness: Array, shown: pa.Table, centers: Array | None = None
) -> pa.Table:
    """A row per cluster. Its exemplars are structs of "row" and the carried columns, best first."""
    present = census["exemplars"] >= 0
    places = np.searchsorted(np.unique(census["exemplars"][present]), census["exemplars"][present])
    offsets = as_arrow(starts_of(present.sum(axis=1)).astype(np.int32))
    shown = shown.combine_chunks()  # It has a chunk per row, and every slice would walk them all.
    rows = pa.concat_tables([shown.slice(0, 0), *(shown.slice(place, 1) for place in places)])
    structs = pa.StructArray.from_arrays(
        [column.combine_chunks() for column in rows.columns], fields=list(rows.schema)
    )
    columns = {
        "cluster": as_arrow(np.arange(len(distinctness), dtype=np.int32)),
        "size": as_arrow(census["size"]),
        "noise": as_arrow(census["noise"]),
        "center_row": as_arrow(census["center_row"]),
        "distinctness": as_arrow(distinctness.astype(np.float64)),
        "exemplars": pa.ListArray.from_arrays(offsets, structs),
    }
    if census["size"].dtype.kind == "f":
        columns["rows"] = as_arrow(census["rows"])
    if centers is not None:
        columns["center"] = pa.FixedSizeListArray.from_arrays(as_arrow(centers.ravel()), centers.shape[1])
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))


def tree_table(model: Model) -> pa.Table:
    """A row per cluster per level. A method without levels has one."""
    levels, sizes = model.clustering.levels, model.clustering.arrays.get("finest_sizes")
    if levels is None or sizes is None:
        levels, sizes = np.arange(model.n_clusters)[:, None], model.census["size"]
    else:
        levels, sizes = levels[sizes > 0], sizes[sizes > 0]
    tables, ids = [], numbering(model).levels
    for number, level in enumerate(levels.T):
        clusters, firsts = np.unique(level, return_index=True)
        columns = {
            "level": as_arrow(np.full(len(clusters), number, np.int32)),
            "cluster": as_arrow(ids[number]),
            "parent": as_arrow(
                ids[number - 1][levels[firsts, number - 1]], np.full(len(clusters), number > 0)
            ),
            "size": as_arrow(np.bincount(level, sizes).astype(sizes.dtype)),
        }
        tables.append(pa.Table.from_arrays(list(columns.values()), names=list(columns)))
    return pa.concat_tables(tables)
