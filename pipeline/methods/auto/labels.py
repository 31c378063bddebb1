"""From a cut of the tree to labels: the vote, the noise, and what the default method returns."""

from typing import Any, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.auto import assignment, cluster_tree
from peakscale.algorithms.auto.assignment import CenterOffers, Rating
from peakscale.algorithms.auto.cluster_tree import Tree
from peakscale.algorithms.auto.cuts import Cut
from peakscale.algorithms.auto.patches import LeafLinks
from peakscale.algorithms.auto.positions import Positions, place_sample
from peakscale.algorithms.geometry.quartiles import Bins
from peakscale.algorithms.neighbors.pointers import cut_at
from peakscale.pipeline.methods.auto.basin_graph import Links
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Fused
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.graph import Graph

VOTES = 2  # Further rounds move almost nothing.
SAMPLE_NODES = 20_000
SAMPLE_VALUES = 1 << 23


class Grown(NamedTuple):
    """All that a cut needs."""

    tree: Tree
    links: LeafLinks
    positions: Positions
    leaf_of_node: Column
    k: int
    dimension: float
    merged_depth: float
    density: Column
    mass: Column | None
    usual_weight: float
    delta: Column
    uphill: Column


class Labelled(NamedTuple):
    cluster: Column
    finest: Column
    levels: Ints
    centers: RowIds


def sample_positions(data: Dataset, links: Links, leaf_of_node: Column) -> Positions:
    sample = data.sample(min(SAMPLE_NODES, SAMPLE_VALUES // data.points.width))
    columns = leaf_of_node, links.density, data.points.weights, links.mass or data.points.weights
    leaves, density, own, around = data.take(sample.nodes, *columns)
    # As in the density, a row weighs what those around it do.
    return place_sample(sample.coordinates, sample.weights / own * around, leaves, density, links.dimension)


def label_nodes(data: Dataset, graph: Graph, grown: Grown, cut: Cut, min_size: int) -> Labelled:
    job, tree = data.job, grown.tree
    leaves = _vote(data, graph, grown, cut.voters)
    if min_size > 1:
        sizes = job.map(_weigh, leaves, data.points.weights, cut.levels[-1]).total()
        leaves = leaves if sizes.min() >= min_size else grown.leaf_of_node
    labels = job.map(np.take, cut.labels, leaves)
    centers = tree.peak_nodes[cluster_tree.least_by(cut.labels, tree.peak_rank)]
    levels = np.column_stack([cluster_tree.least_by(cut.levels[-1], level) for level in cut.levels])
    if cut.n_clusters > len(centers):
        labels, centers, sources = _split_leaves(data, grown, labels, centers, cut.n_clusters)
        return Labelled(
            labels, labels, np.column_stack([levels[sources, :-1], np.arange(len(centers))]), centers
        )
    return Labelled(labels, job.map(np.take, cut.levels[-1], leaves), levels, centers)


def _vote(data: Dataset, graph: Graph, grown: Grown, cluster_of: Ints) -> Column:
    """Nodes join the cluster that they are linked to most. Gives each node's leaf."""
    leaves = grown.leaf_of_node
    for _ in range(VOTES if cluster_of.any() else 0):
        lists = graph.neighbors, graph.distances, grown.uphill
        leaves = data.job.map(assignment.reassign, *lists, data.around(graph, leaves), cluster_of, grown.k)
    return leaves


def _weigh(leaves: Ints, weights: Floats, cluster_of: Ints) -> Floats:
    return np.bincount(cluster_of[leaves], weights, cluster_of.max() + 1)


def _split_leaves(
    data: Dataset, grown: Grown, labels: Column, centers: RowIds, count: int
) -> tuple[Column, RowIds, Ints]:
    """Past one cluster per leaf, the nodes farthest from a denser one each take what lies downhill.

    Also returns the cluster that each came from.
    """
    job, points, wanted = data.job, data.points, count - len(centers)
    offers = job.map(assignment.offer_centers, grown.delta, points.rows, points.first_nodes, centers, wanted)
    extra = np.sort(assignment.farthest_first(offers.gather_as(CenterOffers), wanted).node)
    sources = np.append(np.arange(len(centers)), data.take(extra, labels)[0])
    roots = data.follow(job.map(cut_at, grown.uphill, points.first_nodes, extra))
    return job.map(assignment.relabel, labels, roots, extra, sources), np.append(centers, extra), sources


def describe(data: Dataset, graph: Graph, grown: Grown, cut: Cut, labelled: Labelled) -> Clustering:
    job, count = data.job, cut.n_clusters
    bins = job.map(assignment.count_levels, labelled.cluster, grown.density, grown.dimension, count)
    fences = assignment.noise_levels(bins.gather_as(Bins), count)
    heft = Fused(_heft, data.points.weights, grown.mass, grown.usual_weight) if grown.mass else 1.0
    members = graph.neighbors, data.around(graph, labelled.cluster), grown.density, heft
    rating = job.map(assignment.rate_members, *members, fences, grown.k, grown.dimension).split(Rating)
    details: dict[str, Any] = {
        "other_counts": [cut.n_found] if cut.n_found != count else [],
        "intrinsic_dimension": round(grown.dimension, 2),
        "log_density": True,
    }
    n_nodes, n_rows = data.points.n_nodes, data.points.origin.layout.n_rows
    if count == data.most_pieces == 1 < n_nodes <= min(n_rows // 2, MAX_CLUSTERS):
        details["other_counts"].append(n_nodes)  # Most rows are copies, and each set of them is a group.
    if grown.merged_depth:
        details["merged_up_to_depth"] = grown.merged_depth
    n_shown = min(max(len(labelled.levels), cut.n_found) + 10, cluster_tree.SHOWN_SPLITS)
    return Clustering(
        {"cluster": labelled.cluster, "is_noise": rating.is_noise, "strength": rating.strength}
        | {"density": grown.density, "delta": grown.delta, "finest": labelled.finest},
        labelled.centers,
        cut.distinctness,
        arrays=cluster_tree.dendrogram(grown.tree, cut.splits, n_shown),
        details=details,
        levels=labelled.levels,
    )


def _heft(weights: Floats, mass: Floats, usual: float) -> Floats:
    return weights / (usual * mass)
