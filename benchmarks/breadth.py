"""Seconds for every method through every interface, warm, with no count given.

uv run python benchmarks/breadth.py [[FAMILY:]ROWSxFEATURES ...] [METHOD ...]

Weighted is the NumPy fit with log-normal sample weights. Best is the highest ARI among the levels.
"""

import sys
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client
from generate import generate, parse_case, write_parquet
from latency import SEED, best_of, shell
from sklearn.metrics import adjusted_rand_score

import peakscale
from peakscale.pipeline.methods import METHODS

SHAPES = ["1000x2", "1000x128", "1000000x2", "1000000x128", "A:100000x768", "B:100000x384", "C:1000000x32"]


def time_method(name: str, points, truth, folder: Path, client: Client) -> list[str]:
    estimator = getattr(peakscale, METHODS[name].estimator)
    warm = points[:14_000]
    estimator().fit(warm)
    model = estimator()
    in_memory = best_of(1, lambda: model.fit(points))
    weights = np.random.default_rng(SEED).lognormal(size=len(points))
    weighted = best_of(1, lambda: estimator().fit(points, sample_weight=weights))
    fit = ("-m", "peakscale", "fit", folder / "input", "--features", "x*", "--method", name)
    cli = best_of(1, shell(*fit, "-o", folder / name))
    with client.as_current():
        estimator().fit(da.from_array(warm, (7000, -1)))
        lazy = da.from_array(points, (100_000, -1), name=False)
        on_dask = best_of(1, lambda: client.compute(estimator().fit_predict(lazy), sync=True))
    levels = getattr(model, "levels_", [model.labels_])
    best = max(adjusted_rand_score(truth, labels) for labels in levels)
    quality = [
        model.n_clusters_,
        f"{adjusted_rand_score(truth, model.labels_):.2f}",
        len(levels),
        f"{best:.2f}",
    ]
    return [f"{seconds:.3g}" for seconds in (in_memory, weighted, cli, on_dask)] + list(map(str, quality))


def main() -> None:
    shapes = [word for word in sys.argv[1:] if word not in METHODS] or SHAPES
    methods = [word for word in sys.argv[1:] if word in METHODS] or list(METHODS)
    print(
        "| Data | Method | NumPy | Weighted | CLI | Dask | Clusters | ARI | Levels | Best |\n"
        + "|---" * 10
        + "|"
    )
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(threads_per_worker=1, set_as_default=False, **loopback) as client:
        for shape in shapes:
            size = parse_case(shape)
            with tempfile.TemporaryDirectory() as scratch:
                write_parquet(Path(scratch) / "input", **size, seed=SEED)
                points, truth = generate(**size, seed=SEED)
                for name in methods:
                    cells = time_method(name, points, truth, Path(scratch), client)
                    print("|", " | ".join([shape, name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
