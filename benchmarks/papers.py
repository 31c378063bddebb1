"""Reruns the papers' experiments, with their metrics and baselines, and prints Markdown tables.

    python benchmarks/papers.py [--data FOLDER] [adpc] [dpc-fcm] [ammf-dsd] [battery] [suite]

"Paper" rows use the paper's own settings, and "default" rows ours. A method is told the count only where its
row says so. Rows whose reference label is -1 are not scored. A baseline with a random start is the mean of
ten starts. UCI tables are min-max scaled, Iris excepted; `battery` scales nothing, and `suite`
standardises its tables.
"""

import argparse
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.cluster import KMeans
from sklearn.preprocessing import minmax_scale, scale

from peakscale import ADPC, AMMFDSD, DPC, DPCFCM, FuzzyCMeans
from peakscale.algorithms.summaries.scores import agreement

STARTS = 10
METHODS = (DPC, ADPC, DPCFCM, FuzzyCMeans, AMMFDSD)
REAL_IN_SUITE = ("pendigits", "optdigits", "banking77", "fashion_mnist")
SHAPES = {
    "Aggregation": "battery/sipu_aggregation",
    "Flame": "battery/sipu_flame",
    "Spiral": "battery/sipu_spiral",
    "Pathbased": "battery/sipu_pathbased",
    "R15": "battery/sipu_r15",
    "D31": "battery/sipu_d31",
    "Three-circles": "papers/three_circles",
    "Line-blobs": "papers/line_blobs",
    "Square1": "papers/square1",
    "Iris": "battery/other_iris",
}
TABLES = {
    "Wine": "battery/uci_wine",
    "Glass": "battery/uci_glass",
    "Ionosphere": "battery/uci_ionosphere",
    "Seeds": "papers/seeds",
    "TAE": "papers/tae",
    "CMC": "papers/cmc",
    "Thyroid": "papers/thyroid",
}
PAPER_R = {"Three-circles": 3, "Spiral": 1, "Line-blobs": 3, "Square1": 1} | dict.fromkeys(
    ("Iris", "Wine", "TAE", "Seeds", "CMC", "Thyroid"), 2
)
HEADINGS = {"ari": "ARI", "ami": "AMI", "fmi": "FMI", "f_measure": "F-measure"}

Scores = dict[str, float]
Row = tuple[str, str, Scores]


@dataclass
class Labelled:
    points: np.ndarray
    labellings: list[np.ndarray]  # The publisher's first.

    @classmethod
    def read(cls, path: Path) -> "Labelled":
        table = pq.read_table(path)

        def columns(prefix: str) -> list[np.ndarray]:
            return [table[name].to_numpy() for name in table.column_names if name.startswith(prefix)]

        points = (
            np.stack(table["x"].to_numpy()) if "x" in table.column_names else np.column_stack(columns("x"))
        )
        return cls(points.astype(np.float64), columns("label"))

    @classmethod
    def named(cls, folder: Path, name: str) -> "Labelled":
        data = cls.read(folder / f"{(SHAPES | TABLES)[name]}.parquet")
        return cls(minmax_scale(data.points) if name in TABLES else data.points, data.labellings[:1])

    @property
    def count(self) -> int:
        return len(set(self.labellings[0].tolist()) - {-1})

    def score(self, model: Any) -> Scores:
        """Fit, and score against the labelling of the best ARI."""
        if hasattr(model, "scale"):
            model.set_params(scale="none")  # Each experiment does its own scaling.
        labels, scores = model.fit(self.points).labels_, []
        for truth in self.labellings:
            pairs, counts = np.unique(np.stack([truth, labels])[:, truth >= 0], axis=1, return_counts=True)
            scores.append(agreement(*pairs, counts))
        effort = {"clusters": len(np.unique(labels)), "iterations": getattr(model, "n_iter_", 0)}
        return max(scores, key=lambda found: found["ari"]) | effort

    def mean_score(self, models: Iterable[Any]) -> Scores:
        scores = [self.score(model) for model in models]
        return {name: float(np.mean([found[name] for found in scores])) for name in scores[0]}

    def plain_fcm(self) -> Scores:
        distinct = np.unique(self.points, axis=0)
        starts = (
            np.random.default_rng(seed).choice(distinct, self.count, replace=False) for seed in range(STARTS)
        )
        return self.mean_score(FuzzyCMeans(init=start, m=2) for start in starts)

    def k_means(self) -> Scores:
        return self.mean_score(KMeans(self.count, random_state=seed) for seed in range(STARTS))


def adpc(folder: Path) -> Iterator[Row]:
    for name in (
        "Aggregation",
        "Flame",
        "Spiral",
        "R15",
        "D31",
        "Pathbased",
        "Iris",
        "Seeds",
        "Glass",
        "Ionosphere",
    ):
        data = Labelled.named(folder, name)
        tuned = {k: data.score(ADPC(n_neighbors=k, separation=0.5)) for k in range(5, 21)}
        best = max(tuned, key=lambda k: tuned[k]["ari"])
        title = f"{name} ({data.count})"
        yield title, "k-means, told", data.k_means()
        yield title, "DPC, paper, told", data.score(DPC(density="gaussian", n_clusters=data.count))
        yield title, f"ADPC, paper, best k = {best}", tuned[best]
        yield title, "ADPC, default", data.score(ADPC())


def dpc_fcm(folder: Path) -> Iterator[Row]:
    for name in ("Iris", "Wine", "R15", "D31"):
        data = Labelled.named(folder, name)
        title = f"{name} ({data.count})"
        yield title, "FCM, random start, told", data.plain_fcm()
        yield title, "DPCFCM, paper, told", data.score(DPCFCM(n_clusters=data.count, density="gaussian", m=2))
        yield title, "DPCFCM, default, told", data.score(DPCFCM(n_clusters=data.count))
        yield title, "DPCFCM, default", data.score(DPCFCM())


def ammf_dsd(folder: Path) -> Iterator[Row]:
    for name, r in PAPER_R.items():
        data = Labelled.named(folder, name)
        title = f"{name} ({data.count})"
        yield title, "FCM, random start, told", data.plain_fcm()
        yield (
            title,
            f"AMMFDSD, paper, r = {r}",
            data.score(AMMFDSD(r=r, seeding="max-min", count_search="bounded")),
        )
        yield title, "AMMFDSD, default, told", data.score(AMMFDSD(n_clusters=data.count))
        yield title, "AMMFDSD, default", data.score(AMMFDSD())


def battery(folder: Path) -> Iterator[Row]:
    sets = [Labelled.read(path) for path in sorted((folder / "battery").glob("*.parquet"))]
    title = f"Mean of {len(sets)}"

    def means(scores: list[Scores]) -> Scores:
        right = [found["clusters"] == data.count for found, data in zip(scores, sets, strict=True)]
        return {name: np.mean([found[name] for found in scores]) for name in ("ari", "ami")} | {
            "right count": np.mean(right)
        }

    yield title, "k-means, told", means([data.score(KMeans(data.count, random_state=0)) for data in sets])
    for method in METHODS:
        yield (
            title,
            f"{method.__name__}, told",
            means([data.score(method(n_clusters=data.count)) for data in sets]),
        )
        yield title, method.__name__, means([data.score(method()) for data in sets])


def suite(folder: Path) -> Iterator[Row]:
    paths = sorted((folder / "suite").glob("*.parquet"))
    paths += [folder / "real" / f"{name}.parquet" for name in REAL_IN_SUITE]
    scores: dict[str, list[Scores]] = {method.__name__: [] for method in METHODS}
    for path in paths:
        data = Labelled.read(path)
        if path.stem.startswith("table_"):
            data.points = scale(data.points)
        for method in METHODS:
            scores[method.__name__].append(found := data.score(method()))
            yield f"{path.stem} ({data.count})", method.__name__, found
    for name, each in scores.items():
        yield f"Mean of {len(paths)}", name, {key: np.mean([found[key] for found in each]) for key in each[0]}


EXPERIMENTS = {
    "adpc": (adpc, ("clusters", "accuracy", "ami", "ari", "fmi")),
    "dpc-fcm": (dpc_fcm, ("clusters", "iterations", "accuracy", "f_measure", "rand", "jaccard")),
    "ammf-dsd": (ammf_dsd, ("clusters", "accuracy", "ari")),
    "battery": (battery, ("right count", "ari", "ami")),
    "suite": (suite, ("clusters", "ari", "ami")),
}


def main(data: Path, experiments: list[str]) -> None:
    for name in experiments:
        run, metrics = EXPERIMENTS[name]
        headings = [HEADINGS.get(metric, metric.capitalize()) for metric in metrics]
        print(f"## {name}\n\n| Data (classes) | Method | {' | '.join(headings)} |")
        print("|---" * (2 + len(metrics)) + "|")
        for title, method, scores in run(data):
            cells = [
                format(scores[metric], "g" if metric in ("clusters", "iterations") else ".3f")
                for metric in metrics
            ]
            print(f"| {title} | {method} | {' | '.join(cells)} |", flush=True)
        print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rerun the papers' experiments.")
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}; by default all")
    shared = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument(
        "--data", type=Path, default=shared, help="the folder that holds papers/ and battery/"
    )
    given = parser.parse_args()
    if unknown := [name for name in given.experiments if name not in EXPERIMENTS]:
        parser.error(f"there is no experiment {unknown[0]}")
    if not all((given.data / name).is_dir() for name in ("papers", "battery")):
        parser.error(f"{given.data} must hold papers/ and battery/: see docs/data.md")
    logging.getLogger("peakscale").setLevel(logging.ERROR)  # The baselines collapse and stall, as expected.
    main(given.data, given.experiments or list(EXPERIMENTS))
