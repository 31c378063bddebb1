import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms import neighbors
from peakscale.algorithms.neighbors import blocks
from peakscale.algorithms.neighbors.effort import FOR_LABELS, FOR_RECALL
from peakscale.algorithms.neighbors.visits import drop_mirrored, keep_nearest, visit_one

SHAPES = [("kdtree", 1), ("kdtree", 2), ("kdtree", 7), ("cells", 17), ("cells", 50), ("cells", 128)]


def draw(kind, n, width, rng):
    """Distinct points that are hard on rounding, ties or pruning."""
    points = rng.standard_normal((n, width))
    if kind == "lattice":
        points = rng.integers(0, 2 + 40 // width, (n, width)).astype(float)
    elif kind == "specks":
        points = 1e-4 * points + 30 * rng.standard_normal((5, width))[rng.integers(0, 5, n)]
    elif kind == "outliers":
        points[::50] *= 1e5
    elif kind == "one wide column":
        points[:, 1:] *= 1e-3
    points = np.unique(points.astype(np.float64 if width <= 16 else np.float32), axis=0)
    return rng.permutation(points)


def indexed(points, engine, rng):
    rows = rng.permutation(len(points)) * 2**33
    order, ordered, index = neighbors.build_index(points.copy(), engine, 0, rows, overwrite=True)
    assert np.array_equal(np.sort(order), np.arange(len(points)))
    assert np.array_equal(ordered, points[order])
    return index, ordered, rows[order]


def pairwise(queries, points):
    lengths = [np.linalg.norm(points.astype(float) - query, axis=1) for query in queries]
    return np.array(lengths, np.float32).reshape(len(queries), len(points))


def check(found, distances, table, rows, exact_bits):
    """Compare lists with a dense table, in which pairs that do not count are infinite."""
    k = found.shape[1]
    table = np.hstack([table, np.full((len(table), k), np.inf, np.float32)])
    ties = np.broadcast_to(np.append(rows, np.zeros(k, int)), table.shape)
    best = np.lexsort((ties, table))[:, :k]
    expected = np.take_along_axis(table, best, 1)
    np.testing.assert_allclose(distances, expected, rtol=2e-6)
    np.testing.assert_allclose(np.take_along_axis(table, found, 1), expected, rtol=2e-6)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)
    assert np.array_equal(found < 0, np.isinf(expected))
    if exact_bits:
        assert np.array_equal(found, np.where(np.isinf(expected), -1, best))


@pytest.mark.parametrize(("engine", "width"), SHAPES)
@given(
    kind=st.sampled_from(["normal", "lattice", "specks", "outliers", "one wide column"]),
    n=st.sampled_from([0, 1, 2, 16, 17, 100, 600]),
    k=st.sampled_from([1, 5, 15, 16, 40]),
    seed=st.integers(0, 99),
)
def test_small_shards_match_a_dense_table(engine, width, kind, n, k, seed):
    rng = np.random.default_rng(seed)
    index, points, rows = indexed(draw(kind, n, width, rng), engine, rng)
    exact_bits = engine == "kdtree" or kind == "lattice"

    table = pairwise(points, points)
    np.fill_diagonal(table, np.inf)
    check(*neighbors.self_neighbors(index, points, rows, k, None), table, rows, exact_bits)

    density = rng.integers(0, 9, len(points)).astype(float)
    denser = (density > density[:, None]) | ((density == density[:, None]) & (rows < rows[:, None]))
    anywhere = np.full(len(points), np.inf)
    found, distances = neighbors.nearest_denser(index, points, rows, density, points, rows, density, anywhere)
    check(found[:, None], distances[:, None], np.where(denser, table, np.inf), rows, exact_bits)

    queries = draw(kind, 40, width, rng)
    table = pairwise(queries, points)
    radii = np.full(len(queries), np.inf, np.float32)
    if len(points) > 3 and exact_bits:
        radii[::2] = np.sort(table)[::2, 3]
    table[table > radii[:, None]] = np.inf
    check(*neighbors.search(index, points, rows, queries, k, radii), table, rows, exact_bits)


def recall(found, points, sample, k):
    table = pairwise(points[sample], points)
    last = np.partition(table, k, axis=1)[:, k : k + 1]
    return (np.take_along_axis(table, found[sample, :k], 1) <= last).mean()


@pytest.mark.parametrize("kind", ["normal", "specks", "outliers", "one wide column"])
def test_large_shards_keep_their_recall_and_find_stored_points(kind):
    rng = np.random.default_rng(0)
    index, points, rows = indexed(draw(kind, 12_000, 24, rng), "cells", rng)
    assert not neighbors.is_exact("cells", len(points))
    found, _ = neighbors.self_neighbors(index, points, rows, 15, FOR_RECALL)
    assert recall(found, points, np.arange(0, len(points), 40), 15) > 0.96

    found, distances = neighbors.search(index, points, rows, points, 1, np.full(len(points), np.inf))
    assert np.array_equal(found[:, 0], np.arange(len(points)))
    assert not distances.any()


def spoiled(points, how):
    if how == "far rows":
        points[1:40:4] *= 1e6
    else:
        points[1, 3] = how
    return points


@pytest.mark.parametrize("how", [-9999, 1e12, "far rows"])
def test_wild_values_cost_the_other_rows_no_recall_and_no_work(how, monkeypatch):
    rng = np.random.default_rng(0)
    clean = draw("normal", 6000, 32, rng) + 4 * draw("normal", 10, 32, rng)[rng.integers(10, size=6000)]
    outcomes = []
    for points in (clean, spoiled(clean.copy(), how)):
        order, points, index = neighbors.build_index(points, "cells", 0, np.arange(len(points)))
        with counted_pairs(monkeypatch) as pairs:
            found, _ = neighbors.self_neighbors(index, points, order, 15, FOR_RECALL)
        outcomes.append((recall(found, points, np.flatnonzero(order >= 40)[::20], 15), sum(pairs)))
    assert outcomes[1][0] > 0.97
    assert outcomes[1][1] < 1.2 * outcomes[0][1]


@contextmanager
def counted_pairs(monkeypatch):
    pairs, scan = [], blocks.scan

    def counting(cells, targets, queries, visits, *rest, **named):
        pairs.append(as_table(visits, len(cells.origins)).sum(axis=0) @ np.diff(cells.starts))
        scan(cells, targets, queries, visits, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(blocks, "scan", counting)
        yield pairs


def test_cells_are_even_and_the_work_for_labels_is_bounded_in_noise(monkeypatch):
    rng = np.random.default_rng(0)
    index, points, rows = indexed(rng.standard_normal((10_000, 200), np.float32), "cells", rng)
    sizes = np.diff(index["starts"])
    assert sizes.max() < 4 * sizes.mean()
    with counted_pairs(monkeypatch) as pairs:
        found, _ = neighbors.self_neighbors(index, points, rows, 15, FOR_LABELS)
    assert (found >= 0).all()
    assert sum(pairs) < len(points) * (FOR_LABELS.cells + 3) * sizes.mean()


def as_table(visits, n_cells):
    cells = np.arange(n_cells)
    return (visits[cells // 32].T >> cells % 32 & 1).astype(bool)


def test_a_query_keeps_its_nearest_cells_until_they_fill_the_budget():
    rng = np.random.default_rng(0)
    points, centers = rng.standard_normal((2, 64, 20), np.float32)
    sizes, visits = rng.integers(0, 9, 64), rng.integers(-(2**31), 2**31, (2, 64), np.int32)
    wanted = as_table(visits, 64)
    for row, distances in zip(wanted, pairwise(points, centers), strict=True):
        cells = np.flatnonzero(row)[np.argsort(distances[row])]
        row[cells[np.cumsum(sizes[cells]) - sizes[cells] >= 30]] = False
    keep_nearest(visits, points, centers, sizes, 30.0)
    np.testing.assert_array_equal(as_table(visits, 64), wanted)


def test_dropping_mirrored_visits_saves_work_and_loses_no_pair():
    rng = np.random.default_rng(0)
    homes = np.sort(rng.integers(0, 64, 400, np.int32))
    sizes = np.bincount(homes, minlength=64)
    visits = rng.integers(-(2**31), 2**31, (2, 400), np.int32) & ~visit_one(64, homes)
    before = as_table(visits, 64)[:, homes]
    drop_mirrored(visits, homes, sizes)
    after = as_table(visits, 64)[:, homes]
    assert after.sum() < before.sum()
    assert (after | after.T)[before].all()


def test_the_nearest_denser_point_is_exact_in_a_large_shard():
    rng = np.random.default_rng(0)
    index, points, rows = indexed(draw("normal", 12_000, 24, rng), "cells", rng)
    density = rng.random(len(points))
    peaks = np.argsort(-density)[:2000:10]
    found, distances = neighbors.nearest_denser(
        index, points, rows, density, points[peaks], rows[peaks], density[peaks], np.full(len(peaks), np.inf)
    )
    table = np.where(density > density[peaks, None], pairwise(points[peaks], points), np.inf)
    check(found[:, None], distances[:, None], table, rows, exact_bits=False)


@pytest.mark.parametrize(("engine", "width"), [("kdtree", 3), ("cells", 40)])
@pytest.mark.parametrize("far", [1e6, 1e30])
def test_a_query_far_outside_finds_a_point(engine, width, far):
    rng = np.random.default_rng(0)
    index, points, rows = indexed(draw("normal", 9000, width, rng), engine, rng)
    found, distances = neighbors.search(index, points, rows, points[:5] * far, 1, np.full(5, np.inf))
    assert (found >= 0).all()
    assert (distances > min(far, neighbors.FARTHEST) / 100).all()


@pytest.mark.parametrize(("engine", "width"), [("kdtree", 3), ("cells", 40)])
def test_a_pair_has_one_distance_in_every_shard(engine, width):
    rng = np.random.default_rng(0)
    points = draw("normal", 600, width, rng)
    tables = []
    for stored, queries in ((points[:300], points[300:]), (points[300:], points[:300])):
        order, ordered, index = neighbors.build_index(stored, engine, 0, np.arange(300))
        found, distances = neighbors.search(index, ordered, order, queries, 300, np.full(300, np.inf))
        tables.append(np.take_along_axis(distances, np.argsort(order[found]), 1))
    assert np.array_equal(tables[0], tables[1].T)


def test_cells_take_double_precision_and_leave_the_points_alone():
    rng = np.random.default_rng(0)
    points = 1e6 + 1e-3 * rng.standard_normal((500, 12))
    before, rows = points.copy(), np.arange(500)
    order, ordered, index = neighbors.build_index(points, "cells", 0, rows)
    assert np.array_equal(points, before)
    table = pairwise(ordered, ordered)
    np.fill_diagonal(table, np.inf)
    check(*neighbors.self_neighbors(index, ordered, order, 15, None), table, order, exact_bits=False)


PRODUCT = """
import numba, numpy as np
from peakscale.algorithms.byte_product import STEP, estimate_strip

rng = np.random.default_rng(0)
codes = rng.choice(np.array([-127, -3, 0, 50, 127], np.int8), (1, 5, 32, 4))
tile = rng.choice(np.array([1, 64, 127], np.int8), (8, 20))
terms, factors, estimates = (np.zeros(shape, np.float32) for shape in ((1, 4, 32), (8, 4), (8, 32)))
terms[:, STEP] = factors[:, 0] = 1
numba.njit(lambda c, t, q, f, e: estimate_strip(c, t, 0, q, f, e, 0))(codes, terms, tile, factors, estimates)
assert np.array_equal(estimates, tile.astype(int) @ codes[0].transpose(0, 2, 1).reshape(20, 32))
"""


@pytest.mark.parametrize("wanted", [[], ["avx2"], ["avx2", "avxvnni"], ["avx512f", "avx512vnni"]])
def test_the_byte_product_is_the_same_on_every_instruction_set(wanted):
    from llvmlite.binding import get_host_cpu_features

    if not all(get_host_cpu_features().get(name) for name in wanted):
        pytest.skip(f"this CPU lacks {wanted}")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in wanted)}
    subprocess.run([sys.executable, "-c", PRODUCT], env=os.environ | target, check=True)
