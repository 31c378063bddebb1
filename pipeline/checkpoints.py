"""The receipts of finished tasks. A task counts as done once its receipt is in the store."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from peakscale.pipeline.codec import from_json, to_json
from peakscale.pipeline.store import Store, checksum
from peakscale.pipeline.task import Receipt

FLUSH_SECONDS = 0.2  # Quick tasks share a file, so that the client is not busy writing receipts.
RECEIPTS_NAME = re.compile(r"(?P<step>[^.].*)-receipts-(?P<checksum>\d+)\.json")


class Checkpoints:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._earlier: dict[str, list[re.Match[str]]] = defaultdict(list)
        for match in filter(None, map(RECEIPTS_NAME.fullmatch, store.names())):
            self._earlier[match["step"]].append(match)

    def finished(self, step: str) -> dict[int, Receipt]:
        """What earlier attempts at the job finished of this step."""
        files = (from_json(self._store, match[0], int(match["checksum"])) for match in self._earlier[step])
        return {index: receipt for receipts in files for index, receipt in receipts}

    @contextmanager
    def recording(self, step: str) -> Iterator[Callable[[int, Receipt], None]]:
        pending: list[tuple[int, Receipt]] = []
        flushed_at = time.monotonic()

        def flush() -> None:
            nonlocal flushed_at
            if pending:
                content = to_json(pending)
                self._store.write_bytes(f"{step}-receipts-{checksum(content)}.json", content)
                pending.clear()
            flushed_at = time.monotonic()

        def record(index: int, receipt: Receipt) -> None:
            pending.append((index, receipt))
            if time.monotonic() - flushed_at > FLUSH_SECONDS:
                flush()

        try:
            yield record
        except BaseException:
            with suppress(OSError):  # The first error is the one to report.
                flush()
            raise
        flush()
