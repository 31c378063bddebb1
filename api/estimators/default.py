"""The default estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from peakscale.estimators.base import Clusterer
from peakscale.estimators.docstrings import DENSITY_ATTRIBUTES, documented
from peakscale.pipeline.methods.auto.options import AutoOptions


@documented(*DENSITY_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class PeakClustering(Clusterer, AutoOptions):
    """Finds the clusters in a table or a set of embeddings, and how many there are.

    It builds a tree of clusters on the nearest-neighbour graph, and cuts it where the data supports a cut
    best, or at `n_clusters`. Time and memory grow about in step with the rows.
    """

    method: ClassVar[str] = "auto"
