"""Strays: the few nodes that lie alone, far outside all the others, as a no-data value puts them."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, RowIds
from peakscale.algorithms.records import take_rows

MOST_STRAYS = 256
MOST_SHARE = 0.05
REMOTE = 5  # From about this far out, a lone row is worth a centre to k-means on a few hundred rows.
LEAST_COMPANY = 5  # So many rows together are a cluster, however remote.


class Outermost(NamedTuple):
    node: RowIds
    row: RowIds
    radius: Floats  # From the origin, which is the columns' median.
    weight: Floats


def offer_outermost(points: Floats, rows: RowIds, weights: Floats, first_node: int) -> Outermost:
    radii, length = np.sqrt(np.einsum("ij,ij->i", points, points)), MOST_STRAYS + 1
    nodes = np.flatnonzero(radii >= (np.partition(radii, -length)[-length] if length < len(radii) else 0))
    return farthest_first(Outermost(nodes + first_node, rows[nodes], radii[nodes], weights[nodes]))


def farthest_first(offered: Outermost) -> Outermost:
    return take_rows(offered, np.lexsort((offered.row, -offered.radius))[: MOST_STRAYS + 1])


def count_remote(outermost: Outermost, n_nodes: int) -> int:
    """How many are several times as far out as the body of the nodes reaches."""
    edge = min(max(1, int(MOST_SHARE * n_nodes)), len(outermost.node) - 1)
    return int(np.count_nonzero(outermost.radius > REMOTE * outermost.radius[edge]))


def are_alone(remote: Floats, outermost: Outermost, total_weight: float) -> Bools:
    """`remote` holds the coordinates of the first of the outermost nodes."""
    radii, weights = outermost.radius[: len(remote)], outermost.weight[: len(remote)]
    company = [
        weights @ (np.linalg.norm(remote - point, axis=1) < radius / REMOTE)
        for point, radius in zip(remote, radii, strict=True)
    ]
    row_weight = np.median(outermost.weight)
    return np.array(company) < min((LEAST_COMPANY - 0.5) * row_weight, MOST_SHARE * total_weight)


def overwrite(values: Floats, nodes: RowIds, first_node: int, value: float) -> Floats:
    """A shard's values, with this one at those of the nodes that it holds."""
    values = values.copy()
    values[nodes[(nodes >= first_node) & (nodes < first_node + len(values))] - first_node] = value
    return values


def farthest_from(point: Floats, points: Floats, strays: RowIds, first_node: int) -> float:
    step = max(1, (1 << 20) // points.shape[1])
    parts = [np.linalg.norm(points[at : at + step] - point, axis=1) for at in range(0, len(points) + 1, step)]
    return float(overwrite(np.concatenate(parts), strays, first_node, 0).max(initial=0))
