"""Names as columns of the tree, and of the table of clusters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Ints, RowIds
from peakscale.algorithms.hashing import mix
from peakscale.algorithms.summaries.hierarchy import Hierarchy, hierarchy_of
from peakscale.pipeline.results.labels import as_arrow, tree_table
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.from_text import Columns, keywords_from_text
from peakscale.pipeline.results.names.from_traits import with_categories, wordings_from_traits
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.results.names.wording import distinct_names, from_keywords
from peakscale.pipeline.results.profiles import Profile
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages.dataset import LEVEL_COLUMNS
from peakscale.pipeline.stages.scan import starts_of

Given = Mapping[int, str]  # A user's names, by row of the tree.


def _hierarchy(model: Model) -> Hierarchy:
    levels = model.clustering.levels
    if levels is None:
        return hierarchy_of(np.arange(model.n_clusters)[:, None])
    return hierarchy_of(levels[model.clustering.arrays["finest_sizes"] > 0])


def named_tree(
    job: Job,
    model: Model,
    labels: Sequence[str] = (),
    text: str | None = None,
    weight: str | None = None,
    given: Given | None = None,
    profiles: Sequence[Profile] = (),
) -> pa.Table:
    """The table of tree.parquet. `text` and `weight` are columns of `labels`, files in the job's store."""
    table, tree, given = tree_table(model), _hierarchy(model), given or {}
    ids = numbering(model).levels
    if text is None:
        leaf_sizes = np.array(table["size"][-tree.n_leaves :].to_pylist(), float)
        wordings = wordings_from_traits(job, model, tree, leaf_sizes)
        wordings[: len(profiles)] = map(with_categories, wordings, profiles)
    else:
        leaf = "cluster" if model.clustering.levels is None else LEVEL_COLUMNS[len(tree.paths) - 1]
        columns = Columns(leaf, text, weight)
        found = keywords_from_text(job, list(labels), columns, tree, ids[-1], model.settings["seed"])
        wordings = list(map(from_keywords, found))
    names: list[str] = []
    for path, own_ids in zip(tree.paths, ids, strict=True):
        rows = range(path.min(), path.max() + 1)
        names += distinct_names(
            wordings[rows.start : rows.stop], [given[row] for row in rows if row in given], own_ids.tolist()
        )
    offsets = as_arrow(starts_of(np.array([len(wording.keywords) for wording in wordings])).astype(np.int32))
    words = as_strings([word for wording in wordings for word in wording.keywords])
    table = table.append_column("name", as_strings(names))
    table = table.append_column("keywords", pa.ListArray.from_arrays(offsets, words))
    return with_given(table.append_column("renamed", as_arrow(np.zeros(len(table), bool))), given)


def as_strings(texts: Sequence[str]) -> pa.Array:
    """`pa.array` would import pandas."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, *map(pa.py_buffer, (offsets, b"".join(encoded)))]
    )


def with_given(tree: pa.Table, given: Given) -> pa.Table:
    names = [given.get(row, name) for row, name in enumerate(tree["name"].to_pylist())]
    renamed = np.array(tree["renamed"].to_pylist())
    renamed[list(given)] = True
    for column, values in (("name", as_strings(names)), ("renamed", as_arrow(renamed))):
        tree = tree.set_column(tree.column_names.index(column), column, values)
    return tree


def given_in(tree: pa.Table) -> dict[int, str]:
    pairs = zip(tree["name"].to_pylist(), tree["renamed"].to_pylist(), strict=True)
    return {row: name for row, (name, renamed) in enumerate(pairs) if renamed}


def level_rows(tree: pa.Table) -> list[range]:
    """Where each level lies in the tree."""
    starts = starts_of(np.bincount(tree["level"].to_pylist())).tolist()
    return list(map(range, starts, starts[1:]))


def answer_level(tree: pa.Table, n_clusters: int) -> int:
    """The level that the column "cluster" repeats."""
    return [len(rows) for rows in level_rows(tree)].index(n_clusters)


def with_names(clusters: pa.Table, tree: pa.Table) -> pa.Table:
    """With the tree's ids, names and keywords."""
    own = tree.slice(level_rows(tree)[answer_level(tree, len(clusters))].start, len(clusters))
    described = [name for name in ("name", "keywords", "profile") if name in tree.column_names]
    clusters = clusters.drop_columns([name for name in described if name in clusters.column_names])
    clusters = clusters.set_column(0, "cluster", own["cluster"])
    for name in described:
        clusters = clusters.append_column(name, own[name])
    return clusters


def carried_over(job: Job, given: Given, before: Model, after: Model) -> dict[int, str]:
    """The user's names, for the clusters of another cut of the same points that have just the same rows."""
    if not given:
        return {}
    # Rows that were waiting have no say.
    n_rows = before.points.origin.layout.n_rows
    old, new = _signatures(job, before, n_rows), _signatures(job, after, n_rows)
    names = {old[row]: name for row, name in given.items()}
    found = {row: names[signature] for row, signature in enumerate(new) if signature in names}
    # Clusters of two levels may have had one name, and now share a level.
    levels = np.searchsorted(_hierarchy(after).paths.max(axis=1), list(found))
    rows = {(level, name): row for level, (row, name) in zip(levels.tolist(), found.items(), strict=True)}
    return {row: name for (_, name), row in rows.items()}


def _signatures(job: Job, model: Model, n_rows: int) -> list[int]:
    """For each row of the tree, a hash of the set of its members."""
    tree, levels = _hierarchy(model), model.clustering.levels
    finest = model.clustering.columns["cluster" if levels is None else "finest"]
    leaf_of = np.arange(tree.n_leaves) if levels is None else levels[:, -1]
    by_leaf = job.map(_hash_members, finest, leaf_of, model.points.rows, tree.n_leaves, n_rows).total()
    sums = np.zeros(tree.root, np.uint64)
    for path in tree.paths:
        np.add.at(sums, path, by_leaf)
    return sums.tolist()


def _hash_members(finest: Ints, leaf_of: Ints, rows: RowIds, n_leaves: int, n_rows: int) -> Ints:
    sums = np.zeros(n_leaves, np.uint64)
    np.add.at(sums, leaf_of[finest], mix(rows, 0) * (rows < n_rows))
    return sums
