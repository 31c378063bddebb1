"""One pass over the input: validate it, and keep its rows as blocks of bounded size."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.geometry.scaling import ColumnSums, Fences, column_units, find_fences, sum_columns
from peakscale.algorithms.geometry.space import Space, fault_in, survey, working_width
from peakscale.algorithms.records import Held
from peakscale.pipeline.options import MAX_FEATURES, Settings
from peakscale.pipeline.runtime.columns import Column, Each, part_numbers
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.files.guessing import axis_of
from peakscale.pipeline.sources.source import Piece, Source

BLOCK_VALUES = 1 << 23
BLOCK_ROWS = 1 << 19
SPACE_SAMPLE_ROWS = 512  # Any point within the data serves as its centre.


@dataclass
class Layout:
    """How the input's rows fall into blocks."""

    usable: Column  # Per block: whether each row takes part.
    pieces: Ints  # Per block: its piece of the input.
    n_pieces: int

    @property
    def starts(self) -> RowIds:
        return starts_of(self.usable.sizes())

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    def blocks_by_piece(self) -> list[range]:
        edges = np.searchsorted(self.pieces, np.arange(self.n_pieces + 1))
        return [range(first, last) for first, last in itertools.pairwise(edges)]


@dataclass
class Blocks:
    """The input's usable rows, in input order. Those of weight zero are set apart, as guests."""

    values: Column
    layout: Layout
    low: Floats
    high: Floats
    weights: Column | None = None  # Per usable row, guests too.
    guests: Column | None = None

    @property
    def n_usable(self) -> int:
        return int(self.values.sizes().sum())


class _Survey(NamedTuple, Generic[Held]):
    """What is small about a block."""

    usable: Held
    piece: Held
    low: Held
    high: Held


class _Scanned(NamedTuple, Generic[Held]):
    values: Held
    survey: _Survey[Held]


def starts_of(sizes: Ints) -> RowIds:
    """Where each part starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def places_by_part(positions: Ints, starts: RowIds) -> list[Ints]:
    """Ascending positions in all the parts end to end, as places within each part."""
    per_part = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    return [wanted - start for wanted, start in zip(per_part, starts, strict=False)]


def block_rows(n_features: int) -> int:
    return min(BLOCK_ROWS, BLOCK_VALUES // n_features)


def refuse_shape(source: Source, settings: Settings) -> None:
    if source.n_rows == 0:
        raise InputError("the input has no rows.")
    if source.n_features > MAX_FEATURES:
        raise InputError(f"the input has {source.n_features:,} features, and the limit is {MAX_FEATURES:,}.")
    if settings.metric == "haversine" and source.n_features != 2:
        raise InputError(
            f"the haversine metric takes two features, latitude and longitude, not {source.n_features}."
        )
    if settings.metric == "haversine" and source.feature_names:
        first, second = source.feature_names
        if axis_of(first) == "longitude" or axis_of(second) == "latitude":
            raise InputError(
                f'the haversine metric takes the latitude first: put "{second}" before "{first}".'
            )


def scan(job: Job, source: Source, settings: Settings) -> Blocks:
    refuse_shape(source, settings)
    # Only files can skip rows, and only they have a fingerprint.
    advice = ", or pass --invalid-rows skip to leave such rows unlabelled" if source.fingerprint else ""
    skip = settings.invalid_rows == "skip"
    numbers = part_numbers(len(source.pieces))
    rows = block_rows(source.n_features)
    parts = job.map(_scan_piece, Each(source.pieces), numbers, rows, settings.metric, skip, advice)
    if len(parts) == 0:
        raise InputError("the input has no rows.")
    scanned: _Scanned[Column] = parts.split(_Scanned)
    if not scanned.values.sizes().any():
        raise InputError("every row of the input has an invalid feature.")
    # Copies, so that these small columns do not keep the blocks' files.
    small: _Survey[Column] = job.map(_Survey, *scanned.survey).split(_Survey)
    low, high = np.stack(small.low.collect()), np.stack(small.high.collect())
    layout = Layout(small.usable, small.piece.gather(), len(source.pieces))
    return Blocks(scanned.values, layout, low.min(axis=0), high.max(axis=0))


def _scan_piece(
    piece: Piece, number: int, max_rows: int, metric: str, skip: bool, advice: str
) -> Iterator[_Scanned[Array]]:
    offset = 0
    for values in piece.features(max_rows):
        usable, low, high = survey(values, metric)
        if not usable.all():
            if not skip:
                row = int(np.argmin(usable))
                column, rule = fault_in(values[row], metric)
                raise InputError(
                    f"{piece.describe_fault(offset + row, column)}.\n{rule}. Fix the row{advice}."
                )
            values = values[usable]
        if len(usable):
            yield _Scanned(values, _Survey(usable, np.array(number), low, high))
        offset += len(usable)


def sample_rows(job: Job, blocks: Blocks, size: int, seed: int) -> Floats:
    """The same rows, however the input is split."""
    starts = starts_of(blocks.values.sizes())
    positions = stratified_positions(int(starts[-1]), size, seed)
    offsets = Each(places_by_part(positions, starts))
    return job.map(_take_rows, blocks.values, offsets).gather()


def _take_rows(values: Floats, offsets: Ints) -> Floats:
    return np.take(values, offsets, axis=0)


def fit_space(job: Job, blocks: Blocks, settings: Settings) -> Space:
    sample = sample_rows(job, blocks, SPACE_SAMPLE_ROWS, settings.seed)
    units = np.ones(working_width(len(blocks.low), settings.metric))
    if settings.scale != "none":
        fences = find_fences(sample, blocks.low, blocks.high)
        sums = job.map(_sum_columns, blocks.values, blocks.weights, fences).gather_as(ColumnSums)
        units = column_units(settings.scale, sums, fences, sample)
    return Space.around(sample, settings.metric, units, blocks.low, blocks.high)


def _sum_columns(values: Floats, weights: Floats | None, fences: Fences) -> ColumnSums:
    return sum_columns(values, None if weights is None else weights[weights > 0], fences)
