"""The tree's top few thousand pieces, with what both witnesses say of each: its links and its place.

Cuts are judged and mended on these patches, so the work does not grow with the rows.
"""

from typing import NamedTuple

import numpy as np

from peakscale.algorithms import lanes
from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.auto import cluster_tree
from peakscale.algorithms.auto.cluster_tree import Splits, Tree
from peakscale.algorithms.auto.groups import Boundaries, Groups, contract
from peakscale.algorithms.auto.merging import RULE
from peakscale.algorithms.auto.positions import Positions
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import LANES
from peakscale.algorithms.neighbors.lists import shorten_paths

MOST_PATCHES = 2048
RIDGE = 0.3  # Of the mean variance, added in every direction.
TRUST = 8.0  # Positions may mix two clusters this many times as much as their links do.
STEPS = 8  # Of the walk. More reach no farther that matters,
ROUNDS = 4  # and later rounds move almost nothing.


class LeafLinks(NamedTuple):
    """A link counts as the root of its affinity, so that neither the strong nor the many decide alone."""

    ends: Ints
    strength: Floats
    volume: Floats  # Per leaf: of all its links, in either direction.


class Patches(NamedTuple):
    """Patch i + 1 is what the ith split cuts off."""

    of_leaf: Ints
    parent: Ints  # The patch that heads the piece that it was cut from.
    peak_rank: Ints
    ends: Ints
    strength: Floats
    volume: Floats
    mass: Floats  # Of its part of the sample.
    sums: Floats  # Of those rows' positions, by mass.
    squares: Floats  # The whole sample's, as a matrix.

    def cut(self, count: int) -> Ints:
        labels = np.append(np.arange(count), self.parent[count:])
        shorten_paths(labels, 0)
        return labels

    def means(self, labels: Ints, count: int) -> tuple[Floats, Floats]:
        """Each cluster's mean and mass."""
        masses = np.bincount(labels, self.mass, count)
        return sum_rows(labels, self.sums, count) / np.maximum(masses, 1e-300)[:, None], masses

    def links(self, labels: Ints, count: int) -> Floats:
        """Between each two clusters; a row sums to the cluster's volume."""
        one, other = labels[self.ends.T].astype(np.int64)
        links = (
            np.bincount(one * count + other, self.strength, count * count).reshape(count, count).astype(float)
        )
        links = links + links.T
        links[np.diag_indices(count)] += np.bincount(labels, self.volume, count) - links.sum(axis=1)
        return links

    def leak(self, labels: Ints) -> float:
        """The share of the links that cross between clusters."""
        return 2 * _crossing(self.ends, self.strength, labels.astype(np.int64)) / float(self.volume.sum())

    def peaks(self, labels: Ints) -> Ints:
        """Each cluster's densest patch."""
        order = np.lexsort((self.peak_rank, labels))
        return order[np.flatnonzero(np.diff(labels[order], prepend=-1))]


@kernel
def _crossing(ends: Ints, strength: Floats, labels: Ints) -> float:
    total = 0.0
    for edge in range(len(ends)):
        total += strength[edge] * (labels[ends[edge, 0]] != labels[ends[edge, 1]])
    return total


def link_leaves(leaves: Groups, boundaries: Boundaries) -> LeafLinks:
    affinity = boundaries.flux * np.exp(-RULE.flux_power * boundaries.flux_level / boundaries.flux)
    strength = np.sqrt(affinity * boundaries.links).astype(np.float32)
    return LeafLinks(boundaries.ends.astype(np.int32), strength, 2 * np.sqrt(leaves.volume * leaves.nodes))


def gather_patches(tree: Tree, splits: Splits, links: LeafLinks, positions: Positions) -> Patches:
    of_leaf = cluster_tree.cut(tree, splits.place[: MOST_PATCHES - 1])
    count, strength = int(of_leaf.max()) + 1, links.strength.astype(np.float64)
    between = contract(
        Boundaries(links.ends.astype(np.int64), strength, strength, strength), of_leaf.astype(np.int64), count
    )
    crossing = np.bincount(between.ends.ravel(), between.links.repeat(2), count)
    sampled, points = of_leaf[positions.leaf], positions.points.astype(np.float64)
    weighted = points * positions.weights[:, None]
    return Patches(
        of_leaf=of_leaf,
        parent=np.append(0, of_leaf[splits.top[: count - 1]]),
        peak_rank=cluster_tree.least_by(of_leaf, tree.peak_rank),
        ends=between.ends,
        strength=between.links,
        volume=np.maximum(np.bincount(of_leaf, links.volume), crossing),
        mass=np.bincount(sampled, positions.weights, count),
        sums=sum_rows(sampled, weighted, count),
        squares=weighted.T @ points,
    )


def sum_rows(labels: Ints, rows: Floats, count: int) -> Floats:
    sums = np.zeros((count, rows.shape[1]))
    _add_rows(labels.astype(np.int64), rows, sums)
    return sums


@kernel
def _add_rows(labels: Ints, rows: Floats, sums: Floats) -> None:
    for row in range(len(labels)):
        for column in range(rows.shape[1]):
            sums[labels[row], column] += rows[row, column]


def mend(patches: Patches, labels: Ints) -> Ints:
    """Undo early merges: each patch hears both witnesses, spreads what it heard, and chooses again.

    Each cluster keeps its densest patch, and so the count stays.
    """
    peaks = patches.peaks(labels)
    count, each = len(peaks), np.arange(len(labels))
    for _ in range(ROUNDS if 1 < count < len(labels) else 0):
        odds = _posterior(patches, labels, count)
        # Rings and spirals have no mean. So positions are believed about two clusters only as far as
        # links cross between them too.
        mixed = sum_rows(labels, odds * patches.volume[:, None], count)
        odds *= np.minimum(TRUST * patches.links(labels, count) / (mixed + mixed.T + 1e-300), 1)[labels]
        odds[each, labels] += 1 - odds.sum(axis=1)
        heard = _spread(patches, odds)
        chosen = np.argmax(heard - (patches.volume @ heard / patches.volume.sum()).astype(np.float32), axis=1)
        chosen[peaks] = np.arange(count)
        if np.array_equal(chosen, labels):
            break
        labels = chosen
    return labels


def nest(patches: Patches, labels: Ints, finer: Ints) -> Ints:
    """`finer`, with each cluster drawn back within that of `labels` which holds its densest patch."""
    peaks, owners = patches.peaks(finer), patches.peaks(labels)
    peaks = np.append(peaks, owners[~np.isin(labels[owners], labels[peaks])])
    finer = finer.copy()
    finer[peaks] = np.arange(len(peaks))
    strays = np.flatnonzero(labels[peaks][finer] != labels)
    means = patches.means(finer, len(peaks))[0]
    places = patches.sums[strays] / np.maximum(patches.mass[strays], 1e-300)[:, None]
    squares = np.einsum("ij,ij->i", means, means) - 2 * places @ means.T
    finer[strays] = np.argmin(np.where(labels[strays, None] == labels[peaks], squares, np.inf), axis=1)
    return finer


def _posterior(patches: Patches, labels: Ints, count: int) -> Floats:
    """Under Gaussians with the clusters' means and one shared scatter. An unsampled patch is silent."""
    means, masses = patches.means(labels, count)
    scatter = (patches.squares - (means.T * masses) @ means) / masses.sum()
    ridge = RIDGE * max(np.trace(scatter), 1e-14) / len(scatter)
    slopes = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), means.T)
    logs = patches.sums / np.maximum(patches.mass, 1e-300)[:, None] @ slopes
    logs -= np.where(masses > 0, np.einsum("ij,ji->i", means, slopes) / 2, np.inf)
    logs -= logs.max(axis=1, keepdims=True)
    odds = np.exp(np.maximum(logs, -30, dtype=np.float32))
    return odds * ((patches.mass > 0) / odds.sum(axis=1))[:, None]


def _spread(patches: Patches, odds: Floats) -> Floats:
    """The sum over a few steps of a random walk."""
    ends, volume = patches.ends, patches.volume
    stays = 1 - np.bincount(ends.ravel(), patches.strength.repeat(2), len(volume)) / volume
    moves = (patches.strength[:, None] / volume[ends]).astype(np.float32)
    count = odds.shape[1]
    odds = np.pad(odds.astype(np.float32), ((0, 0), (0, -count % LANES)))
    heard = np.zeros_like(odds)
    for _ in range(STEPS):
        before, odds = odds, odds * stays.astype(np.float32)[:, None]
        _walk(ends, moves, before, odds)
        heard += odds
    return heard[:, :count]


@kernel
def _walk(ends: Ints, moves: Floats, before: Floats, after: Floats) -> None:
    width = before.shape[1]
    for edge in range(len(ends)):
        for side in range(2):
            here, there, share = ends[edge, side] * width, ends[edge, 1 - side] * width, moves[edge, side]
            for at in range(0, width, LANES):
                lanes.store(
                    after, here + at, lanes.load(after, here + at) + lanes.load(before, there + at) * share
                )
