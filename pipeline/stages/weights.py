"""Rows' weights. They come as an input of their own, which need not be split as the features are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats, RowIds
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import ranges_of
from peakscale.algorithms.records import Held
from peakscale.pipeline.runtime.columns import Column, Each
from peakscale.pipeline.runtime.job import Job, Outgoing
from peakscale.pipeline.runtime.shuffle import Received
from peakscale.pipeline.sources.kinds import BLANK
from peakscale.pipeline.sources.source import Piece, Source
from peakscale.pipeline.stages.scan import BLOCK_ROWS, Blocks, starts_of

HEAVIEST = 1e100  # Weighted sums of squares still fit a float64.
LIGHTEST = 1 / HEAVIEST  # Up to this, a weight is zero.


class _Weighed(NamedTuple, Generic[Held]):
    weights: Held
    n_guests: Held


class _Parted(NamedTuple, Generic[Held]):
    values: Held
    guests: Held
    low: Held
    high: Held


def weigh(job: Job, blocks: Blocks, source: Source) -> Blocks:
    """The blocks with a weight for each row, from `source`'s one feature."""
    if source.n_features != 1:
        raise InputError(f"the weights must be one number per row, not {source.n_features}.")
    if source.kinds and source.columns and source.kinds[0] != BLANK:
        raise InputError(f'the weights must be numbers, and "{source.columns[0]}" holds a {source.kinds[0]}.')
    read, starts = job.map(_read, Each(source.pieces)), blocks.layout.starts
    if (count := int(read.sizes().sum())) != starts[-1]:
        raise InputError(f"sample_weight has {count:,} values for {starts[-1]:,} rows.")
    firsts = Each(starts_of(read.sizes())[:-1])
    _, sent = job.send(_send_to_blocks, read, firsts, starts, boxes=len(starts) - 1)
    weighed: _Weighed[Column] = job.map(_keep_usable, sent, blocks.layout.usable).split(_Weighed)
    n_guests = weighed.n_guests.total()
    if n_guests == blocks.n_usable:
        raise InputError("the weight is zero for every row. At least one weight must be above zero.")
    if not n_guests:
        return replace(blocks, weights=weighed.weights)
    parted: _Parted[Column] = job.map(_set_guests_apart, blocks.values, weighed.weights).split(_Parted)
    # Copies, so that the guests outlive the blocks' files.
    guests = job.map(np.copy, parted.guests)
    ranges = job.map(np.append, parted.low, parted.high).collect()
    low, high = np.hsplit(np.stack(ranges), 2)
    return Blocks(parted.values, blocks.layout, low.min(axis=0), high.max(axis=0), weighed.weights, guests)


def _read(piece: Piece) -> Iterator[Floats]:
    offset = 0
    for matrix in piece.features(BLOCK_ROWS):
        weights = matrix[:, 0].astype(np.float64)
        if not (usable := (weights >= 0) & (weights <= HEAVIEST)).all():
            fault = piece.describe_fault(offset + int(np.argmin(usable)), 0)
            raise InputError(f"{fault}.\nA weight must be a number from 0 to {HEAVIEST:g}.")
        offset += len(weights)
        yield np.where(weights > LIGHTEST, weights, 0)


def _send_to_blocks(weights: Floats, first_row: int, starts: RowIds) -> Outgoing:
    blocks = np.searchsorted(starts, first_row + np.arange(len(weights)), side="right") - 1
    return Outgoing(blocks, {"weight": weights})


def _keep_usable(received: Received, usable: Bools) -> _Weighed[Array]:
    weights = received.read()["weight"][usable]
    return _Weighed(weights, np.array(np.count_nonzero(weights == 0)))


def _set_guests_apart(values: Floats, weights: Floats) -> _Parted[Array]:
    fitted = values[weights > 0]
    return _Parted(fitted, values[weights == 0], *ranges_of(fitted))
