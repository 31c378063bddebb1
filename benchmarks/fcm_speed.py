"""The time of one fuzzy c-means iteration, beside scikit-fuzzy's and a k-means iteration of scikit-learn.

    python benchmarks/fcm_speed.py

Every tool starts from the same centres and may use the same cores. An iteration's time is the difference
between a long fit and a short one, over the iterations between them, so that setting up does not count.
A k-means iteration does part of the same work, and so is the limit.
"""

import argparse
import logging
import time
from collections.abc import Callable

from generate import generate
from skfuzzy import cmeans, cmeans_predict
from sklearn.cluster import KMeans

from peakscale import FuzzyCMeans

Fit = Callable[[int], int]  # From the most iterations to those that were run.


def iteration_seconds(fit: Fit, iterations: int, repeats: int, clock: Callable[[], float]) -> float:
    def timed(most: int) -> tuple[float, int]:
        start = clock()
        done = fit(most)
        return clock() - start, done

    fit(1)  # Compiles.
    (short, few), (long, many) = (min(timed(most) for _ in range(repeats)) for most in (1, 1 + iterations))
    return (long - short) / (many - few)


def main(rows: int, features: int, clusters: int, repeats: int, cpu_time: bool) -> None:
    points = generate(rows, features, clusters)[0]
    start = points[:clusters]
    memberships = cmeans_predict(points.T, start, 2, error=0, maxiter=1, seed=0)[0]
    fitted_m = FuzzyCMeans(n_clusters=clusters).fit(points).m_

    def ours(m: float) -> Fit:
        return lambda most: FuzzyCMeans(init=start, m=m, max_iter=most, tol=0).fit(points).n_iter_

    def scikit_fuzzy(most: int) -> int:
        return cmeans(points.T, clusters, 2, error=0, maxiter=most, init=memberships)[5]

    def lloyd(most: int) -> int:
        return KMeans(clusters, init=start, max_iter=most, tol=0, algorithm="lloyd").fit(points).n_iter_

    fits = {
        "scikit-fuzzy, m = 2": (scikit_fuzzy, 3),
        "scikit-learn, Lloyd": (lloyd, 40),
        "peakscale, m = 2": (ours(2), 40),
        f"peakscale, fitted m = {fitted_m:.4g}": (ours(fitted_m), 40),
        "peakscale, m = 1.37 (no whole power)": (ours(1.37), 40),
    }
    clock = time.process_time if cpu_time else time.perf_counter
    seconds = {name: iteration_seconds(*fit, repeats, clock) for name, fit in fits.items()}
    peer, limit = seconds["scikit-fuzzy, m = 2"], seconds["scikit-learn, Lloyd"]
    print(f"{rows:,} x {features}, {clusters} clusters\n")
    print("| Iteration | Seconds | Speed over scikit-fuzzy | Time over Lloyd |\n|---|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.3f} | {peer / taken:.1f}x | {taken / limit:.2f}x |")


if __name__ == "__main__":
    logging.getLogger("peakscale").setLevel(logging.ERROR)  # m = 2 collapses here, which costs no time.
    parser = argparse.ArgumentParser(description="Time one fuzzy c-means iteration beside its peers.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--clusters", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="the quickest of these counts")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine: sum the threads' time")
    main(**vars(parser.parse_args()))
