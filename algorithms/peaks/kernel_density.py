"""Densities and deltas that are summed or searched over a bounded set of nodes, the sources."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.peaks.pair_sums import (
    Tagged,
    gaussian_stripe,
    gaussian_sums,
    nearest_lower,
    self_tuned,
    tagged,
    tile_order,
    weight_within,
)


class Sources(NamedTuple):
    """Weighted nodes. `scales` is empty unless the distance is self-tuned."""

    nodes: RowIds
    rows: RowIds
    coordinates: Floats
    weights: Floats
    scales: Floats

    def take(self, chosen: Ints) -> "Sources":
        return Sources(*(field[chosen] if len(field) else field for field in self))

    def in_tiles(self) -> "Sources":
        return self.take(tile_order(self.coordinates))

    def tagged(self, tags: Ints | None = None) -> Tagged:
        """By default with their rows, so that no node counts itself."""
        return Tagged(self.coordinates, self.rows if tags is None else tags, self.scales)


def sum_stripe(everything: Sources, dc: float, stripe: int, stripes: int) -> Floats:
    return gaussian_stripe(everything.tagged(), everything.weights, dc, stripe, stripes)


def sum_kernel(
    points: Floats,
    rows: RowIds,
    weights: Floats,
    scales: Floats | None,
    sources: Sources,
    kind: str,
    dc: float,
    row_weight: float,
    near: Floats | None = None,
    first_node: int = 0,
) -> Floats:
    pairs = tagged(points, rows, scales), sources.tagged(), sources.weights
    if kind == "cutoff":
        others = weight_within(*pairs, dc)
    else:
        others = gaussian_sums(*pairs, dc, None if near is None else near[first_node:][: len(rows)])
    return others + (weights - row_weight)  # A row's repeats are at no distance from it.


def relative_error(
    sources: Sources, own_weights: Floats, chosen: Ints, kind: str, dc: float, row_weight: float
) -> float:
    """The typical standard error over the density of the chosen sources, by priority sampling's estimate."""
    some = sources.take(chosen)
    sums = sum_kernel(
        some.coordinates, some.rows, own_weights[chosen], some.scales, sources, kind, dc, row_weight
    )
    pairs = some.tagged(), sources.tagged(), sources.weights * (sources.weights - own_weights)
    # The square of a Gaussian is a narrower Gaussian.
    variances = gaussian_sums(*pairs, dc / np.sqrt(2)) if kind == "gaussian" else weight_within(*pairs, dc)
    return float(np.median(np.divide(np.sqrt(variances), sums, out=np.ones(len(sums)), where=sums > 0)))


def extremes(values: Floats) -> Floats:
    return np.array([values.min(), values.max()] if len(values) else [])


def ranked_by_density(sources: Sources, density: Floats) -> Tagged:
    return sources.tagged(np.argsort(np.lexsort((sources.rows, -density))))


def tuned_to_parents(plain: Floats, scales: Floats, parent_scales: Floats) -> Floats:
    """From the plain distance to each node's parent."""
    return self_tuned(plain, scales * parent_scales).astype(np.float32)


def tuned_to_nearest(delta: Floats, nodes: RowIds, ranked: Tagged, first_node: int) -> Floats:
    """A shard's `delta`, lowered to the nearest denser of all the `nodes`, which `ranked` describes."""
    delta, places = delta.copy(), nodes - first_node
    own = np.flatnonzero((places >= 0) & (places < len(delta)))
    delta[places[own]] = np.minimum(delta[places[own]], nearest_lower(ranked.take(own), ranked))
    return delta
