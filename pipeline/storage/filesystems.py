"""fsspec, for inputs and outputs alike, with the differences between its file systems evened out."""

from __future__ import annotations

import errno
import glob
import io
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper

from peakscale.algorithms.errors import JobError, PeakscaleError
from peakscale.pipeline.storage.credentials import is_url, safe_reason, without_credentials

# These have no real folders, and show a file only once it is whole.
OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory"}
# Their copy is whole when the call returns. Azure's has only begun, and most others have none.
COPYING_STORES = {"s3", "s3a", "gs", "gcs"}
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
ABSENT = (FileNotFoundError, NotADirectoryError)

Details = dict[str, Any]  # What fsspec tells of a path: at least "type" and "size".


class DiskFullError(JobError):
    def __init__(self, message: str = "the disk is full. Free some space and run the job again.") -> None:
        super().__init__(message)


def absolute(location: str) -> str:
    """A URL as it is. A local path comes with forward slashes, on Windows too, so that it splits alike."""
    location = re.sub(r"^(file|local)://(/(?=[A-Za-z]:))?", "", location)
    if is_url(location):
        return location
    path = _with_slashes(os.path.expanduser(location))
    # After a link, ".." leads to the target's parent, which abspath does not know.
    return _with_slashes(os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path))


def _with_slashes(path: str) -> str:
    return path.replace(os.sep, "/")


class FileSystem:
    """The file system that holds `location`. It connects at its first use, in whichever process."""

    def __init__(self, location: str, options: Mapping[str, Any] | None = None) -> None:
        self._location, self.options = absolute(location), dict(options or {})
        self.is_local = not is_url(self._location)
        self.protocol = "file" if self.is_local else location.partition("://")[0]
        self.is_object_store = self.protocol in OBJECT_STORES
        self.is_s3 = self.protocol in ("s3", "s3a")
        self._thread = threading.local()  # An SFTP connection, for one, cannot be shared.

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSystem, (self._location, self.options)

    def _connect(self) -> tuple[Any, str]:
        if self.is_local:
            return fsspec.filesystem("file"), self._location
        # Other processes write here, so a cached listing would be stale. Not all take this option.
        uncached = {"use_listings_cache": False} if self.is_object_store else {}
        system, root = fsspec.url_to_fs(self._location, **self.options | uncached)
        system.invalidate_cache()
        return system, root

    @property
    def system(self) -> Any:
        if not hasattr(self._thread, "system"):
            self._thread.system = self._connect()[0]
        return self._thread.system

    @cached_property
    def root(self) -> str:
        """The location, as a path within the file system."""
        return self._connect()[1]

    def read(self, path: str, start: int | None, end: int | None) -> bytes:
        if isinstance(self.system, ArrowFSWrapper):  # Before fsspec 2026.7, its own method ignores the range.
            return fsspec.AbstractFileSystem.cat_file(self.system, path, start, end)
        return self.system.cat_file(path, start=start, end=end)

    def locate(self, path: str) -> str:
        """The path's URL, free of credentials."""
        if self.is_local:
            return path
        server = without_credentials(self._location).rstrip("/").removesuffix(self.root.rstrip("/"))
        if path.startswith("/") and urlsplit(server).netloc:  # fsspec would leave the host out.
            return server + path
        return without_credentials(self.system.unstrip_protocol(path))

    def resolve(self, path: str) -> str:
        return _with_slashes(os.path.realpath(path)) if self.is_local else self.locate(path)

    def reason(self, error: Exception) -> str:
        if isinstance(error, ImportError) and self.is_s3:
            return 's3fs is not installed. Install peakscale with its "s3" extra'
        return safe_reason(error, "" if self.is_local else self._location, self.options)

    @contextmanager
    def reporting(self, *expected: type[Exception]) -> Iterator[None]:
        """Turn any other failure into a JobError with no secret in it."""
        try:
            yield
        except (PeakscaleError, MemoryError):
            raise
        except Exception as error:  # Each file system has exception classes of its own.
            if isinstance(error, expected):
                raise
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise DiskFullError from None
            # Not chained: the original's text may hold credentials.
            shown = without_credentials(self._location)
            raise JobError(f"cannot use {shown}: {self.reason(error)}.") from None

    def details(self, path: str) -> Details:
        self.system.invalidate_cache(path)
        return self.system.info(path)

    def entries(self, folder: str) -> dict[str, Details]:
        self.system.invalidate_cache(folder)
        listed = {entry["name"].rstrip("/"): entry for entry in self.system.ls(folder, detail=True)}
        listed.pop(folder, None)
        return listed

    def glob(self, pattern: str) -> dict[str, Details]:
        if self.is_local:  # fsspec does not follow links to folders.
            return {_with_slashes(path): {"type": "link"} for path in glob.glob(pattern, recursive=True)}
        return self.system.glob(pattern, detail=True)

    def open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        if self.is_local:
            import pyarrow as pa

            return pa.OSFile(os.fsencode(path), mode)  # Arrow uses it without Python's lock.
        if self.protocol == "memory" and mode == "rb":  # Its readers would share one position.
            return io.BytesIO(self.system.cat_file(path))
        return self.system.open(path, mode, **options)

    def open_reporting(self, path: str, mode: str) -> Any:
        reporting = partial(self.reporting, *(ABSENT if mode == "rb" else ()))
        with reporting():
            file = self.open(path, mode)
        return file if self.is_local else _ReportingFile(file, reporting)

    def write(self, path: str, content: bytes, **condition: str) -> None:
        """A reader sees all of the content or none."""
        with self.reporting():
            if self.is_object_store:
                self.system.pipe_file(path, content, **condition)
            else:
                folder, _, name = path.rpartition("/")
                draft = f"{folder}/.{name}.draft"
                self.system.pipe_file(draft, content)
                (os.replace if self.is_local else self.system.mv)(draft, path)

    def clone(self, source: FileSystem, path: str, new_path: str) -> bool:
        """Copy without moving the bytes, if that can be done."""
        if self.is_local and source.is_local:
            self.remove(new_path)  # It may be a link to `path`, which writing to it would empty.
            with suppress(OSError):
                os.link(path, new_path)
                return True
        with self.reporting(FileNotFoundError):
            if self.protocol in COPYING_STORES and source.system is self.system:
                self.system.cp_file(path, new_path)
                return True
        return False

    def remove(self, path: str | list[str], recursive: bool = False) -> None:
        with suppress(*ABSENT), self.reporting(*ABSENT):
            self.system.rm(path, recursive=recursive)


class _ReportingFile:
    """Reports a failed request as its file system does, so that it is not taken for a damaged file."""

    def __init__(self, file: Any, reporting: Callable[[], Any]) -> None:
        self._file, self._reporting = file, reporting

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._file, name)
        return self._reporting()(member) if name in ("read", "write", "flush", "close") else member
