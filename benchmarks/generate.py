"""Seeded, labelled data of any size and dimension, made a chunk at a time.

    python benchmarks/generate.py OUT --rows 100_000_000 --features 8

Above 16 features the rows resemble embeddings: clusters of unequal size that overlap, each bent over 20 to
40 directions of its own within a space whose variance decays as a power law, with a little noise in all.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHUNK_ROWS = 50_000


@dataclass(frozen=True)
class Cluster:
    center: np.ndarray
    axes: np.ndarray
    bends: np.ndarray
    noise: float

    def draw(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        latent = rng.standard_normal((n_rows, len(self.axes)), np.float32)
        points = latent @ self.axes + (np.abs(latent[:, : len(self.bends)]) - 0.8) @ self.bends + self.center
        if self.noise:
            points += (rng.random(points.shape, np.float32) - 0.5) * (self.noise * 12**0.5)
        return points


def flat_clusters(n_features: int, n_clusters: int, rng: np.random.Generator) -> list[Cluster]:
    """Stretched, bent Gaussians whose tails touch."""
    centers = [np.zeros(n_features)]
    while len(centers) < n_clusters:
        step = rng.standard_normal(n_features)
        center = centers[rng.integers(len(centers))] + step / np.linalg.norm(step) * rng.uniform(6, 9)
        if np.linalg.norm(np.array(centers) - center, axis=1).min() >= 6:
            centers.append(center)
    clusters = []
    for center in centers:
        rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
        axes = rotation * np.sort(rng.uniform(0.5, 1.3, n_features))[::-1, None]
        clusters.append(Cluster(*(a.astype(np.float32) for a in (center, axes, 0.5 * axes[-1:])), 0.0))
    return clusters


def embedding_clusters(n_features: int, n_clusters: int, rng: np.random.Generator) -> list[Cluster]:
    """Clusters of unit radius, about as far from each other's centre as two of their own rows lie apart."""
    rotation = np.linalg.qr(rng.standard_normal((n_features, n_features)))[0]
    spectrum = (np.arange(n_features) + 8.0) ** -0.6

    def directions(lengths: np.ndarray) -> np.ndarray:
        vectors = (rng.standard_normal((len(lengths), n_features)) * spectrum) @ rotation
        return (vectors * (lengths / np.linalg.norm(vectors, axis=1))[:, None]).astype(np.float32)

    topics = directions(np.full(max(1, n_clusters // 4), 0.55))
    clusters = []
    for _ in range(n_clusters):
        lengths = (np.arange(rng.integers(20, 41)) + 4.0) ** -0.5
        lengths *= rng.uniform(0.8, 1.1) / np.linalg.norm(lengths)
        center = topics[rng.integers(len(topics))] + directions(np.array([0.65]))[0]
        clusters.append(
            Cluster(center, directions(lengths), directions(lengths[:8] / 2), 0.2 / n_features**0.5)
        )
    return clusters


def chunks(
    n_rows: int, n_features: int, n_clusters: int = 20, seed: int = 0, largest_share: float | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Float32 points and int32 labels, in shuffled order. `largest_share` of the rows go to cluster 0."""
    rng = np.random.default_rng(seed)
    clusters = (flat_clusters if n_features <= 16 else embedding_clusters)(n_features, n_clusters, rng)
    shares = 1 / (np.arange(n_clusters) + 2.0)
    if largest_share is not None:
        shares[0] = shares[1:].sum() * largest_share / (1 - largest_share)
    for start in range(0, n_rows, CHUNK_ROWS):
        rng = np.random.default_rng([seed, 1, start])
        labels = rng.choice(n_clusters, min(CHUNK_ROWS, n_rows - start), p=shares / shares.sum())
        points = np.empty((len(labels), n_features), np.float32)
        for label, cluster in enumerate(clusters):
            members = np.flatnonzero(labels == label)
            points[members] = cluster.draw(len(members), rng)
        yield points, labels.astype(np.int32)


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
