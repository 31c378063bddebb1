"""A folder, local or remote, of Arrow files that every worker can read and write."""

from __future__ import annotations

import math
import mmap
import os
import re
import shutil
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import xxhash

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.errors import DamagedStateError, InputError
from peakscale.pipeline.storage.access import access_to, grant
from peakscale.pipeline.storage.filesystems import ABSENT, FileSystem, absolute

REMOTE_CACHE_BYTES = 256 << 20  # Iterative methods read the same shard again and again.
REMOTE_REQUESTS = 16  # At once: an object store is slow to answer, but answers many.

_written: ContextVar[list[str] | None] = ContextVar("written", default=None)


class DamagedFileError(DamagedStateError):
    folder = ""  # The URL of the store that holds the file.
    file = ""


@dataclass(frozen=True)
class Store:
    url: str
    options: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # May hold credentials.
    # Called before each change, and raises if this process may no longer write here. Workers get none.
    guard: Callable[[], None] = field(default=lambda: None, repr=False, compare=False)
    # Called after each read, in any process, and raises if the folder no longer holds what was opened.
    check_current: Callable[[], None] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def at(cls, url: str | os.PathLike[str], options: dict[str, Any] | None = None) -> Store:
        location = absolute(os.fspath(url))  # Workers have working directories of their own.
        if "://" not in location:
            return cls(location)
        # The URL appears in messages and summaries, and fsspec would delete all that a wildcard matches.
        if re.search(r"://[^/]*:.*@|\?.*=", location):
            raise InputError(
                "the run's URL holds credentials. Pass them in the environment or in storage_options instead."
            )
        if re.search(r"[*?[]", location):
            raise InputError(
                f"{url} has one of * ? [ in its name, which an object store takes as a wildcard."
            )
        return cls(location.rstrip("/"), options or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Store, check_current=self.check_current), (self.url, self.options)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @cached_property
    def files(self) -> FileSystem:
        return FileSystem(self.url, self.options)

    def _inner(self, name: str) -> str:
        with self.files.reporting():
            return f"{self.files.root}/{name}"

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def child(self, name: str) -> Store:
        return replace(self, url=self.path(name))

    def create(self) -> None:
        if not self.files.is_object_store:
            with self.files.reporting():
                self.files.system.makedirs(self.files.root, exist_ok=True)

    def names(self) -> list[str]:
        with suppress(*ABSENT), self.files.reporting(*ABSENT):
            system, root = self.files.system, self.files.root
            system.invalidate_cache(root)
            # With no details, which on a network disk cost a request per file.
            paths = {path.rstrip("/") for path in system.ls(root, detail=False)} - {root}
            return sorted(path.rpartition("/")[2] for path in paths)
        return []

    def size(self) -> int:
        """The bytes in this folder and below it."""
        with self.files.reporting():
            return self.files.system.du(self.files.root)

    def holds(self, name: str) -> bool:
        """Whether `name` is a file. With no name, whether this folder is one instead."""
        # fsspec's own `isfile` answers False to any failure.
        with suppress(*ABSENT), self.files.reporting(*ABSENT):
            return bool(self.files.details(self._inner(name).rstrip("/"))["type"] == "file")
        return False

    @contextmanager
    def open(self, name: str, mode: str) -> Iterator[IO[bytes]]:
        with closing(self.open_unmanaged(name, mode)) as file:
            yield file
        if self.check_current:
            self.check_current()

    def open_unmanaged(self, name: str, mode: str) -> IO[bytes]:
        if "w" in mode:
            self.guard()
            if (written := _written.get()) is not None:
                written.append(name)
        return self.files.open_reporting(self._inner(name), mode)

    def read_bytes(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        with self.files.reporting(*ABSENT):
            try:
                return self.files.read(self._inner(name), start, end)
            except Exception:
                if start and start >= self.files.details(self._inner(name))["size"]:
                    return b""  # Object stores refuse a range that lies past the end.
                raise

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write so that a reader sees all of the content or none."""
        self.guard()
        self.files.write(self._inner(name), content)

    def version(self, name: str) -> str | None:
        """What `write_if` can set as its condition. Only S3 takes one."""
        with self.files.reporting(*ABSENT):
            return self.files.details(self._inner(name)).get("ETag") if self.files.is_s3 else None

    def write_if(self, name: str, content: bytes, exists: bool, version: str | None) -> None:
        """Fail unless the file is still absent, or still at `version` where the store has versions."""
        if exists:
            return self.files.write(self._inner(name), content, **({"IfMatch": version} if version else {}))
        with self.files.reporting():
            if self.is_local:  # fsspec would look first and then write.
                with open(self.path(name), "xb") as file:
                    file.write(content)
            else:
                self.files.system.pipe_file(self._inner(name), content, mode="create")

    def copy_in(self, source: Store, name: str, new_name: str) -> None:
        """Copy a file that will never change again, without moving its bytes where that can be done."""
        self.guard()
        try:
            if not self.files.clone(source.files, source._inner(name), self._inner(new_name)):
                with source.open(name, "rb") as reader, self.open(new_name, "wb") as writer:
                    if self.is_local and source.is_local:  # As a link would have it.
                        grant(self.path(new_name), access_to([source.path(name)]))
                    shutil.copyfileobj(reader, writer, 8 << 20)
        except FileNotFoundError:
            raise source.damaged(name, "missing") from None

    def remove(self, names: list[str]) -> None:
        if not names:
            return
        self.guard()
        paths = [self._inner(name) for name in names]
        # S3 takes them in one request. Others stop at the first that is absent, or take no list.
        self.each(self.files.remove, [paths] if self.files.is_s3 else paths)

    def remove_all(self) -> None:
        self.guard()
        if self.is_local:
            # A cancelled task may add a file meanwhile, and NFS keeps those that a worker still has open.
            for _ in range(3):
                shutil.rmtree(self.url, ignore_errors=True)
        else:
            self.files.remove(self._inner("").rstrip("/"), recursive=True)

    def each(self, request: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Make one request of this store per item, side by side where that hides their latency."""
        if not self.files.is_object_store or len(items) < 2:
            return [request(item) for item in items]
        pool = ThreadPoolExecutor(REMOTE_REQUESTS, "peakscale-store")
        try:
            return list(pool.map(request, items))
        finally:
            pool.shutdown(cancel_futures=True)

    def damaged(self, name: str, how: str) -> DamagedFileError:
        if self.check_current:  # A file that was replaced is not damaged.
            self.check_current()
        error = DamagedFileError(f"the file {self.path(name)} is {how}.")
        error.folder, error.file = self.url, name
        return error


@contextmanager
def listing_writes() -> Iterator[list[str]]:
    """Gives the names of the files that this thread opens for writing."""
    written: list[str] = []
    token = _written.set(written)
    try:
        yield written
    finally:
        _written.reset(token)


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
        return math.prod(self.shape) * self.dtype.itemsize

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
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size < self.offset + self.nbytes:
                raise self.store.damaged(self.file, "truncated")
            if self.nbytes < 1 << 20:  # A mapping holds a file handle, and a shuffle has many small parts.
                file.seek(self.offset)
                content = np.empty(self.nbytes, np.uint8)
                file.readinto(content.data)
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
        fetched = self.store.read_bytes(self.file, self.offset, self.offset + self.nbytes)
        content = np.frombuffer(fetched, np.uint8).copy()
        self._verify(content)
        if self.dtype.names is None and self.nbytes >= 1 << 16:  # Shuffled records are read once.
            with _fetched_lock:
                _fetched[key] = content
                while sum(array.nbytes for array in _fetched.values()) > REMOTE_CACHE_BYTES:
                    _fetched.popitem(last=False)
        return content


class ArrayWriter:
    """Appends arrays to one Arrow IPC file, each as a record batch of bytes."""

    def __init__(self, store: Store, stem: str) -> None:
        self.store, self._stem = store, stem
        self._sink: Any = None
        self._writer: Any = None
        self.start_file()

    def start_file(self) -> None:
        """Later arrays go in a file of their own."""
        self.close()
        self.file, self._writer = unique_name(self._stem, ".arrow"), None

    def add(self, array: Array) -> Stored:
        import pyarrow as pa

        schema = pa.schema([pa.field("bytes", pa.uint8(), nullable=False)])
        if self._writer is None:
            self._sink = self.store.open_unmanaged(self.file, "wb")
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
