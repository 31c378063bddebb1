"""Labels must not depend on the CPU. Each library here can be told to act as on an older one."""

import os
import platform
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="imitates an older x86 CPU")

NO_FMA = {"NUMBA_CPU_NAME": "x86-64-v2", "NUMBA_CPU_FEATURES": ""}
OLD_LIBRARIES = {
    "OPENBLAS_CORETYPE": "Nehalem",
    "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2 FMA3 AVX512F AVX512_SKX AVX512_ICL AVX512_SPR",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-FMA4,-AVX2",
}
PARTITIONS = """
import numpy as np
from peakscale.algorithms.geometry.partition import build_partition

found = [build_partition(sample, 4, seed=0) for sample in np.load("samples.npz").values()]
np.save("planes", np.concatenate([part.ravel() for partition in found for part in partition]))
"""
MULTIPLY_ADD = """
import numpy as np
from peakscale.algorithms.kernel import kernel
from peakscale.algorithms.lanes import LANES, load, multiply_add, store

@kernel
def in_place(a, b, c):
    for at in range(0, len(a), LANES):
        store(c, at, multiply_add(load(a, at), load(b, at), load(c, at)))

for name in ("float32", "float64"):
    a, b, c = np.load(f"{name}.npy")
    in_place(a, b, c)
    np.save(f"{name}-result.npy", c)
"""


def run(script, folder, settings):
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=os.environ | settings, check=True)


def hard_operands(dtype):
    """Sums that cancel, and sums that are a hair from a tie, where rounding twice goes wrong."""
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    a, b, c = (rng.standard_normal((3, 512)) * 2.0 ** rng.integers(-20, 20, (3, 512))).astype(dtype)
    steps, odd = np.arange(1, 513) % 16 * eps, 1 + np.arange(512) // 16 * eps
    groups = [(a, b, c), (a, b, -a * b), (1 + steps, (1 - steps) * eps / 2, odd)]
    groups.append((1 + steps, (steps - 1) * eps / 2, odd))
    return np.hstack(groups).astype(dtype)


def rounded_once(a, b, c):
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    near = type(a)(float(exact))
    candidates = [near, *np.nextafter(near, np.array([-np.inf, np.inf], type(a)))]
    return min(candidates, key=lambda value: abs(Fraction(float(value)) - exact))


@pytest.mark.parametrize("settings", [{}, NO_FMA])
def test_multiply_add_rounds_once_with_or_without_the_instruction(tmp_path, settings):
    operands = {name: hard_operands(name) for name in ("float32", "float64")}
    for name, values in operands.items():
        endless = np.tile(np.array([[np.inf, 2], [2, 2], [1, -np.inf]], name), 8)
        np.save(tmp_path / name, np.hstack([values, endless]))
    run(MULTIPLY_ADD, tmp_path, settings)
    for name, values in operands.items():
        found = np.load(tmp_path / f"{name}-result.npy")
        np.testing.assert_array_equal(found[:-16], list(map(rounded_once, *values)))
        assert found[-16:].tolist() == [np.inf, -np.inf] * 8


def test_the_planes_between_shards_are_the_same_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(3, 3), (3, 24), (12, 48), (64, 64)]
    samples = [rng.normal(size=(1500, rank)) @ rng.normal(size=(rank, width)) for rank, width in shapes]
    samples += [np.rint(sample) for sample in samples]  # Whole numbers bring ties.
    np.savez(tmp_path / "samples", *(sample.astype(np.float32) for sample in samples))
    found = []
    for settings in ({}, OLD_LIBRARIES):
        run(PARTITIONS, tmp_path, settings)
        found.append(np.load(tmp_path / "planes.npy"))
    np.testing.assert_array_equal(*found)
