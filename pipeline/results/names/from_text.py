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
from peakscale.algorithms.summaries.keywords import Texts
from peakscale.pipeline.results.labels import LabelsPiece
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.job import Job, digest
from peakscale.pipeline.sources.arrow import is_text, to_numbers
from peakscale.pipeline.sources.files.numerals import read_number
from peakscale.pipeline.stages.weights import LIGHTEST

READ_BYTES = 4000  # Of each text: about as much as an embedding reads.
BATCH_ROWS = 2048
GATHERED_COUNTS = 1 << 24  # From all the tasks together: with very many files, each task reads several.


class _Batch(NamedTuple):
    rows: RowIds
    leaves: Ints
    weights: Floats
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


class Columns(NamedTuple):
    """Names among the labels."""

    leaf: str
    text: str
    weight: str | None


def keywords_from_text(
    job: Job, files: list[str], columns: Columns, tree: Hierarchy, ids: Ints, seed: int
) -> list[list[str]]:
    """Each node's keywords. `files` are labels in the job's store, and `ids` are the leaves'."""
    assert job.store is not None
    names = ["row", *(name for name in columns if name is not None)]
    pieces = [LabelsPiece(job.store, file, names) for file in files]

    def tasks(values_each: int) -> Each:
        count = int(np.clip(GATHERED_COUNTS // values_each, 1, len(pieces)))
        return Each([pieces[first::count] for first in range(count)], digest(files))

    rows, characters, weights = job.map(_measure, tasks(3 * tree.n_leaves), ids).total()
    unit = float(_rounded(weights.sum() / rows.sum()))
    sizes = _rounded(weights / unit)
    chances, share = keywords.sample_chances(rows, int(characters.sum()))
    usual = np.where(rows > 0, sizes / np.maximum(rows, 1), 1)
    parts = job.map(_sample_texts, tasks(1), ids, unit, usual, chances, share, seed).collect()
    drawn = sorted(row for part in parts for row in json.loads(part.tobytes()))
    _, texts, *numbers = zip(*drawn, strict=True)
    leaves, own_weights, own_chances = map(np.array, numbers)
    proposal = keywords.propose(Texts(texts, leaves, own_weights), own_chances, tree)
    if proposal.spellings and (len(drawn) < rows.sum() or share < 1):
        tally = keywords.tally_for(proposal, tree)
        counts = job.map(_count_terms, tasks(len(tally.keys)), ids, unit, tally, tree).total()
        proposal = keywords.rescored(proposal, tally, _rounded(counts), sizes, tree)
    return keywords.choose(proposal, tree)


def _rounded(sums: Floats) -> Floats:
    """Their last bits depend on how the rows are split into files."""
    fractions, exponents = np.frexp(sums)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def _batches(pieces: list[LabelsPiece], ids: Ints, unit: float = 1) -> Iterator[_Batch]:
    """The rows that have a cluster and any weight, which is given in `unit`s. A null text is an empty one."""
    numbers = np.zeros(ids.max() + 1, np.int32)
    numbers[ids] = np.arange(len(ids))
    for piece in pieces:
        for batch in piece.carried(BATCH_ROWS):
            if batch.column(1).null_count:
                batch = batch.filter(batch.column(1).is_valid())
            weights = _as_numbers(batch.column(3)) if batch.num_columns > 3 else np.ones(len(batch))
            if not len(counted := np.flatnonzero(weights > LIGHTEST)):
                continue
            rows, leaves = (to_numbers(column)[counted] for column in batch.columns[:2])
            texts = batch.column(2).cast(pa.large_string())
            offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
            spans = offsets[counted], np.minimum(np.diff(offsets)[counted], READ_BYTES)
            yield _Batch(
                rows, numbers[leaves], weights[counted] / unit, memoryview(texts.buffers()[2] or b""), *spans
            )


def _as_numbers(column: pa.Array) -> Floats:
    """The labels keep a CSV file's cells as they were written."""
    numbers = list(map(read_number, column.to_pylist())) if is_text(column.type) else to_numbers(column)
    return np.asarray(numbers, np.float64)


def _measure(pieces: list[LabelsPiece], ids: Ints) -> Floats:
    """Each leaf's rows, the length of their texts, and their weight."""
    totals = np.zeros((3, len(ids)))
    for batch in _batches(pieces, ids):
        np.add.at(totals[0], batch.leaves, 1.0)
        np.add.at(totals[1], batch.leaves, batch.lengths.astype(np.float64))
        np.add.at(totals[2], batch.leaves, batch.weights)
    return totals


def _sample_texts(
    pieces: list[LabelsPiece], ids: Ints, unit: float, usual: Floats, chances: Floats, share: float, seed: int
) -> Array:
    """The bytes of a JSON list of row, text, leaf, weight and chance.

    A row that is heavier than is `usual` in its leaf has a better chance.
    """
    sample: list[tuple[int, str, int, float, float]] = []
    for batch in _batches(pieces, ids, unit):
        own = np.minimum(1, chances[batch.leaves] * np.maximum(batch.weights / usual[batch.leaves], 1))
        drawn = np.flatnonzero(priorities(batch.rows, own, seed) >= 1)
        rows, *numbers = (values[drawn].tolist() for values in (batch.rows, batch.leaves, batch.weights, own))
        sample += zip(rows, batch.texts(drawn, share), *numbers, strict=True)
    return np.frombuffer(json.dumps(sample, ensure_ascii=False).encode(), np.uint8)


def _count_terms(
    pieces: list[LabelsPiece], ids: Ints, unit: float, tally: keywords.Tally, tree: Hierarchy
) -> Floats:
    batches = (Texts(batch.texts(), batch.leaves, batch.weights) for batch in _batches(pieces, ids, unit))
    return keywords.count_terms(batches, tally, tree)
