"""Seeded, labelled data of any size and dimension, made a chunk at a time.

    python benchmarks/generate.py OUT --rows 100_000_000 --features 8 [--family A]

Each family is a function below. The other benchmarks name a set as ROWSxFEATURES, or FAMILY:ROWSxFEATURES.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

CHUNK_ROWS = 50_000
LATENT_DIMS = 24

Draw = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # From each row's cluster to its point.
Family = tuple[np.ndarray, Draw]  # The clusters' relative sizes, and how to draw their rows.


@dataclass(frozen=True)
class Cluster:
    """A stretched Gaussian, bent along its shortest axis."""

    center: np.ndarray
    axes: np.ndarray

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        latent = rng.standard_normal((n_rows, len(self.axes)), np.float32)
        latent[:, -1] += 0.5 * np.abs(latent[:, 0]) - 0.4
        return latent @ self.axes.astype(np.float32) + self.center.astype(np.float32)


def touching_clusters(n_dims: int, n_clusters: int, rng: np.random.Generator) -> list[Cluster]:
    """Each cluster lies a few standard deviations from an earlier one, so that their tails overlap."""
    centers = [np.zeros(n_dims)]
    spacing = 6 if n_dims <= 16 else 5
    while len(centers) < n_clusters:
        step = rng.standard_normal(n_dims)
        center = centers[rng.integers(len(centers))] + step / np.linalg.norm(step) * (
            spacing + 2 * rng.random()
        )
        if np.linalg.norm(np.array(centers) - center, axis=1).min() >= spacing:
            centers.append(center)
    middle = np.mean(centers, axis=0)
    clusters = []
    for center in centers:
        rotation = np.linalg.qr(rng.standard_normal((n_dims, n_dims)))[0]
        lengths = np.geomspace(1.5, 0.5, n_dims) * rng.uniform(0.85, 1.15)
        clusters.append(Cluster(center - middle, rotation * lengths[:, None]))
    return clusters


def random_encoder(n_dims: int, n_features: int, rng: np.random.Generator) -> Callable[..., np.ndarray]:
    """A random network of one hidden layer, which curves the latent space through every feature."""
    width = 2 * n_features
    inner = (rng.standard_normal((n_dims, width)) / n_dims**0.5).astype(np.float32)
    bias = rng.standard_normal(width, np.float32)
    outer = (np.linalg.qr(rng.standard_normal((width, n_features)))[0]).astype(np.float32)

    def encode(latent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        hidden = latent @ inner + bias
        points = np.maximum(hidden, 0, out=hidden) @ outer
        points += (rng.random(points.shape, np.float32) - 0.5) * 0.3
        return points

    return encode


def by_cluster(labels: np.ndarray, width: int, draw: Callable[[int, int], np.ndarray]) -> np.ndarray:
    """`draw` is given a cluster and the number of its rows."""
    points = np.empty((len(labels), width), np.float32)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        points[members] = draw(label, len(members))
    return points


def curved(n_features: int, rng: np.random.Generator, n_clusters: int = 20) -> Family:
    """Unequal clusters whose tails overlap, in up to 24 dimensions that curve through all features."""
    n_dims = min(n_features, LATENT_DIMS)
    clusters = touching_clusters(n_dims, n_clusters, rng)
    encode = random_encoder(n_dims, n_features, rng) if n_features > n_dims else None

    def draw(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        points = by_cluster(labels, n_dims, lambda label, count: clusters[label].draw(count, rng))
        return encode(points, rng) if encode else points

    return 1 / (np.arange(n_clusters) + 2.0), draw


def subspaces(n_features: int, rng: np.random.Generator, n_clusters: int = 300) -> Family:
    """Clusters of log-normal sizes, each in 48 dimensions of its own, with noise in every feature."""
    centers = 0.5 * rng.standard_normal((n_clusters, n_features), np.float32)
    bases = rng.standard_normal((n_clusters, 48, n_features), np.float32) / np.float32(48**0.5)

    def draw(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def cluster(label: int, count: int) -> np.ndarray:
            noise = 0.15 * rng.standard_normal((count, n_features), np.float32)
            return centers[label] + rng.standard_normal((count, 48), np.float32) @ bases[label] + noise

        return by_cluster(labels, n_features, cluster)

    return rng.lognormal(size=n_clusters), draw


def round_gaussians(n_features: int, rng: np.random.Generator, n_clusters: int = 8) -> Family:
    """Equal clusters that fill every dimension, so that a row's neighbours are hardly nearer than others."""
    centers = 0.5 * rng.standard_normal((n_clusters, n_features), np.float32)
    return np.ones(n_clusters), _unit_gaussians(centers)


def gaussians_on_a_plane(n_features: int, rng: np.random.Generator, n_clusters: int = 25) -> Family:
    """Equal clusters of full rank, about 7 deviations apart on a grid in a random plane."""
    grid = np.column_stack(np.divmod(np.arange(n_clusters), int(np.ceil(n_clusters**0.5))))
    plane = np.linalg.qr(rng.standard_normal((n_features, 2)))[0].T
    centers = (7 * grid + rng.uniform(-0.3, 0.3, grid.shape)) @ plane
    return np.ones(n_clusters), _unit_gaussians(centers.astype(np.float32))


def topics(n_features: int, rng: np.random.Generator, n_clusters: int = 120) -> Family:
    """Unit vectors with a common offset: topics of Zipf sizes, in themes, with heavy tails."""
    decay = (np.arange(n_features, dtype=np.float32) + 4) ** -0.5
    themes = rng.standard_normal((1 + n_clusters // 10, n_features))
    centers = themes[rng.integers(len(themes), size=n_clusters)] + rng.standard_normal(
        (n_clusters, n_features)
    )
    centers = (0.6 * centers * decay + 0.05).astype(np.float32)
    axes = rng.standard_normal((n_clusters, 20, n_features), np.float32) * decay / np.float32(20**0.5)

    def draw(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def cluster(label: int, count: int) -> np.ndarray:
            noise = 0.5 * decay * rng.standard_normal((count, n_features), np.float32)
            return (
                centers[label] + 0.7 * rng.standard_t(5, (count, 20)).astype(np.float32) @ axes[label] + noise
            )

        points = by_cluster(labels, n_features, cluster)
        return points / np.linalg.norm(points, axis=1, keepdims=True)

    return 1 / (np.arange(n_clusters) + 3.0), draw


def activations(n_features: int, rng: np.random.Generator, n_clusters: int = 60) -> Family:
    """As a network's last layer: mostly zeros, with rows of unequal lengths that drift along a path."""
    centers = rng.standard_normal((n_clusters, n_features), np.float32) - 0.7
    paths = 0.4 * rng.standard_normal((n_clusters, 2, n_features), np.float32)
    styles = rng.standard_normal((32, n_features), np.float32) / np.float32(32**0.5)

    def draw(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        def cluster(label: int, count: int) -> np.ndarray:
            along = rng.uniform(-1, 1, (count, 1)).astype(np.float32)
            drift = np.hstack([along, along**2]) @ paths[label]
            noise = 0.4 * rng.standard_normal((count, n_features), np.float32)
            return (
                centers[label] + drift + 0.8 * rng.standard_normal((count, 32), np.float32) @ styles + noise
            )

        lengths = rng.lognormal(0, 0.2, (len(labels), 1)).astype(np.float32)
        return np.maximum(by_cluster(labels, n_features, cluster), 0) * lengths

    return rng.uniform(1, 10, n_clusters), draw


def _unit_gaussians(centers: np.ndarray) -> Draw:
    width = centers.shape[1]
    return lambda labels, rng: centers[labels] + rng.standard_normal((len(labels), width), np.float32)


FAMILIES = {
    "curved": curved,
    "A": subspaces,
    "B": round_gaussians,
    "C": gaussians_on_a_plane,
    "D": topics,
    "E": activations,
}


def parse_case(case: str) -> dict[str, Any] | None:
    """The arguments of `generate` that [FAMILY:]ROWSxFEATURES stands for. None for any other name."""
    if not (match := re.fullmatch(r"(?:(\w+):)?(\d+)x(\d+)", case)):
        return None
    return {"n_rows": int(match[2]), "n_features": int(match[3]), "family": match[1] or "curved"}


def chunks(
    n_rows: int,
    n_features: int,
    n_clusters: int | None = None,
    seed: int = 0,
    largest_share: float | None = None,
    family: str = "curved",
    first_row: int = 0,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Float32 points and int32 labels, in shuffled order. `largest_share` of the rows go to cluster 0."""
    count = {"n_clusters": n_clusters} if n_clusters else {}
    shares, draw = FAMILIES[family](n_features, np.random.default_rng(seed), **count)
    if largest_share is not None:
        shares[0] = shares[1:].sum() * largest_share / (1 - largest_share)
    for start in range(first_row, n_rows, CHUNK_ROWS):
        rng = np.random.default_rng([seed, 1, start])
        labels = rng.choice(len(shares), min(CHUNK_ROWS, n_rows - start), p=shares / shares.sum())
        yield draw(labels, rng), labels.astype(np.int32)


def generate(n_rows: int, n_features: int, *more: Any, **named: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `chunks`, in memory."""
    points, labels = np.empty((n_rows, n_features), np.float32), np.empty(n_rows, np.int32)
    for number, chunk in enumerate(chunks(n_rows, n_features, *more, **named)):
        part = slice(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS)
        points[part], labels[part] = chunk
    return points, labels


def as_table(points: np.ndarray, labels: np.ndarray) -> Any:
    """`label` and `x0`, `x1`, ... or, above 64 features, the list column `x`."""
    import pyarrow as pa

    if points.shape[1] > 64:
        return pa.table(
            {"x": pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1]), "label": labels}
        )
    return pa.table({f"x{c}": column for c, column in enumerate(points.T)} | {"label": labels})


def write_parquet(
    folder: Path,
    n_rows: int,
    n_features: int,
    *more: Any,
    chunks_per_file: int = 40,
    dtype: type = np.float32,
    **named: Any,
) -> None:
    """The rows of `chunks`, as tables."""
    import pyarrow.parquet as pq

    Path(folder).mkdir(parents=True)
    tables = (
        as_table(points.astype(dtype), labels)
        for points, labels in chunks(n_rows, n_features, *more, **named)
    )
    for number, first in enumerate(tables):
        path = Path(folder) / f"part-{number:05}.parquet"
        with pq.ParquetWriter(path, first.schema, use_dictionary=["label"]) as writer:
            writer.write_table(first)
            for _, table in zip(range(chunks_per_file - 1), tables, strict=False):
                writer.write_table(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write labelled clusters to a new folder of Parquet files.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", dest="n_rows", type=int, required=True)
    parser.add_argument("--features", dest="n_features", type=int, required=True)
    parser.add_argument("--clusters", dest="n_clusters", type=int)
    parser.add_argument("--family", choices=FAMILIES, default="curved")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest-share", type=float, help="the share of rows in cluster 0")
    write_parquet(**vars(parser.parse_args()))
