"""A folder, local or remote, of Arrow files that every worker can read and write."""

from __future__ import annotations

import mmap
import os
import shutil
import threading
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any

import numpy as np
import xxhash

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.errors import DamagedStateError

REMOTE_CACHE_BYTES = 256 << 20  # Iterative methods read the same shard again and again.


@dataclass(frozen=True)
class Store:
    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # May hold credentials.

    @classmethod
    def at(cls, url: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Store:
        location = os.fspath(url).removeprefix("file://")
        if "://" not in location:  # Workers have working directories of their own.
            return cls(os.path.abspath(os.path.expanduser(location)))
        return cls(location.rstrip("/"), options or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.url, self.options)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @cached_property
    def fs(self) -> Any:
        import fsspec

        # Other processes write here, so a cached listing would be stale.
        options = {} if self.is_local else {"use_listings_cache": False, **self.options}
        return fsspec.filesystem("file" if self.is_local else self.url.split("://")[0], **options)

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def child(self, name: str) -> Store:
        return Store(self.path(name), self.options)

    def create(self) -> None:
        if self.is_local:
            os.makedirs(self.url, exist_ok=True)

    def names(self) -> list[str]:
        try:
            paths = self.fs.ls(self.url, detail=False)
        except FileNotFoundError:
            return []
        own = self.fs._strip_protocol(self.url)
        return sorted(path.rstrip("/").rsplit("/", 1)[-1] for path in paths if path.rstrip("/") != own)

    def open(self, name: str, mode: str) -> IO[bytes]:
        return self.fs.open(self.path(name), mode)

    def read_bytes(self, name: str) -> bytes:
        return self.fs.cat_file(self.path(name))

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write so that a reader sees all of the content or none."""
        if not self.is_local:
            self.fs.pipe_file(self.path(name), content)
            return
        draft = self.path(f".{name}.draft")
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, self.path(name))

    def copy_in(self, source: Store, name: str, new_name: str) -> None:
        """Copy a file that will never change again, sharing its blocks where the disk can."""
        if self.is_local and source.is_local:
            with suppress(OSError):
                os.link(source.path(name), self.path(new_name))
                return
        if not self.is_local and self.fs is source.fs:
            self.fs.cp_file(source.path(name), self.path(new_name))
            return
        with source.open(name, "rb") as reader, self.open(new_name, "wb") as writer:
            shutil.copyfileobj(reader, writer, 8 << 20)

    def remove(self, names: list[str]) -> None:
        if self.is_local:
            for name in names:
                with suppress(FileNotFoundError):
                    os.unlink(self.path(name))
        elif names:
            with suppress(FileNotFoundError):
                self.fs.rm([self.path(name) for name in names])

    def remove_all(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.url, recursive=True)

    def damaged(self, name: str, how: str) -> DamagedStateError:
        return DamagedStateError(f"the file {self.path(name)} is {how}.")


def unique_name(stem: str, suffix: str) -> str:
    """Two attempts at one task never share a file, and only the one in a receipt counts."""
    return f"{stem}-{uuid.uuid4().hex[:12]}{suffix}"


def checksum(content: Any) -> int:
    return xxhash.xxh3_64_intdigest(content) >> 1  # Fits int64.


_verified: set[tuple[str, int, int]] = set()
_fetched: OrderedDict[tuple[str, int], Array] = OrderedDict()
_fetched_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Stored:
    """Where an array lies in a store."""

    store: Store
    file: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    checksum: int

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def load(self) -> Array:
        if self.nbytes == 0:
            return np.empty(self.shape, self.dtype)
        try:
            content = self._map() if self.store.is_local else self._fetch()
        except FileNotFoundError:
            raise self.store.damaged(self.file, "missing") from None
        return content.view(self.dtype).reshape(self.shape)

    def _verify(self, content: Array) -> None:
        if len(content) != self.nbytes:
            raise self.store.damaged(self.file, "truncated")
        if checksum(content) != self.checksum:
            raise self.store.damaged(self.file, "altered")

    def _map(self) -> Array:
        path = self.store.path(self.file)
        lead = self.offset % mmap.ALLOCATIONGRANULARITY
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if status.st_size < self.offset + self.nbytes:
                raise self.store.damaged(self.file, "truncated")
            if self.nbytes < 1 << 20:  # A mapping holds a file handle, and an inbox has many small parts.
                file.seek(self.offset)
                content = np.fromfile(file, np.uint8, self.nbytes)
                self._verify(content)
                return content
            # A private mapping is writable, so numba needs no second, read-only signature.
            pages = mmap.mmap(
                file.fileno(), lead + self.nbytes, access=mmap.ACCESS_COPY, offset=self.offset - lead
            )
        content = np.frombuffer(pages, np.uint8, offset=lead)
        version = (path, self.offset, status.st_mtime_ns)
        if version not in _verified:
            self._verify(content)
            _verified.add(version)
        return content

    def _fetch(self) -> Array:
        key = (self.store.path(self.file), self.offset)
        with _fetched_lock:
            if key in _fetched:
                _fetched.move_to_end(key)
                return _fetched[key]
        fetched = self.store.fs.cat_file(key[0], start=self.offset, end=self.offset + self.nbytes)
        content = np.frombuffer(fetched, np.uint8).copy()
        self._verify(content)
        if self.dtype.names is None and self.nbytes >= 1 << 16:  # Mail is read once.
            with _fetched_lock:
                _fetched[key] = content
                while sum(array.nbytes for array in _fetched.values()) > REMOTE_CACHE_BYTES:
                    _fetched.popitem(last=False)
        return content


class ArrayWriter:
    """Appends arrays to one Arrow IPC file, each as a record batch of bytes."""

    def __init__(self, store: Store, stem: str) -> None:
        self.store = store
        self.file = unique_name(stem, ".arrow")
        self._sink: Any = None
        self._writer: Any = None

    def add(self, array: Array) -> Stored:
        import pyarrow as pa

        schema = pa.schema([pa.field("bytes", pa.uint8(), nullable=False)])
        if self._writer is None:
            local = self.store.is_local
            self._sink = (
                pa.OSFile(self.store.path(self.file), "wb") if local else self.store.open(self.file, "wb")
            )
            self._writer = pa.ipc.new_file(self._sink, schema)
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        column = pa.Array.from_buffers(pa.uint8(), len(content), [None, pa.py_buffer(content)])
        self._writer.write_batch(pa.RecordBatch.from_arrays([column], schema=schema))
        # The format ends a batch with its one buffer, padded to eight bytes.
        offset = self._sink.tell() - (len(content) + 7) // 8 * 8
        return Stored(self.store, self.file, offset, array.dtype, array.shape, checksum(content))

    def close(self) -> None:
        if self._writer is not None:
            try:
                self._writer.close()
            finally:
                self._sink.close()


@contextmanager
def array_writer(store: Store, stem: str) -> Iterator[ArrayWriter]:
    writer = ArrayWriter(store, stem)
    try:
        yield writer
    finally:
        writer.close()
