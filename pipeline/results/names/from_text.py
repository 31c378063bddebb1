"""Keywords from a text column, which the workers read from the labels that the job has written."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.sampling import priorities
from peakscale.algorithms.summaries import keywords
from peakscale.algorithms.summaries.hierarchy import Hierarchy
from peakscale.pipeline.results.labels import LabelsPiece
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.job import Job, digest

READ_BYTES = 4000  # Of each text: about as much as an embedding reads.
BATCH_ROWS = 2048
GATHERED_COUNTS = 1 << 24  # From all the tasks together: with very many files, each task reads several.


class _Batch(NamedTuple):
    rows: RowIds
    leaves: Ints
    content: memoryview
    starts: Ints
    lengths: Ints

    def texts(self, chosen: Ints | slice = slice(None), share: float = 1) -> list[str]:
        """A cut may fall within a character, and Parquet's writers do not all check for valid UTF-8."""
        starts = self.starts[chosen]
        ends = starts + np.rint(share * self.lengths[chosen]).astype(np.int64)
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return [str(self.content[start:end], "utf-8", "replace") for start, end in spans]


def require_text(field: pa.Field, name: str) -> None:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        raise InputError(f'text (--text) must name a column of strings, and "{name}" holds {field.type}.')


def keywords_from_text(
    job: Job, files: list[str], leaf_column: str, text_column: str, tree: Hierarchy, ids: Ints, seed: int
) -> list[list[str]]:
    """Each node's keywords. `files` are labels in the job's store, and `ids` are the leaves'."""
    assert job.store is not None
    pieces = [LabelsPiece(job.store, file, ["row", leaf_column, text_column]) for file in files]

    def tasks(values_each: int) -> Each:
        count = int(np.clip(GATHERED_COUNTS // values_each, 1, len(pieces)))
        return Each([pieces[first::count] for first in range(count)], digest(files))

    rows, characters = job.map(_measure, tasks(2 * tree.n_leaves), ids).total()
    chances, share = keywords.sample_chances(rows, int(characters.sum()))
    parts = job.map(_sample_texts, tasks(1), ids, chances, share, seed).collect()
    sample = sorted(row for part in parts for row in json.loads(part.tobytes()))
    leaves = np.array([leaf for _, leaf, _ in sample], np.int64)
    proposal = keywords.propose([text for *_, text in sample], leaves, 1 / chances[leaves], tree)
    if proposal.spellings and (len(sample) < rows.sum() or share < 1):
        tally = keywords.tally_for(proposal, tree)
        counts = job.map(_count_terms, tasks(len(tally.keys)), ids, tally, tree).total()
        proposal = keywords.rescored(proposal, tally, counts, rows, tree)
    return keywords.choose(proposal, tree)


def _batches(pieces: list[LabelsPiece], ids: Ints) -> Iterator[_Batch]:
    """The rows that have a cluster. A null text is an empty one."""
    numbers = np.zeros(ids.max() + 1, np.int32)
    numbers[ids] = np.arange(len(ids))
    for piece in pieces:
        for batch in piece.carried(BATCH_ROWS):
            if batch.column(1).null_count:
                batch = batch.filter(batch.column(1).is_valid())
            if not len(batch):
                continue
            rows, leaves, texts = batch.columns
            texts = texts.cast(pa.large_string())
            offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
            spans = (
                memoryview(texts.buffers()[2] or b""),
                offsets[:-1],
                np.minimum(np.diff(offsets), READ_BYTES),
            )
            yield _Batch(_as_numpy(rows, np.int64), numbers[_as_numpy(leaves, np.int32)], *spans)


def _as_numpy(column: pa.Array, dtype: type) -> Array:
    """`to_numpy` would import pandas."""
    return np.frombuffer(column.buffers()[1], dtype)[column.offset : column.offset + len(column)]


def _measure(pieces: list[LabelsPiece], ids: Ints) -> Ints:
    """Each leaf's rows, and the length of their texts."""
    totals = np.zeros((2, len(ids)), np.int64)
    for batch in _batches(pieces, ids):
        np.add.at(totals[0], batch.leaves, 1)
        np.add.at(totals[1], batch.leaves, batch.lengths)
    return totals


def _sample_texts(pieces: list[LabelsPiece], ids: Ints, chances: Floats, share: float, seed: int) -> Array:
    """The bytes of a JSON list of row, leaf and text."""
    sample: list[tuple[int, int, str]] = []
    for batch in _batches(pieces, ids):
        drawn = np.flatnonzero(priorities(batch.rows, chances[batch.leaves], seed) >= 1)
        sample += zip(
            batch.rows[drawn].tolist(), batch.leaves[drawn].tolist(), batch.texts(drawn, share), strict=True
        )
    return np.frombuffer(json.dumps(sample, ensure_ascii=False).encode(), np.uint8)


def _count_terms(pieces: list[LabelsPiece], ids: Ints, tally: keywords.Tally, tree: Hierarchy) -> Ints:
    return keywords.count_terms(
        ((batch.texts(), batch.leaves) for batch in _batches(pieces, ids)), tally, tree
    )
