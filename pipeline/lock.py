"""One writer per output."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from peakscale.algorithms.errors import JobError
from peakscale.pipeline.store import Store

LOCK = "lock"


@contextmanager
def exclusive(state: Store) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(state.path(LOCK), timeout=0).acquire()  # The system frees it when we die.
    except Timeout:
        raise JobError(f"another job is writing to {state.url.removesuffix('/state')}.") from None
    with held:
        yield
