"""The density-peak methods on a full distance matrix, written to be read beside the papers.

Rows are distinct, and ties go to the lower row.
"""

from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist


def pair_distances(points):
    return cdist(points, points)


def neighbor_lists(d, k):
    return np.argsort(d, axis=1, kind="stable")[:, 1 : k + 1]


def neighbor_distances(d, k):
    return np.sort(d, axis=1)[:, 1 : k + 1]


def cutoff_distance(d, share=0.02):
    return np.quantile(d[np.triu_indices(len(d), 1)], share, method="inverted_cdf")


def density(d, kind, dc=None, k=15):
    if kind == "knn":
        return 1 / neighbor_distances(d, k).mean(axis=1)
    return (np.exp(-((d / dc) ** 2)) if kind == "gaussian" else d < dc * (1 - 1e-9)).sum(axis=1) - 1.0


def densest_first(rho):
    return np.argsort(-rho, kind="stable")


def nearest_denser(d, rho):
    rank = np.argsort(densest_first(rho))
    to_denser = np.where(rank[None] < rank[:, None], d, np.inf)
    return to_denser.argmin(axis=1), np.where(rank == 0, d.max(axis=1), to_denser.min(axis=1))


def by_gamma(rho, delta):
    return np.lexsort((-rho, -rho * delta))


def follow_parents(rho, parent, centers):
    labels = np.full(len(rho), -1)
    labels[centers] = np.arange(len(centers))
    for row in densest_first(rho):
        if labels[row] < 0:
            labels[row] = labels[parent[row]]
    return labels


def halo(near, rho, labels, level=np.max):
    on_border = (near & (labels[:, None] != labels[None])).any(axis=1)
    borders = [rho[on_border & (labels == label)] for label in range(labels.max() + 1)]
    return rho < np.array([level(border) if len(border) else 0 for border in borders])[labels]


def self_tuned(d, neighbor=7):
    scale = neighbor_distances(d, neighbor)[:, -1]
    return np.sqrt(1 - np.exp(-(d**2) / np.outer(scale, scale))) * d


def fuzzy_centers(points, centers, m, iterations):
    for _ in range(iterations):
        u = np.maximum(cdist(points, centers), 1e-30) ** (-2 / (m - 1))
        u = (u / u.sum(axis=1, keepdims=True)) ** m
        centers = u.T @ points / u.sum(axis=0)[:, None]
    return centers


def shared_counts(lists):
    around = [{row, *neighbors} for row, neighbors in enumerate(lists)]
    return np.array([[len(around[row] & around[other]) for other in lists[row]] for row in range(len(lists))])


def shared_neighbor_density(d, k):
    similarity = np.exp(shared_counts(neighbor_lists(d, k)) / (k + 1))
    return similarity.sum(axis=1) / neighbor_distances(d, k).sum(axis=1)


def knee_candidates(rho, delta):
    gamma = (rho * delta - (rho * delta).min()) / np.ptp(rho * delta)
    head = by_gamma(rho, delta)[: len(rho) // 4]
    jumps = np.abs(np.diff(np.diff(gamma[head])))
    knee = np.flatnonzero(jumps > jumps.mean())[-1] + 1
    lifted = gamma ** (np.log(0.5) / np.log(gamma[head[knee]]))
    return knee, head[: max(knee, np.sum(lifted[head] > lifted.mean() + lifted.std()))]


def globally_separate(d, rho, candidates, share):
    least, centers = share * np.mean([d[pair] for pair in combinations(candidates, 2)]), []
    for row in candidates[densest_first(rho[candidates])]:
        if all(d[row, center] >= least for center in centers):
            centers.append(row)
    return np.array(centers)


def densest_of_each(rho, groups):
    return np.array([np.argmax(rho * (groups == group)) for group in np.unique(groups)])


def three_step_assignment(d, k, rho, parent, seeds, seed_labels):
    lists, rank = neighbor_lists(d, k), np.argsort(densest_first(rho))
    labels, seeded = np.full(len(d), -1), dict(zip(seeds, seed_labels, strict=True))
    for row in densest_first(rho):
        mutual = [other for other in lists[row] if row in lists[other]]
        claims = [seeded[other] for other in (row, *mutual) if other in seeded]
        votes = [labels[other] for other in mutual if rank[other] < rank[row]]
        labels[row] = claims[0] if claims else max(votes, key=votes.count) if votes else labels[parent[row]]
    return labels
