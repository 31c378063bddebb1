"""Ties a job to the content of its input, since a file can change and keep its size and date.

Each task that reads a piece to its end leaves a digest of what it got. Before the result is published,
and before earlier work is resumed, the pieces are read again and must give the same digests.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.executor import is_dask
from peakscale.pipeline.runtime.job import Job, digest
from peakscale.pipeline.sources.source import Piece, Source
from peakscale.pipeline.storage.store import Store

FEATURES, CARRIED = "features", "carried"
_FILE_NAME = re.compile(r"read-(\d+)-(\w+)-(\d+)-(\d+)-(\w+)")
_HASHED_VALUES = 1 << 15  # At a time, so that their float64 copy stays in the cache.
_BATCH_VALUES = 1 << 23


class InputChangedError(InputError):
    """The work done so far is of rows that the input no longer holds."""


class Reading(NamedTuple):
    piece: int
    columns: str  # FEATURES or CARRIED.
    max_rows: int
    n_rows: int
    digest: str

    @property
    def file_name(self) -> str:
        return "-".join(map(str, ("read", *self)))


def _add(hasher: Any, batch: Floats | pa.RecordBatch) -> None:
    if isinstance(batch, np.ndarray):
        # As float64, since a matrix's type depends on which files it joins.
        values = batch.reshape(-1)
        with np.errstate(invalid="ignore"):  # Signalling NaNs.
            for start in range(0, len(values), _HASHED_VALUES):
                hasher.update(values[start : start + _HASHED_VALUES].astype(np.float64).data)
    else:
        # Arrow's own buffers may hold anything under a null. Parquet holds only the values.
        sink, table = pa.BufferOutputStream(), pa.Table.from_batches([batch])
        pq.write_table(
            table, sink, compression="none", use_dictionary=False, write_statistics=False, store_schema=False
        )
        hasher.update(sink.getvalue())


@dataclass(frozen=True)
class WatchedPiece:
    """A piece that records each whole reading of it, as the name of a file in the job's store."""

    piece: Piece
    number: int
    store: Store

    def features(self, max_rows: int) -> Iterator[Floats]:
        return self._recorded(FEATURES, max_rows)

    def carried(self, max_rows: int) -> Iterator[pa.RecordBatch]:
        return self._recorded(CARRIED, max_rows)

    def describe_fault(self, offset: int, column: int | None) -> str:
        return self.piece.describe_fault(offset, column)

    def category_names(self, keys: Floats) -> dict[float, str]:
        """It needs no record: each key is a hash of its text, and the keys are among the features."""
        return self.piece.category_names(keys)

    def _recorded(self, columns: str, max_rows: int) -> Iterator[Any]:
        hasher, n_rows = xxhash.xxh3_128(), 0
        for batch in getattr(self.piece, columns)(max_rows):
            _add(hasher, batch)
            n_rows += len(batch)
            yield batch
        # Two attempts at a task that read different rows leave two names, and no later read matches both.
        reading = Reading(self.number, columns, max_rows, n_rows, hasher.hexdigest())
        with self.store.open(reading.file_name, "wb") as file:
            file.write(b"\n")


def watched(job: Job, source: Source) -> Source:
    """The source to read in `job`, once any work that it resumes is shown to be of the same rows."""
    assert job.store is not None
    _read_again(job, source, _readings(job.store))
    pieces = [_watch(piece, number, job.store) for number, piece in enumerate(_all_pieces(source))]
    weights = source.weights and replace(source.weights, pieces=pieces[len(source.pieces) :])
    return replace(source, pieces=pieces[: len(source.pieces)], weights=weights)


def _watch(piece: Any, number: int, store: Store) -> Any:
    if not is_dask(piece):
        return WatchedPiece(piece, number, store)
    from dask import delayed

    return delayed(partial(WatchedPiece, number=number, store=store), f"watch-{uuid.uuid4().hex}")(piece)


def content_digest(source: Source) -> str:
    """Of an input that is in memory, which has no size or date to go by."""
    hasher = xxhash.xxh3_128()
    for piece in source.pieces:
        for batch in chain(piece.features(_BATCH_VALUES // source.n_features), piece.carried(1 << 16)):
            _add(hasher, batch)
    return hasher.hexdigest()


def _all_pieces(source: Source) -> list[Any]:
    return [*source.pieces, *(source.weights.pieces if source.weights else ())]


def confirm(job: Job, source: Source) -> str:
    """Show that the input still holds all that the job read of it. Returns a digest of its features."""
    assert job.store is not None
    readings = _readings(job.store)
    _read_again(job, source, readings)
    scanned = {reading.piece: reading for reading in readings if reading.columns == FEATURES}
    for number in range(len(_all_pieces(source))):
        if number not in scanned:
            raise job.store.damaged(f"read-{number}-{FEATURES}-*", "missing")
    features = [scanned[number] for number in range(len(source.pieces))]
    return digest([reading.digest for reading in features if reading.n_rows])


def _readings(store: Store) -> list[Reading]:
    found = (match.groups() for name in store.names() if (match := _FILE_NAME.fullmatch(name)))
    return sorted(
        Reading(int(piece), columns, int(max_rows), int(n_rows), hashed)
        for piece, columns, max_rows, n_rows, hashed in found
    )


def _read_again(job: Job, source: Source, readings: list[Reading]) -> None:
    if not readings:
        return
    everything = _all_pieces(source)
    if readings[-1].piece >= len(everything):
        raise InputChangedError("the input changed while the job ran. Run again once it is complete.")
    pieces: list[Any] = [everything[reading.piece] for reading in readings]
    with job.progress.stage("check"):
        # With no store, so that no later attempt takes this check as done.
        same = Job(job.executor, None, job.progress).map(_reads_alike, Each(pieces), Each(readings)).gather()
    if not same.all():
        piece = pieces[int(np.argmin(same))]
        name = "the data" if is_dask(piece) else piece.name
        raise InputChangedError(f"{name} changed while the job ran. Run again once it is complete.")


def _reads_alike(piece: Piece, reading: Reading) -> bool:
    hasher = xxhash.xxh3_128()
    for batch in getattr(piece, reading.columns)(reading.max_rows):
        _add(hasher, batch)
    return hasher.hexdigest() == reading.digest


def holds_features(source: Source, content: str, piece_rows: Sequence[int]) -> bool:
    """Whether `confirm` gave `content` for these features, in pieces of so many rows."""
    max_rows = _BATCH_VALUES // source.n_features
    batches = (batch for piece in source.pieces for batch in piece.features(max_rows))
    digests, rest = [], np.empty(0)
    for wanted in piece_rows:
        hasher = xxhash.xxh3_128()
        while wanted:
            if not len(rest) and not len(rest := next(batches, rest)):
                return False
            taken, rest = rest[:wanted], rest[wanted:]
            _add(hasher, taken)
            wanted -= len(taken)
        digests.append(hasher.hexdigest())
    return digest(digests) == content
