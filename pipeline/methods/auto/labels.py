"""From the tree to labels: the vote, the cut, and what the default method returns."""

from typing import Any, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints, RowIds
from peakscale.algorithms.auto import assignment, cluster_tree
from peakscale.algorithms.auto.assignment import CenterOffers, Gains, Rating
from peakscale.algorithms.auto.cluster_tree import Splits, Tree
from peakscale.algorithms.auto.groups import Groups
from peakscale.algorithms.auto.merging import Merges
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.neighbors.pointers import cut_at
from peakscale.pipeline.methods.auto.basin_graph import Basins
from peakscale.pipeline.methods.auto.coarsen import Leaves
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.exchange import lookup

VOTES = 2  # Further rounds move almost nothing.


class Grown(NamedTuple):
    """All that a cut needs."""

    tree: Tree
    leaf_of_node: Column
    k: int
    dimension: float
    merged_depth: float
    density: Column
    delta: Column
    uphill: Column


class Cut(NamedTuple):
    splits: Splits  # Those that it takes, and some more to show.
    n_clusters: int
    n_found: int  # The count that the data supports.


class Labelled(NamedTuple):
    of_node: Column
    centers: RowIds
    levels: Floats
    distinctness: Floats


def vote(data: Dataset, basins: Basins, leaves: Leaves, merges: Merges) -> tuple[Column, Groups]:
    """Nodes join the cluster that they are linked to most. Gives each node's leaf, and the leaves anew."""
    job, graph, climbed = data.job, basins.graph, basins.climbed
    draft = cluster_tree.grow_tree(leaves.groups, merges)
    cluster_of = cluster_tree.cut(draft, np.flatnonzero(draft.supported)).of_leaf.astype(np.int32)
    voted = before = lookup(job, leaves.starts, leaves.of_basin, basins.of_node)
    for _ in range(VOTES):
        nearby = data.around(graph, voted)
        voted = job.map(
            assignment.reassign, graph.neighbors, climbed.affinities, climbed.uphill, nearby, cluster_of
        )
    gains = job.map(assignment.moved_rows, before, voted, data.points.counts).gather_as(Gains)
    return voted, assignment.with_gains(leaves.groups, gains)


def choose_cut(tree: Tree, n_clusters: int | None, min_size: int) -> Cut:
    """The splits that stand, or the best that give `n_clusters`. None leaves a piece under `min_size`."""
    most = max(n_clusters or 0, min(int(tree.supported.sum()), MAX_CLUSTERS - 1))
    splits = cluster_tree.take_splits(tree, most + cluster_tree.SHOWN_SPLITS, min_size)
    found = min(cluster_tree.standing_count(tree, splits), MAX_CLUSTERS)
    count = n_clusters or found
    _refuse_size(min_size, count, len(splits.place) + 1, int(tree.rows_below.max()))
    return Cut(splits, count, found)


def _refuse_size(min_size: int, count: int, most: int, n_rows: int) -> None:
    if min_size > n_rows:
        raise InputError(f"min_cluster_size is {min_size:,}, but the input has only {n_rows:,} rows.")
    if min_size > 1 and count > most:
        raise InputError(
            f"the data splits into at most {most:,} clusters of {min_size:,} rows or more, not {count:,}. "
            "Lower n_clusters (--clusters) or min_cluster_size (--min-cluster-size)."
        )


def label_nodes(data: Dataset, grown: Grown, cut: Cut) -> Labelled:
    clusters = cluster_tree.cut(grown.tree, cut.splits.place[: cut.n_clusters - 1])
    labels = data.job.map(np.take, clusters.of_leaf.astype(np.int32), grown.leaf_of_node)
    centers, levels = grown.tree.peak_nodes[clusters.peak_rank], clusters.level
    distinctness = np.pad(clusters.distinctness, (0, cut.n_clusters - len(centers)))
    if cut.n_clusters > len(centers):
        labels, centers, sources = _split_leaves(data, grown, labels, centers, cut.n_clusters)
        levels = levels[sources]
    return Labelled(labels, centers, levels, distinctness)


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


def describe(data: Dataset, grown: Grown, cut: Cut, labelled: Labelled, n_neighbors: int) -> Clustering:
    graph = data.graph(max(grown.k, n_neighbors))
    members = graph.neighbors, data.around(graph, labelled.of_node), grown.density
    rating = data.job.map(assignment.rate_members, *members, labelled.levels, grown.k, grown.dimension).split(
        Rating
    )
    others = cluster_tree.other_counts(grown.tree, cut.splits, cut.n_clusters, cut.n_found)
    n_shown = min(max([cut.n_clusters, *others]) + 10, cluster_tree.SHOWN_SPLITS)
    details: dict[str, Any] = {
        "other_counts": others,
        "intrinsic_dimension": round(grown.dimension, 2),
        "log_density": True,
    }
    if grown.merged_depth:
        details["merged_up_to_depth"] = grown.merged_depth
    return Clustering(
        {"cluster": labelled.of_node, "is_noise": rating.is_noise, "strength": rating.strength}
        | {"density": grown.density, "delta": grown.delta},
        labelled.centers,
        labelled.distinctness,
        arrays=cluster_tree.dendrogram(grown.tree, cut.splits, n_shown),
        details=details,
    )
