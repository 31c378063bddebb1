"""The receipts of finished tasks. A task counts as done once its receipt is in the store."""

from __future__ import annotations

import re
import threading
from bisect import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from peakscale.algorithms.errors import JobError
from peakscale.pipeline.runtime.codec import from_json, to_json
from peakscale.pipeline.runtime.columns import items_in
from peakscale.pipeline.runtime.task import Receipt
from peakscale.pipeline.storage.store import Store, Stored, checksum

FLUSH_SECONDS = 0.2  # Quick tasks share a file, so that the client is not busy writing receipts.
STEP_NAME = re.compile(r"\d{4,}-\w+-[0-9a-f]{8}(?=-)")  # It begins the names of the step's files.
RECEIPTS_NAME = re.compile(r".*-receipts-(\d+)\.json")


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._names = store.names()  # Sorted.

    def finished(self, step: str) -> dict[int, Receipt]:
        """What earlier attempts at the job finished of this step. What they left half done is deleted."""
        names = self._names[bisect(self._names, f"{step}-") : bisect(self._names, f"{step}.")]
        matches = [match for name in names if (match := RECEIPTS_NAME.fullmatch(name))]
        files = self._store.each(lambda match: from_json(self._store, match[0], int(match[1])), matches)
        entries = [entry for entries in files for entry in entries]
        vouched = {name for _, receipt in entries for name in _files_of(receipt)}
        self._store.remove([name for name in names if name.endswith(".arrow") and name not in vouched])
        return dict(entries)

    @contextmanager
    def recording(self, step: str, spent: dict[int, set[str]]) -> Iterator[Callable[[int, Receipt], None]]:
        """`spent` names each task's files that are of no more use once all that name them are on record."""
        readers = Counter(name for names in spent.values() for name in names)
        pending: deque[tuple[int, Receipt]] = deque()
        ended = threading.Event()
        failures: list[Exception] = []

        def flush() -> None:
            if batch := [pending.popleft() for _ in range(len(pending))]:
                content = to_json(batch)
                self._store.write_bytes(f"{step}-receipts-{checksum(content)}.json", content)
                read = [name for index, _ in batch for name in spent.get(index, ())]
                readers.subtract(read)
                self._store.remove([name for name in set(read) if not readers[name]])

        def flush_in_time() -> None:
            # On a thread, since the next task may be hours from its end.
            try:
                while not ended.wait(FLUSH_SECONDS):
                    flush()
            except Exception as error:
                failures.append(error)

        def record(index: int, receipt: Receipt) -> None:
            if failures:
                raise failures[0]
            pending.append((index, receipt))
            if flusher.ident is None:
                flusher.start()

        def end() -> None:
            ended.set()
            if flusher.is_alive():
                flusher.join()
            if failures:
                raise failures[0]
            flush()

        flusher = threading.Thread(target=flush_in_time, name="peakscale-receipts", daemon=True)
        try:
            yield record
        except BaseException:
            with suppress(OSError, JobError):  # The first error is the one to report.
                end()
            raise
        end()


def forget_writer(store: Store, file: str) -> bool:
    """Strike the step that wrote `file` from the record, so that it runs again. False if none did."""
    receipts = [name for name in store.names() if RECEIPTS_NAME.fullmatch(name)]
    step = STEP_NAME.match(file) or _step_that_returned(store, receipts, file)
    struck = [name for name in receipts if step and name.startswith(f"{step.group()}-")]
    store.remove(struck)
    return bool(struck)


def _step_that_returned(store: Store, receipts: list[str], file: str) -> re.Match[str] | None:
    """A task may also write a file under a name of its own, and return that name."""
    returned = to_json(np.asarray(file))
    return next(
        (STEP_NAME.match(name) for name in receipts[::-1] if returned in store.read_bytes(name)), None
    )


def _files_of(receipt: Receipt) -> Iterator[str]:
    for part in receipt:
        yield from (item.file for item in items_in(part["value"]) if isinstance(item, Stored))
        if part["outgoing"]:
            yield from part["outgoing"]["places"]
