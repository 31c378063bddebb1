"""Which cut is the answer, and which broader and finer ones are offered beside it. Labels are by patch."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.auto.cluster_tree import NEAR_MISS
from peakscale.algorithms.auto.patches import Patches, mend, nest
from peakscale.algorithms.auto.positions import FLAT, Clearance, Positions, Witnesses

MOST_CLUSTERS = 512  # With more, the sample says too little of each.
COUNT_RATIO = 1.12  # Between the counts that are tried, once that is more than one.
ROUND = 0.9  # Means speak for a cut only if this share of its rows are nearest to their own.
FAIRLY_ROUND, STRIKING = 0.8, 2  # That share will do for a cut that is so many times as clear.
CLEAR = 0.6  # Crowding under this is a dip beyond doubt.
LEAKY = 0.01  # Of all links. Fewer, across the boundaries that would go, show gaps that must stay.
CROWDING_FLOOR, CROWDING_POWER = 1.5, 0.7  # Ever emptier gaps count for ever less, beside the links.
MARGIN = 1.02  # In favour of the cut by lifetimes.
NEAR, FAR = 1.25, 3  # Levels are at least NEAR times apart; one lies within FAR of the answer on each side.
WORTHY = 0.8  # A finer level has at least this share of the answer's merit, unless its splits are deep.


class Verdict(NamedTuple):
    modularity: float
    leak: float  # The share of links that cross between clusters.
    clearance: Clearance

    @property
    def merit(self) -> float:
        """High if the links stay within the clusters, and the space between them is empty."""
        return self.modularity / (self.clearance.crowding + CROWDING_FLOOR) ** CROWDING_POWER

    @property
    def clarity(self) -> float:
        """Merit with more say for empty space: small clusters lose links however far apart they lie."""
        return self.merit / (self.clearance.crowding + CLEAR)


class Judge:
    """Hears both witnesses on the cuts of one tree. `depth` is that of the split that made each patch."""

    def __init__(self, patches: Patches, positions: Positions, depth: Floats) -> None:
        self.patches, self.depth = patches, depth
        self.n_sampled, self.dimension = len(positions.leaf), positions.dimension
        self.most = min(len(patches.parent), MOST_CLUSTERS)
        self._witnesses = Witnesses(positions, patches.of_leaf, 2 * self.most)
        self.of_cut = cache(lambda count: self.of_labels(patches.cut(count)))

    def of_labels(self, labels: Ints) -> Verdict:
        patches, count = self.patches, int(labels.max()) + 1
        shares = np.bincount(labels, patches.volume) / patches.volume.sum()
        leak = patches.leak(labels)
        clearance = self._witnesses.clearance(labels, *patches.means(labels, count))
        return Verdict(float(1 - leak - shares @ shares), leak, clearance)

    def counts(self, low: float, high: float) -> list[int]:
        """Those worth trying in this range."""
        ladder = {round(2 * COUNT_RATIO**step) for step in range(64)}
        return sorted(count for count in ladder if low <= count <= min(high, self.most))


def choose_count(judge: Judge, lasting: int) -> int:
    """The count by lifetimes, unless another cut is better and has clearer space between its clusters."""
    return _broader(judge, lasting) or _finer(judge, lasting) or lasting


def _broader(judge: Judge, lasting: int) -> int | None:
    """A broad topic is many clumps, with links between them and no dip."""
    own = judge.of_cut(lasting)
    if lasting == 1 or own.clearance.crowding <= 1 or judge.dimension <= FLAT:
        return None
    rivals = {
        count: judge.of_cut(count)
        for count in judge.counts(2, lasting - 1)
        if own.leak - judge.patches.leak(judge.patches.cut(count)) > LEAKY
    }
    merits = {
        n: rival.merit for n, rival in rivals.items() if rival.clearance.crowding < own.clearance.crowding
    }
    return _best(merits, MARGIN * own.merit)


def _finer(judge: Judge, lasting: int) -> int | None:
    """Among few rows the lists reach across a dip that the means still show."""
    own = judge.of_cut(lasting)
    is_blurred = lasting > 1 and judge.dimension > FLAT  # Noise in many features hides gaps from the lists.
    least_round = FAIRLY_ROUND if is_blurred else ROUND
    if own.clearance.roundness <= least_round:
        return None
    crowding = own.clearance.crowding if lasting > 1 else CLEAR - 1.5 / math.sqrt(judge.n_sampled)

    def is_credible(count: int) -> bool:
        clearance, depth = judge.of_cut(count).clearance, judge.depth[lasting:count].min()
        if lasting == 1:
            is_backed = depth > -NEAR_MISS and clearance.tail_share < 0.5
        else:
            is_backed = depth > 0 or clearance.crowding < CLEAR
        is_striking = judge.of_cut(count).clarity > STRIKING * own.clarity
        is_round = min(clearance.roundness, own.clearance.roundness) > (least_round if is_striking else ROUND)
        return is_backed and is_round and clearance.crowding < crowding

    rivals = {n: judge.of_cut(n) for n in judge.counts(lasting + 1, FAR * (lasting + 4)) if is_credible(n)}
    # If a broader cut is better still, these splits only crumble its clusters further.
    broader = max((judge.of_cut(n).merit for n in judge.counts(2, lasting - 1) if rivals), default=0)
    bar = MARGIN**2 * own.clarity
    best = _best({n: rival.clarity for n, rival in rivals.items() if rival.merit > broader}, bar)
    if best is None:
        return None
    # The ladder of counts has gaps.
    near = range(
        max(math.ceil(best / COUNT_RATIO), lasting + 1), min(int(best * COUNT_RATIO), judge.most) + 1
    )
    return _best({n: judge.of_cut(n).clarity for n in near if is_credible(n)}, bar)


def _best(scores: dict[int, float], bar: float) -> int | None:
    return max((count for count in scores if scores[count] > bar), key=scores.__getitem__, default=None)


def join_to(judge: Judge, count: int, chosen: int) -> Ints:
    """For a count far below the answer, where the tree only joins what happens to touch."""
    patches = judge.patches
    labels = mend(patches, patches.cut(chosen))
    return mend(patches, _joinings(patches, labels, [count])[0][labels])


def levels_around(judge: Judge, labels: Ints, is_cut: bool) -> list[Ints]:
    """Nested labels, broadest first, with `labels` among them. `is_cut` says that those are a mended cut."""
    patches, count = judge.patches, int(labels.max()) + 1
    levels = [labels]
    if is_cut and (counts := judge.counts(count / FAR + 1e-9, count / NEAR)):
        levels.insert(0, patches.cut(max(counts, key=lambda count: judge.of_cut(count).clarity))[labels])
    broadest = int(levels[0].max()) + 1
    if counts := judge.counts(math.sqrt(count) / 2, min(math.sqrt(2 * count), count / FAR, broadest / NEAR)):
        joined = [joining[levels[0]] for joining in _joinings(patches, levels[0], counts)]
        levels.insert(0, max(joined, key=lambda labels: judge.of_labels(labels).clarity))

    least_merit, fine = WORTHY * judge.of_cut(count).merit, count
    while count > 1 and len(levels) < 5 and fine < FAR * count:
        counts = judge.counts(NEAR * fine, 2 * fine)
        worthy = [n for n in counts if judge.of_cut(n).merit > least_merit or judge.depth[count:n].min() > 0]
        if not worthy:
            break
        fine = max(worthy, key=lambda count: judge.of_cut(count).merit)
        levels.append(nest(patches, levels[-1], patches.cut(fine)))
    return levels


def _joinings(patches: Patches, labels: Ints, counts: list[int]) -> list[Ints]:
    """The clusters' new labels at each of these counts, as the nearest and best linked join, two by two."""
    n_clusters = int(labels.max()) + 1
    means, links = patches.means(labels, n_clusters)[0], patches.links(labels, n_clusters)
    volume, into, found = links.sum(axis=1), np.arange(n_clusters), {}

    def costs_of(one: int) -> Floats:
        # Ward's cost, over the root of the links per volume.
        size = volume[one] * volume / (volume[one] + volume)
        costs = size * ((means - means[one]) ** 2).sum(axis=1) / np.sqrt(links[one] / size + 1e-4)
        return np.where((into == np.arange(n_clusters)) & (into != one), costs, np.inf)

    costs = np.array([costs_of(one) for one in range(n_clusters)])
    for count in range(n_clusters - 1, min(counts) - 1, -1):
        kept, gone = sorted(divmod(int(costs.argmin()), n_clusters))
        means[kept] = np.average(means[[kept, gone]], axis=0, weights=volume[[kept, gone]])
        volume[kept] += volume[gone]
        links[kept] += links[gone]
        links[:, kept] += links[:, gone]
        into[into == gone] = kept
        costs[gone] = costs[:, gone] = np.inf
        costs[kept] = costs[:, kept] = costs_of(kept)
        if count in counts:
            found[count] = np.unique(into, return_inverse=True)[1]
    return [found[count] for count in counts]
