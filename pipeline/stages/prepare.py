"""Learns how the input's rows become points: the scale of each column, its categories, and its gaps."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Bools, Floats
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.scaling import (
    ColumnSums,
    Fences,
    column_units,
    find_fences,
    sum_columns,
    tame_ranges,
)
from peakscale.algorithms.geometry.space import Space
from peakscale.algorithms.records import Held
from peakscale.algorithms.tables.encoding import Encoding, column_weights, learn_encoding
from peakscale.algorithms.tables.footing import NO_TAILS, are_in_one_unit, find_tails
from peakscale.algorithms.tables.gaps import row_hashes, without_gaps
from peakscale.pipeline.options import Settings
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.files.guessing import place_columns
from peakscale.pipeline.sources.kinds import CATEGORY, DATE
from peakscale.pipeline.sources.source import Piece, Source
from peakscale.pipeline.stages.scan import SPACE_SAMPLE_ROWS, Blocks, fit_space, sample_rows, take_rows

STUDIED_ROWS, STUDIED_VALUES = 4096, 1 << 19
OFFERED_HASHES = 1 << 21  # From all the blocks together.
MOST_DONORS, LEAST_DONORS = 1024, 32
DONOR_VALUES = 1 << 18
SPARE_DONOR_VALUES = 1 << 12  # A fit without gaps keeps a few donors too, for new rows that have some.


class _Lowest(NamedTuple, Generic[Held]):
    hashes: Held
    places: Held


def learn_space(job: Job, blocks: Blocks, source: Source, settings: Settings) -> Space:
    if settings.metric != "euclidean" or source.sparse_width:
        return fit_space(job, blocks, settings)
    _refuse_empty_columns(blocks, source)
    sample = sample_rows(job, blocks, SPACE_SAMPLE_ROWS, settings.seed)
    low, high, scale = blocks.low, blocks.high, settings.scale
    units = np.ones(len(low))
    is_category = np.array([kind == CATEGORY for kind in source.kinds or [""] * len(low)])
    has_gaps = settings.invalid_rows == "impute" or is_category.any()
    studied = sample
    if scale == "auto" or has_gaps:
        size = int(np.clip(STUDIED_VALUES // len(low), SPACE_SAMPLE_ROWS, STUDIED_ROWS))
        studied = distinct_rows(job, blocks, size, settings.seed)
    filled, place = (
        without_gaps(studied, low),
        np.isin(np.arange(len(low)), place_columns(source.feature_names)),
    )
    if scale == "auto" and not _needs_scaling(filled, blocks, source, place):
        scale = "none"
    tails = find_tails(filled, ~is_category & ~place) if scale == "auto" else NO_TAILS
    encoding = learn_encoding(studied, is_category, tails)
    if encoding:
        sample, units = encoding.encode(sample), np.ones(len(encoding.owners))
        low, high = encoding.bounds(low, high)
    if scale != "none":
        usual = without_gaps(encoding.encode(studied), low) if encoding else filled
        fences = find_fences(usual, low, high)
        sums = job.map(_sum_columns, blocks.values, blocks.weights, encoding, fences).gather_as(ColumnSums)
        units = column_units("minmax" if scale == "minmax" else "standard", sums, fences, usual)
        units = np.where(encoding.is_number, units, 1.0) if encoding else units
    if scale == "auto":
        own = units[: len(place)]
        own /= column_weights(studied, is_category, tails)
        own[place] = own[place].max(initial=0)  # A map keeps its shape.
    space = replace(Space.around(without_gaps(sample, low), "euclidean", units, low, high), encoding=encoding)
    n_donors = min((DONOR_VALUES if has_gaps else SPARE_DONOR_VALUES) // len(units), MOST_DONORS)
    if has_gaps or n_donors >= LEAST_DONORS:
        step = -(-len(studied) // max(n_donors, LEAST_DONORS))
        space = space.with_donors(studied[::step])
    return space


def _refuse_empty_columns(blocks: Blocks, source: Source) -> None:
    for column in np.flatnonzero(blocks.low > blocks.high):
        name = f'"{source.feature_names[column]}"' if source.feature_names else f"column {column}"
        raise InputError(f"{name} is empty in every row, so nothing can fill its gaps. Leave it out.")


def _needs_scaling(sample: Floats, blocks: Blocks, source: Source, place: Bools) -> bool:
    if {CATEGORY, DATE} & set(source.kinds or ()):
        return True
    if place.any():
        return not place.all()
    return not are_in_one_unit(sample, tame_ranges(sample, blocks.low, blocks.high))


def _sum_columns(
    values: Floats, weights: Floats | None, encoding: Encoding | None, fences: Fences
) -> ColumnSums:
    encoded = encoding.encode(values) if encoding else values
    return sum_columns(encoded, None if weights is None else weights[weights > 0], fences)


def name_categories(job: Job, source: Source, space: Space) -> list[str]:
    """The texts of the categories that the space knows."""
    if not (space.encoding and space.encoding.categories):
        return []
    keys = np.concatenate([held.keys for held in space.encoding.categories])
    found = job.map(_read_names, Each(source.pieces), keys).collect()
    return sorted({name for names in found for name in json.loads(names.tobytes())})


def _read_names(piece: Piece, keys: Floats) -> Array:
    return np.frombuffer(json.dumps(list(piece.category_names(keys).values())).encode(), np.uint8)


def distinct_rows(job: Job, blocks: Blocks, size: int, seed: int) -> Floats:
    """Those with the lowest hashes: the same rows, however they are ordered, split, repeated or weighted."""
    limit = int(np.clip(OFFERED_HASHES // len(blocks.values), 256, size))
    offered = job.map(_lowest_hashes, blocks.values, limit, seed)
    hashes, places = offered.gather_as(_Lowest)
    owners = np.repeat(np.arange(len(offered)), offered["hashes"].sizes())
    chosen = np.unique(hashes, return_index=True)[1][:size]
    in_blocks = np.sort(chosen)
    wanted = np.split(places[in_blocks], np.searchsorted(owners[in_blocks], np.arange(1, len(offered))))
    return job.map(take_rows, blocks.values, Each(wanted)).gather()[np.searchsorted(in_blocks, chosen)]


def _lowest_hashes(values: Floats, limit: int, seed: int) -> _Lowest[Array]:
    every = row_hashes(values, seed)
    # Sorting them all takes longer than hashing, and is needed only where most rows repeat.
    for share in (2 * limit / max(len(every), 1), 1):
        low = np.flatnonzero(every <= np.uint64(min(int(share * 2**64), 2**64 - 1)))
        hashes, firsts = np.unique(every[low], return_index=True)
        if len(hashes) >= limit:
            break
    return _Lowest(hashes[:limit].copy(), low[firsts[:limit]])
