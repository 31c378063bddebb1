"""Where input files live: the local disk or an fsspec file system, whose credentials are never shown."""

from __future__ import annotations

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError, PeakscaleError

# A secret key may hold slashes, and a path may hold "@": a colon with no port after it tells them apart.
_USER_INFO = re.compile(r"(?<=://)([^/]*|[^/:]*:(?!:|\d+/)[^@]*)@")
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None


def without_credentials(location: str) -> str:
    """Drop a URL's user info and query string."""
    if not is_url(location):
        return location
    return _USER_INFO.sub("", location.removesuffix(_query(location)), count=1)


def _query(url: str) -> str:
    # Outside HTTP, a question mark with no assignment after it is a wildcard.
    found = re.search(r"\?.*" if url.startswith("http") else r"\?[^/]*=.*", url)
    return found.group() if found else ""


def _strings(options: Any) -> Iterator[str]:
    if isinstance(options, str):
        yield options
    elif isinstance(options, Mapping | list | tuple):
        for value in options.values() if isinstance(options, Mapping) else options:
            yield from _strings(value)


class LocalDisk:
    """Stands in for fsspec here, which does not follow links to folders."""

    secrets: tuple[str, ...] = ()

    def locate(self, path: str) -> str:
        return path

    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def glob(self, pattern: str) -> list[str]:
        return glob.glob(pattern, recursive=True)

    def walk(self, folder: str) -> Iterator[str]:
        with os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir():
                    yield entry.path
                elif not is_hidden(entry.name):
                    yield from self.walk(entry.path)

    def stat(self, path: str) -> tuple[int, str]:
        if not os.path.isfile(path) and os.path.exists(path):
            raise InputError(f"{path} is a pipe or a device. The input is read twice: save it to a file.")
        status = os.stat(path)
        return status.st_size, str(status.st_mtime_ns)

    def open(self, path: str) -> Any:
        return pa.OSFile(os.fsencode(path))


class RemoteStore:
    """An fsspec file system. Listings are remembered, so that a file costs no request of its own."""

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        import fsspec

        user_info = _USER_INFO.search(url)
        parts = re.split("[:@/]", user_info.group()) if user_info else []
        query = _query(url)[1:]
        values = [pair.partition("=")[2] for pair in query.split("&")]
        found = {query, *parts, *(text for text in (*values, *_strings(options)) if len(text) > 3)}
        self.secrets = tuple(sorted(filter(None, found), key=len, reverse=True))
        self._listed: dict[str, dict[str, Any]] = {}
        with reading(without_credentials(url), self):
            self._system, self.path = fsspec.core.url_to_fs(url, **(options or {}))
            self._system.invalidate_cache()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_listed": {}}

    def locate(self, path: str) -> str:
        return without_credentials(self._system.unstrip_protocol(path))

    resolve = locate

    def exists(self, path: str) -> bool:
        return path in self._listed or self._system.exists(path)

    def is_folder(self, path: str) -> bool:
        if path.startswith(("http://", "https://")):
            return False
        return self._info(path)["type"] == "directory"

    def glob(self, pattern: str) -> list[str]:
        found = self._system.glob(pattern, detail=True)
        self._listed.update(found)
        return list(found)

    def walk(self, folder: str) -> Iterator[str]:
        found = self._system.find(folder, detail=True)
        self._listed.update(found)
        return (path for path, info in found.items() if info["type"] != "directory")

    def stat(self, path: str) -> tuple[int, str]:
        info = self._info(path)
        if info["size"] is None:
            raise InputError(f"{self.locate(path)}: the server does not give its size. Download it first.")
        return info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")

    def open(self, path: str) -> Any:
        # The readers buffer for themselves; reading ahead would fetch columns that nobody asked for.
        return self._system.open(path, "rb", cache_type="none")

    def _info(self, path: str) -> dict[str, Any]:
        if path not in self._listed:
            self._listed[path] = self._system.info(path)
        return self._listed[path]


InputFileSystem = LocalDisk | RemoteStore


def is_hidden(name: str) -> bool:
    """Writers keep their bookkeeping under such names. `_day=1` is a partition, though."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


@contextmanager
def reading(name: str, store: InputFileSystem, advice: str = "") -> Iterator[None]:
    """Report a failure to read `name` as an InputError."""
    try:
        yield
    except (PeakscaleError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except Exception as error:  # Each file system and codec has exception classes of its own.
        reason = re.sub(r"\w+://[^\s'\"]+", lambda url: without_credentials(url.group()), str(error))
        for secret in store.secrets:
            reason = re.sub(
                re.escape(secret) if len(secret) > 3 else rf"\b{re.escape(secret)}\b", "***", reason
            )
        reason = " ".join("".join(c if c.isprintable() else " " for c in reason).split())[:300].rstrip(".")
        # Not chained: the original's text may hold credentials.
        raise InputError(
            f"{name} cannot be read: {reason or type(error).__name__}. {advice}".strip()
        ) from None


@dataclass(frozen=True)
class InputFile:
    store: InputFileSystem = field(repr=False)
    path: str = field(repr=False)
    name: str  # For messages.
    size: int
    version: str

    @property
    def location(self) -> str:
        return self.store.locate(self.path)

    @contextmanager
    def open(self, advice: str = "") -> Iterator[Any]:
        with reading(self.name, self.store, advice), self.store.open(self.path) as stream:
            self.check_unchanged()
            yield stream

    @contextmanager
    def open_native(self) -> Iterator[pa.NativeFile]:
        """A stream that pyarrow's own threads may still be reading when Python exits.

        That would abort the process if it were a Python file, so a remote file is copied to disk.
        """
        with self.open() as stream:
            if isinstance(self.store, LocalDisk):
                yield self.store.open(self.path)
                return
            with tempfile.NamedTemporaryFile(prefix="peakscale-") as copy:
                shutil.copyfileobj(stream, copy, 1 << 24)
                copy.flush()
                yield pa.OSFile(copy.name)

    def check_unchanged(self) -> None:
        # The labels are joined to the ids by position, so a rewritten file would mislabel rows. Times
        # are not compared across a network, where listings and lookups spell them differently.
        size, version = self.store.stat(self.path)
        if size != self.size or (isinstance(self.store, LocalDisk) and version != self.version):
            raise InputError(f"{self.name} changed while it was being read. Run again once it is complete.")
