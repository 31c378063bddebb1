"""The live files and the columns of a Delta or Iceberg table. Their rows are read as any Parquet file's."""

from __future__ import annotations

import json
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.runtime.progress import log
from peakscale.pipeline.storage.credentials import is_url
from peakscale.pipeline.storage.filesystems import FileSystem
from peakscale.pipeline.storage.inputs import InputFile

DELTA_LOG, ICEBERG_METADATA = "_delta_log", ".metadata.json"
_FIELD_ID = b"PARQUET:field_id"
# Those that leave a file's rows and names as they are, and the last two, which are looked into.
_KNOWN_DELTA_FEATURES = {
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "columnMapping",
    "deletionVectors",
}


@dataclass(frozen=True)
class Snapshot:
    description: dict[str, Any]  # For the summary: the table's format and version.
    schema: pa.Schema
    files: list[InputFile]
    values: dict[str, dict[str, Any]]  # By a file's location: the values of columns that it does not hold.
    names_by_id: Mapping[int, str] = field(default_factory=dict)  # Iceberg knows a column by its id.
    earlier_names: Mapping[str, str] = field(default_factory=dict)  # For files that were added without ids.

    def stored_fields(self, in_file: pa.Schema) -> dict[str, pa.Field]:
        """A file's fields, by the names that their columns have now. Dropped columns are left out."""
        found, current = {}, set(self.schema.names)
        for stored in in_file:
            number = (stored.metadata or {}).get(_FIELD_ID)
            if self.names_by_id and number is not None:
                name = self.names_by_id.get(int(number))
            else:
                name = self.earlier_names.get(stored.name, stored.name)
            if name is not None and name in current:
                found[name] = stored
        return found


def current_snapshot(store: FileSystem, path: str) -> Snapshot | None:
    """None unless `path` is a table's own folder, or an Iceberg metadata file."""
    if path.endswith(ICEBERG_METADATA):
        return _iceberg(store, path)
    if store.system.isdir(f"{path}/{DELTA_LOG}"):
        return _delta(store, path)
    if store.system.isdir(f"{path}/metadata"):
        versions = [name for name in store.entries(f"{path}/metadata") if name.endswith(ICEBERG_METADATA)]
        if versions:
            return _iceberg(store, _current_metadata(store, path, versions))
    return None


def _require(library: str, extra: str, table: str) -> None:
    if find_spec(library) is None:
        raise InputError(
            f'Reading the table {table} needs {library}. Install peakscale with its "{extra}" extra.'
        )


def _reach(store: FileSystem, table: str, url: str) -> tuple[FileSystem, str]:
    """A table's metadata names files by URLs, which may lie outside its folder."""
    url = re.sub("^file:/+", "file:///", url)
    if url.startswith(own := f"{store.locate(table)}/"):
        return store, f"{table}/{url.removeprefix(own)}"
    # A password is for one server, whereas an object store's keys serve all its buckets.
    shares_keys = store.is_object_store and FileSystem(url).is_object_store
    other = FileSystem(url, store.options if shares_keys else None)
    return other, other.root


def _data_file(store: FileSystem, table: str, url: str, size: int) -> InputFile:
    holder, path = _reach(store, table, url)
    name = holder.locate(path).removeprefix(f"{store.locate(table)}/")
    try:
        return InputFile.at(holder, path, name, {"type": "file", "size": size})
    except FileNotFoundError:
        raise InputError(f"The table {store.locate(table)} lists {name}, which does not exist.") from None


def _delta(store: FileSystem, path: str) -> Snapshot:
    where = store.locate(path)
    _require("deltalake", "delta", where)
    from deltalake import DeltaTable

    with _delta_log_on_disk(store, path) as folder:
        table = DeltaTable(folder)
        features = set(table.protocol().reader_features or ())
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"The Delta table {where} uses column mapping. Export it to plain Parquet.")
        for feature in features - _KNOWN_DELTA_FEATURES:
            raise InputError(f'The Delta table {where} uses "{feature}". Export it to plain Parquet.')
        description = {"format": "delta", "version": table.version()}
        schema, added = pa.schema(table.schema().to_arrow()), pa.table(table.get_add_actions())
    if "deletionVectors" in features and _may_have_deletion_vectors(added):
        raise InputError(
            f"The Delta table {where} has deletion vectors, so its files hold deleted rows. "
            "Run REORG TABLE ... APPLY (PURGE) on it, or export it to plain Parquet."
        )
    files, values = [], {}
    wanted = {"path", "size_bytes", "partition", "partition_values"}  # Releases differ on the last.
    for action in added.select([name for name in added.column_names if name in wanted]).to_pylist():
        name = unquote(action["path"])
        url = name if is_url(name) or name.startswith("file:/") else f"{where}/{name}"
        files.append(_data_file(store, path, url, action["size_bytes"]))
        values[files[-1].location] = action.get("partition") or action.get("partition_values") or {}
    return Snapshot(description, schema, files, values)


def _may_have_deletion_vectors(added: pa.Table) -> bool:
    if "deletion_vector" not in added.column_names:  # Earlier releases do not tell.
        return len(added) > 0
    return any(vector and vector["storageType"] for vector in added["deletion_vector"].to_pylist())


@contextmanager
def _delta_log_on_disk(store: FileSystem, path: str) -> Iterator[str]:
    """deltalake has stores and credentials of its own. Given a copy of the log, it needs neither."""
    if store.is_local:
        yield path
        return
    folder, checkpoint = f"{path}/{DELTA_LOG}", 0
    with suppress(FileNotFoundError):
        checkpoint = json.loads(store.system.cat_file(f"{folder}/_last_checkpoint"))["version"]
    names = [inner.removeprefix(f"{folder}/") for inner in store.system.find(folder)]
    needed = [name for name in names if not name[:20].isdigit() or int(name[:20]) >= checkpoint]
    with tempfile.TemporaryDirectory(prefix="peakscale-") as copy:
        targets = [f"{copy}/{DELTA_LOG}/{name}" for name in needed]
        for parent in set(map(os.path.dirname, targets)):  # Not every file system makes them.
            os.makedirs(parent, exist_ok=True)
        store.system.get([f"{folder}/{name}" for name in needed], targets)
        yield copy


def _current_metadata(store: FileSystem, path: str, versions: list[str]) -> str:
    def number(file: str) -> int:
        found = re.match(r"v?(\d+)[-.]", posixpath.basename(file))
        return int(found.group(1)) if found else -1

    highest = max(map(number, versions))
    newest = [file for file in versions if number(file) == highest]
    if len(newest) > 1:
        raise InputError(
            f"Only its catalog can tell which version of the Iceberg table {store.locate(path)} is current. "
            f"Name that *{ICEBERG_METADATA} file as the input."
        )
    # Without a catalog, a table commits by creating the next "v" file, so the newest is the current one.
    if not posixpath.basename(newest[0]).startswith("v"):
        log.warning(
            "Reading %s, the newest version. To be sure, name the one in the catalog.",
            store.locate(newest[0]),
        )
    return newest[0]


def _iceberg(store: FileSystem, metadata_path: str) -> Snapshot:
    path = posixpath.dirname(posixpath.dirname(metadata_path))
    where = store.locate(path)
    _require("pyiceberg", "iceberg", where)
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    table = _iceberg_table(store, path, store.locate(metadata_path))
    columns = table.schema().fields
    names_by_id = {column.field_id: column.name for column in columns}
    defaults = {column.name: column.initial_default for column in columns}
    files, values = [], {}
    for task in table.scan().plan_files():  # It refuses equality deletes.
        if task.delete_files:
            raise InputError(
                f"The Iceberg table {where} has delete files, so its data files hold deleted rows. "
                "Compact it with rewrite_data_files, or export it to plain Parquet."
            )
        if task.file.file_format != "PARQUET":
            raise InputError(
                f"The Iceberg table {where} has files that are not Parquet. Export it to Parquet."
            )
        files.append(_data_file(store, path, task.file.file_path, task.file.file_size_in_bytes))
        values[files[-1].location] = defaults | {
            names_by_id[key.source_id]: task.file.partition[place]
            for place, key in enumerate(table.specs()[task.file.spec_id].fields)
            if str(key.transform) == "identity" and key.source_id in names_by_id
        }
    earlier_names = {
        name: names_by_id.get(mapped.field_id, "")
        for mapped in table.name_mapping() or ()
        for name in mapped.names
    }
    description = {
        "format": "iceberg",
        "version": str(table.metadata.current_snapshot_id),  # JSON readers would round the number.
        "metadata": posixpath.basename(metadata_path),
    }
    return Snapshot(description, schema_to_pyarrow(table.schema()), files, values, names_by_id, earlier_names)


def _iceberg_table(store: FileSystem, path: str, metadata_url: str) -> Any:
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    class Files(FsspecFileIO):
        """Reads the metadata as the data is read: with the same file systems and credentials."""

        def new_input(self, location: str) -> FsspecInputFile:
            holder, inner = _reach(store, path, location)
            return FsspecInputFile(inner, holder.system)

    files = Files({})
    metadata = FromInputFile.table_metadata(files.new_input(metadata_url))
    return StaticTable(("input",), metadata, metadata_url, files, NoopCatalog("input"))
