"""The default method's options."""

from dataclasses import dataclass

from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options, clusters_option, neighbors_option, option


@dataclass(kw_only=True, repr=False, eq=False)
class AutoOptions(Options):
    n_clusters: int | None = clusters_option()
    n_neighbors: int = neighbors_option(DEFAULT_NEIGHBORS)
    min_cluster_size: int = option(1, int, "No cluster has fewer rows than this.", least=1)
