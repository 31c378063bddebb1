"""What the papers' methods learn before their own steps: which rows stray, and how the rest are grouped."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, RowIds
from peakscale.algorithms.fuzzy.cmeans_start import group_means
from peakscale.algorithms.peaks.evenness import even_list_length
from peakscale.algorithms.peaks.strays import (
    Outermost,
    are_alone,
    count_remote,
    farthest_first,
    offer_outermost,
    overwrite,
)
from peakscale.pipeline.methods.auto import method as default_method
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Settings
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.memory import open_data, open_weights
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.even import even_out
from peakscale.pipeline.stages.scan import fit_space, scan
from peakscale.pipeline.stages.shard import engine_for, shard
from peakscale.pipeline.stages.weights import weigh

GLANCE_NODES = 1024


class Groups(NamedTuple):
    """The default method's clusters. They say how many centres there are and where, and label no row."""

    of_node: Column
    peaks: RowIds


def find_groups(data: Dataset, n_neighbors: int | None = None, count: int | None = None) -> Groups:
    """As many as the links and the positions show, or `count`. Lists are as long as the method's, or 15."""
    k = max(n_neighbors or 0, DEFAULT_NEIGHBORS)

    def search() -> Groups:
        [distances] = data.take(data.sample(GLANCE_NODES).nodes, data.graph(k).distances)
        short = even_list_length(distances[:, :k]) if k == DEFAULT_NEIGHBORS else None
        # Evenly spaced rows have no chance gaps for long lists to span, and no chance valleys to doubt.
        groups = _cut(data, short or k, count)
        if short and not count and len(groups.peaks) == 1:
            grown = default_method.tree_of(data, short)
            if (grown.tree.depth[:1] > 0).any():
                return _cut(data, short, 2)
        return groups

    return search() if count else data.remember(f"groups-{k}", search)


def _cut(data: Dataset, n_neighbors: int, count: int | None) -> Groups:
    """A stray's own group does not count. The stray is listed under the first group."""
    strays, asked = find_strays(data, count), count
    while True:
        found = default_method.fit(data, AutoOptions(n_neighbors=n_neighbors, n_clusters=asked))
        counted, of_node = ~np.isin(found.centers, strays), found.columns["cluster"]
        if not count or counted.sum() >= count:
            break
        asked = len(counted) + count - int(counted.sum())
    if not counted.all():
        of_node = data.job.map(np.take, ((np.cumsum(counted) - 1) * counted).astype(np.int32), of_node)
    return Groups(of_node, found.centers[counted])


def means_of_groups(points: Floats, weights: Floats, seed: int) -> Floats:
    """For a method that has no graph: the groups of a sample, which is searched as one shard in memory."""
    job, settings = Job(), Settings(scale="none", seed=seed)
    blocks = weigh(job, scan(job, open_data(points), settings), open_weights(weights, may_be_lazy=False))
    space = fit_space(job, blocks, settings)
    data = Dataset(job, shard(job, blocks, space, None, engine_for(job, blocks, space, settings), seed), seed)
    evened = even_out(data, DEFAULT_NEIGHBORS)
    if derived := evened.spread or evened.folded:
        data = derived.dataset(data)
    nodes = data.points.coordinates, data.points.weights, find_groups(data).of_node
    return space.restore(group_means(*(column.gather() for column in nodes)))


def find_strays(data: Dataset, n_centers: int | None = None) -> RowIds:
    """The nodes that lie alone and far out. There are none if so many centres cannot do without them."""

    def search() -> RowIds:
        job, points = data.job, data.points
        nodes = points.coordinates, points.rows, points.weights, points.first_nodes
        outermost = farthest_first(job.map(offer_outermost, *nodes).gather_as(Outermost))
        remote = outermost.node[: count_remote(outermost, points.n_nodes)]
        if not len(remote):
            return remote
        [coordinates] = data.take(remote, points.coordinates)
        return remote[are_alone(coordinates, outermost, job.map(np.sum, points.weights).total())]

    found = data.remember("strays", search)
    return found if len(found) + (n_centers or 1) <= data.points.n_nodes else found[:0]


def overwritten(data: Dataset, column: Column, nodes: RowIds, value: float) -> Column:
    if not len(nodes):
        return column
    return data.job.map(overwrite, column, nodes, data.points.first_nodes, value)


def weightless(data: Dataset, nodes: RowIds) -> Dataset:
    """The same points, but these nodes are in no sample and no sum."""
    weights = overwritten(data, data.points.weights, nodes, 0)
    return replace(data, points=replace(data.points, weights=weights))


def as_noise(data: Dataset, columns: dict[str, Column], nodes: RowIds) -> dict[str, Column]:
    return columns | {
        "is_noise": overwritten(data, columns["is_noise"], nodes, True),
        "strength": overwritten(data, columns["strength"], nodes, 0),
    }
