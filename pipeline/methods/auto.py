"""The default method."""

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.pipeline.dataset import Clustering, Dataset
from peakscale.pipeline.methods.auto_options import AutoOptions


def fit(data: Dataset, options: AutoOptions) -> Clustering:
    """Take the nodes farthest from any denser node as centres."""
    job, points = data.job, data.points
    graph = data.graph(options.n_neighbors)
    density = job.map(_density, graph.distances)
    parents = data.parents(graph, density)
    offered = job.map(_offer, parents["delta"], density, points.first_nodes).gather()
    order = np.argsort(-offered["gamma"])
    gamma = offered["gamma"][order][1:50]
    count = options.n_clusters or (int(np.argmax(gamma[:-1] / gamma[1:])) + 2 if len(gamma) > 1 else 1)
    centers = np.sort(offered["node"][order[:count]])
    roots = data.follow(job.map(_cut, parents["parent"], points.first_nodes, centers))
    labels = job.map(_label, roots, centers)
    columns = {name: labels[name] for name in ("cluster", "is_noise", "strength")}
    return Clustering(columns | {"density": density, "delta": parents["delta"]}, centers, np.ones(count))


def _density(distances: Floats) -> Floats:
    return 1 / (np.where(np.isinf(distances), 0, distances).mean(axis=1, dtype=np.float64) + 1e-30)


def _offer(delta: Floats, density: Floats, first_node: int) -> dict[str, Any]:
    best = np.argsort(-delta * density)[:1000]
    return {"node": best + first_node, "gamma": (delta * density)[best]}


def _cut(parents: RowIds, first_node: int, centers: RowIds) -> RowIds:
    return np.where(np.isin(np.arange(len(parents)) + first_node, centers), -1, parents)


def _label(roots: Ints, centers: RowIds) -> dict[str, Any]:
    cluster = np.searchsorted(centers, roots).astype(np.int32)
    return {"cluster": cluster, "is_noise": cluster < 0, "strength": np.ones(len(roots), np.float32)}
