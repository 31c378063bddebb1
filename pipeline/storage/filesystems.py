"""The few file operations that a store needs, on a disk or through fsspec."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from peakscale.algorithms.errors import InputError, JobError, PeakscaleError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def disk_full(url: str) -> JobError:
    return JobError(f"the disk that holds {url} is full. Free some space and run the job again.")


def refuse_unsafe_url(url: str) -> None:
    """A run's URL appears in messages and summaries, and fsspec would delete all that a wildcard matches."""
    if re.search(r"://[^/]*:.*@|\?.*=", url):
        raise InputError(
            "the run's URL holds credentials. Pass them in the environment or in storage_options instead."
        )
    if re.search(r"[*?[]", url):
        raise InputError(f"{url} has one of * ? [ in its name, which an object store takes as a wildcard.")


class LocalFiles:
    """Needs no fsspec, whose import takes longer than a small job's writes."""

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def open(self, path: str, mode: str) -> Any:
        import pyarrow as pa

        return pa.OSFile(os.fsencode(path), mode)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def write(self, path: str, content: bytes) -> None:
        folder, name = os.path.split(path)
        draft = f"{folder}/.{name}.draft"
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)

    def version(self, path: str) -> str | None:
        return None

    def write_if(self, path: str, content: bytes, exists: bool, version: str | None) -> None:
        if exists:
            return self.write(path, content)
        with open(path, "xb") as file:
            file.write(content)

    def clone(self, source: LocalFiles | RemoteFiles, path: str, new_path: str) -> bool:
        """Copy without moving the bytes, if that can be done."""
        if isinstance(source, LocalFiles):
            self.remove([new_path])  # It may be a link to `path`, which writing to it would empty.
            with suppress(OSError):
                os.link(path, new_path)
                return True
        return False

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def remove_tree(self, folder: str) -> None:
        # A cancelled task may add a file meanwhile, and NFS keeps those that a worker still has open.
        for _ in range(3):
            shutil.rmtree(folder, ignore_errors=True)


class RemoteFiles:
    """An absent file raises FileNotFoundError. Any other failure is a JobError with no secret in it."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        import fsspec

        self._url, self._options = url, options
        with self._reporting():
            # Other processes write here, so a cached listing would be stale.
            self._system = fsspec.core.url_to_fs(url, **{**options, "use_listings_cache": False})[0]

    @contextmanager
    def _reporting(self, *expected: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (PeakscaleError, MemoryError):
            raise
        except Exception as error:  # Each file system has exception classes of its own.
            if isinstance(error, expected):
                raise
            # Not chained: the original's text may hold credentials.
            raise JobError(f"cannot use {self._url}: {self._reason(error)}.") from None

    def _reason(self, error: Exception) -> str:
        from peakscale.pipeline.storage.inputs import _strings, without_credentials

        if isinstance(error, ImportError) and urlsplit(self._url).scheme == "s3":
            return 's3fs is not installed. Install peakscale with its "s3" extra'
        reason = re.sub(r"\w+://[^\s'\"]+", lambda url: without_credentials(url.group()), str(error))
        keys = [value for name, value in os.environ.items() if re.match("AWS_.*(KEY|TOKEN)", name)]
        for secret in sorted((*_strings(self._options), *keys), key=len, reverse=True):
            if len(secret) > 3 and without_credentials(secret) == secret and "://" in secret:
                continue  # An endpoint, which the user needs to see.
            reason = reason.replace(secret, "***") if len(secret) > 3 else reason
        return " ".join(reason.split())[:300].rstrip(".") or type(error).__name__

    def names(self, folder: str) -> list[str]:
        with self._reporting(FileNotFoundError):
            paths = [path.rstrip("/") for path in self._system.ls(folder, detail=False)]
        own = self._system._strip_protocol(folder)
        return [path.rsplit("/", 1)[-1] for path in paths if path != own]

    def is_file(self, path: str) -> bool:
        # fsspec's own `isfile` answers False to any failure.
        with suppress(FileNotFoundError), self._reporting(FileNotFoundError):
            return bool(self._system.info(path)["type"] == "file")
        return False

    def open(self, path: str, mode: str) -> Any:
        reporting = partial(self._reporting, *([FileNotFoundError] if "r" in mode else []))
        with reporting():
            return _RemoteFile(self._system.open(path, mode), reporting)

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        with self._reporting(FileNotFoundError):
            try:
                return self._system.cat_file(path, **({} if end is None else {"start": start, "end": end}))
            except OSError as error:
                if error.errno == errno.EINVAL and start >= self._system.size(path):  # S3's InvalidRange.
                    return b""
                raise

    def write(self, path: str, content: bytes) -> None:
        with self._reporting():
            self._system.pipe_file(path, content)

    def version(self, path: str) -> str | None:
        if "s3" not in self._system.protocol:
            return None
        with self._reporting(FileNotFoundError):
            return self._system.info(path, refresh=True).get("ETag")

    def write_if(self, path: str, content: bytes, exists: bool, version: str | None) -> None:
        """Fail unless the file is still absent, or still at `version` where the store has versions."""
        condition = ({"IfMatch": version} if version else {}) if exists else {"mode": "create"}
        with self._reporting():
            self._system.pipe_file(path, content, **condition)

    def clone(self, source: LocalFiles | RemoteFiles, path: str, new_path: str) -> bool:
        if not (isinstance(source, RemoteFiles) and source._system is self._system):
            return False
        with self._reporting(FileNotFoundError):
            self._system.cp_file(path, new_path)
        return True

    def remove(self, paths: list[str]) -> None:
        try:
            with self._reporting(FileNotFoundError):
                self._system.rm(paths)
        except FileNotFoundError:  # Some file systems stop at the first that is absent.
            for path in paths if len(paths) > 1 else ():
                self.remove([path])

    def remove_tree(self, folder: str) -> None:
        with suppress(FileNotFoundError), self._reporting(FileNotFoundError):
            self._system.rm(folder, recursive=True)


class _RemoteFile:
    """Reports a failed request as its file system does, so that it is not taken for a damaged file."""

    def __init__(self, file: Any, reporting: Callable[[], Any]) -> None:
        self._file, self._reporting = file, reporting

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._file, name)
        return self._reporting()(member) if name in ("read", "write", "flush", "close") else member

    def __enter__(self) -> _RemoteFile:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
