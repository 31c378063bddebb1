import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.geometry.partition import (
    build_partition,
    home_shards,
    likely_shards,
    shards_within,
)
from peakscale.algorithms.geometry.sectors import Directions


def blobs(n, width, rng, shares=(0.25, 0.25, 0.25, 0.25)):
    centers = np.random.default_rng(width).standard_normal((len(shares), width)) * 40 / width**0.5
    points = centers[rng.choice(len(shares), n, p=shares)] + rng.standard_normal((n, width))
    return points.astype(np.float64 if width <= 16 else np.float32)


def pairwise(a, b):
    a, b = a.astype(float), b.astype(float)
    return np.sqrt(np.maximum((a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T, 0))


@pytest.mark.parametrize("width", [1, 2, 40])
@pytest.mark.parametrize("n_shards", [1, 2, 7, 40])
def test_shards_are_balanced_when_one_cluster_holds_most_rows(width, n_shards):
    points = blobs(60_000, width, np.random.default_rng(0), (0.9, 0.05, 0.03, 0.02))
    points[::1000] *= 1e6
    partition = build_partition(points[: 400 * n_shards], n_shards, 0)
    sizes = np.bincount(home_shards(partition, points))
    assert len(sizes) == n_shards
    assert sizes.max() < 1.3 * sizes.mean()


def test_planes_pass_between_clusters_rather_than_across_their_length():
    rng = np.random.default_rng(0)
    points, sides = rng.standard_normal((4000, 3)) * [10, 2, 5], rng.integers(0, 2, 4000)
    points[:, 1] += 14 * sides
    homes = home_shards(build_partition(points, 2, 0), points)
    assert max((homes == sides).mean(), (homes != sides).mean()) > 0.98


@given(
    n_sample=st.sampled_from([0, 1, 2, 5, 300]),
    width=st.sampled_from([1, 3, 20, 33]),
    n_shards=st.integers(1, 12),
    seed=st.integers(0, 99),
)
def test_every_shard_with_a_point_in_reach_is_listed(n_sample, width, n_shards, seed):
    rng = np.random.default_rng(seed)
    points = blobs(300, width, rng)
    partition = build_partition(points[:n_sample], n_shards, seed)
    homes = home_shards(partition, points)
    assert np.array_equal(homes[5::7], home_shards(partition, points[5::7]))
    table = pairwise(points, points)
    radii = np.sort(table)[:, 6].astype(np.float32)
    radii[0] = np.inf
    for home in np.unique(homes):
        mine = np.flatnonzero(homes == home)
        pairs = list(zip(*shards_within(partition, home, points[mine], radii[mine]), strict=True))
        members, others = np.nonzero((table[mine] <= radii[mine, None]) & (homes != home))
        assert set(zip(members, homes[others], strict=True)) <= set(pairs)
        assert len(set(pairs)) == len(pairs)
        assert all(shard != home for _, shard in pairs)


def test_inexact_border_queries_are_fewer_and_miss_few_links():
    points = blobs(4000, 24, np.random.default_rng(0))
    partition = build_partition(points, 16, 0)
    homes = home_shards(partition, points)
    table = pairwise(points, points)
    np.fill_diagonal(table, np.inf)
    sent = {exact: np.eye(16, dtype=bool)[homes] for exact in (True, False)}
    for home in range(16):
        mine = np.flatnonzero(homes == home)
        local = np.sort(table[np.ix_(mine, mine)])[:, 14]
        for exact in sent:
            members, shards = (shards_within if exact else likely_shards)(
                partition, home, points[mine], local
            )
            sent[exact][mine[members], shards] = True
    wanted = homes[np.argpartition(table, 15)[:, :15]]
    assert np.take_along_axis(sent[True], wanted, 1).all()
    assert np.take_along_axis(sent[False], wanted, 1).mean() > 0.975
    assert sent[False].sum() < 0.8 * sent[True].sum()


def test_a_row_with_a_short_list_goes_everywhere():
    points = blobs(4000, 24, np.random.default_rng(0))
    partition = build_partition(points, 20, 0)
    members, _ = likely_shards(partition, 3, points, np.full(4000, np.inf), most=3)
    assert (np.bincount(members) == 19).all()


def test_a_capped_row_asks_its_likeliest_shards():
    points = np.random.default_rng(0).standard_normal((4000, 24), np.float32)
    partition = build_partition(points, 32, 0)
    homes, table = home_shards(partition, points), pairwise(points, points)
    mine = np.flatnonzero(homes == 0)
    wanted = homes[np.argsort(table[mine])[:, 1:16]]
    yields = []
    for most in (3, None):
        members, shards = likely_shards(partition, 0, points[mine], np.sort(table[mine])[:, 15], most)
        assert (np.bincount(members).max() == 3) == (most == 3)
        yields.append((wanted[members] == shards[:, None]).sum() / len(members))
    assert yields[0] > 1.5 * yields[1]


def test_heights_match_a_product_of_floats():
    rng = np.random.default_rng(0)
    points, vectors = rng.standard_normal((21, 37), np.float32), rng.standard_normal((45, 37))
    directions = Directions(vectors)
    np.testing.assert_allclose(
        directions.vectors, vectors / np.linalg.norm(vectors, axis=1)[:, None], atol=0.01
    )
    np.testing.assert_allclose(directions.heights(points), points @ directions.vectors.T, atol=0.06)
    np.testing.assert_array_equal(Directions(directions.vectors).vectors, directions.vectors)


@pytest.mark.parametrize("n_shards", [4, 24])
def test_sectors_keep_many_clusters_whole_and_list_every_shard_in_reach(n_shards):
    rng = np.random.default_rng(0)
    labels = rng.integers(150, size=20_000)
    points = (rng.standard_normal((150, 128))[labels] + rng.standard_normal((20_000, 128))).astype(np.float32)
    points[::2000] *= 1e9
    partition = build_partition(points[:6000], n_shards, 0)
    homes = home_shards(partition, points)
    assert partition.n_directions and partition.n_shards == n_shards
    assert np.array_equal(homes[5::7], home_shards(partition, points[5::7]))
    assert np.bincount(homes).max() < 1.35 * len(points) / n_shards
    assert sum(np.bincount(homes[labels == label]).max() for label in range(150)) > 0.9 * len(points)

    mine = np.flatnonzero(homes == 1)[:300]
    table = pairwise(points[mine], points)
    radii = np.sort(table)[:, 15]
    rows, others = np.nonzero(table <= radii[:, None])
    for ask, least in ((shards_within, 1), (likely_shards, 0.98)):
        asked = np.eye(n_shards, dtype=bool)[homes[mine]]
        asked[ask(partition, 1, points[mine], radii)] = True
        assert asked[rows, homes[others]].mean() >= least
    assert asked.sum() < 2.5 * len(mine)


SECTORS = """
import numpy as np
from peakscale.algorithms.geometry.partition import build_partition, home_shards, likely_shards

points = np.load("points.npy")
partition = build_partition(points, 6, 0)
assert partition.n_directions
asked = likely_shards(partition, 0, points, np.full(len(points), 14.0))
parts = *partition, home_shards(partition, points), *asked
np.save("found", np.concatenate([part.ravel() for part in parts]))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="imitates an older x86 CPU")
def test_sectors_are_the_same_on_an_older_cpu(tmp_path):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((80, 100))[rng.integers(80, size=3000)] + rng.standard_normal((3000, 100))
    np.save(tmp_path / "points", points.astype(np.float32))
    older = {
        "NUMBA_CPU_NAME": "x86-64-v2",
        "NUMBA_CPU_FEATURES": "",
        "OPENBLAS_CORETYPE": "Nehalem",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR",
    }
    found = []
    for settings in ({}, older):
        subprocess.run([sys.executable, "-c", SECTORS], cwd=tmp_path, env=os.environ | settings, check=True)
        found.append(np.load(tmp_path / "found.npy"))
    np.testing.assert_array_equal(*found)
