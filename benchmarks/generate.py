"""Seeded, labelled data of any size and dimension, made a chunk at a time.

    python benchmarks/generate.py OUT --rows 100_000_000 --features 8

The clusters are of unequal size and their tails overlap. Above 24 features the rows resemble embeddings:
the clusters lie in 24 latent dimensions, which a random network curves through all features, adding noise.
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHUNK_ROWS = 50_000
LATENT_DIMS = 24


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


def chunks(
    n_rows: int, n_features: int, n_clusters: int = 20, seed: int = 0, largest_share: float | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Float32 points and int32 labels, in shuffled order. `largest_share` of the rows go to cluster 0."""
    rng = np.random.default_rng(seed)
    n_dims = min(n_features, LATENT_DIMS)
    clusters = touching_clusters(n_dims, n_clusters, rng)
    encode = random_encoder(n_dims, n_features, rng) if n_features > n_dims else None
    shares = 1 / (np.arange(n_clusters) + 2.0)
    if largest_share is not None:
        shares[0] = shares[1:].sum() * largest_share / (1 - largest_share)
    for start in range(0, n_rows, CHUNK_ROWS):
        rng = np.random.default_rng([seed, 1, start])
        labels = rng.choice(n_clusters, min(CHUNK_ROWS, n_rows - start), p=shares / shares.sum())
        points = np.empty((len(labels), n_dims), np.float32)
        for label, cluster in enumerate(clusters):
            members = np.flatnonzero(labels == label)
            points[members] = cluster.draw(len(members), rng)
        yield encode(points, rng) if encode else points, labels.astype(np.int32)


def generate(
    n_rows: int, n_features: int, n_clusters: int = 20, seed: int = 0, largest_share: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `chunks`, in memory."""
    points, labels = np.empty((n_rows, n_features), np.float32), np.empty(n_rows, np.int32)
    for number, chunk in enumerate(chunks(n_rows, n_features, n_clusters, seed, largest_share)):
        part = slice(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS)
        points[part], labels[part] = chunk
    return points, labels


def write_parquet(
    folder: Path,
    n_rows: int,
    n_features: int,
    n_clusters: int = 20,
    seed: int = 0,
    largest_share: float | None = None,
    chunks_per_file: int = 40,
) -> None:
    """The rows of `chunks` as `label` and `x0`, `x1`, ... or, above 64 features, the list column `x`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def as_table(points: np.ndarray, labels: np.ndarray) -> pa.Table:
        if n_features > 64:
            return pa.table(
                {"x": pa.FixedSizeListArray.from_arrays(points.ravel(), n_features), "label": labels}
            )
        return pa.table({f"x{c}": column for c, column in enumerate(points.T)} | {"label": labels})

    Path(folder).mkdir(parents=True)
    tables = (as_table(*chunk) for chunk in chunks(n_rows, n_features, n_clusters, seed, largest_share))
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
    parser.add_argument("--clusters", dest="n_clusters", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest-share", type=float, help="the share of rows in cluster 0")
    write_parquet(**vars(parser.parse_args()))
