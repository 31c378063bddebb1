"""The default method beside its peers, on the suite of 19 real labelled sets and on the battery.

    uv run --group peers python benchmarks/suite.py [--data DIR] [--seeds 5] [--peers NAME,... | --peers ""]

The score is the adjusted Rand index. The suite's tables are standardised for every tool. A peer runs once,
and its noise rows take the cluster of their nearest labelled row, which raises its score.
"""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
from quality import ari, battery_paths, features, head, load, row, suite_paths
from sklearn.neighbors import KNeighborsClassifier

from peakscale import PeakClustering


def is_text(path):
    return path.stem.startswith("text_") or path.stem == "banking77"


def counts_in(path):
    return [(truth, len(set(truth) - {-1})) for truth in load(path)[1]]


def best(path, labels):
    return max(ari(truth, labels) for truth in load(path)[1])


def ours(path, n_seeds):
    """Means over the seeds: finding the count, told it, at the best level, and between two seeds."""
    models = [PeakClustering(random_state=seed).fit(features(path)) for seed in range(n_seeds)]
    scores = [
        (
            best(path, model.labels_),
            max(ari(truth, model.recut(n_clusters=count).labels_) for truth, count in counts_in(path)),
            max(best(path, level) for level in model.levels_),
        )
        for model in models
    ]
    agreement = [ari(one.labels_, other.labels_) for one, other in combinations(models, 2)]
    return [*np.mean(scores, axis=0), np.mean(agreement or [1.0])]


def least_size(points):
    return 15 if len(points) > 1000 else 5


def evoc(points):
    from evoc import EVoC

    return EVoC(random_state=0).fit_predict(points.astype(np.float32))


def umap_hdbscan(points):
    from fast_hdbscan import HDBSCAN
    from umap import UMAP

    return HDBSCAN(min_cluster_size=least_size(points)).fit_predict(
        UMAP(15, 5, min_dist=0).fit_transform(points)
    )


def leiden(points):
    from igraph import Graph
    from umap.umap_ import fuzzy_simplicial_set

    links = fuzzy_simplicial_set(points.astype(np.float32), 15, np.random.RandomState(0), "euclidean")[
        0
    ].tocoo()
    upper = links.row < links.col
    graph = Graph(len(points), np.column_stack([links.row, links.col])[upper].tolist())
    return np.array(graph.community_leiden("modularity", links.data[upper].tolist()).membership)


def hdbscan(points):
    from fast_hdbscan import HDBSCAN

    return HDBSCAN(min_cluster_size=15).fit_predict(points)


def kmeans(points, count):
    from sklearn.cluster import KMeans

    return KMeans(count, n_init=3, random_state=0).fit_predict(points)


SUITE_PEERS = {"evoc": evoc, "umap-hdbscan": umap_hdbscan, "leiden": leiden, "kmeans-told": kmeans}
BATTERY_PEERS = {"hdbscan": hdbscan, "kmeans-told": kmeans}


def theirs(path, peer):
    points = features(path)
    if peer is kmeans:
        return max(ari(truth, kmeans(points, count)) for truth, count in counts_in(path))
    labels = peer(points)
    if 0 < (noise := labels < 0).sum() < len(labels):
        labels[noise] = KNeighborsClassifier(1).fit(points[~noise], labels[~noise]).predict(points[noise])
    return best(path, labels)


def table(paths, peers, parts, n_seeds, each):
    head("Data", "Finds the count", "Told", "Best level", "Two seeds agree", *peers)
    scores = []
    for path in paths:
        scores.append([*ours(path, n_seeds), *(theirs(path, peer) for peer in peers.values())])
        if each:
            row(path.stem, *scores[-1])
    for name, chosen in parts.items():
        row(f"**{name}**", *np.mean(np.array(scores)[chosen], axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peers", default=",".join(SUITE_PEERS | BATTERY_PEERS))
    args = parser.parse_args()
    if not battery_paths(args.data):
        parser.error(f"{args.data} holds no battery/*.parquet: see docs/data.md")
    warnings.simplefilter("ignore")

    def asked(peers):
        return {name: peer for name, peer in peers.items() if name in args.peers.split(",")}

    suite, battery = suite_paths(args.data), battery_paths(args.data)
    parts = {"five text sets": list(map(is_text, suite)), "all 19": slice(None)}
    table(suite, asked(SUITE_PEERS), parts, args.seeds, each=True)
    table(battery, asked(BATTERY_PEERS), {"battery": slice(None)}, args.seeds, each=False)


if __name__ == "__main__":
    main()
