"""The merges as a tree that spans the leaves, the groups that reached the client. Each cut adds a cluster."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.auto.groups import Groups
from peakscale.algorithms.auto.lifetimes import standing_splits
from peakscale.algorithms.auto.merging import Merges
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import shorten_paths
from peakscale.algorithms.records import first_rows

GAP_DEPTH = 20.0  # About the depth of a boundary that no list crosses.
CLEAR_DEPTH = 3.0  # Splits this deep are beyond doubt, and rank by size alone.
NEAR_MISS = 0.5  # When a count is given, a large split that fails by about this much outranks a tiny one.
SHOWN_SPLITS = 300
OTHER_COUNTS = 4
COUNT_STEP = 1.3  # Counts closer than this ratio tell the same story.
LEAST_MERIT = 0.8


class Tree(NamedTuple):
    # Per leaf:
    parent: Ints
    rows_below: Floats
    nodes: Floats
    node_level: Floats
    peak_rank: Ints  # Its place in `peak_nodes`.
    peak_nodes: RowIds  # Densest first.
    # Per split, best first:
    child: Ints  # The leaf that it cuts off.
    depth: Floats
    support: Floats
    supported: Bools


def grow_tree(leaves: Groups, merges: Merges) -> Tree:
    depth = merges.depth
    supported = standing_splits(merges, leaves.nodes)
    support = merges.size * np.logaddexp(0, 4 * (np.minimum(depth, CLEAR_DEPTH) + depth / 1000 + NEAR_MISS))
    ranking = np.lexsort((-support, ~supported))
    parent, children = np.arange(len(leaves.rows)), np.empty(len(depth), np.int64)
    degrees, edge_sums = np.zeros((2, len(parent)), np.int64)
    rows_below = leaves.rows.copy()
    _hang(merges.ends, degrees, edge_sums, parent, children, rows_below)
    by_density = np.lexsort((leaves.peak_row, -leaves.peak_density))
    return Tree(
        parent=parent,
        rows_below=rows_below,
        nodes=leaves.nodes,
        node_level=leaves.node_level,
        peak_rank=np.argsort(by_density),
        peak_nodes=leaves.peak_node[by_density],
        child=children[ranking],
        depth=depth[ranking],
        support=support[ranking],
        supported=supported[ranking],
    )


@kernel
def _hang(
    ends: Ints, degrees: Ints, edge_sums: Ints, parent: Ints, children: Ints, rows_below: Floats
) -> None:
    """Root the tree by picking off tips. A tip's one edge is the sum of the edges that it has left."""
    for edge in range(len(ends)):
        for side in range(2):
            degrees[ends[edge, side]] += 1
            edge_sums[ends[edge, side]] += edge
    for start in range(len(parent)):
        tip = start
        while degrees[tip] == 1:
            edge = edge_sums[tip]
            above = ends[edge, 0] + ends[edge, 1] - tip
            parent[tip], children[edge] = above, tip
            rows_below[above] += rows_below[tip]
            degrees[tip] = 0
            degrees[above] -= 1
            edge_sums[above] -= edge
            tip = above


class Splits(NamedTuple):
    """In the order in which a growing count takes them."""

    place: Ints  # In the tree's ranking.
    top: Ints  # The top leaf of the piece that is split.
    rows_kept: Ints
    rows_cut: Ints


def take_splits(tree: Tree, most: int, min_rows: int) -> Splits:
    """Up to `most` splits, best first, passing over any that would leave a piece under `min_rows`."""
    taken = Splits(*np.empty((4, min(most, len(tree.child))), np.int64))
    count = _take_splits(tree.child.copy(), tree.parent.copy(), tree.rows_below.copy(), min_rows, taken)
    return first_rows(taken, count)


@kernel
def _take_splits(children: Ints, parent: Ints, rows_below: Floats, min_rows: int, taken: Splits) -> int:
    count = 0
    for place in range(len(children)):
        child = children[place]
        rows = rows_below[child]
        if count == len(taken.place) or rows < min_rows:
            continue
        top = child
        while parent[top] != top:
            top = parent[top]
        if rows_below[top] - rows < min_rows:
            continue
        leaf = child
        while leaf != top:
            leaf = parent[leaf]
            rows_below[leaf] -= rows
        parent[child] = child
        taken.place[count], taken.top[count] = place, top
        taken.rows_kept[count], taken.rows_cut[count] = rows_below[top], rows
        count += 1
    return count


def standing_count(tree: Tree, splits: Splits) -> int:
    """How many clusters the splits that stand among these give."""
    return 1 + int(tree.supported[splits.place].sum())


class Clusters(NamedTuple):
    of_leaf: Ints
    peak_rank: Ints
    level: Floats  # The mean of its nodes' levels, or of all the nodes' if that is lower.
    distinctness: Floats


def cut(tree: Tree, places: Ints) -> Clusters:
    """Cluster i + 1 is what the ith of these splits cuts off."""
    children, count = tree.child[places], len(places) + 1
    tops, numbers = tree.parent.copy(), np.zeros(len(tree.parent), np.int64)
    tops[children], numbers[children] = children, np.arange(1, count)
    shorten_paths(tops, 0)
    labels = numbers[tops]
    peak_rank, depth = np.full(count, len(labels)), np.full(count, np.inf if len(places) else -np.inf)
    np.minimum.at(peak_rank, labels, tree.peak_rank)
    for side in (children, tree.parent[children]):
        np.minimum.at(depth, labels[side], tree.depth[places])
    level = np.bincount(labels, tree.node_level) / np.bincount(labels, tree.nodes)
    level = np.minimum(level, tree.node_level.sum() / tree.nodes.sum())
    return Clusters(labels, peak_rank, level, (1 + np.tanh(depth / 2)) / 2)


def other_counts(tree: Tree, splits: Splits, count: int, found: int) -> list[int]:
    """Counts, well apart, at which the last split taken is much deeper or larger than the next."""
    depth, support = tree.depth[splits.place], tree.support[splits.place]
    clarity = np.log(support + 1e-300) + np.log1p(np.clip(depth, 0, GAP_DEPTH))
    counts = np.arange(2, len(depth) + 1)
    falls = clarity[:-1] - clarity[1:]
    # Among many splits the falls are smaller, so a fine count needs less of one.
    merit = np.where(depth[:-1] > 0, falls * np.sqrt(counts), 0)
    listed = [count] if count == found else [count, found]
    for place in np.argsort(-merit, kind="stable")[: np.count_nonzero(merit > LEAST_MERIT)]:
        other = int(counts[place])
        if len(listed) <= OTHER_COUNTS and all(max(other / n, n / other) >= COUNT_STEP for n in listed):
            listed.append(other)
    return sorted(listed[1:])


def dendrogram(tree: Tree, splits: Splits, n_shown: int) -> Arrays:
    """Piece 0 is everything, and split i divides piece "tree_splits"[i] into pieces 2i + 1 and 2i + 2."""
    places = splits.place[:n_shown]
    clusters = cut(tree, places)
    piece_of, divided = [0], []
    for split, cluster in enumerate(clusters.of_leaf[splits.top[:n_shown]].tolist()):
        divided.append(piece_of[cluster])
        piece_of[cluster] = 2 * split + 1
        piece_of.append(2 * split + 2)
    peak_rank = np.empty(2 * len(places) + 1, np.int64)
    peak_rank[piece_of] = clusters.peak_rank
    for split in reversed(range(len(places))):
        peak_rank[divided[split]] = min(peak_rank[2 * split + 1], peak_rank[2 * split + 2])
    sizes = np.column_stack([splits.rows_kept, splits.rows_cut])[:n_shown].ravel()
    return {
        "tree_splits": np.array(divided, np.int64),
        "tree_sizes": np.append(int(tree.rows_below.max()), sizes),
        "tree_support": tree.support[places],
        "tree_nodes": tree.peak_nodes[peak_rank],
    }
