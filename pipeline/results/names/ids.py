"""The ids that users see. A model numbers each level's clusters by size; after an update, its ids differ."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Ints
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.stages.dataset import LEVEL_COLUMNS

CLUSTER_COLUMNS = ("cluster", "cluster_2", "cluster_3")


class Numbering(NamedTuple):
    levels: list[Ints]  # Per level, broadest first: each cluster's id.
    answer: int  # The level that "cluster" repeats.
    unused: int  # No run in this one's line has had this id or a higher one, at any level.

    @property
    def clusters(self) -> Ints:
        return self.levels[self.answer]


def finest_levels(model: Model) -> tuple[str, Ints]:
    """The node column of the finest groups, and each group's cluster at each level, a row per level."""
    levels = model.clustering.levels
    return ("cluster", np.arange(model.n_clusters)[None]) if levels is None else ("finest", levels.T)


def numbering(model: Model) -> Numbering:
    arrays, (_, levels) = model.clustering.arrays, finest_levels(model)
    present = levels[:, arrays["finest_sizes"] > 0] if "finest_sizes" in arrays else levels
    counts = (present.max(axis=1) + 1).tolist()
    answer = counts.index(model.n_clusters)
    if "ids" not in arrays:
        return Numbering([np.arange(count, dtype=np.int32) for count in counts], answer, max(counts))
    return Numbering(np.split(arrays["ids"], np.cumsum(counts)[:-1]), answer, int(arrays["unused_id"][0]))


def store_numbering(model: Model, ids: Numbering) -> None:
    model.clustering.arrays |= {"ids": np.concatenate(ids.levels), "unused_id": np.array([ids.unused])}


def ids_by_column(model: Model) -> Arrays:
    """For `with_ids`. It is empty if the numbers are the ids."""
    if "ids" not in model.clustering.arrays:
        return {}
    ids = numbering(model)
    return dict.fromkeys(CLUSTER_COLUMNS, ids.clusters) | dict(zip(LEVEL_COLUMNS, ids.levels, strict=False))


def with_ids(labels: Arrays, ids: Arrays) -> Arrays:
    """Label columns as users get them. -1 stays."""
    return labels | {name: np.append(ids[name], np.int32(-1))[labels[name]] for name in ids if name in labels}
