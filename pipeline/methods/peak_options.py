"""The options of the density-peak methods."""

from dataclasses import dataclass

from peakscale.pipeline.options import Options, clusters_option


@dataclass(kw_only=True, repr=False, eq=False)
class DpcOptions(Options):
    n_clusters: int | None = clusters_option()


@dataclass(kw_only=True, repr=False, eq=False)
class AdpcOptions(Options):
    n_clusters: int | None = clusters_option()


@dataclass(kw_only=True, repr=False, eq=False)
class DpcFcmOptions(Options):
    n_clusters: int | None = clusters_option()
