"""A fitted model: all that a run keeps."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from peakscale.algorithms.arrays import Arrays, Floats
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.kinds import BLANK, NUMBER
from peakscale.pipeline.sources.selection import quoted
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.dataset import Clustering, Dataset, graph_key
from peakscale.pipeline.stages.graph import Graph
from peakscale.pipeline.stages.scan import Blocks, Layout, RowSample
from peakscale.pipeline.stages.shard import (
    Points,
)


@dataclass
class Features:
    count: int
    columns: list[str] | None
    names: list[str] | None
    sorted_columns: bool
    kinds: list[str] | None = None  # Per feature, if any is a date or a category.
    categories: list[str] = field(default_factory=list)  # The texts of the common ones, of all the columns.
    sparse_width: int | None = None  # The input's columns, if the features are sketches of its rows.
    sample: RowSample[Column] | None = None  # For the profiles. Embeddings have none.

    def name_of(self, feature: int) -> str:
        return self.names[feature] if self.names else f"feature {feature}"

    def kind_of(self, feature: int) -> str:
        return self.kinds[feature] if self.kinds else NUMBER

    def refuse_other_kinds(self, source: Source) -> None:
        if source.sparse_width != self.sparse_width:
            held, given = (
                f"{width:,} sparse" if width else "dense"
                for width in (self.sparse_width, source.sparse_width)
            )
            raise InputError(f"the fit had {held} features, and the new rows have {given} ones.")
        for feature, kind in enumerate(source.kinds or [NUMBER] * self.count):
            if source.n_features == self.count and kind not in (self.kind_of(feature), BLANK):
                raise InputError(
                    f'"{self.name_of(feature)}" held a {self.kind_of(feature)} in the fit, '
                    f"and holds a {kind} in the new rows. Give it the same type."
                )

    def refuse_unnamed(self, source: Source) -> None:
        """Rows without names are matched by position, which is a guess if the fit chose its own order."""
        if self.sorted_columns and list(source.columns or ()) != self.columns:
            raise InputError(
                f"the new rows have no column names, and the fit took its columns in an order of its own "
                f"({quoted(self.columns or [])}). Pass a table that has those names."
            )
        self.refuse_other_kinds(source)


@dataclass
class Waiting:
    """Rows that updates have labelled, but that are no nodes yet. They follow the others."""

    blocks: Blocks
    labels: Column  # Per block: the clustering's columns, for each usable row.


@dataclass
class Model:
    """All that a run keeps. Its clusters are numbered by size, and its deltas are in the metric's terms."""

    method: str
    options: dict[str, Any]
    settings: dict[str, Any]
    features: Features
    points: Points
    graphs: dict[str, Graph]
    clustering: Clustering
    census: (
        Arrays  # Per cluster: "size" (its weight), "rows", "noise", "center_row", "exemplars" and "reach".
    )
    overview: Arrays | None = None  # For plots; made when first needed.
    guest_labels: Column | None = None  # Per block, for its rows of weight zero.
    waiting: Waiting | None = None
    caches: dict[str, Any] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        """Of all the rows."""
        fitted = self.points.origin.layout
        return fitted.followed_by(self.waiting.blocks.layout) if self.waiting else fitted

    @property
    def n_clusters(self) -> int:
        return len(self.clustering.centers)

    @property
    def graph(self) -> Graph | None:
        return graph_in(self.graphs, self.options)

    @property
    def centers(self) -> Floats | None:
        """In the input's units, for the methods whose centres are points of their own."""
        centers = self.clustering.per_cluster.get("center")
        return None if centers is None else self.points.space.to_input(centers)

    def dataset(self, job: Job) -> Dataset:
        return Dataset(job, self.points, self.settings["seed"], self.graphs, self.caches)

    def branch(self) -> Model:
        """A copy for another job, whose new graphs and caches lie in files that this model does not keep."""
        return replace(self, graphs=dict(self.graphs), caches=dict(self.caches))


def graph_in(graphs: dict[str, Graph], options: dict[str, Any]) -> Graph | None:
    """The graph that the options ask for, or else the one that their method chose."""
    return graphs.get(graph_key(options.get("n_neighbors") or 0)) or graphs.get(min(graphs, default=""))
