"""Revises the default method's fresh answer, so that old rows change cluster only for good reason."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.neighbors.lists import best_offers
from peakscale.algorithms.summaries.steadiness import (
    Answer,
    Cells,
    cell_keys,
    merged_cells,
    nearest_label,
    steady,
)
from peakscale.pipeline.joining import Past
from peakscale.pipeline.options import DEFAULT_NEIGHBORS
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import finest_levels, numbering
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph


def steadied(
    old: Model, past: Past[Column], data: Dataset, graph: Graph, found: Clustering
) -> tuple[Clustering, Ints]:
    """Also gives, for each cluster, the one of `found` that holds most of it."""
    if found.levels is None:  # The papers' methods say just what their definitions do.
        return found, np.arange(len(found.centers))
    job, points, fresh = data.job, data.points, found.columns["finest"]
    earlier = job.map(_nearest_label, graph.neighbors, data.around(graph, past.label))
    tables = job.map(_count_cells, earlier, fresh, found.columns["cluster"], past.weight, points.weights)
    cells = merged_cells(tables.gather_as(Cells))
    before = Answer(finest_levels(old)[1][numbering(old).answer], old.clustering.distinctness)
    rules = old.options.get("n_clusters") is not None, old.options.get("min_cluster_size") or 0
    kept = steady(cells, before, found.distinctness, found.levels, *rules)
    by_cell = {"cluster": kept.cluster.astype(np.int32), "finest": kept.finest.astype(np.int32)}
    labels = job.map(_relabel, earlier, fresh, cell_keys(cells.earlier, cells.fresh), by_cell)
    peaks = job.map(
        _peaks, labels["cluster"], found.columns["density"], points.rows, points.first_nodes
    ).gather()
    centers = peaks["node"][best_offers(peaks["cluster"], -peaks["density"], peaks["row"])]
    columns = found.columns | {name: labels[name] for name in by_cell}
    revised = replace(
        found, columns=columns, centers=centers, distinctness=kept.distinctness, levels=kept.levels
    )
    return revised, kept.like


def _nearest_label(neighbors: Ints, labels: Ints) -> Ints:
    return nearest_label(neighbors[:, :DEFAULT_NEIGHBORS], labels)


def _count_cells(earlier: Ints, fresh: Ints, clusters: Ints, old_weights: Floats, weights: Floats) -> Cells:
    return merged_cells(Cells(earlier, fresh, clusters, old_weights, weights - old_weights))


def _relabel(earlier: Ints, fresh: Ints, keys: Ints, by_cell: Arrays) -> Arrays:
    cells = np.searchsorted(keys, cell_keys(earlier, fresh))
    return {name: values[cells] for name, values in by_cell.items()}


def _peaks(clusters: Ints, density: Floats, rows: RowIds, first_node: int) -> dict[str, Array]:
    """Each cluster's densest node in the shard."""
    highest = np.full(clusters.max(initial=0) + 1, -np.inf, density.dtype)
    np.maximum.at(highest, clusters, density)
    tied = np.flatnonzero(density == highest[clusters])
    best = tied[best_offers(clusters[tied], density[tied], rows[tied])]
    return {"cluster": clusters[best], "density": density[best], "row": rows[best], "node": best + first_node}
