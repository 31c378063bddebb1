"""The default estimator, and the estimator of each method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import peakscale
from peakscale.estimators.base import Clusterer
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.options import Geometry
from peakscale.pipeline.results.model import Model


@dataclass(kw_only=True, repr=False, eq=False)
class PeakClustering(Clusterer, AutoOptions):
    """Finds the clusters in a table or a set of embeddings, and how many there are.

    It builds a tree of clusters on the nearest-neighbour graph, and cuts it where the data supports a cut
    best, or at `n_clusters`. Time and memory grow about in step with the rows.

    After `fit`: `labels_`, `is_noise_`, `strength_`, `density_` and `delta_` per row, in the form of the
    input; `n_clusters_`, `cluster_sizes_`, `center_indices_` and `details_`.
    """

    method: ClassVar[str] = "auto"


def estimator_for(model: Model) -> Clusterer:
    kind = getattr(peakscale, METHODS[model.method].estimator)
    geometry = {name: model.settings[name] for name in Geometry.names()}
    if not METHODS[model.method].uses_graph:
        del geometry["engine"]
    return kind(**geometry, **model.options, random_state=model.settings["seed"])._adopt(
        model, [], None, None
    )
