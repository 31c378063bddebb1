"""Jobs on data that is in memory or on Dask, and results in the same form as the input."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from peakscale.pipeline.runtime.columns import Column, load
from peakscale.pipeline.runtime.executor import ThreadExecutor, is_dask, serial_blas
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.runtime.progress import Progress, has_screen
from peakscale.pipeline.runtime.resources import Resources, current_client, open_executor
from peakscale.pipeline.sources.dask_collections import like_input
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.scan import Layout
from peakscale.pipeline.storage.scratch import remove_with
from peakscale.pipeline.storage.store import Store, unique_name

CLUSTER_VALUES = 1 << 24  # A smaller array is done here before it would have reached the workers.
BAR_VALUES = 1 << 20  # A smaller job is done before a bar could be read.


class Scratch:
    """A folder for one job's results. It goes when nothing refers to it any more."""

    def __init__(self, parent: str | None) -> None:
        import dask

        parent = parent or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        self.store = Store.at(parent).child(unique_name("peakscale", ""))
        if self.store.is_local:
            os.makedirs(self.store.url, mode=0o700)  # It holds the user's data, maybe in a shared /tmp.
        remove_with(self, self.store)


@dataclass
class Session:
    job: Job
    scratch: Scratch | None


@contextmanager
def session(data: Any, n_values: int | None, scratch: str | None, stored: bool = False) -> Iterator[Session]:
    """`stored` says that the job's other arguments are on disk, and may be larger than memory."""
    progress = Progress(bars=(n_values is None or n_values > BAR_VALUES) and has_screen())
    large = n_values is None or n_values > CLUSTER_VALUES
    with serial_blas():
        if not (is_dask(data) or (large and (stored or current_client()))):
            yield Session(Job(ThreadExecutor(), None, progress), None)
            return
        folder = Scratch(scratch)
        with open_executor(Resources()) as executor:
            executor.check_access(folder.store)
            job = Job(executor, folder.store, progress)
            try:
                yield Session(job, folder)
            except BaseException:
                folder.store.remove_all()
                raise
            job.delete_unused()


def size_of(source: Source) -> int | None:
    return None if source.n_rows is None else source.n_rows * source.n_features


def deliver(data: Any, layout: Layout, column: Column, name: str, scratch: Scratch | None) -> Any:
    """A per-block column as a NumPy array or, for Dask input, as a collection that lines up with it."""
    if not is_dask(data):
        return column.gather()
    first, starts, spans = column.part(0), layout.starts, layout.blocks_by_piece()
    blank = np.empty((0, *first.shape[1:]), first.dtype)
    readers = [_Chunk([blank, *map(column.part, span)], scratch).read for span in spans]
    sizes = [int(starts[span.stop] - starts[span.start]) for span in spans]
    return like_input(data, readers, sizes, blank, name)


@dataclass(eq=False)
class _Chunk:
    """Lies in a lazy result's graph, and keeps the scratch folder for as long as that result lives."""

    parts: list[Any]
    scratch: Scratch | None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Chunk, (self.parts, None)  # A worker's copy must not own the folder.

    def read(self) -> Any:
        return np.concatenate([load(part) for part in self.parts])
