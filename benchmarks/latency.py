"""How long small work takes, and the turns after a fit.

uv run --group peers python benchmarks/latency.py [start | after ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from generate import generate, write_parquet

import peakscale

SEED = 2027


def best_of(repeats: int, work: Callable[[], object]) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def shell(*words: object, **variables: str) -> Callable[[], object]:
    command = [sys.executable, *map(str, words)]
    return lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)


def show(work: str, seconds: float, note: str = "") -> None:
    print(f"| {work} | {seconds:.3g} s{note} |", flush=True)


def start(folder: Path) -> None:
    show("`import peakscale`", best_of(5, shell("-c", "import peakscale")))
    show("`peakscale --help`", best_of(5, shell("-m", "peakscale", "--help")))
    for width in (2, 128):
        write_parquet(folder / f"small{width}", 10_000, width, seed=SEED)
        fit = (
            "-m",
            "peakscale",
            "fit",
            folder / f"small{width}",
            "--features",
            "x*",
            "-o",
            folder / "run",
            "--overwrite",
        )
        command = shell(*fit, NUMBA_CACHE_DIR=str(folder / f"cache{width}"))
        show(f"`peakscale fit`, 10,000 x {width}, first run, compiling", best_of(1, command))
        show(f"`peakscale fit`, 10,000 x {width}", best_of(3, command))
        points = generate(1000, width, seed=SEED)[0]
        peakscale.PeakClustering().fit(points)
        show(
            f"A second estimator fit, 1,000 x {width}",
            best_of(5, lambda x=points: peakscale.PeakClustering().fit_predict(x)),
        )


def after(folder: Path) -> None:
    import hdbscan

    write_parquet(folder / "large", 1_000_000, 128, seed=SEED)
    fit = best_of(1, lambda: peakscale.fit(folder / "large", folder / "fit", features="x", progress=False))
    run = peakscale.open_run(folder / "fit")
    recut = best_of(1, lambda: run.recut(folder / "recut", n_clusters=7, progress=False))
    show("`recut` to another count, 1M x 128", recut, f", {recut / fit:.0%} of the fit")
    row = generate(1, 128, seed=SEED)[0]
    show("`predict`, one row, 1M x 128 open", best_of(20, lambda: run.predict(row)))
    for name in ("decision_graph", "tree", "map", "sizes"):
        show(
            f"`plot.{name}`, 1M x 128", best_of(1, lambda n=name: getattr(run.plot, n)().figure.canvas.draw())
        )
    for n_rows, width in ((100_000, 2), (20_000, 8), (5000, 128)):
        points = generate(2 * n_rows, width, seed=SEED)[0]
        old, new = points[:n_rows], points[n_rows:]
        ours = peakscale.PeakClustering().fit(old)
        theirs = hdbscan.HDBSCAN(min_cluster_size=15, prediction_data=True).fit(old)
        seconds = best_of(3, lambda m=ours, x=new: m.predict(x))
        ratio = best_of(1, lambda m=theirs, x=new: hdbscan.approximate_predict(m, x)) / seconds
        show(f"`predict`, {n_rows:,} x {width}", seconds, f", {ratio:.0f}x as fast as `approximate_predict`")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["start", "after"]:
            {"start": start, "after": after}[part](Path(scratch))
