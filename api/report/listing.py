"""The clusters of every level as records for the report: as many, and as full, as its size allows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.pipeline.results.overview import LISTED_CLUSTERS
from peakscale.report.levels import Level
from peakscale.report.page_data import as_json
from peakscale.report.plain_text import cell_text, clipped

MOST_NAMED = 12_000  # Of all the levels together.
NAMES_SHARE = 0.4  # Of the bytes.
SHOWN_COLUMNS = 8
SHOWN_TRAITS = 8
SHOWN_SOURCES = 20

Record = dict[str, Any]


def exemplar_columns(clusters: pa.Table) -> list[str]:
    """The row's number, and then the carried columns."""
    fields = clusters["exemplars"].type.value_type
    return [clipped(field.name, 48) for field in fields][: 1 + SHOWN_COLUMNS]


def exemplar_cells(clusters: pa.Table, rank: int) -> list[list[str]]:
    columns = range(len(exemplar_columns(clusters)))
    return [[cell_text(row[column]) for column in columns] for row in clusters["exemplars"][rank].values]


def listed_clusters(
    tree: pa.Table, levels: list[Level], clusters: pa.Table, changes: pa.Table | None, budget: int
) -> list[Record]:
    """Largest first, so each comes after its parent. Their JSON takes at most `budget` bytes."""
    answer = next(level for level in levels if level.is_answer).rows
    changed = {row["cluster"]: row for row in changes.to_pylist()} if changes else {}
    records: dict[int, Record] = {}
    spent = 0
    for row, record in _named(tree, answer, clusters, changed):
        if spent + (cost := len(as_json(record)) + 1) > NAMES_SHARE * budget:
            break
        records[row], spent = record, spent + cost
    for level in sorted(levels, key=lambda level: not level.is_answer):
        for row in [row for row in records if row in level.rows][:LISTED_CLUSTERS]:
            details = _details(tree, row) | (
                _members(clusters, row - answer.start) if level.is_answer else {}
            )
            if (spent := spent + len(as_json(details))) > budget:
                return list(records.values())
            records[row] |= details
    return list(records.values())


def _named(
    tree: pa.Table, answer: range, clusters: pa.Table, changed: dict[int, Record]
) -> Iterator[tuple[int, Record]]:
    columns = tree.select(["level", "cluster", "parent", "size", "name"]).to_pydict()
    counts = clusters.select(["noise", "distinctness", "rows" if "rows" in clusters.column_names else "size"])
    noise, distinctness, n_rows = counts.to_pydict().values()
    for row in np.argsort(-np.array(columns["size"], float), kind="stable")[:MOST_NAMED].tolist():
        record = {name: values[row] for name, values in columns.items()}
        record["name"] = clipped(record["name"], 120)
        if row in answer:
            rank = row - answer.start
            record["noise"] = round(noise[rank] / max(n_rows[rank], 1), 5)
            if math.isfinite(distinctness[rank]):
                record["distinctness"] = round(distinctness[rank], 2)
            if change := changed.get(record["cluster"]):
                record |= {"change": change["change"], "before": change["size_before"]}
                record["from"] = change["from"][:SHOWN_SOURCES]
        yield row, record


def _details(tree: pa.Table, row: int) -> Record:
    profile = tree["profile"][row].as_py() if "profile" in tree.column_names else []
    return {
        "keywords": [clipped(word, 80) for word in tree["keywords"][row].as_py()],
        "profile": [
            {"column": clipped(trait["column"], 48), "text": clipped(trait["text"]), "side": _side(trait)}
            for trait in (profile or [])[:SHOWN_TRAITS]
        ],
    }


def _members(clusters: pa.Table, rank: int) -> Record:
    n_rows = {"rows": clusters["rows"][rank].as_py()} if "rows" in clusters.column_names else {}
    return {"exemplars": exemplar_cells(clusters, rank), **n_rows}


def _side(trait: Record) -> int:
    """1 if the cluster's values lie mostly above the other rows', and -1 if below."""
    is_ordered = trait["median"] is not None
    return int(math.copysign(1, trait["contrast"])) if is_ordered and abs(trait["contrast"]) >= 0.5 else 0
