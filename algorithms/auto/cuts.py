"""From the tree to nested levels of clusters, one of which is the answer."""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.auto import cluster_tree, levels
from peakscale.algorithms.auto.cluster_tree import Splits, Tree
from peakscale.algorithms.auto.patches import MOST_PATCHES, LeafLinks, gather_patches, mend
from peakscale.algorithms.auto.positions import Positions
from peakscale.algorithms.errors import InputError


class Cut(NamedTuple):
    splits: Splits  # Those that it takes, and some more to show.
    n_clusters: int  # It may be more than the leaves.
    n_found: int  # The count that the data supports.
    levels: list[Ints]  # By leaf, broadest first.
    labels: Ints  # The level that is the answer.
    voters: Ints  # The level on whose borders the nodes vote.
    distinctness: Floats


def choose_cut(
    tree: Tree,
    links: LeafLinks,
    positions: Positions,
    n_clusters: int | None,
    min_size: int,
    most: int,
    level: int | None = None,
) -> Cut:
    """The count that the data supports, or `n_clusters`, or that `level`. None weighs under `min_size`."""
    needed = max(n_clusters or 0, min(int(tree.supported.sum()), most - 1))
    splits = cluster_tree.take_splits(tree, max(needed + cluster_tree.SHOWN_SPLITS, MOST_PATCHES), min_size)
    found = min(cluster_tree.standing_count(tree, splits), most)
    _refuse_size(min_size, n_clusters or found, len(splits.place) + 1, tree.rows_below.max())
    patches = gather_patches(tree, splits, links, positions)
    judge = levels.Judge(patches, positions, np.append(np.inf, tree.depth[splits.place]))
    if tree.supported.sum() < found <= judge.most:  # Or else `min_size` has left a stray group in a cluster.
        found = levels.choose_count(judge, found)
    count = n_clusters or found
    if count > judge.most:
        return _plain_cut(tree, splits, count, found, level)
    is_cut = found > judge.most or count * levels.FAR > found
    voters = mend(patches, patches.cut(count)) if is_cut else levels.join_to(judge, count, found)
    offered = levels.levels_around(judge, voters, is_cut)
    labels = voters if level is None else _level(offered, level)
    count, clearance = int(labels.max()) + 1, judge.of_labels(labels).clearance
    emptiness = (clearance.central + 1e-300) / (clearance.central + clearance.midway + 2e-300)
    *offered, labels, voters = (
        of_patch[patches.of_leaf].astype(np.int32) for of_patch in (*offered, labels, voters)
    )
    depth = _depth_score(tree, splits.place[: max(count, found) - 1], labels)
    return Cut(splits, count, found, offered, labels, voters, (depth + emptiness) / 2 * (count > 1))


def _level(offered: list[Ints], level: int) -> Ints:
    if level >= len(offered):
        raise InputError(
            f"level (--level) is {level}, but the finest level of this data is {len(offered) - 1}."
        )
    return offered[level]


def _plain_cut(tree: Tree, splits: Splits, count: int, found: int, level: int | None) -> Cut:
    """For more clusters than positions can speak for."""
    held = min(count, len(splits.place) + 1)
    counts = sorted({held} | {broad for power in (1 / 3, 2 / 3) if (broad := round(held**power)) > 1})
    offered = [cluster_tree.cut(tree, splits.place[: count - 1]) for count in counts]
    labels = offered[-1] if level is None else _level(offered, level)
    count = count if level is None else counts[level]
    distinctness = _depth_score(tree, splits.place[: held - 1], labels) * (held > 1)
    return Cut(
        splits,
        count,
        found,
        offered,
        labels,
        offered[-1],
        np.pad(distinctness, (0, count - len(distinctness))),
    )


def _depth_score(tree: Tree, places: Ints, labels: Ints) -> Floats:
    return (1 + np.tanh(cluster_tree.shallowest_splits(tree, places, labels) / 2)) / 2


def _refuse_size(min_size: int, count: int, most: int, n_rows: float) -> None:
    if min_size > max(n_rows * (1 + 1e-9), 1):
        raise InputError(f"min_cluster_size is {min_size:,}, but the input has only {n_rows:,.0f} rows.")
    if min_size > 1 and count > most:
        raise InputError(
            f"the data splits into at most {most:,} clusters of {min_size:,} rows or more, not {count:,}. "
            "Lower n_clusters (--clusters) or min_cluster_size (--min-cluster-size)."
        )
