"""A run's named tree as lines of text, for a terminal."""

from __future__ import annotations

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.report.checks import checks_of, headline, warnings_in
from peakscale.report.closing import counted
from peakscale.report.levels import Level, levels_of
from peakscale.report.plain_text import clipped, number_text

NAME_CHARACTERS = 100
UNPRINTED = ("Cc", "Cs", "Zl", "Zp")  # Unicode categories. A control character could command the terminal.

Record = dict[str, Any]


def outline(
    summary: dict[str, Any],
    tree: pa.Table,
    run: str,
    deepest: int | None = None,
    most_parts: int | None = None,
    changes: pa.Table | None = None,
) -> str:
    """Down to the level `deepest`, by default that of "cluster", with each cluster's largest parts."""
    levels = levels_of(summary, tree, run, "level-")
    answer = [level.is_answer for level in levels].index(True)
    deepest = answer if deepest is None else deepest
    if deepest >= len(levels):
        raise InputError(f"--level is {deepest}, but the finest level of this run is {len(levels) - 1}.")
    records = tree.slice(0, levels[deepest].rows.stop).drop_columns("keywords").to_pylist()
    sizes = [records[row]["size"] for row in levels[0].rows]
    lines = [f"{headline(summary)} ({summary['method']})"]
    lines += [f"warning: {warning}" for warning in warnings_in(summary)]
    lines += [
        f"check: {check.name}: {check.value}, {check.text}"
        for check in checks_of(summary, sizes)
        if check.warns
    ]
    if changes is not None:
        kinds = Counter(changes["change"].to_pylist())
        lines.append("changes: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()))
        for record, change in zip(records[levels[answer].rows.start :], changes["change"], strict=False):
            record["change"] = change.as_py()
    measure = "weight" if summary["input"].get("weight") else "rows"
    lines += ["", *_table(records, measure, sum(sizes), most_parts), "", *_commands(levels)]
    return "\n".join(map(_printable, lines))


def _table(records: list[Record], measure: str, total: float, most_parts: int | None) -> Iterator[str]:
    parts = defaultdict(list)
    for record in sorted(records, key=lambda record: -record["size"]):
        parts[record["level"], record["parent"]].append(record)
    width = max(len(measure), *(len(number_text(record["size"])) for record in records))

    def line(size: float, text: str) -> str:
        return f"{number_text(size):>{width}}  {size / total:6.1%}  {text}"

    def below(level: int, parent: int | None) -> Iterator[str]:
        own, indent = parts[level, parent], "    " * level
        for record in own[:most_parts]:
            yield line(record["size"], indent + _described(record))
            yield from below(level + 1, record["cluster"])
        if rest := own[len(own[:most_parts]) :]:
            yield line(sum(record["size"] for record in rest), f"{indent}... {len(rest):,} more (--all)")

    yield f"{measure:>{width}}   share  cluster and name, indented by level"
    yield from below(0, None)


def _described(record: Record) -> str:
    text = f"{record['cluster']}  {clipped(record['name'], NAME_CHARACTERS)}"
    if profile := record.get("profile"):
        text += f"  [{clipped(profile[0]['text'], NAME_CHARACTERS)}]"
    return text + f"  ({record.get('change')})" * (record.get("change", "kept") != "kept")


def _commands(levels: list[Level]) -> Iterator[str]:
    counts = [counted(len(level.rows), "cluster") for level in levels]
    for number, (level, count) in enumerate(zip(levels, counts, strict=True)):
        how = level.command if level.is_recut else f'the column "{level.column}" of the labels'
        yield f"level {number}  {count:>{max(map(len, counts))}}  {how}"


def _printable(line: str) -> str:
    return "".join(" " if unicodedata.category(character) in UNPRINTED else character for character in line)
