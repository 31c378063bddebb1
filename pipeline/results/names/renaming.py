"""What a user may call clusters, and what their function is told of each."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.algorithms.summaries.census import EXEMPLARS
from peakscale.pipeline.results.names.tables import answer_level, level_rows, with_given

Namer = Callable[[dict[str, Any]], str | None]


def checked_level(tree: pa.Table, n_clusters: int, level: int | None) -> int:
    if level is None:
        return answer_level(tree, n_clusters)
    if not _is_below(level, count := len(level_rows(tree))):
        raise InputError(f"level must be from 0 to {count - 1} in this run, not {level!r}.")
    return level


def _is_below(number: Any, limit: int) -> bool:
    return isinstance(number, numbers.Integral) and not isinstance(number, bool) and 0 <= int(number) < limit


def ask(namer: Namer, tree: pa.Table, clusters: pa.Table, level: int) -> dict[int, str]:
    """The function's name for each cluster of a level. A name that it repeats gets the cluster's number."""
    rows = level_rows(tree)[level]
    records = tree.slice(rows.start, len(rows)).to_pylist()
    answers = {}
    for record, exemplars in zip(records, _exemplars(tree, clusters, level), strict=True):
        if (name := namer(record | {"exemplars": exemplars})) is not None:
            answers[record["cluster"]] = _checked_name(name, record["cluster"])
    taken = {record["name"] for record in records if record["cluster"] not in answers}
    for cluster in answers:
        while answers[cluster] in taken:
            answers[cluster] += f" ({cluster})"
        taken.add(answers[cluster])
    return answers


def _exemplars(tree: pa.Table, clusters: pa.Table, level: int) -> list[list[dict[str, Any]]]:
    """A broader cluster takes its parts' exemplars in turn. A finer one has none."""
    rows, answer = level_rows(tree), answer_level(tree, len(clusters))
    if level > answer:
        return [[] for _ in rows[level]]
    found, parents = clusters["exemplars"].to_pylist(), tree["parent"].to_pylist()
    for finer in range(answer, level, -1):
        parts: dict[int, list[Any]] = {cluster: [] for cluster in _rows_by_id(tree, finer - 1)}
        for row, exemplars in zip(rows[finer], found, strict=True):
            parts[parents[row]].append(exemplars)
        found = [list(filter(None, chain(*zip_longest(*own))))[: 2 * EXEMPLARS] for own in parts.values()]
    return found


def _rows_by_id(tree: pa.Table, level: int) -> dict[int, int]:
    rows = level_rows(tree)[level]
    return dict(zip(tree["cluster"][rows.start : rows.stop].to_pylist(), rows, strict=True))


def _checked_name(name: Any, cluster: int) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"the name of cluster {cluster} must be a string that is not blank, not {name!r}.")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise InputError(f"the name of cluster {cluster} is not valid Unicode: {name!r}.") from None
    return name


def renamed(tree: pa.Table, level: int, names: Mapping[int, str]) -> pa.Table:
    rows = _rows_by_id(tree, level)
    for cluster in names:
        if not _is_below(cluster, max(rows) + 1) or cluster not in rows:
            gaps = ", with gaps" * (max(rows) - min(rows) >= len(rows))
            raise InputError(
                f"there is no cluster {cluster!r}: level {level} has {min(rows)} to {max(rows)}{gaps}."
            )
    tree = with_given(tree, {rows[cluster]: _checked_name(name, cluster) for cluster, name in names.items()})
    owners: dict[str, int] = {}
    held = tree["name"].to_pylist()
    for cluster, row in rows.items():
        name = held[row]
        if owners.setdefault(name, cluster) != cluster:
            raise InputError(
                f'clusters {owners[name]} and {cluster} would both be "{name}". Names must differ.'
            )
    return tree
