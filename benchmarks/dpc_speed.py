"""DPC beside pydpc: the time of a whole fit, and whether the labels agree.

    python benchmarks/dpc_speed.py

Both get the same dc and centres, and compute the Gaussian density over all pairs, delta, the labels and the
halo. pydpc is thus spared its search for dc, which sorts every pair. It runs on one core and holds all the
distances, 3.2 GB at 20,000 rows; pin this script to one core, or pass --cpu-time, to compare core for core.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from generate import generate
from pydpc import Cluster, core

from peakscale import DPC


def quickest(fit: Callable[[], Any], repeats: int, clock: Callable[[], float]) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = fit()
        seconds.append(clock() - start)
    return min(seconds), result


def compare(points: np.ndarray, clusters: int, repeats: int, clock: Callable[[], float]) -> str:
    chosen = DPC(density="gaussian", n_clusters=clusters).fit(points)  # This also compiles.
    dc, centers = chosen.details_["dc"], chosen.center_indices_

    def ours() -> tuple[np.ndarray, np.ndarray]:
        model = DPC(dc=dc, center_rows=centers).fit(points)
        return model.center_indices_[model.labels_], model.density_

    def pydpc() -> tuple[np.ndarray, np.ndarray]:
        # Its `assign` takes only thresholds, so these are that method's steps with the centres given.
        peer = Cluster(points, kernel_size=dc, autoplot=False)
        labels = core.get_membership(centers.astype(np.intc), peer.order, peer.neighbour)
        border, members = core.get_border(dc, peer.distances, peer.density, labels, clusters)
        core.get_halo(peer.density, labels, border, members.astype(np.intc), border_only=False)
        return centers[labels], peer.density

    (seconds, (labels, density)), (peer_seconds, (peer_labels, peer_density)) = (
        quickest(fit, repeats, clock) for fit in (ours, pydpc)
    )
    error = np.max(np.abs(density - peer_density) / np.maximum(peer_density, 1e-200))
    return (
        f"| {len(points):,} x {points.shape[1]} | {peer_seconds:.2f} | {seconds:.3f} "
        f"| {peer_seconds / seconds:.1f}x | {np.sum(labels != peer_labels)} | {error:.0e} |"
    )


def main(rows: int, features: list[int], clusters: int, repeats: int, cpu_time: bool) -> None:
    print("| Data | pydpc, s | peakscale, s | Speed | Labels that differ | Largest error in density |")
    print("|---|---|---|---|---|---|")
    for width in features:
        points = generate(rows, width, clusters)[0].astype(np.float64)
        print(compare(points, clusters, repeats, time.process_time if cpu_time else time.perf_counter))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time DPC beside pydpc, and compare their labels.")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--features", type=int, nargs="+", default=[2, 16])
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="the quickest of these counts")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine: sum the threads' time")
    main(**vars(parser.parse_args()))
