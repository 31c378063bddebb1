"""Keeps the warnings that a job logs, so that its summary and its report can repeat them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from peakscale.algorithms.arrays import Ints
from peakscale.pipeline.runtime.progress import log

MOST_WARNINGS = 20

_recordings: ContextVar[tuple[list[str], ...]] = ContextVar("recordings", default=())


@contextmanager
def recording_warnings(inherit: bool = False) -> Iterator[list[str]]:
    """This thread's warnings, each once. `inherit` starts from those of the recording around this one."""
    around = _recordings.get()
    warnings = list(around[-1]) if inherit and around else []
    token = _recordings.set((*around, warnings))
    try:
        yield warnings
    finally:
        _recordings.reset(token)


def warn_of_empty(rows: Ints) -> None:
    if empty := int((rows == 0).sum()):
        log.warning(f"{empty:,} of the {len(rows):,} clusters {'is' if empty == 1 else 'are'} empty.")


def _record(record: logging.LogRecord) -> bool:
    for warnings in _recordings.get() if record.levelno >= logging.WARNING else ():
        if record.getMessage() not in warnings and len(warnings) < MOST_WARNINGS:
            warnings.append(record.getMessage())
    return True


# A filter, since any handler would stop Python from printing warnings where logging is not set up.
log.addFilter(_record)
