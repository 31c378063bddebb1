"""The levels of a run's tree, and how a user gets each one's labels."""

from __future__ import annotations

import shlex
from typing import Any, NamedTuple

import pyarrow as pa

from peakscale.pipeline.results.names.tables import level_rows


class Level(NamedTuple):
    rows: range  # Of the tree.
    is_answer: bool
    column: str  # Of the labels.
    command: str  # Makes a run of this level, or else reads its column.
    is_recut: bool


def levels_of(summary: dict[str, Any], tree: pa.Table, run: str, output: str) -> list[Level]:
    """The commands read the folder `run`, and write to `output` plus the level's number."""
    # A recut by level lets the data decide again, so its tree is this one only if the data decided before.
    can_recut = summary["settings"].get("n_clusters") is None and "changes" not in summary
    levels = []
    for number, rows in enumerate(level_rows(tree)):
        is_answer = len(rows) == summary["n_clusters"]
        column = "cluster" if is_answer else f"level_{number}"
        if is_recut := can_recut and not is_answer:
            command = shlex.join(
                ["peakscale", "recut", run, "--level", str(number), "-o", f"{output}{number}"]
            )
        else:
            command = f"peakscale.open_run({run!r}).read_labels({column!r})"
        levels.append(Level(rows, is_answer, column, command, is_recut))
    return levels
