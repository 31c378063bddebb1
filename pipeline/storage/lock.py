"""One writer per output: the system's lock on a disk, and a lease where there is no such lock."""

from __future__ import annotations

import errno
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from peakscale.algorithms.errors import JobError
from peakscale.pipeline.storage.store import Store, checksum

log = logging.getLogger("peakscale")

LOCK, LEASE = "lock", "lease"
LOCK_NAMES = {LOCK, LEASE, f".{LEASE}.draft"}
LEASE_SECONDS = 15.0  # A lease that is not renewed for this long may be taken.
RENEW_SECONDS = 2.0


@contextmanager
def exclusive(state: Store) -> Iterator[Callable[[], None]]:
    """Gives a check to call before each change: it raises once the output is no longer ours."""
    with ExitStack() as held:
        yield (state.is_local and _lock_file(state, held)) or held.enter_context(_Lease(state).held())


def _busy(state: Store) -> JobError:
    return JobError(f"another job is writing to {state.url.removesuffix('/state')}.")


def _lost(state: Store) -> JobError:
    output = state.url.removesuffix("/state")
    return JobError(f"{output} was removed, or taken over by another job, while this one ran.")


def _lock_file(state: Store, held: ExitStack) -> Callable[[], None] | None:
    """The system frees this lock when we die. None where it has no such locks."""
    try:
        import fcntl
    except ImportError:
        return None
    descriptor = os.open(state.path(LOCK), os.O_RDWR | os.O_CREAT, 0o666)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(state) from None
    except OSError as error:
        if error.errno in (
            errno.ENOSYS,
            errno.ENOLCK,
            errno.EOPNOTSUPP,
        ):  # Lustre and NFS, as some are mounted.
            return None
        raise

    def check() -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), os.stat(state.path(LOCK))):
                return
        raise _lost(state)

    return check


def _process_table() -> int | None:
    """Equal in processes that can look each other up by id."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return checksum(f"{os.uname().nodename}{boot}{os.readlink('/proc/self/ns/pid')}".encode())
    return None


def _has_died(lease: bytes) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        holder = json.loads(lease)
        if holder["table"] is not None and holder["table"] == _process_table():
            try:
                os.kill(holder["pid"], 0)
            except OSError as error:
                return isinstance(error, ProcessLookupError)
    return False


class _Lease:
    """A file that its holder keeps rewriting, each time on condition that nobody else has.

    No clocks are compared: a newcomer times the silence itself.
    """

    def __init__(self, state: Store) -> None:
        self._state = state
        self._holder = {"job": uuid.uuid4().hex, "table": _process_table(), "pid": os.getpid()}
        self._renewals = 0
        self._renewed_at = (0.0, 0.0)
        self._turn = threading.Lock()

    def _read(self) -> tuple[bytes | None, str | None]:
        try:
            # The version first: if the file changes in between, a write on that condition fails.
            version = self._state.version(LEASE)
            return self._state.read_bytes(LEASE), version
        except FileNotFoundError:
            return None, None

    def _is_ours(self, lease: bytes | None) -> bool:
        return lease is not None and str(self._holder["job"]).encode() in lease

    def _replace(self, lease: bytes | None, version: str | None) -> bool:
        started = (time.monotonic(), time.time())
        self._renewals += 1
        content = json.dumps(self._holder | {"renewals": self._renewals}).encode()
        try:
            self._state.write_if(LEASE, content, lease is not None, version)
        except JobError:
            now = self._read()[0]
            if now == lease:
                raise
            if not self._is_ours(now):  # Else the write went through, and only its answer was lost.
                return False
        self._renewed_at = started
        return True

    def _acquire(self) -> None:
        first, version = self._read()
        lease = first
        if first is not None and not _has_died(first):
            log.info("Waiting up to %.0f s to see whether another job still has this output.", LEASE_SECONDS)
            deadline = time.monotonic() + LEASE_SECONDS
            while lease == first and time.monotonic() < deadline:
                time.sleep(RENEW_SECONDS / 4)
                lease, version = self._read()
        if lease not in (first, None) or not self._replace(lease, version):
            raise _busy(self._state)

    def _renew(self) -> None:
        with self._turn:
            lease, version = self._read()
            if not (self._is_ours(lease) and self._replace(lease, version)):
                self._renewed_at = (float("-inf"), 0.0)
                raise _lost(self._state)

    def _check(self) -> None:
        # Both clocks, since the steady one stands still while a laptop sleeps.
        steady, wall = self._renewed_at
        if max(time.monotonic() - steady, time.time() - wall) > LEASE_SECONDS / 3:
            self._renew()

    @contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        ended = threading.Event()

        def keep() -> None:
            while not ended.wait(RENEW_SECONDS):
                with suppress(JobError, OSError):  # The job's next check meets it too, if it lasts.
                    self._renew()

        self._acquire()
        keeper = threading.Thread(target=keep, name="peakscale-lease", daemon=True)
        keeper.start()
        try:
            yield self._check
        finally:
            ended.set()
            keeper.join()
            with suppress(JobError, OSError):  # Left alone, it expires.
                self._check()
                self._state.remove([LEASE])
