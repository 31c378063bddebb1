"""One input file, wherever it lives."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError, PeakscaleError
from peakscale.pipeline.storage.filesystems import Details, FileSystem

_VERSION_KEYS = "ETag etag generation blob_id mtime LastModified last_modified updated created"


@contextmanager
def reading(name: str, store: FileSystem, advice: str = "") -> Iterator[None]:
    """Report a failure to read `name` as an InputError."""
    try:
        yield
    except (PeakscaleError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except Exception as error:  # Each file system and codec has exception classes of its own.
        raise InputError(f"{name} cannot be read: {store.reason(error)}. {advice}".strip()) from None


@dataclass(frozen=True)
class InputFile:
    store: FileSystem = field(repr=False)
    path: str = field(repr=False)
    name: str  # For messages.
    size: int
    version: str

    @classmethod
    def at(cls, store: FileSystem, path: str, name: str, listed: Details | None = None) -> InputFile:
        """With what a listing has told of it, a file costs no request of its own."""
        if store.is_local:
            status = os.stat(path)
            if not os.path.isfile(path):
                raise InputError(f"{path} is a pipe or a device. The input is read twice: save it to a file.")
            return cls(store, path, name, status.st_size, str(status.st_mtime_ns))
        details = listed if listed and listed["type"] == "file" else store.details(path)
        if details["size"] is None:
            raise InputError(f"{store.locate(path)}: the server does not give its size. Download it first.")
        version = next((str(details[key]) for key in _VERSION_KEYS.split() if details.get(key)), "")
        return cls(store, path, name, details["size"], version)

    @property
    def location(self) -> str:
        return self.store.locate(self.path)

    @contextmanager
    def open(self, advice: str = "") -> Iterator[Any]:
        # The readers buffer for themselves; reading ahead would fetch columns that nobody asked for.
        with reading(self.name, self.store, advice), self.store.open(self.path, cache_type="none") as stream:
            self.check_unchanged()
            yield stream

    @contextmanager
    def open_native(self) -> Iterator[pa.NativeFile]:
        """A stream that pyarrow's own threads may still be reading when Python exits.

        That would abort the process if it were a Python file, so a remote file is copied to disk.
        """
        with self.open() as stream:
            if self.store.is_local:
                yield self.store.open(self.path)
                return
            # Windows can neither reopen nor delete a temporary file that is still open.
            with tempfile.TemporaryDirectory(prefix="peakscale-") as folder:
                path = os.path.join(folder, "copy")
                with open(path, "wb") as copy:
                    shutil.copyfileobj(stream, copy, 1 << 24)
                with pa.OSFile(path) as native:
                    yield native

    def check_unchanged(self) -> None:
        # Times are not compared across a network, where listings and lookups spell them differently.
        now = InputFile.at(self.store, self.path, self.name)
        if now.size != self.size or (self.store.is_local and now.version != self.version):
            raise InputError(f"{self.name} changed while it was being read. Run again once it is complete.")
