"""The options of fuzzy c-means and AMMF-DSD."""

from dataclasses import dataclass

from peakscale.pipeline.options import Options, clusters_option


@dataclass(kw_only=True, repr=False, eq=False)
class FcmOptions(Options):
    n_clusters: int | None = clusters_option()


@dataclass(kw_only=True, repr=False, eq=False)
class AmmfDsdOptions(Options):
    n_clusters: int | None = clusters_option()
