"""How well two labellings agree, from the counts of their pairs of labels."""

import numpy as np
from scipy.sparse import coo_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import gammaln

from peakscale.algorithms.arrays import Floats, Ints


def agreement(classes: Ints, clusters: Ints, counts: Ints) -> dict[str, float]:
    """`counts[i]` rows have the true class `classes[i]` and are in `clusters[i]`. No pair repeats."""
    classes, clusters = (np.unique(labels, return_inverse=True)[1] for labels in (classes, clusters))
    cells = counts.astype(np.float64)
    class_sizes, cluster_sizes, n = np.bincount(classes, cells), np.bincount(clusters, cells), cells.sum()
    if len(cells) == len(class_sizes) == len(cluster_sizes):
        return dict.fromkeys(("ari", "ami", "accuracy", "fmi", "rand", "jaccard", "f_measure"), 1.0)
    both, same_class, same_cluster = (_pairs(sizes) for sizes in (cells, class_sizes, cluster_sizes))
    pairs = n * (n - 1) / 2
    by_chance = same_class * same_cluster / pairs
    information = np.sum(cells / n * np.log(n * cells / (class_sizes[classes] * cluster_sizes[clusters])))
    expected = _expected_information(class_sizes, cluster_sizes, n)
    best_f = np.zeros(len(class_sizes))
    np.maximum.at(best_f, classes, 2 * cells / (class_sizes[classes] + cluster_sizes[clusters]))
    scores = {
        "ari": (both - by_chance) / ((same_class + same_cluster) / 2 - by_chance),
        "ami": (information - expected) / ((_entropy(class_sizes) + _entropy(cluster_sizes)) / 2 - expected),
        "accuracy": _matched_rows(classes, clusters, cells) / n,
        "fmi": both and both / np.sqrt(same_class * same_cluster),
        "rand": (pairs + 2 * both - same_class - same_cluster) / pairs,
        "jaccard": both / (same_class + same_cluster - both),
        "f_measure": best_f @ class_sizes / n,
    }
    return {name: float(value) for name, value in scores.items()}


def _pairs(sizes: Floats) -> float:
    return float(np.sum(sizes * (sizes - 1) / 2))


def _entropy(sizes: Floats) -> float:
    shares = sizes / sizes.sum()
    return float(-shares @ np.log(shares))


def _matched_rows(classes: Ints, clusters: Ints, cells: Floats) -> float:
    """The most rows that a one-to-one match of classes to clusters gets right."""
    table = coo_array((cells + 1, (classes, clusters)))
    # A spare column per class lets it go unmatched; the added one keeps that edge from being a zero.
    padded = hstack([table, eye_array(table.shape[0])]).tocsr()
    return float(padded[min_weight_full_bipartite_matching(padded, maximize=True)].sum() - table.shape[0])


def _expected_information(class_sizes: Floats, cluster_sizes: Floats, n: float) -> float:
    """Under random labels each cell is hypergeometric. Only counts near its mean add anything."""
    total = 0.0
    for a, a_times in zip(*np.unique(class_sizes, return_counts=True), strict=True):
        for b, b_times in zip(*np.unique(cluster_sizes, return_counts=True), strict=True):
            mean = a * b / n
            margin = 10 * np.sqrt(mean) + 30
            cell = np.arange(int(max(1, a + b - n, mean - margin)), int(min(a, b, mean + margin)) + 1)
            log_chance = _log_choose(a, cell) + _log_choose(n - a, b - cell) - _log_choose(n, b)
            total += a_times * b_times * np.sum(cell / n * np.log(cell / mean) * np.exp(log_chance))
    return float(total)


def _log_choose(n: float, k: Floats | Ints | float) -> Floats:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
