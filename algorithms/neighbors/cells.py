"""Search in many dimensions: k-means cells, of which each query scans those likely to hold its neighbours.

A query first scans its home cell, whose centre is nearest, at a distance a. That bounds the distance r to
its last neighbour. It then scans each cell whose centre lies at a distance b with

    b^2 - a^2 <= reach * r * (r + the home cell's mean radius)

`reach` is measured when the index is built: the least that finds `RECALL` of a sample's true neighbours.
Among the stored points themselves, a pair needs to meet from one side only, since a scan improves the lists
of both. That takes a much shorter reach, and a third of the work.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Bools, Floats, Ints
from peakscale.algorithms.byte_product import STRIP
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import read_only
from peakscale.algorithms.neighbors import blocks, descent
from peakscale.algorithms.neighbors.block_kernels import CodedBlocks, Replies
from peakscale.algorithms.neighbors.effort import Effort
from peakscale.algorithms.neighbors.request import Queries, Targets, as_queries, as_targets, empty_lists
from peakscale.algorithms.neighbors.visits import drop_mirrored, keep_nearest, visit_all, visit_one, without

RECALL = 0.975
# Up to this many points, scanning every cell costs no more than choosing among them.
SCAN_ALL_POINTS = 1500
# Near duplicates need no reach. Where they are most of a shard, the other rows still do.
RECALL_AWAY, LEAST_REACH = 0.9, 0.02
ONE_WAY, MUTUAL, ABROAD = range(3)  # An index has a reach for each kind of search.
# Borders cut cells in two, and some pairs meet from one side only.
ABROAD_MARGIN = 1.1
CALIBRATION_QUERIES, CALIBRATION_NEIGHBORS = 256, 15
SAMPLE_PER_CELL, POINTS_PER_CENTER, LLOYD_STEPS = 24, 16, 3
CENTERS_PER_BLOCK = 32 * STRIP
# Queries go in batches: large ones share each cell while it is cached, small ones stay cached themselves.
BATCH_BYTES, CENTER_BATCH_BYTES = 16 << 20, 1 << 20


class Centers(NamedTuple):
    """The cells' centres, themselves coded in blocks."""

    coded: CodedBlocks
    targets: Targets

    def nearest(self, points: Floats) -> tuple[Ints, Floats]:
        homes, depths = empty_lists(len(points), 1)
        for part in _batches(points, CENTER_BATCH_BYTES):
            queries = as_queries(points[part])
            lists = blocks.start_lists(queries, 1)
            visits = visit_all(len(self.coded.origins), len(queries.points))
            blocks.scan(self.coded, self.targets, queries, visits, lists, 1, exact=False)
            homes[part], depths[part] = blocks.read_lists(lists, 1, self.targets)
        return homes[:, 0], depths[:, 0]

    def within(self, points: Floats, radii: Floats) -> Ints:
        visits = np.empty((len(self.coded.codes), len(points)), np.int32)
        for part in _batches(points, CENTER_BATCH_BYTES):
            visits[:, part] = blocks.within(self.coded, self.targets, as_queries(points[part], radii[part]))
        return visits


def build(points: Floats, seed: int) -> tuple[Ints, Floats, Arrays]:
    rng = np.random.default_rng(seed)
    centers = _code_centers(_kmeans(points, max(1, min(round(len(points) ** 0.5), len(points) // 128)), rng))
    homes, depths = centers.nearest(points)
    order = np.argsort(homes.astype(np.int64) << 32 | np.arange(len(points)))
    sizes = np.bincount(homes, minlength=len(centers.targets.points))
    ordered = points if points.flags.writeable else points.copy()
    _permute(ordered, order.copy(), np.empty_like(points[:1]))
    cells = blocks.encode(ordered, np.concatenate([[0], np.cumsum(sizes)]), centers.targets.points)
    index = cells._asdict() | {f"center_{name}": array for name, array in centers.coded._asdict().items()}
    index["depths"] = depths[order]
    index["mean_radii"] = _mean_radii(index["depths"], cells.starts)
    index["reach"] = _calibrate(index, ordered, rng) if len(points) > SCAN_ALL_POINTS else np.full(3, np.inf)
    return order, ordered, index


def _mean_radii(depths: Floats, starts: Ints) -> Floats:
    """Far rows are drawn in, or their whole cell would scan every other."""
    runs = np.split(depths.astype(np.float64), starts[1:-1])
    return np.array(
        [np.minimum(run, 4 * np.sort(run)[len(run) // 2]).mean() if len(run) else 0 for run in runs]
    )


def self_neighbors(
    index: Arrays, targets: Targets, queries: Queries, k: int, effort: Effort | None
) -> tuple[Ints, Floats]:
    cells, homes, reach = _stored_blocks(index), _stored_homes(index), index["reach"][MUTUAL]
    exact, n_cells = effort is None or reach == np.inf, len(cells.origins)
    lists, parts = blocks.start_lists(queries, k), _batches(queries.points, BATCH_BYTES, k)
    for part in parts:
        blocks.scan(
            cells, targets, queries.take(part), visit_one(n_cells, homes[part]), lists[part], k, exact
        )
    if effort and not exact:
        bounds = blocks.key_distances(lists[:, k - 1])
        spans = _spans(index, homes, index["depths"], bounds, effort.widening * reach)
        visits = without(_stored_centers(index).within(queries.points, spans), homes)
        _limit_visits(index, visits, queries.points, effort.cells, k)
        drop_mirrored(visits, homes, np.diff(cells.starts))
    else:
        visits = without(visit_all(n_cells, len(homes)), homes)
    for part in parts:
        replies = None if exact else Replies(lists, targets.ranks[part])
        own = np.ascontiguousarray(visits[:, part])
        blocks.scan(cells, targets, queries.take(part), own, lists[part], k, exact, replies=replies)
    found, distances = np.empty((len(lists), k), np.int32), np.empty((len(lists), k), np.float32)

    def read() -> tuple[Ints, Floats]:
        for part in parts:
            found[part], distances[part] = blocks.read_lists(lists[part], k, targets)
        return found, distances

    if effort and effort.descends and not exact:
        everyone = np.arange(len(lists))
        descent.follow(targets, read()[0], queries.points, lists, k, Replies(lists, targets.ranks), everyone)
    return read()


def _limit_visits(index: Arrays, visits: Ints, points: Floats, n_cells: float, k: int) -> None:
    sizes = np.diff(index["starts"])
    keep_nearest(visits, points, index["origins"], sizes, n_cells * max(sizes.mean(), 4.0 * k))


def spans_abroad(index: Arrays, radii: Floats, effort: Effort) -> Floats:
    """How near a centre of another shard must be for each point to scan its cell."""
    reach = effort.widening * index["reach"][ABROAD]
    if reach == np.inf:
        return np.full(len(radii), np.inf, np.float32)
    return _spans(index, _stored_homes(index), index["depths"], radii, reach).astype(np.float32)


class Meeting:
    """A shard's points meet those of other shards, and each side finds neighbours among the other.

    `graph` is the shard's own lists, in which a visitor may descend.
    """

    def __init__(
        self, index: Arrays, points: Floats, radii: Floats, k: int, effort: Effort, graph: Ints
    ) -> None:
        self._index, self._k, self._effort, self._graph, self._n_met = index, k, effort, graph, 0
        self._targets = as_targets(points, index["ranks"], index["by_rank"])
        self._lists = blocks.start_lists(as_queries(points, radii), k)

    def meet(self, points: Floats, radii: Floats, spans: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
        """The visitors' finds within their radii, in batches: the visitor, the point and the distance."""
        cells, centers = _stored_blocks(self._index), _stored_centers(self._index)
        if self._index["reach"][ABROAD] == np.inf:
            spans = np.full(len(spans), np.inf)
        for part in _batches(points, BATCH_BYTES, self._k):
            queries = as_queries(points[part], radii[part])
            lists, visits = blocks.start_lists(queries, self._k), centers.within(queries.points, spans[part])
            _limit_visits(self._index, visits, queries.points, self._effort.cells / 2, self._k)
            numbers = read_only(np.arange(self._n_met, self._n_met + len(lists)), np.int32)
            replies = Replies(self._lists, numbers)
            blocks.scan(cells, self._targets, queries, visits, lists, self._k, exact=False, replies=replies)
            if self._effort.descends:
                descent.follow(self._targets, self._graph, queries.points, lists, self._k, replies)
            self._n_met += len(lists)
            visitors, ranks, distances = blocks.entries(lists, self._k)
            yield visitors + part.start, self._targets.by_rank[ranks], distances

    def own_finds(self) -> tuple[Ints, Ints, Floats]:
        """The point, the visitor by its turn among all that came, and the distance."""
        return blocks.entries(self._lists, self._k)


def search(index: Arrays, targets: Targets, queries: Queries, k: int, exact: bool) -> tuple[Ints, Floats]:
    found, distances = empty_lists(len(queries.points), k)
    homes, depths = _stored_centers(index).nearest(queries.points)
    order = np.argsort(homes)
    for batch in _batches(queries.points, BATCH_BYTES, k):
        part = order[batch]
        lists = _probe(index, targets, queries.take(part), homes[part], depths[part], k, exact)
        found[part], distances[part] = blocks.read_lists(lists, k, targets)
    return found, distances


def _probe(
    index: Arrays, targets: Targets, queries: Queries, homes: Ints, depths: Floats, k: int, exact: bool
) -> Ints:
    cells, reach = _stored_blocks(index), index["reach"][ONE_WAY]
    exact = exact or reach == np.inf
    peaks = None
    if len(targets.density):
        peaks, filled = np.zeros(len(cells.origins)), np.diff(cells.starts) > 0
        peaks[filled] = np.maximum.reduceat(targets.density, cells.starts[:-1][filled])
    lists = blocks.start_lists(queries, k)
    at_home = visit_one(len(cells.origins), homes)
    blocks.scan(cells, targets, queries, at_home, lists, k, exact, peaks)
    visits = ~at_home
    if not exact:
        spans = _spans(index, homes, depths, blocks.key_distances(lists[:, k - 1]), reach)
        visits &= _stored_centers(index).within(queries.points, spans)
    blocks.scan(cells, targets, queries, visits, lists, k, exact, peaks)
    return lists


def _scale(index: Arrays, homes: Ints, bounds: Floats) -> Floats:
    return bounds * (bounds + index["mean_radii"][homes])


def _spans(index: Arrays, homes: Ints, depths: Floats, bounds: Floats, reach: float) -> Floats:
    return np.sqrt(depths.astype(np.float64) ** 2 + reach * _scale(index, homes, bounds))


def _calibrate(index: Arrays, points: Floats, rng: np.random.Generator) -> Floats:
    cells, targets, k = _stored_blocks(index), as_targets(points), CALIBRATION_NEIGHBORS
    homes = _stored_homes(index)

    def search_home(members: Ints) -> tuple[Queries, Ints, Floats]:
        queries = as_queries(points[members], rows=members)
        lists = blocks.start_lists(queries, k)
        blocks.scan(cells, targets, queries, visit_one(len(cells.origins), homes[members]), lists, k, False)
        return queries, lists, _scale(index, homes[members], blocks.read_lists(lists, k, targets)[1][:, -1])

    def needed(members: Ints, scales: Floats, others: Ints) -> Floats:
        gaps = cells.origins[homes[others]] - points[members]
        squares = np.square(gaps).sum(axis=1)  # Not einsum, whose order of sums depends on the CPU.
        return (squares - index["depths"][members] ** 2) / np.maximum(scales, 1e-30)

    sample = np.sort(rng.choice(len(points), CALIBRATION_QUERIES, replace=False))
    queries, lists, scales = search_home(sample)
    blocks.scan(cells, targets, queries, ~visit_one(len(cells.origins), homes[sample]), lists, k, False)
    found, distances = blocks.read_lists(lists, k, targets)
    found_scales = search_home(found.ravel())[2].reshape(found.shape)
    there = np.array([needed(sample, scales, found[:, column]) for column in range(k)])
    back = np.array([needed(found[:, column], found_scales[:, column], sample) for column in range(k)])
    away = (homes[found] != homes[sample, None]).T
    one_way, mutual = _enough(there, away), _enough(np.minimum(there, back), away)
    # Abroad, a point is bounded by its whole shard, and so more tightly than by its home cell.
    tighter = np.median(scales / np.maximum(_scale(index, homes[sample], distances[:, -1]), 1e-30))
    return np.array([one_way, mutual, ABROAD_MARGIN * mutual * np.clip(tighter, 1, 4)])


def _enough(needed: Floats, away: Bools) -> float:
    """The reach that finds enough of all links, and of those that leave their cell."""
    for_away = np.quantile(needed[away], RECALL_AWAY) if away.any() else 0
    return float(max(np.quantile(needed, RECALL), for_away, LEAST_REACH))


def _kmeans(points: Floats, n_cells: int, rng: np.random.Generator) -> Floats:
    """Centres of cells of about equal size. Each step has a fresh sample, or no point would ever move."""
    centers = _near_together(points[rng.choice(len(points), n_cells, replace=False)])
    for _ in range(LLOYD_STEPS):
        drawn = rng.choice(len(points), min(len(points), SAMPLE_PER_CELL * n_cells), replace=False)
        sample = read_only(points.take(drawn, axis=0))
        groups = _split_crowded(sample, _code_centers(centers).nearest(sample)[0])
        sums, sizes = np.zeros((groups.max() + 1, points.shape[1])), np.zeros(groups.max() + 1, np.int64)
        # In many dimensions, the mean of more points is nearer to every point, and would draw them all.
        _add_first_rows(sample, groups, POINTS_PER_CENTER, sums, sizes)
        # A cell too small to fill a list would send its rows to scan every other cell.
        keep = sizes >= min(3, sizes.max())
        centers = (sums[keep] / sizes[keep, None]).astype(points.dtype)
    return _near_together(centers)


def _split_crowded(sample: Floats, homes: Ints) -> Ints:
    """Groups: the cells, with each crowded one sliced along the line between two of its points."""
    sizes = np.bincount(homes)
    slices = np.maximum(np.rint(sizes / SAMPLE_PER_CELL).astype(np.int64), 1)
    groups = (np.cumsum(slices) - slices)[homes]
    for cell in np.flatnonzero(slices > 1):
        members = np.flatnonzero(homes == cell)
        heights = (sample[members] * (sample[members[0]] - sample[members[1]])).sum(axis=1)
        groups[members[np.argsort(heights, kind="stable")]] += (
            np.arange(sizes[cell]) * slices[cell] // sizes[cell]
        )
    return groups


def _near_together(points: Floats) -> Floats:
    """Reorder points, by halving them along their widest direction, so that runs of them are compact."""
    if len(points) <= 16:
        return points
    # BLAS rounds differently on each CPU, so it works with digits to spare, which are then dropped.
    offsets = (points - points.mean(axis=0)).astype(np.float64)
    heights = offsets @ offsets[0]
    for _ in range(3):
        heights = offsets @ (heights / (np.abs(heights).max() or 1) @ offsets)
    unit = CENTERS_PER_BLOCK if len(points) > CENTERS_PER_BLOCK else 1
    order = np.argsort(np.rint(heights / (np.abs(heights).max() or 1) * 2**24), kind="stable")
    halves = np.split(points[order], [-(-len(points) // unit) // 2 * unit])
    return np.concatenate([_near_together(half) for half in halves])


def _code_centers(centers: Floats) -> Centers:
    starts = np.append(np.arange(0, len(centers), CENTERS_PER_BLOCK), len(centers))
    # Medians of a few, so that a far centre costs the others no precision.
    origins = np.array(
        [np.median(run[:: 1 + len(run) // 16], axis=0) for run in np.split(centers, starts[1:-1])]
    )
    return Centers(blocks.encode(centers, starts, origins), as_targets(centers))


def _stored_blocks(index: Arrays, prefix: str = "") -> CodedBlocks:
    return CodedBlocks(*(read_only(index[prefix + name]) for name in CodedBlocks._fields))


def _stored_centers(index: Arrays) -> Centers:
    return Centers(_stored_blocks(index, "center_"), as_targets(index["origins"]))


def _stored_homes(index: Arrays) -> Ints:
    return np.repeat(np.arange(len(index["origins"]), dtype=np.int32), np.diff(index["starts"]))


def _batches(points: Floats, n_bytes: int, k: int = 1) -> list[slice]:
    size = max(64, n_bytes // (points.shape[1] * points.itemsize + 16 * k))
    return [slice(start, start + size) for start in range(0, len(points), size)]


@kernel
def _permute(points: Floats, order: Ints, spare: Floats) -> None:
    """Make row i the old row `order[i]`, a cycle at a time, without a second copy. `order` is used up."""
    for first in range(len(points)):
        place = first
        if order[first] != first:
            _copy_row(points, first, spare, 0)
            while order[place] != first:
                source, order[place] = order[place], place
                _copy_row(points, source, points, place)
                place = source
            _copy_row(spare, 0, points, place)
            order[place] = place


@inner_kernel
def _copy_row(source: Floats, i: int, target: Floats, j: int) -> None:
    for axis in range(source.shape[1]):
        target[j, axis] = source[i, axis]


@kernel
def _add_first_rows(points: Floats, groups: Ints, most: int, sums: Floats, sizes: Ints) -> None:
    for point in range(len(points)):
        if sizes[groups[point]] < most:
            sizes[groups[point]] += 1
            for axis in range(points.shape[1]):
                sums[groups[point], axis] += points[point, axis]
