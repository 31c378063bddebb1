"""The default method: merge basins unless their boundary is much weaker than their insides.

docs/default-method.md tells the same steps.
"""

from peakscale.algorithms.auto import cluster_tree
from peakscale.algorithms.auto.merging import merge_all
from peakscale.pipeline.methods.auto.basin_graph import find_basins, measure_links, tabulate
from peakscale.pipeline.methods.auto.coarsen import coarsen
from peakscale.pipeline.methods.auto.labels import Grown, choose_cut, describe, label_nodes, vote
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.stages.dataset import Clustering, Dataset


def fit(data: Dataset, options: AutoOptions) -> Clustering:
    """Grow the tree of clusters once, and cut it where its clusters last longest, or at `n_clusters`."""
    grown = data.remember(f"auto-tree-{options.n_neighbors}", lambda: grow_tree(data, options.n_neighbors))
    cut = choose_cut(grown.tree, options.n_clusters, options.min_cluster_size)
    labelled = label_nodes(data, grown, cut)
    return describe(data, grown, cut, labelled, options.n_neighbors)


def grow_tree(data: Dataset, n_neighbors: int) -> Grown:
    """Rows follow their links uphill into basins, which merge across their shallowest boundaries.

    The workers merge until the client can hold what is left: the leaves of the tree.
    """
    n_nodes = data.points.n_nodes
    basins = find_basins(data, measure_links(data, n_neighbors))
    leaves = coarsen(data.job, tabulate(data, basins), n_nodes, basins.dimension)
    merges = merge_all(leaves.groups, leaves.boundaries, n_nodes, basins.dimension)
    leaf_of_node, groups = vote(data, basins, leaves, merges)
    return Grown(
        tree=cluster_tree.grow_tree(groups, merges),
        leaf_of_node=leaf_of_node,
        k=basins.k,
        dimension=basins.dimension,
        merged_depth=leaves.merged_depth,
        density=basins.density,
        delta=basins.delta,
        uphill=basins.climbed.uphill,
    )
