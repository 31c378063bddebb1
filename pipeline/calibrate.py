"""Measures a sample of the fitted nodes as `predict` measures new rows, to give novelty its scale."""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.geometry.sampling import priorities
from peakscale.algorithms.summaries import novelty
from peakscale.algorithms.summaries.novelty import Sample, Scale
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph

SAMPLE_NODES = 20_000


def calibrate(data: Dataset, found: Clustering, graph: Graph | None) -> Scale:
    """With no graph, gaps are measured to the clusters' centres."""
    points, clusters = data.points, found.columns["cluster"]
    draw = points.rows, np.array([SAMPLE_NODES / points.n_nodes]), data.seed
    if graph is None:
        sample = data.job.map(
            _sample_centers, points.coordinates, found.per_cluster["center"], clusters, *draw
        )
    else:
        lists = graph.neighbors, graph.distances, data.around(graph, clusters)
        sample = data.job.map(_sample_lists, *lists, *draw)
    return novelty.fit_scale(sample.gather_as(Sample), len(found.centers))


def scale_of(job: Job, model: Model, by_centers: bool) -> Scale:
    """The stored scale. A run of format 1 has none, and is measured now."""
    if "looseness" not in model.census:
        return calibrate(model.dataset(job), model.clustering, None if by_centers else model.graph)
    arrays = model.clustering.arrays
    return Scale(model.census["looseness"], arrays["novelty_quantiles"], arrays["novelty_limit"])


def _sample_lists(
    neighbors: Ints, distances: Floats, clusters: Ints, rows: RowIds, chance: Floats, seed: int
) -> Sample:
    drawn = np.flatnonzero(priorities(rows, chance, seed) >= 1)
    found = novelty.surroundings(distances[drawn], clusters[neighbors[drawn]])
    return Sample(rows[drawn], *found, novelty.growth(distances[drawn]))


def _sample_centers(
    points: Floats, centers: Floats, clusters: Ints, rows: RowIds, chance: Floats, seed: int
) -> Sample:
    drawn = np.flatnonzero(priorities(rows, chance, seed) >= 1)
    found = novelty.around_centers(points[drawn], centers, clusters[drawn])
    return Sample(rows[drawn], *found, np.full(len(drawn), np.nan))
