"""The default method: clusters part where their links are weak, and where the space between them is empty.

docs/default-method.md tells the same steps.
"""

from peakscale.algorithms.auto import cluster_tree
from peakscale.algorithms.auto.cuts import choose_cut
from peakscale.algorithms.auto.merging import merge_all
from peakscale.algorithms.auto.patches import link_leaves
from peakscale.pipeline.methods.auto.basin_graph import find_basins, measure_links, tabulate
from peakscale.pipeline.methods.auto.coarsen import coarsen
from peakscale.pipeline.methods.auto.labels import Grown, describe, label_nodes, sample_positions
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.options import MAX_CLUSTERS
from peakscale.pipeline.stages.dataset import Clustering, Dataset
from peakscale.pipeline.stages.exchange import lookup


def fit(data: Dataset, options: AutoOptions) -> Clustering:
    """Grow the tree of clusters once, cut it where links and positions agree, and let the borders vote."""
    grown = tree_of(data, options.n_neighbors)
    wanted = options.n_clusters, options.min_cluster_size, MAX_CLUSTERS, options.level
    cut = choose_cut(grown.tree, grown.links, grown.positions, *wanted)
    graph = data.graph(max(grown.k, options.n_neighbors))
    labelled = label_nodes(data, graph, grown, cut, options.min_cluster_size)
    return describe(data, graph, grown, cut, labelled)


def tree_of(data: Dataset, n_neighbors: int) -> Grown:
    return data.remember(f"auto-tree-{n_neighbors}", lambda: grow_tree(data, n_neighbors))


def grow_tree(data: Dataset, n_neighbors: int) -> Grown:
    """Rows follow their links uphill into basins, which merge across their shallowest boundaries.

    The workers merge until the client can hold what is left: the leaves of the tree.
    """
    n_nodes, links = data.points.n_nodes, measure_links(data, n_neighbors)
    basins = find_basins(data, links)
    leaves = coarsen(data.job, tabulate(data, basins), n_nodes, links.dimension)
    merges = merge_all(leaves.groups, leaves.boundaries, n_nodes, links.dimension)
    leaf_of_node = lookup(data.job, leaves.starts, leaves.of_basin, basins.of_node)
    positions = sample_positions(data, links, leaf_of_node)
    return Grown(
        tree=cluster_tree.grow_tree(leaves.groups, merges, positions),
        links=link_leaves(leaves.groups, leaves.boundaries),
        positions=positions,
        leaf_of_node=leaf_of_node,
        k=links.k,
        dimension=links.dimension,
        merged_depth=leaves.merged_depth,
        density=links.density,
        mass=links.mass,
        usual_weight=links.usual_weight,
        delta=basins.delta,
        uphill=basins.climbed.uphill,
    )
