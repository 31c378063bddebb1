"""The merges as a tree that spans the leaves, the groups that reached the client. Each cut adds a cluster."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Bools, Floats, Ints, RowIds
from peakscale.algorithms.auto.groups import Groups
from peakscale.algorithms.auto.lifetimes import standing_splits
from peakscale.algorithms.auto.merging import Merges, few_rows_penalty
from peakscale.algorithms.auto.positions import Positions
from peakscale.algorithms.auto.slices import with_dips, without_slices
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.neighbors.lists import shorten_paths
from peakscale.algorithms.records import first_rows

CLEAR_DEPTH = 3.0  # Splits this deep are beyond doubt, and rank by size alone.
NEAR_MISS = 0.5  # When a count is given, a large split that fails by about this much outranks a tiny one.
SHOWN_SPLITS = 300


class Tree(NamedTuple):
    # Per leaf:
    parent: Ints
    rows_below: Floats
    peak_rank: Ints  # Its place in `peak_nodes`.
    peak_nodes: RowIds  # Densest first.
    # Per split, best first:
    child: Ints  # The leaf that it cuts off.
    depth: Floats
    support: Floats
    supported: Bools


def grow_tree(leaves: Groups, merges: Merges, positions: Positions) -> Tree:
    depth = merges.depth
    supported = standing_splits(merges, leaves.nodes)
    # Size counts in the support anyway, so a split that fell gets back half its penalty for few rows.
    fairer = depth + ~supported * few_rows_penalty(merges.size, leaves.nodes.sum()) / 2
    support = merges.size * np.logaddexp(0, 4 * (np.minimum(fairer, CLEAR_DEPTH) + depth / 1000 + NEAR_MISS))
    parent, children = np.arange(len(leaves.rows)), np.empty(len(depth), np.int64)
    degrees, edge_sums = np.zeros((2, len(parent)), np.int64)
    rows_below = leaves.rows.copy()
    _hang(merges.ends, degrees, edge_sums, parent, children, rows_below)
    supported, is_arc = without_slices(parent, children, depth, supported, positions)
    supported = with_dips(parent, children, depth, supported, positions)
    # Or the space between a curve's turns would bring back the splits along it.
    depth = np.where(is_arc & ~supported, np.minimum(depth, -NEAR_MISS), depth)
    ranking = np.lexsort((-support, ~supported))
    by_density = np.lexsort((leaves.peak_row, -leaves.peak_density))
    return Tree(
        parent=parent,
        rows_below=rows_below,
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
    least = float(min_rows) if min_rows > 1 else -np.inf  # By default, a row of any weight will do.
    taken = Splits(*np.empty((4, min(most, len(tree.child))), np.int64))
    count = _take_splits(tree.child.copy(), tree.parent.copy(), tree.rows_below.copy(), least, taken)
    return first_rows(taken, count)


@kernel
def _take_splits(children: Ints, parent: Ints, rows_below: Floats, min_rows: float, taken: Splits) -> int:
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


def cut(tree: Tree, places: Ints) -> Ints:
    """Each leaf's cluster. Cluster i + 1 is what the ith of these splits cuts off."""
    children = tree.child[places]
    tops, numbers = tree.parent.copy(), np.zeros(len(tree.parent), np.int32)
    tops[children], numbers[children] = children, np.arange(1, len(places) + 1)
    shorten_paths(tops, 0)
    return numbers[tops]


def least_by(labels: Ints, values: Array) -> Array:
    """The least value under each label, every one of which is in use."""
    least = np.full(labels.max() + 1, values.max())
    np.minimum.at(least, labels, values)
    return least


def shallowest_splits(tree: Tree, places: Ints, of_leaf: Ints) -> Floats:
    """Per cluster, the least depth among these splits that part it from another."""
    sides = of_leaf[tree.child[places]], of_leaf[tree.parent[tree.child[places]]]
    parting, depth = sides[0] != sides[1], np.full(of_leaf.max() + 1, np.inf)
    for side in sides:
        np.minimum.at(depth, side[parting], tree.depth[places][parting])
    return np.where(depth < np.inf, depth, 0)


def dendrogram(tree: Tree, splits: Splits, n_shown: int) -> Arrays:
    """Piece 0 is everything, and split i divides piece "tree_splits"[i] into pieces 2i + 1 and 2i + 2."""
    places = splits.place[:n_shown]
    of_leaf = cut(tree, places)
    piece_of, divided = [0], []
    for split, cluster in enumerate(of_leaf[splits.top[:n_shown]].tolist()):
        divided.append(piece_of[cluster])
        piece_of[cluster] = 2 * split + 1
        piece_of.append(2 * split + 2)
    peak_rank = np.empty(2 * len(places) + 1, np.int64)
    peak_rank[piece_of] = least_by(of_leaf, tree.peak_rank)
    for split in reversed(range(len(places))):
        peak_rank[divided[split]] = min(peak_rank[2 * split + 1], peak_rank[2 * split + 2])
    sizes = np.column_stack([splits.rows_kept, splits.rows_cut])[:n_shown].ravel()
    return {
        "tree_splits": np.array(divided, np.int64),
        "tree_sizes": np.append(int(tree.rows_below.max()), sizes),
        "tree_support": tree.support[places],
        "tree_nodes": tree.peak_nodes[peak_rank],
    }
