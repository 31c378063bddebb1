"""The kNN graph: its recall, its speed beside pynndescent and faiss, and its kernels beside BLAS.

    uv run --all-groups python benchmarks/knn.py recall fashion_mnist banking77 1000000x128
    uv run --all-groups python benchmarks/knn.py peers fashion_mnist 1000000x128
    uv run --all-groups python benchmarks/knn.py engines 200000x8 200000x12 200000x128
    uv run --all-groups python benchmarks/knn.py kernels fashion_mnist 200000x128

A set is the name of a file in DATA/real, or [FAMILY:]ROWSxFEATURES for generated rows. Every side is warm,
and uses the cores that this process was granted: `taskset` limits them.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from generate import generate, parse_case
from threadpoolctl import threadpool_limits

import peakscale
from peakscale.algorithms import neighbors
from peakscale.algorithms.neighbors import blocks
from peakscale.algorithms.neighbors.effort import FOR_RECALL
from peakscale.algorithms.neighbors.trial import choose_engine
from peakscale.pipeline.fit import load_points
from peakscale.pipeline.options import Settings
from peakscale.pipeline.runtime.executor import ThreadExecutor
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.memory import open_data
from peakscale.pipeline.stages.dataset import Dataset
from peakscale.pipeline.stages.graph import build_graph, measure_recall
from peakscale.pipeline.stages.neighbor_lists import lists_by_row

K = 15
TARGET_RECALL = 0.95
WARM_UP_ROWS = 13_000


def load(name: str, folder: Path) -> np.ndarray:
    if shape := parse_case(name):
        return generate(**shape)[0]
    table = pq.read_table(folder / "real" / f"{name}.parquet")
    if "x" in table.column_names:
        points = table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    else:
        points = np.column_stack([table[column] for column in table.column_names if column[0] == "x"])
    points = points.astype(np.float32)
    return points[np.sort(np.unique(points.view(f"V{points[0].nbytes}"), return_index=True)[1])]


class Truth:
    """A sample's true neighbours, by brute force in double precision."""

    def __init__(self, points: np.ndarray, size: int = 1000) -> None:
        self.rows = np.random.default_rng(1).choice(len(points), size, replace=False)
        queries, scores, found = points[self.rows].astype(float), [], []
        for start in range(0, len(points), 20_000):
            block = points[start : start + 20_000].astype(float)
            table = (block * block).sum(axis=1) - 2 * queries @ block.T
            best = np.argpartition(table, min(K, len(block) - 1), axis=1)[:, : K + 1]
            scores.append(np.take_along_axis(table, best, 1))
            found.append(best + start)
        order = np.argsort(np.hstack(scores), axis=1)[:, 1 : K + 1]
        self.neighbors = np.take_along_axis(np.hstack(found), order, 1)

    def recalls(self, lists: np.ndarray) -> np.ndarray:
        """Of each sampled row, given its list."""
        return (lists[:, :, None] == self.neighbors[:, None]).any(axis=1).mean(axis=1)


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float, float]:
    """The result, wall seconds and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work(*arguments, **options)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def recall(points: np.ndarray) -> None:
    truth = Truth(points, 2000)
    for label, shard_rows in (("default", None), ("one", len(points)), ("sixteen", -(-len(points) // 16))):
        job = Job(ThreadExecutor())
        sharded, _ = load_points(
            job, open_data(points), Settings(scale="none", shard_rows=shard_rows), index=True
        )
        data = Dataset(job, sharded, 0)
        graph = build_graph(job, sharded, K)
        reported = measure_recall(data.job, sharded, graph.distances)
        recalls = truth.recalls(lists_by_row(data, graph, K)["indices"].gather()[truth.rows])
        homes = np.empty(len(points), int)
        homes[sharded.rows.gather()] = np.repeat(np.arange(sharded.n_shards), sharded.rows.sizes())
        border = (homes[truth.neighbors] != homes[truth.rows, None]).any(axis=1)
        at_border = (
            f"{recalls[border].mean():.3f} on the {border.mean():.0%} at borders" if border.any() else ""
        )
        print(
            f"  {label:8}{sharded.n_shards:3} shards  reported {reported:.3f}"
            f"  measured {recalls.mean():.3f}  {at_border}"
        )


Trial = tuple[str, np.ndarray, float, float]  # The setting, its lists, wall seconds and CPU seconds.


def descent_trials(points: np.ndarray, truth: Truth) -> Iterator[Trial]:
    from pynndescent import NNDescent

    NNDescent(points[:WARM_UP_ROWS], n_neighbors=K + 1, n_jobs=CPU_COUNT)
    # From the least effort up.
    settings = [
        {"n_neighbors": 16, "n_trees": trees, "n_iters": steps} for steps in (1, 2, 3, 4) for trees in (3, 6)
    ]
    settings += [{"n_neighbors": width, "delta": 0.05} for width in (16, 20, 24, 32, 48)]
    for setting in settings:
        descent, *first = timed(NNDescent, points, n_jobs=CPU_COUNT, **setting)
        lists = descent.neighbor_graph[0][:, : K + 1]
        if truth.recalls(lists[truth.rows]).mean() >= TARGET_RECALL:
            # The quicker of two runs, as a new setting or size may compile more.
            _, *second = timed(NNDescent, points, n_jobs=CPU_COUNT, **setting)
            yield " ".join(f"{name}={value}" for name, value in setting.items()), lists, *min(first, second)
            return


def faiss_trials(points: np.ndarray, truth: Truth, kind: str) -> Iterator[Trial]:
    """Each index at the least effort that reaches the recall. Finding that effort is not timed."""
    import faiss

    faiss.omp_set_num_threads(CPU_COUNT)
    root = int(len(points) ** 0.5)
    recipes = {"IVF": [f"IVF{root},Flat", f"IVF{2 * root},Flat"], "HNSW": ["HNSW16"]}[kind]
    knob, efforts = ("nprobe", range(1, 400)) if kind == "IVF" else ("efSearch", range(16, 400, 4))

    def build(recipe: str) -> Any:
        index = faiss.index_factory(points.shape[1], recipe)
        if kind == "IVF":
            index.cp.niter, index.cp.max_points_per_centroid = 5, 40
        index.train(points)
        index.add(points)
        return index

    for recipe in recipes:
        index, build_wall, build_cpu = timed(build, recipe)
        for effort in efforts:
            faiss.ParameterSpace().set_index_parameter(index, knob, effort)
            if truth.recalls(index.search(points[truth.rows], K + 1)[1]).mean() >= TARGET_RECALL:
                (_, lists), wall, cpu = timed(index.search, points, K + 1)
                yield f"{recipe} {knob}={effort}", lists, build_wall + wall, build_cpu + cpu
                break


def peers(points: np.ndarray) -> None:
    truth = Truth(points)
    peakscale.knn_graph(points[:WARM_UP_ROWS], K)
    (lists, _), our_wall, our_cpu = timed(peakscale.knn_graph, points, K)
    sides = {
        "peakscale": iter([("defaults", lists, our_wall, our_cpu)]),
        "pynndescent": descent_trials(points, truth),
        "faiss IVF": faiss_trials(points, truth, "IVF"),
        "faiss HNSW": faiss_trials(points, truth, "HNSW"),
    }
    for name, trials in sides.items():
        reached = False
        for setting, lists, wall, cpu in trials:
            reached = True
            print(
                f"  {name:12}{setting:36} recall {truth.recalls(lists[truth.rows]).mean():.3f}"
                f"  {wall:7.2f} s ({wall / our_wall:.1f}x)  {cpu:7.2f} CPU s ({cpu / our_cpu:.1f}x)",
                flush=True,
            )
        if not reached:
            print(f"  {name:12}no setting reached {TARGET_RECALL}")


def one_shard(points: np.ndarray, engine: str) -> np.ndarray:
    points = points.astype(np.float64 if points.shape[1] <= 16 else np.float32, copy=False)
    order, ordered, index = neighbors.build_index(points, engine, 0, np.arange(len(points)))
    return order[neighbors.self_neighbors(index, ordered, order, K, FOR_RECALL)[0]][np.argsort(order)]


def engines(points: np.ndarray) -> None:
    truth, chosen = Truth(points), choose_engine(*points.shape, lambda count: points[:count])
    for engine in neighbors.ENGINES[points.shape[1] > 32 :]:
        one_shard(points[:WARM_UP_ROWS], engine)
        lists, _, cpu = timed(one_shard, points, engine)
        print(
            f"  {engine:10}{1e6 * cpu / len(points):7.1f} microseconds a row"
            f"  recall {truth.recalls(lists[truth.rows]).mean():.3f}{'  (chosen)' * (engine == chosen)}"
        )


def product_rate(dtype: type) -> float:
    """Billions of operations a second in a matrix product on one core."""
    matrix = np.ones((1500, 1500), dtype)
    return 2 * 1500**3 / min(timed(np.matmul, matrix, matrix)[2] for _ in range(3)) / 1e9


def kernels(points: np.ndarray) -> None:
    """Each kernel's rate counts two operations per feature per pair, and all of its time, lists included."""
    operations, seconds, run = [], [], blocks._run

    def counted(coded: Any, targets: Any, queries: Any, visits: np.ndarray, *rest: Any) -> None:
        numbers = np.arange(len(coded.origins))
        visitors = (visits[numbers // 32] >> (numbers % 32)[:, None].astype(np.int32) & 1).sum(axis=1)
        operations.append(2 * points.shape[1] * (visitors @ np.diff(coded.starts)))
        seconds.append(timed(run, coded, targets, queries, visits, *rest)[2])

    with threadpool_limits(1):
        one_shard(points[:WARM_UP_ROWS], "cells")
        with mock.patch.object(blocks, "_run", counted):
            one_shard(points, "cells")
        rate, limit = sum(operations) / sum(seconds) / 1e9, product_rate(np.float32)
        print(f"  cell scan  {rate:5.0f} G/s: {rate / limit:.0%} of the float32 product's {limit:.0f}")
        # The tree can prune nothing in noise of 32 dimensions, so there its work is known.
        noise = np.random.default_rng(0).standard_normal((8192, 32))
        order, noise, index = neighbors.build_index(noise, "kdtree", 0, np.arange(len(noise)))
        cpu = min(timed(neighbors.self_neighbors, index, noise, order, K, None)[2] for _ in range(2))
        rate, limit = 2 * noise.size * len(noise) / cpu / 1e9, product_rate(np.float64)
        print(f"  tree walk  {rate:5.0f} G/s: {rate / limit:.0%} of the float64 product's {limit:.0f}")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (recall, peers, engines, kernels)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared" / "data")
    arguments = parser.parse_args()
    for name in arguments.sets:
        print(name, flush=True)
        commands[arguments.command](load(name, arguments.data))
