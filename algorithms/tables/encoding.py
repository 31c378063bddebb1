"""A table's cells as plain numbers: heavy tails tamed, and categories placed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints
from peakscale.algorithms.tables.categories import (
    FEW_STEPS,
    Categories,
    codes_in,
    equally_apart,
    indicators,
    place_categories,
    step_weight,
)
from peakscale.algorithms.tables.footing import NO_TAILS, Tails, standardized


@dataclass(frozen=True)
class Encoding:
    """Each column keeps its position. A category column's further axes come after the last column."""

    n_columns: int
    tails: Tails
    categories: list[Categories]

    @property
    def owners(self) -> Ints:
        """The input column that each axis is of."""
        further = [np.full(held.places.shape[1] - 1, held.column) for held in self.categories]
        return np.concatenate([np.arange(self.n_columns), *further])

    @property
    def is_number(self) -> Bools:
        """Per axis."""
        return ~np.isin(self.owners, [held.column for held in self.categories])

    def encode(self, values: Floats) -> Floats:
        """Gaps stay NaN, and an unknown category becomes one."""
        owners = self.owners
        encoded = values.take(owners, axis=1).astype(np.float64, copy=False)
        for column, middle, width in zip(*self.tails, strict=True):
            encoded[:, column] = np.arcsinh(np.clip((encoded[:, column] - middle) / width, -1e300, 1e300))
        for column, keys, places in self.categories:
            unknown = np.full((1, places.shape[1]), np.nan if places.any() else 0)
            encoded[:, owners == column] = np.vstack([places, unknown])[codes_in(keys, values[:, column])]
        return encoded

    def bounds(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The range of each axis, from that of each column."""
        low, high = self.encode(np.stack([low, high]))
        for column, _, places in self.categories:
            axes = self.owners == column
            low[axes], high[axes] = places.min(axis=0, initial=0), places.max(axis=0, initial=0)
        return low, high

    def decode(self, encoded: Floats, axes: Ints) -> Floats:
        """Values on these axes, in the input's units. A category has none, and gives NaN."""
        values, axes = np.where(self.is_number[axes], encoded, np.nan), np.broadcast_to(axes, encoded.shape)
        for column, middle, width in zip(*self.tails, strict=True):
            values[axes == column] = middle + width * np.sinh(values[axes == column])
        return values


def learn_encoding(sample: Floats, is_category: Bools, tails: Tails = NO_TAILS) -> Encoding | None:
    """None if the cells serve as they are."""
    if not is_category.any():
        return Encoding(len(is_category), tails, []) if len(tails.columns) else None
    columns = np.flatnonzero(is_category).tolist()
    scores, owners = _comparable(sample, is_category, tails)
    placed = [place_categories(column, sample[:, column], scores[:, owners != column]) for column in columns]
    if is_category.all() and not any(held.places.any() for held in placed):
        placed = [equally_apart(column, sample[:, column]) for column in columns]
    return Encoding(len(is_category), tails, placed)


def column_weights(sample: Floats, is_category: Bools, tails: Tails) -> Floats:
    """1, but for a column of a few much-repeated numbers, which counts as far as it is related."""
    n_values = 1 + np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0) > 0, axis=0)
    has_steps = (n_values > 1) & (n_values <= min(FEW_STEPS, len(sample) / FEW_STEPS)) & ~is_category
    weights = np.ones(len(is_category))
    if has_steps.any():
        scores, owners = _comparable(sample, is_category, tails)
        for column in np.flatnonzero(has_steps):
            weights[column] = step_weight(sample[:, column], scores[:, owners != column])
    return weights


def _comparable(sample: Floats, is_category: Bools, tails: Tails) -> tuple[Floats, Ints]:
    """The sample with a variance of 1 for each input column, and the input column that each is of."""
    numbers = standardized(Encoding(len(is_category), tails, []).encode(sample)[:, ~is_category])
    hot = [indicators(cells) for cells in sample.T[is_category]]
    owners = np.repeat(np.flatnonzero(is_category), [block.shape[1] for block in hot])
    return np.hstack([numbers, *hot]), np.concatenate([np.flatnonzero(~is_category), owners])
