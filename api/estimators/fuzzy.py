"""The estimators that give each row a membership of every cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from peakscale.estimators.base import Clusterer
from peakscale.estimators.docstrings import CENTER_ATTRIBUTES, CMEANS_ATTRIBUTES, Entry, documented
from peakscale.pipeline.methods.fuzzy import fcm
from peakscale.pipeline.methods.fuzzy.options import AmmfDsdOptions, FcmOptions
from peakscale.pipeline.predict import on_placed
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.stages.shard import unfold


class FuzzyCenters(Clusterer):
    """The attributes of an estimator whose method ends in fuzzy c-means."""

    def _describe(self, model: Model) -> None:
        found = model.clustering
        self.cluster_centers_ = model.centers
        self.m_ = found.details["m"]
        self.n_iter_ = found.details["n_iter"]
        self.objective_ = found.details["objective"]
        self.partition_coefficient_ = found.details["partition_coefficient"]
        self.xie_beni_ = found.details["xie_beni"]

    @property
    def membership_(self) -> Any:
        check_is_fitted(self)
        if "membership_" not in self._delivered:
            points, found = self._model.points, self._model.clustering
            with self._model_session() as opened:
                by_node = opened.job.map(
                    fcm.all_memberships, points.coordinates, found.per_cluster, found.details
                )
                guests = points.origin.guests and opened.job.map(
                    on_placed,
                    points.origin.guests,
                    points.space,
                    fcm.all_memberships,
                    found.per_cluster,
                    found.details,
                )
                by_block = unfold(opened.job, points.origin, {"membership": by_node["membership"]}, guests)
                self._delivered["membership_"] = self._deliver(
                    self._lazy_input,
                    points.origin.layout,
                    by_block["membership"],
                    "membership",
                    opened.scratch,
                )
        return self._delivered["membership_"]

    def predict_proba(self, X: Any) -> Any:
        """Each new row's membership of each cluster. A row's memberships sum to 1."""
        check_is_fitted(self)
        found = self._model.clustering
        return self._map_rows(X, "membership", fcm.all_memberships, found.per_cluster, found.details)


@documented(*CMEANS_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class FuzzyCMeans(FuzzyCenters, FcmOptions):
    """Fuzzy c-means (Bezdek, 1981): round clusters, with each row's membership of each.

    It minimises the sum of weight x membership^m x squared distance to the centre. What is not given is
    learnt from a sample: a spread-out start (`init`), the count (`n_clusters`) and the fuzziness (`m`).
    An iteration is one pass over the rows, at rows x clusters x features operations, and holds no matrix
    of rows by clusters.
    """

    method: ClassVar[str] = "fcm"


@documented(
    *CENTER_ATTRIBUTES,
    Entry("r_", "float", "The `r` that was used."),
    Entry("silhouette_", "float", "The silhouette of the clusters that were chosen."),
)
@dataclass(kw_only=True, repr=False, eq=False)
class AMMFDSD(Clusterer, AmmfDsdOptions):
    """Fuzzy c-medoids on a density-sensitive distance (Wang, Wang and Du): clusters of any shape.

    An edge of length d in the neighbour graph costs exp(r d) - 1, so that many short hops beat one long one.
    Rows are the centres, by default one for each cluster that `PeakClustering` finds. Above `n_landmarks`
    distinct rows they are chosen on a sample, joined by shortest paths through all the rows, so time and
    memory grow about in step with the rows. The paper's own settings are `seeding="max-min"`,
    `count_search="bounded"` and a given `r`.
    """

    method: ClassVar[str] = "ammf-dsd"

    def _describe(self, model: Model) -> None:
        found = model.clustering
        self.cluster_centers_ = model.centers
        self.r_ = found.details["r"]
        self.silhouette_ = found.details["silhouette"]
        self.n_iter_ = found.details["n_iter"]
