"""The arithmetic of a clustering's picture: whom to sample, what sets clusters apart, where things go."""

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.geometry.sampling import highest

TRAITS = 4
LABEL_CANDIDATES = 48
LEAST_EFFECT = 0.5  # In standard deviations.
LEAST_SIGNIFICANCE = 3.0  # In standard errors: among many features, some differ by chance.


def even_chances(counts: Ints, size: int, n_nodes: int, n_rows: int) -> Floats:
    """Each node's chance to be in a sample of `size` to twice that: more for one that many rows repeat."""
    return np.maximum(size / n_nodes, counts * (size / n_rows))


def cluster_rates(sizes: Ints, n_listed: int, budget: int) -> Floats:
    """Per cluster, the chance per row that gives each of the first `n_listed` enough rows to be seen."""
    rates = min(40, budget / n_listed) / np.maximum(sizes, 1)
    rates[n_listed:] = 0
    return rates


def outstanding(density: Floats, delta: Floats, is_log: bool, rows: Ints, count: int) -> Ints:
    """Where the `count` highest gammas and the `count` highest deltas are. Ties go to the lower row."""
    with np.errstate(all="ignore"):
        gamma = density + np.log(delta) if is_log else density * delta
    chosen = []
    for values in (np.where(np.isnan(gamma), -np.inf, gamma), delta):
        tied = np.flatnonzero(values >= values[highest(values, count)].min(initial=np.inf))
        chosen.append(tied[np.lexsort((rows[tied], -values[tied]))[:count]])
    return np.concatenate(chosen)


def traits(values: Floats, weights: Floats, clusters: Ints, n_listed: int) -> Arrays:
    """For each of the first clusters, the columns in which it differs most from all the other rows.

    Gives each one's "column" (-1 where none differs), the mean "inside" and "outside" the cluster, and the
    "effect": their difference over the root mean of their variances (Cohen's d).
    """
    width = values.shape[1]
    groups = np.minimum(clusters, n_listed)
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.searchsorted(groups[order], np.arange(1, n_listed + 1)))
    totals, (sums, squares) = np.zeros((n_listed + 1, 1)), np.zeros((2, n_listed + 1, width))
    for group, rows in enumerate(members):
        block = values[rows].astype(np.float64)
        totals[group], sums[group] = weights[rows].sum(), weights[rows] @ block
        squares[group] = weights[rows] @ np.square(block, out=block)

    with np.errstate(all="ignore"):
        inside, outside = sums / totals, (sums.sum(axis=0) - sums) / (totals.sum() - totals)
        mean_squares = squares / totals + (squares.sum(axis=0) - squares) / (totals.sum() - totals)
        # The floor keeps rounding from making a trait of a column that is constant.
        variance = np.maximum(mean_squares - inside**2 - outside**2, 1e-9 * mean_squares) / 2
        effect = np.nan_to_num((inside - outside) / np.sqrt(variance), posinf=0, neginf=0)
        sampled = np.bincount(groups, minlength=n_listed + 1)[:, None]
        error = np.sqrt(1 / sampled + 1 / (len(groups) - sampled))
    effect[np.abs(effect) < np.maximum(LEAST_EFFECT, LEAST_SIGNIFICANCE * error)] = 0
    columns = np.argsort(-np.abs(effect[:-1]), axis=1, kind="stable")[:, :TRAITS]
    found = {"effect": effect, "inside": inside, "outside": outside}
    found = {name: np.take_along_axis(table[:-1], columns, axis=1) for name, table in found.items()}
    return found | {"column": np.where(found["effect"] != 0, columns, -1)}


def unwrapped(longitudes: Floats) -> Floats:
    """Longitudes from 0 to 360, if that keeps together what the date line would tear apart."""
    eastward = longitudes % 360
    return eastward if np.ptp(eastward) < np.ptp(longitudes) / 2 else longitudes


def frame(values: Floats) -> Floats:
    """The range to show: all the values, but for stray ones that would leave no room for the rest."""
    ordered = np.sort(values)
    stray = len(ordered) // 1000
    low, high = ordered[stray], ordered[-1 - stray]
    low, high = max(ordered[0], 2 * low - high), min(ordered[-1], 2 * high - low)
    margin = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
    return np.array([low - margin, high + margin])


def label_places(positions: Floats, clusters: Ints, n_listed: int) -> Floats:
    """Per cluster, a point in the thick of it (a ring's middle would not do), or NaN if it has none."""
    places = np.full((n_listed, 2), np.nan)
    scale = np.array([np.ptp(frame(axis)) for axis in positions.T])
    order = np.argsort(clusters, kind="stable")
    edges = np.searchsorted(clusters[order], np.arange(n_listed + 1))
    for cluster in np.flatnonzero(np.diff(edges)):
        own = positions[order[edges[cluster] : edges[cluster + 1]][:LABEL_CANDIDATES]]
        x, y = (own / scale).T
        gaps = np.sort(np.hypot(x[:, None] - x, y[:, None] - y), axis=1)
        places[cluster] = own[gaps[:, : len(own) // 3 + 1].sum(axis=1).argmin()]
    return places


def tree_branches(splits: Ints, sizes: Ints) -> Arrays:
    """Where to draw each piece of a tree in which split i divides `splits[i]` into 2i + 1 and 2i + 2.

    A piece stands at "x", hangs from "parent_x", and lasts from "first" clusters until there are "last".
    """
    n_pieces = 2 * len(splits) + 1
    children = np.arange(1, n_pieces).reshape(-1, 2)
    widths = np.sqrt(sizes / sizes[0]) + 0.5 / np.sqrt(n_pieces)
    for piece, pair in zip(splits[::-1], children[::-1], strict=True):
        widths[piece] = widths[pair].sum()
    lefts = np.zeros(n_pieces)
    for piece, pair in zip(splits, children, strict=True):
        larger, smaller = pair[np.argsort(-sizes[pair], kind="stable")]
        lefts[larger], lefts[smaller] = lefts[piece], lefts[piece] + widths[larger]
    x = (lefts + widths / 2) / widths[0]
    for piece, pair in zip(splits[::-1], children[::-1], strict=True):
        x[piece] = x[pair].mean()
    last = np.full(n_pieces, len(splits) + 2)
    last[splits] = np.arange(len(splits)) + 2
    parents = np.concatenate([[0], np.repeat(splits, 2)])
    return {"x": x, "parent_x": x[parents], "first": (np.arange(n_pieces) + 1) // 2 + 1, "last": last}
