"""Label columns from memberships, and what they add up to for each cluster."""

from typing import Any, Generic, NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats, Ints, RowIds
from peakscale.algorithms.fuzzy.cmeans import rank_centers
from peakscale.algorithms.geometry.reach import Distances, count_distances
from peakscale.algorithms.records import Held


class ClusterSums(NamedTuple):
    """Per cluster, over the rows that belong to it most, each times its weight. Those of shards add up."""

    mass: Floats
    distance: Floats
    strength: Floats
    crispness: Floats
    objective: Floats

    def mean(self, sums: Floats) -> Floats:
        return sums / np.where(self.mass > 0, self.mass, 1)

    @property
    def partition_coefficient(self) -> float:
        return float(self.crispness.sum() / self.mass.sum())

    def xie_beni(self, least_gap: float) -> float:
        return float(self.objective.sum() / self.mass.sum() / least_gap**2) if least_gap > 0 else np.inf


class Central(NamedTuple):
    """For each cluster that is present in a shard, its node that is nearest the centre."""

    cluster: Ints
    distance: Floats
    row: RowIds
    node: RowIds


class Labelled(NamedTuple, Generic[Held]):
    columns: Any  # By their names in the output.
    sums: ClusterSums
    distances: Distances  # From the centres.
    central: Central


def membership_columns(clusters: Floats, memberships: Floats) -> Arrays:
    """The label columns, from each row's three best clusters. Strength is the lead of the first."""
    columns = {
        "cluster": clusters[0],
        "is_noise": np.zeros(clusters.shape[1], np.bool_),
        "strength": memberships[0] - memberships[1],
        "membership": memberships[0],
    }
    for rank in (2, 3):
        columns |= {f"cluster_{rank}": clusters[rank - 1], f"membership_{rank}": memberships[rank - 1]}
    return columns


def label_shard(
    points: Floats, weights: Floats, rows: RowIds, first_node: int, centers: Floats, m: float
) -> Labelled[Array]:
    ranked = rank_centers(points, centers, m)
    labels = membership_columns(ranked.clusters, ranked.memberships)
    clusters, distances, count = labels["cluster"], ranked.distance, len(centers)
    objective = distances**2 * labels["membership"].astype(np.float64) ** (m - 1)
    summed = (1, distances, labels["strength"], ranked.crispness, objective)
    least = np.full(count, np.inf)
    np.minimum.at(least, clusters, distances)
    central = np.flatnonzero(distances == least[clusters])
    central = central[np.argsort(rows[central])]
    central = central[np.unique(clusters[central], return_index=True)[1]]
    return Labelled(
        labels,
        ClusterSums._make(np.bincount(clusters, weights * values, count).astype(float) for values in summed),
        count_distances(clusters, weights == 0, distances, count),
        Central(clusters[central], distances[central], rows[central], central + first_node),
    )


def central_nodes(central: Central, centers: Floats) -> RowIds:
    """Each cluster's node that is nearest its centre. An empty cluster borrows the nearest cluster's."""
    order = np.lexsort((central.row, central.distance))
    present, firsts = np.unique(central.cluster[order], return_index=True)
    places = np.searchsorted(present, np.arange(len(centers)))
    for empty in np.setdiff1d(np.arange(len(centers)), present):
        places[empty] = np.argmin(np.linalg.norm(centers[present] - centers[empty], axis=1))
    return central.node[order[firsts]][places]
