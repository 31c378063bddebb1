"""The default method's options."""

from dataclasses import dataclass

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options, clusters_option, neighbors_option, option


@dataclass(kw_only=True, repr=False, eq=False)
class AutoOptions(Options):
    n_clusters: int | None = clusters_option()
    n_neighbors: int = neighbors_option(DEFAULT_NEIGHBORS)
    min_cluster_size: int = option(1, int, "No cluster has fewer rows than this.", least=1)
    level: int | None = option(
        None,
        int,
        "Take this level as the clusters; 0 is the broadest. By default the data decides.",
        least=0,
        most=4,
    )

    def refuse_conflicts(self) -> None:
        if self.level is not None and self.n_clusters is not None:
            raise InputError(
                "level (--level) and n_clusters (--clusters) each set the count. Give one of them."
            )
