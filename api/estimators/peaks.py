"""The estimators of the density-peak papers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from peakscale.estimators.base import Clusterer
from peakscale.estimators.docstrings import (
    CMEANS_ATTRIBUTES,
    DENSITY_ATTRIBUTES,
    PER_CLUSTER,
    Entry,
    documented,
)
from peakscale.estimators.fuzzy import FuzzyCenters
from peakscale.pipeline.methods.peaks.options import AdpcOptions, DpcFcmOptions, DpcOptions
from peakscale.pipeline.results.model import Model


@documented(*DENSITY_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class DPC(Clusterer, DpcOptions):
    """Clustering by density peaks (Rodriguez and Laio, Science 344, 2014).

    A row's delta is its distance to its nearest denser row, whose cluster it joins unless it is a centre.
    The centres are the `n_clusters` highest in density x delta, or those above `min_density` and
    `min_delta`, or the `center_rows`; by default, the densest row of each cluster that `PeakClustering`
    finds. A cluster's halo, the rows less dense than its densest border row, is flagged as noise.

    `density` is "gaussian" or "cutoff" within `dc`, or "knn". The first two sum over all pairs of up to
    32,768 distinct rows, and beyond that over a weighted sample, so time grows in step with the rows;
    `details_["density_error"]` is then a typical row's relative standard error. `details_` also
    names the density and its `dc`.
    """

    method: ClassVar[str] = "dpc"


@documented(*DENSITY_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class ADPC(Clusterer, AdpcOptions):
    """Density peaks that pick their own centres (Xu, Xie, Zhang and Zhang).

    Density comes from the neighbours that rows share, and the candidates for centres from the knee of
    density x delta. Candidates that `PeakClustering`'s tree puts together form one cluster; with
    `separation`, the paper's one global distance thins them instead. Clusters then grow by neighbour vote.
    `n_neighbors` follows by default from the dimensions that the rows span. It costs the neighbour graph and
    a few passes over it. Only a lone row far outside all the others is noise.
    """

    method: ClassVar[str] = "adpc"


@documented(
    *DENSITY_ATTRIBUTES,
    *CMEANS_ATTRIBUTES,
    Entry("seed_indices_", PER_CLUSTER, "The row from which each cluster's centre started."),
)
@dataclass(kw_only=True, repr=False, eq=False)
class DPCFCM(FuzzyCenters, DpcFcmOptions):
    """Fuzzy c-means that starts from density peaks (Ren and Zhang).

    The peaks are DPC's, on the self-tuned distance sqrt(1 - exp(-d^2 / (s_i s_j))) d, where s is a row's
    distance to its `scale_neighbor`-th neighbour. With no `n_clusters` there is one for each cluster that
    `PeakClustering` finds. It costs a `DPC` and then the iterations of a `FuzzyCMeans`, whose options mean
    the same here.
    """

    method: ClassVar[str] = "dpc-fcm"

    def _describe(self, model: Model) -> None:
        super()._describe(model)
        self.seed_indices_ = model.clustering.per_cluster["seed_row"]
