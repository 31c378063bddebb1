"""A run's summary in Jupyter."""

from __future__ import annotations

from html import escape
from typing import Any

import pyarrow as pa

from peakscale.report.checks import checks_of, headline, warnings_in
from peakscale.report.listing import exemplar_cells, exemplar_columns
from peakscale.report.plain_text import clipped, number_text

SHOWN_CLUSTERS = 10


def run_html(summary: dict[str, Any], clusters: pa.Table) -> str:
    """A fit's headline, checks and first clusters, with no script and in the notebook's own style."""
    warnings = [f"<p>⚠ {escape(warning)}</p>" for warning in warnings_in(summary)]
    checks = [
        _line("td", ["⚠ " * check.warns + check.name, check.value, check.text])
        for check in checks_of(summary, clusters["size"].to_pylist())
    ]
    carried = [f"exemplar's {name}" for name in exemplar_columns(clusters)]
    table = [_line("th", ["cluster", "name", "size", "noise", *carried])]
    shown = clusters.select(["cluster", "name", "size", "noise"]).slice(0, SHOWN_CLUSTERS)
    for rank, row in enumerate(shown.to_pylist()):
        cells = [str(row["cluster"]), clipped(row["name"]), number_text(row["size"]), f"{row['noise']:,}"]
        table.append(_line("td", cells + next(iter(exemplar_cells(clusters, rank)), [])))
    more = summary["n_clusters"] - SHOWN_CLUSTERS
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # Or else a text with two dollar signs is typeset.
        f"<p><b>{headline(summary)}</b> ({escape(summary['method'])}, {summary['total_seconds']:.1f} s)</p>"
        f"{''.join(warnings)}<table>{''.join(checks)}</table><table>{''.join(table)}</table>"
        + f"<p>{more:,} more in <code>.clusters</code></p>" * (more > 0)
        + "</div>"
    )


def _line(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag} style=text-align:left>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
