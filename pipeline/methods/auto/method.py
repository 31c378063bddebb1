"""The default method: merge basins unless their boundary is much weaker than their insides."""

from typing import Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.auto import cluster_tree
from peakscale.algorithms.auto.assignment import moved_rows, rate_members, reassign
from peakscale.algorithms.auto.merging import ROWS, merge_all
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.methods.auto.basin_graph import find_basins, tabulate
from peakscale.pipeline.methods.auto.coarsen import coarsen
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.exchange import lookup

VOTES = 2  # Further rounds move almost nothing.


def fit(data: Dataset, options: AutoOptions) -> Clustering:
    """Grow the tree of clusters once, and cut it where the data supports a cut, or at `n_clusters`."""
    grown = data.remember(f"auto-tree-{options.n_neighbors}", lambda: grow_tree(data, options.n_neighbors))
    tree, k = grown["tree"], grown["k"]
    graph = data.graph(max(k, options.n_neighbors))

    most = max(options.n_clusters or 0, min(int(tree["supported"].sum()), MAX_CLUSTERS - 1))
    splits = cluster_tree.take_splits(tree, most + cluster_tree.SHOWN_SPLITS, options.min_cluster_size)
    found = min(1 + int(tree["supported"][splits.place].sum()), MAX_CLUSTERS)
    count = options.n_clusters or found
    _refuse_size(options.min_cluster_size, count, len(splits.place) + 1, int(tree["rows_below"].max()))
    clusters = cluster_tree.cut(tree, splits.place[: count - 1])
    labels = data.job.map(np.take, clusters.of_leaf.astype(np.int32), grown["leaves"])
    centers, levels = tree["peak_nodes"][clusters.peak_rank], clusters.level
    if count > len(centers):
        labels, centers, sources = _split_leaves(data, grown, labels, centers, count)
        levels = levels[sources]

    around = data.around(graph, labels)
    fits = data.job.map(
        rate_members, graph.neighbors, around, grown["density"], levels, k, grown["dimension"]
    )
    others = cluster_tree.other_counts(tree, splits, count, found)
    n_shown = min(max([count, *others]) + 10, cluster_tree.SHOWN_SPLITS)
    return Clustering(
        {"cluster": labels, "is_noise": fits["is_noise"], "strength": fits["strength"]}
        | {"density": grown["density"], "delta": grown["delta"]},
        centers,
        np.pad(clusters.distinctness, (0, count - len(clusters.distinctness))),
        arrays=cluster_tree.dendrogram(tree, splits, n_shown),
        details={"other_counts": others, "intrinsic_dimension": round(grown["dimension"], 2)}
        | {"log_density": True}
        | ({"merged_up_to_depth": grown["merged_depth"]} if grown["merged_depth"] else {}),
    )


def grow_tree(data: Dataset, n_neighbors: int) -> dict[str, Any]:
    n_nodes = data.points.n_nodes
    basins = find_basins(data, n_neighbors)
    graph = basins.graph
    leaves = coarsen(data.job, tabulate(data, basins), n_nodes, basins.dimension)
    merges = merge_all(leaves.groups, leaves.ends, leaves.boundaries, n_nodes, basins.dimension)

    draft = cluster_tree.grow_tree(leaves.groups, merges)
    cluster_of = cluster_tree.cut(draft, np.flatnonzero(draft["supported"])).of_leaf.astype(np.int32)
    voted = of_node = lookup(data.job, leaves.starts, leaves.of_basin, basins.of_node)
    for _ in range(VOTES):
        nearby = data.around(graph, voted)
        voted = data.job.map(reassign, graph.neighbors, basins.affinities, basins.uphill, nearby, cluster_of)
    moved = data.job.map(moved_rows, of_node, voted, data.points.counts).gather()
    np.add.at(leaves.groups[:, ROWS], moved["leaf"], moved["gain"])
    return {
        "tree": cluster_tree.grow_tree(leaves.groups, merges),
        "k": basins.k,
        "leaves": voted,
        "dimension": basins.dimension,
        "merged_depth": leaves.merged_depth,
        "density": basins.density,
        "delta": basins.delta,
        "uphill": basins.uphill,
    }


def _refuse_size(min_size: int, count: int, most: int, n_rows: int) -> None:
    if min_size > n_rows:
        raise InputError(f"min_cluster_size is {min_size:,}, but the input has only {n_rows:,} rows.")
    if min_size > 1 and count > most:
        raise InputError(
            f"the data splits into at most {most:,} clusters of {min_size:,} rows or more, not {count:,}. "
            "Lower n_clusters (--clusters) or min_cluster_size (--min-cluster-size)."
        )


def _split_leaves(
    data: Dataset, grown: dict[str, Any], labels: Column, centers: RowIds, count: int
) -> tuple[Column, RowIds, Ints]:
    """Past one cluster per leaf, the nodes farthest from a denser one each take what lies downhill.

    Also returns the cluster that each came from.
    """
    job, points, wanted = data.job, data.points, count - len(centers)
    offered = job.map(
        _offer_centers, grown["delta"], points.rows, points.first_nodes, centers, wanted
    ).gather()
    extra = np.sort(offered["node"][np.lexsort((offered["row"], -offered["delta"]))[:wanted]])
    sources = np.append(np.arange(len(centers)), data.take({"label": labels}, extra)["label"])
    roots = data.follow(job.map(_cut_at, grown["uphill"], points.first_nodes, extra))
    return job.map(_relabel, labels, roots, extra, sources), np.append(centers, extra), sources


def _offer_centers(delta: Floats, rows: RowIds, first_node: int, centers: RowIds, wanted: int) -> Arrays:
    free = np.flatnonzero(~np.isin(np.arange(len(rows)) + first_node, centers))
    best = free[np.lexsort((rows[free], -delta[free]))[:wanted]]
    return {"node": best + first_node, "delta": delta[best], "row": rows[best]}


def _cut_at(uphill: RowIds, first_node: int, nodes: RowIds) -> RowIds:
    return np.where(np.isin(np.arange(len(uphill)) + first_node, nodes), -1, uphill)


def _relabel(labels: Ints, roots: RowIds, extra: RowIds, sources: Ints) -> Ints:
    places = np.minimum(np.searchsorted(extra, roots), len(extra) - 1)
    fresh = places + len(sources) - len(extra)
    # A node that was voted into another cluster stays there, so that the counts nest.
    return np.where((extra[places] == roots) & (sources[fresh] == labels), fresh, labels).astype(np.int32)
