"""From what the user typed to a sorted list of data files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.files.lakehouse import DELTA_LOG, Snapshot, current_snapshot
from peakscale.pipeline.sources.selection import natural_key
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.storage.credentials import without_credentials
from peakscale.pipeline.storage.filesystems import Details, FileSystem
from peakscale.pipeline.storage.inputs import InputFile, reading

PARQUET, TEXT, NPY, NPZ = "Parquet", "CSV", "NumPy", "sparse"
_FORMATS = {
    PARQUET: r"\.(parquet|parq|pq|pqt)(\.(gz|gzip|snappy|zst|zstd|lz4|br|brotli))?$",
    TEXT: r"\.(csv|tsv|tab)(\.(gz|bz2|zst|lz4))?$",
    NPY: r"\.npy$",
    NPZ: r"\.npz$",
}
_WEB = ("http://", "https://")  # A server has pages, not folders.
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Listing:
    format: str
    files: list[InputFile]
    roots: tuple[str, ...]
    paths: tuple[str, ...]
    snapshot: Snapshot | None = None


def list_files(inputs: Sequence[str], storage_options: Mapping[str, Any] | None) -> Listing:
    """Find the data files, in natural order of their paths."""
    if not inputs or not all(inputs):
        raise InputError("No input was given. Name a file, a folder or a glob.")
    found: dict[str, tuple[str, InputFile]] = {}
    roots, paths, checked = [], [], set[str]()
    for typed in inputs:
        store = FileSystem(typed, storage_options)
        with reading(without_credentials(typed), store):
            path = store.root
            may_be_table = len(inputs) == 1 and not path.startswith(_WEB)
            if may_be_table and (snapshot := current_snapshot(store, path)):
                return _table_listing(store, path, snapshot)
            files = _data_files(store, path, without_credentials(typed))
            for kind, file in files:
                _refuse_table_formats(file, checked)
                target = store.resolve(file.path)
                if target in found:
                    raise InputError(f"{file.location} is in the input twice. Name each file once.")
                found[target] = kind, file
        roots.append(store.resolve(path))
        paths.append(store.locate(path))
    # Globs and links reach files that lie under no root.
    folders = tuple(root + "/" for root in roots)
    roots += [target for target in found if not target.startswith(folders)]

    listed = sorted(found.values(), key=lambda entry: natural_key(entry[1].location))
    examples = {kind: file.name for kind, file in reversed(listed)}
    if len(examples) > 1:
        mix = " and ".join(f"{kind} ({name})" for kind, name in examples.items())
        raise InputError(f"The input mixes {mix}. Pick one kind with a glob, such as 'folder/*.parquet'.")
    filled = [file for _, file in listed if file.size]
    if not filled:
        raise InputError(f"{listed[0][1].name} is empty (0 bytes): the input has no rows.")
    return Listing(listed[0][0], filled, tuple(dict.fromkeys(roots)), tuple(paths))


def _table_listing(store: FileSystem, path: str, snapshot: Snapshot) -> Listing:
    if not snapshot.files:
        raise InputError(f"The table {store.locate(path)} has no rows.")
    files = sorted(snapshot.files, key=lambda file: natural_key(file.location))
    folder = path if store.system.isdir(path) else posixpath.dirname(posixpath.dirname(path))
    return Listing(PARQUET, files, (store.resolve(folder),), (store.locate(path),), snapshot)


def refuse_output_inside(source: Source, output: str, options: Mapping[str, Any] | None = None) -> None:
    """Refuse an output that a later run would read as input, or whose replacement would delete input."""
    store = FileSystem(output, options)
    with store.reporting():
        target = store.resolve(store.root)
    parts = target.rstrip("/").split("/")
    for root in source.roots:
        root_parts = root.rstrip("/").split("/")
        if root_parts[: len(parts)] == parts:
            raise InputError(f"The output {target} is, or holds, the input {root}. Choose another output.")
        written = (["clusters.parquet"], ["labels", "part-00000.parquet"])
        if parts[: len(root_parts)] == root_parts or any(_covers(root_parts, parts + w) for w in written):
            raise InputError(f"The output {target} is inside the input {root}. Choose a folder outside it.")


def _covers(pattern: list[str], path: list[str]) -> bool:
    """Whether a glob matches the path or a folder above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _covers(pattern[1:], path) or _covers(pattern, path[1:])
    return fnmatchcase(path[0], pattern[0]) and _covers(pattern[1:], path[1:])


def _is_hidden(name: str) -> bool:
    """Writers keep their bookkeeping under such names. `_day=1` is a partition, though."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _files_under(store: FileSystem, path: str, details: Details) -> Iterator[tuple[str, Details]]:
    """fsspec's own walk passes over links to folders, and over folders that it may not read."""
    is_link = details["type"] in ("link", "other")
    if not (store.system.isdir(path) if is_link else details["type"] == "directory"):
        yield path, details
    elif store.is_object_store:  # One listing covers every depth.
        yield from store.system.find(path, detail=True).items()
    else:
        for inner, listed in store.entries(path).items():
            if not _is_hidden(posixpath.basename(inner)):
                yield from _files_under(store, inner, listed)


def _data_files(store: FileSystem, path: str, shown: str) -> list[tuple[str, InputFile]]:
    is_glob = bool(_WILDCARD.search(shown)) and not store.system.exists(path)
    if not is_glob and (path.startswith(_WEB) or store.details(path)["type"] != "directory"):
        file = InputFile.at(store, path, shown)
        return [(_format_by_name(file.location) or _format_by_content(file), file)]

    if is_glob:
        # The wildcards are those that the user typed, not any in the working directory's name.
        base = path
        while _WILDCARD.search(base) and not store.system.exists(base):
            base = posixpath.dirname(base)
        matches = store.glob(_WILDCARD.sub(r"[\g<0>]", base) + path[len(base) :])
    else:
        base, matches = path, {path: {"type": "directory"}}
    paths = dict(found for match in matches.items() for found in _files_under(store, *match))
    files = []
    for inner in sorted(paths):
        name = inner[len(base) :].lstrip("/")
        if any(map(_is_hidden, name.split("/"))):
            continue
        kind = _format_by_name(name)
        # Hive, Trino and Athena write Parquet files with no extension.
        if kind or not posixpath.splitext(name)[1] or (is_glob and path.endswith(name[-4:])):
            file = InputFile.at(store, inner, name, paths[inner])
            if kind or _starts_as_parquet(file):
                files.append((kind or PARQUET, file))
            elif name.lower().endswith(".txt"):
                files.append((TEXT, file))
    if not files:
        raise InputError(
            f"{shown} {'matches' if is_glob else 'holds'} no Parquet, CSV, TSV, .npy or .npz files."
        )
    return files


def _format_by_name(name: str) -> str | None:
    return next((kind for kind, suffix in _FORMATS.items() if re.search(suffix, name.lower())), None)


def _starts_as_parquet(file: InputFile) -> bool:
    with file.open() as stream:
        return bool(stream.read(4) == b"PAR1")


def _format_by_content(file: InputFile) -> str:
    if _starts_as_parquet(file):
        return PARQUET
    if file.location.lower().endswith(".txt"):
        return TEXT
    raise InputError(f"{file.name} is not a Parquet, .csv, .tsv, .npy or .npz file. Save it as one of those.")


def _refuse_table_formats(file: InputFile, checked: set[str]) -> None:
    """Such a table keeps deleted and replaced rows in its files; only its log tells which are live."""
    if file.location.startswith(_WEB):
        return
    store, child = file.store, file.path
    while (folder := posixpath.dirname(child)) not in (child, "") and child not in checked:
        checked.add(child)
        kind = None
        # The folders above the input need not be open to this user, and on the Hub are not paths at all.
        with suppress(Exception):
            if folder not in checked and "=" not in posixpath.basename(folder):
                logs = {"a Delta": DELTA_LOG, "a Hudi": ".hoodie"}
                kind = next(
                    (kind for kind, log in logs.items() if store.system.exists(f"{folder}/{log}")), None
                )
            if posixpath.basename(child) == "data" and store.glob(f"{folder}/metadata/*.metadata.json*"):
                kind = "an Iceberg"
        if kind:
            is_read = kind != "a Hudi"
            advice = "Name that folder as the only input" if is_read else "Export it to plain Parquet"
            raise InputError(
                f"{store.locate(folder)} is {kind} table, whose files may hold deleted rows. {advice}."
            )
        child = folder
