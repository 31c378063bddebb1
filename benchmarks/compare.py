"""The whole fit, and the graph alone, beside their peers: time, peak memory and quality, on equal cores.

    uv run --group peers python benchmarks/compare.py [CASE ...] [--tools TOOL ...] [--limit SECONDS]
    uv run --group peers python benchmarks/compare.py --families A B C --rows 100000 1000000

Each tool runs in a process of its own, warm, with its defaults and no count. A case is a file in DATA/real,
"text" for the sentence embeddings stacked, or [FAMILY:]ROWSxFEATURES for generated data. The tools knn_graph
and pynndescent build the graph of 15 neighbours, and are scored by recall; the others cluster.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from pathlib import Path

import numpy as np
from generate import FAMILIES, generate, parse_case
from knn import K, Truth

CASES = [
    *("fashion_mnist", "banking77", "1000000x128", "1000000x384"),
    *("geonames", "skin", "1000000x2", "10000000x2", "1000000x8"),
]
WIDTHS = {"curved": 128, "A": 768, "B": 384, "C": 32, "D": 512, "E": 1024}
TEXT_SETS = [
    "real/banking77",
    *(f"suite/text_{name}" for name in ("agnews", "googlenews", "stackoverflow", "tweet")),
]
GRAPH_TOOLS = ["knn_graph", "pynndescent"]
TOOLS = ["peakscale", "EVoC", "fast_hdbscan", "UMAP + HDBSCAN", *GRAPH_TOOLS]
SEED = 2027  # Not one that any default was tuned on.
WARM_UP_ROWS = 20_000
REPEAT_SECONDS = 10  # Quick fits are repeated for this long, at most five times, and the best counts.


def load(case: str, data: Path) -> tuple[np.ndarray, np.ndarray | None]:
    if shape := parse_case(case):
        return generate(**shape, seed=SEED)
    if case == "text":
        points, labels = zip(*(read(name, data) for name in TEXT_SETS), strict=True)
        stacked = np.vstack(points)
        # Equal rows would make recall a matter of ties.
        rows = np.sort(np.unique(stacked.view(f"V{stacked[0].nbytes}"), return_index=True)[1])
        return stacked[rows], np.hstack([part + 1000 * number for number, part in enumerate(labels)])[rows]
    return read(f"real/{case}", data)


def read(name: str, data: Path) -> tuple[np.ndarray, np.ndarray | None]:
    import pyarrow.parquet as pq

    table = pq.read_table(data / f"{name}.parquet")
    if name == "real/geonames":  # As unit vectors, which is what the haversine metric compares.
        latitude, longitude = (np.radians(table[name].to_numpy()) for name in ("latitude", "longitude"))
        ring = np.cos(latitude)
        return np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)]), None
    if "x" in table.column_names:
        points = table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    else:
        points = np.column_stack([table[name] for name in table.column_names if name.startswith("x")])
    return points.astype(np.float32), table["label"].to_numpy()


def run(tool: str, points: np.ndarray) -> np.ndarray:
    """Labels, or neighbour lists."""
    if tool == "knn_graph":
        from peakscale import knn_graph

        return knn_graph(points, K)[0]
    if tool == "pynndescent":
        from pynndescent import NNDescent

        return NNDescent(points, n_neighbors=K + 1).neighbor_graph[0]
    if tool == "peakscale":
        from peakscale import PeakClustering

        return PeakClustering().fit_predict(points)
    if tool == "EVoC":
        from evoc import EVoC

        return EVoC().fit_predict(points)
    from fast_hdbscan import HDBSCAN

    if tool == "UMAP + HDBSCAN":
        from umap import UMAP

        points = UMAP(n_components=5, min_dist=0).fit_transform(points)
    return HDBSCAN(min_cluster_size=15).fit_predict(points)


def filled_ari(points: np.ndarray, found: np.ndarray, truth: np.ndarray) -> float:
    """On up to 70,000 rows. A noise row takes its nearest labelled row's cluster, which helps the peers."""
    from sklearn.metrics import adjusted_rand_score
    from sklearn.neighbors import NearestNeighbors

    rows = np.random.default_rng(0).permutation(len(points))[:70_000]
    points, found, truth = points[rows], found[rows], truth[rows]
    noise = found < 0
    if noise.any() and not noise.all():
        nearest = NearestNeighbors(n_neighbors=1).fit(points[~noise]).kneighbors(points[noise])[1]
        found[noise] = found[~noise][nearest[:, 0]]
    return adjusted_rand_score(truth, found)


def measure(tool: str, case: str, data: Path, channel) -> None:
    warnings.simplefilter("ignore")
    points, truth = load(case, data)
    run(tool, points[: WARM_UP_ROWS if points.shape[1] <= 16 or tool != "fast_hdbscan" else 500].copy())
    channel.send("warm")
    times = []
    while len(times) < 5 and sum(times) < REPEAT_SECONDS:
        started = time.perf_counter()
        found = run(tool, points)
        times.append(time.perf_counter() - started)
        if len(times) == 1:
            channel.send("fitted")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if tool in GRAPH_TOOLS:
        true = Truth(points, 500)
        channel.send((min(times), peak, "", true.recalls(found[true.rows]).mean()))
        return
    ari = np.nan if truth is None else filled_ari(points, found, truth)
    channel.send((min(times), peak, f"{found.max() + 1:,}", ari))


def in_own_process(tool: str, case: str, data: Path, limit: float) -> tuple | None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=measure, args=(tool, case, data, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        return (ours.recv(), ours.recv())[1] if ours.poll(limit) else None
    finally:
        process.kill()
        process.join()


def tools_for(case: str) -> list[str]:
    shape = parse_case(case)
    if case == "fashion_mnist":
        return TOOLS
    if case in ("banking77", "text") or (shape and shape["n_features"] > 16):
        return ["peakscale", "EVoC", "fast_hdbscan", *GRAPH_TOOLS]
    return ["peakscale", "fast_hdbscan"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=[], help="each at its usual width")
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000], help="for the families")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, help="by default, those that suit each case")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--limit", type=float, default=900, help="seconds before a fit is stopped")
    parser.add_argument("--enough", type=float, default=np.inf, help="stop a peer at this ratio to our time")
    arguments = parser.parse_args()
    print("| Data | Tool | Seconds | Ratio | Peak GB | Clusters | ARI or recall |\n" + "|---" * 7 + "|")
    drawn = [f"{family}:{rows}x{WIDTHS[family]}" for family in arguments.families for rows in arguments.rows]
    for case in arguments.cases + drawn or CASES:
        ours, limit = None, arguments.limit
        for tool in sorted(arguments.tools or tools_for(case), key=TOOLS.index):
            ours = None if tool == "knn_graph" else ours
            limit = limit if tool == "fast_hdbscan" else arguments.limit
            limit = min(limit, arguments.enough * (ours or np.inf))
            result = in_own_process(tool, case, arguments.data, limit)
            if result is None:
                print(
                    f"| {case} | {tool} | over {limit:.3g} | over {limit / (ours or np.nan):.1f} | | | |",
                    flush=True,
                )
            else:
                seconds, peak, count, ari = result
                ours = ours or seconds
                row = f"{seconds:.3g} | {seconds / ours:.1f} | {peak:.1f} | {count} | {ari:.3f}"
                print(f"| {case} | {tool} | {row.replace('nan', '')} |", flush=True)
            # Once it is slower than EVoC, fast_hdbscan is not the peer to beat, and it could take hours.
            limit = result[0] + 1 if tool == "EVoC" and result else arguments.limit


if __name__ == "__main__":
    main()
