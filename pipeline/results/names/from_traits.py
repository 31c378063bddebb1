"""Names for clusters that have no text: the features in which a sample of their rows stands out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.sampling import priorities
from peakscale.algorithms.records import take_rows
from peakscale.algorithms.summaries.hierarchy import Hierarchy
from peakscale.algorithms.summaries.plot_data import traits
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.wording import (
    FEATURE_CHARACTERS,
    NAME_TRAITS,
    Wording,
    from_place,
    from_traits,
    led_by,
)
from peakscale.pipeline.results.profiles import Profile
from peakscale.pipeline.runtime.job import Job

SAMPLE_NODES = 20_000
SAMPLE_VALUES = 1 << 20
LEAF_SAMPLE_NODES = 100
TYPICAL = 0.5  # A category names a cluster if it has more than this share of it, and of contrast.
DESCRIBED_CLUSTERS = 2000  # The largest of each level. The sample has too few rows of any others.


class _Sample(NamedTuple):
    rows: RowIds
    leaves: Ints
    weights: Floats
    coordinates: Floats


def wordings_from_traits(job: Job, model: Model, tree: Hierarchy, leaf_sizes: Floats) -> list[Wording]:
    points, levels = model.points, model.clustering.levels
    size = min(SAMPLE_NODES, SAMPLE_VALUES // points.width)
    each = min(LEAF_SAMPLE_NODES, size / tree.n_leaves) / np.where(leaf_sizes, leaf_sizes, np.inf)
    rates = np.maximum(size / leaf_sizes.sum(), each)
    finest = model.clustering.columns["cluster" if levels is None else "finest"]
    leaf_of = np.arange(tree.n_leaves) if levels is None else levels[:, -1]
    nodes = _Sample(points.rows, finest, points.weights, points.coordinates)  # type: ignore[arg-type]
    sample = job.map(_draw, nodes, leaf_of, rates, model.settings["seed"]).gather_as(_Sample)
    sample = take_rows(sample, np.argsort(sample.rows))
    wordings = []
    for path in tree.paths:
        clusters, count = path[sample.leaves] - path.min(), int(np.ptp(path)) + 1
        described = min(count, DESCRIBED_CLUSTERS, size)
        describe = _places if points.space.metric == "haversine" else _traits
        wordings += describe(model, sample, clusters, described) + [Wording([], [])] * (count - described)
    return wordings


def with_categories(wording: Wording, profile: Profile) -> Wording:
    phrases = [
        f"{trait.column[:FEATURE_CHARACTERS]} {trait.categories[0][:FEATURE_CHARACTERS]}"
        for trait in profile[:NAME_TRAITS]
        if trait.categories and trait.shares and min(trait.shares[0], trait.contrast) > TYPICAL
    ]
    return led_by(phrases, wording)


def _draw(nodes: _Sample, leaf_of: Ints, rates: Floats, seed: int) -> _Sample:
    leaves = leaf_of[nodes.leaves]
    chances = nodes.weights * rates[leaves]
    drawn = np.flatnonzero(priorities(nodes.rows, chances, seed) >= 1)
    weights = nodes.weights[drawn] / np.minimum(chances[drawn], 1)
    return _Sample(nodes.rows[drawn], leaves[drawn], weights, nodes.coordinates[drawn])


def _traits(model: Model, sample: _Sample, clusters: Ints, count: int) -> list[Wording]:
    space, names = model.points.space, model.features.names
    is_number = space.encoding.is_number if space.encoding else np.ones(model.points.width, np.bool_)
    found: Arrays = traits(sample.coordinates * is_number, sample.weights, clusters, count)
    columns = np.where(is_number[found["column"]], found["column"], -1)  # A category is neither high nor low.
    means = space.axes_to_input(found["inside"], columns)
    return [
        from_traits(
            [
                (names[column] if names else f"feature {column}", effect > 0, mean)
                for column, effect, mean in zip(*row, strict=True)
                if column >= 0
            ]
        )
        for row in zip(columns.tolist(), found["effect"].tolist(), means.tolist(), strict=True)
    ]


def _places(model: Model, sample: _Sample, clusters: Ints, count: int) -> list[Wording]:
    totals = np.bincount(clusters, sample.weights, count)[:count]
    sums = [np.bincount(clusters, sample.weights * axis, count)[:count] for axis in sample.coordinates.T]
    places = model.points.space.restore(np.column_stack(sums) / np.where(totals, totals, 1)[:, None])
    return [
        from_place(*place) if total else Wording([], []) for place, total in zip(places, totals, strict=True)
    ]
