"""One pass over the input: validate it, and keep its rows as blocks of bounded size."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Floats, Ints, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.sampling import stratified_positions
from peakscale.algorithms.geometry.space import Space, fault_in, ranges_of, survey, survey_gaps, working_width
from peakscale.algorithms.records import Held
from peakscale.pipeline.options import MAX_FEATURES, Settings
from peakscale.pipeline.runtime.columns import Column, Deferred, Each, end_to_end, load, part_numbers
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.files.guessing import axis_of
from peakscale.pipeline.sources.kinds import CATEGORY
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

    def followed_by(self, later: Layout) -> Layout:
        pieces = np.append(self.pieces, later.pieces + self.n_pieces)
        return Layout(end_to_end(self.usable, later.usable), pieces, self.n_pieces + later.n_pieces)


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

    def followed_by(self, later: Blocks) -> Blocks:
        """Both have weights, or neither has."""
        return Blocks(
            end_to_end(self.values, later.values),
            self.layout.followed_by(later.layout),
            np.minimum(self.low, later.low),
            np.maximum(self.high, later.high),
            self.weights and later.weights and end_to_end(self.weights, later.weights),
            joined_guests(self.guests, self.layout, later.guests, later.layout),
        )


def joined_guests(
    first: Column | None, before: Layout, second: Column | None, after: Layout
) -> Column | None:
    if (some := first or second) is None:
        return None
    nobody = np.empty((0, some.part(0).shape[1]))
    return end_to_end(
        first or Column([nobody] * len(before.pieces)), second or Column([nobody] * len(after.pieces))
    )


class RowSample(NamedTuple, Generic[Held]):
    """Some of each block's rows, as the input has them."""

    places: Held  # Among the block's usable rows.
    cells: Held
    weights: Held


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
    if settings.metric != "euclidean" and source.feature_names and CATEGORY in (source.kinds or ()):
        name = source.feature_names[list(source.kinds or ()).index(CATEGORY)]
        raise InputError(f'"{name}" holds categories, which the {settings.metric} metric cannot measure.')
    if source.sparse_width and settings.scale not in ("auto", "none"):
        raise InputError(
            f"scale={settings.scale} does not apply to wide sparse rows. Scale their columns first."
        )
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
    spelling = "--invalid-rows {}" if source.paths else 'invalid_rows="{}"'
    advice = f", or pass {spelling.format('skip')} to leave such rows unlabelled"
    if settings.metric == "euclidean" and not source.sparse_width:
        advice += f" or {spelling.format('impute')} to cluster them on what they have"
    numbers = part_numbers(len(source.pieces))
    rows = block_rows(source.n_features)
    parts = job.map(
        _scan_piece, Each(source.pieces), numbers, rows, settings.metric, settings.invalid_rows, advice
    )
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
    piece: Piece, number: int, max_rows: int, metric: str, invalid_rows: str, advice: str
) -> Iterator[_Scanned[Array]]:
    offset = 0
    for values in piece.features(max_rows):
        usable, low, high = survey(values, metric)
        if invalid_rows == "impute" and metric == "euclidean" and not usable.all():
            values, usable = survey_gaps(values)
            low, high = ranges_of(values)
        if not usable.all():
            if invalid_rows == "error":
                row = int(np.argmin(usable))
                column, rule = fault_in(values[row], metric)
                raise InputError(
                    f"{piece.describe_fault(offset + row, column)}.\n{rule}. Fix the row{advice}."
                )
            values = values[usable]
        if len(usable):
            yield _Scanned(values, _Survey(usable, np.array(number), low, high))
        offset += len(usable)


@dataclass
class _Padded(Deferred):
    """A block's values, with a blank for each row that was skipped. It is made when it is read."""

    values: Any
    usable: Any

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.usable.shape[0], *self.values.shape[1:])

    def load(self) -> Array:
        full = np.full(self.shape, {"f": np.nan, "b": True}.get(self.dtype.kind, -1), self.dtype)
        full[load(self.usable)] = load(self.values)
        return full


def padded(values: Column, layout: Layout) -> Column:
    """A value per usable row as one per input row."""
    parts = [_Padded(*part) for part in zip(values.parts, layout.usable.parts, strict=True)]
    return Column(parts, values.key, values.hold)


def sample_rows(job: Job, blocks: Blocks, size: int, seed: int) -> Floats:
    """The same rows, however the input is split."""
    starts = starts_of(blocks.values.sizes())
    positions = stratified_positions(int(starts[-1]), size, seed)
    offsets = Each(places_by_part(positions, starts))
    return job.map(take_rows, blocks.values, offsets).gather()


def keep_sample(job: Job, blocks: Blocks, size: int, seed: int) -> RowSample[Column]:
    """As `sample_rows`, but the rows stay with their blocks."""
    starts = starts_of(blocks.values.sizes())
    offsets = Each(places_by_part(stratified_positions(int(starts[-1]), size, seed), starts))
    return job.map(_keep_rows, blocks.values, blocks.weights, offsets).split(RowSample)


def _keep_rows(values: Floats, weights: Floats | None, offsets: Ints) -> RowSample[Array]:
    if weights is None:
        return RowSample(offsets, take_rows(values, offsets), np.ones(len(offsets)))
    places = np.flatnonzero(weights > 0)[offsets]
    return RowSample(places, take_rows(values, offsets), weights[places])


def take_rows(values: Floats, offsets: Ints) -> Floats:
    return np.take(values, offsets, axis=0)


def fit_space(job: Job, blocks: Blocks, settings: Settings) -> Space:
    """For rows that are taken as they are, with no scaling."""
    sample = sample_rows(job, blocks, SPACE_SAMPLE_ROWS, settings.seed)
    units = np.ones(working_width(len(blocks.low), settings.metric))
    return Space.around(sample, settings.metric, units, blocks.low, blocks.high)
