"""Categories as coordinates: two lie as far apart as their rows do in the other columns.

A column that is unrelated to the rest thereby shrinks to a point, and cannot slice the clusters.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints

MOST_CATEGORIES = 256  # Per column. Rarer ones count as unknown.
COMPARED_CATEGORIES = 32  # The commonest of a column, which stand for it when another is placed.
MOST_AXES = 8
LEAST_VARIANCE = 0.1  # Of one column's. A weaker relation would part the rows into sheets, and add little.
FEW_STEPS = 8  # A column of no more numbers, such as a flag or a year, is weighed as categories are.
LEAST_WEIGHT = 0.05


class Categories(NamedTuple):
    column: int
    keys: Floats  # Ascending.
    places: Floats  # A row for each key.


def common_keys(cells: Floats, most: int = MOST_CATEGORIES) -> Floats:
    keys, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return np.sort(keys[np.argsort(-counts, kind="stable")[:most]])


def codes_in(keys: Floats, cells: Floats) -> Ints:
    """Each cell's place among the keys, or -1."""
    if not len(keys):
        return np.full(len(cells), -1)
    codes = np.minimum(np.searchsorted(keys, cells), len(keys) - 1)
    return np.where(keys[codes] == cells, codes, -1)


def indicators(cells: Floats) -> Floats:
    """Centred one-hot columns, whose variances add up to 1."""
    hot = (cells[:, None] == common_keys(cells, COMPARED_CATEGORIES)).astype(np.float64)
    present = ~np.isnan(cells)
    hot[present] -= hot[present].sum(axis=0) / max(present.sum(), 1)
    return hot / max(np.sqrt(hot.var(axis=0).sum()), 1e-9)


def _category_means(codes: Ints, count: int, others: Floats) -> tuple[Floats, Floats]:
    """Each category's mean of the other columns, less what chance explains, and its share of the rows."""
    known = codes >= 0
    sizes = np.bincount(codes[known], minlength=count)
    means = np.zeros((count, others.shape[1]))
    np.add.at(means, codes[known], others[known] - others[known].mean(axis=0))
    means /= sizes[:, None]
    chance = 2 * others.var(axis=0).sum() / sizes
    trust = 1 - chance / np.maximum((means**2).sum(axis=1), np.maximum(chance, 1e-300))
    return means * (trust * (sizes > 2))[:, None], sizes / len(codes)


def place_categories(column: int, cells: Floats, others: Floats) -> Categories:
    """From a sample's cells, and its other columns as standardised. It weighs one column at most."""
    keys = common_keys(cells)
    if len(keys) < 2 or not others.size:
        return Categories(column, keys, np.zeros((len(keys), 1)))
    means, shares = _category_means(codes_in(keys, cells), len(keys), others)
    _, deviations, axes = np.linalg.svd(means * np.sqrt(shares)[:, None], full_matrices=False)
    n_axes = min(int(np.sum(deviations**2 >= LEAST_VARIANCE)), MOST_AXES)
    if not n_axes:
        return Categories(column, keys, np.zeros((len(keys), 1)))
    places = means @ axes[:n_axes].T / max(np.linalg.norm(deviations[:n_axes]), 1)
    places *= np.sign(places[np.abs(places).argmax(axis=0), np.arange(n_axes)])
    return Categories(column, keys, np.round(places, 6))


def equally_apart(column: int, cells: Floats) -> Categories:
    """For a table that holds nothing else to go by."""
    keys = common_keys(cells, COMPARED_CATEGORIES)
    return Categories(column, keys, np.eye(len(keys), max(len(keys), 1)))


def step_weight(cells: Floats, others: Floats) -> float:
    """The deviation that a column of a few numbers deserves: 1 at most, as for any other column."""
    keys = common_keys(cells)
    means, shares = _category_means(codes_in(keys, cells), len(keys), others)
    weight = np.clip(np.sqrt(shares @ (means**2).sum(axis=1)), LEAST_WEIGHT, 1)
    if len(keys) == 2:  # Standardised, a rare flag would set its rows far apart from all others.
        weight = min(weight, 2 * np.sqrt(shares.prod()) / shares.sum())
    return float(np.round(weight, 4))
