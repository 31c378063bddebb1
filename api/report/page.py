"""report.html, one offline page that tells a colleague what was found, and a run's summary in Jupyter."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.overview import LISTED_CLUSTERS
from peakscale.report.charts import PALETTE, charts_of, feature_name
from peakscale.report.closing import closing_summary, counted
from peakscale.report.plain_text import cell_text, clipped

TEMPLATES = Path(__file__).parent / "templates"
TABLE_BYTES = 2_500_000  # The charts take at most 1.5 MB more.
SHOWN_COLUMNS = 8
SHOWN_KEYWORDS = 4
NOTEBOOK_CLUSTERS = 10
LOW_RECALL = 0.9
HIGH_NOISE = 0.25
HIGH_SHARE = 0.9


def render_report(summary: dict[str, Any], clusters: pa.Table, model: Model) -> str:
    """Users' text reaches the page only as JSON, which its script shows as text nodes."""
    names = [re.split(r"[?#]", path)[0].rstrip("/").rpartition("/")[2] for path in summary["input"]["paths"]]
    facts = [
        clipped(", ".join(names), 80),
        counted(summary["n_features"], "feature"),
        f"{summary['settings']['metric']} distance",
        f"method {summary['method']}",
    ]
    settings = summary["settings"] | summary["details"] | {"peakscale": summary["peakscale_version"]}
    content = {
        "headline": _headline(summary),
        "facts": " · ".join(filter(None, facts)),
        "checks": _checks(summary),
        "palette": PALETTE,
        "charts": charts_of(model),
        "n_clusters": summary["n_clusters"],
        "n_rows": model.census["size"].sum().item(),
        "columns": _columns(clusters),
        "clusters": _described(clusters, model, bool(summary["input"].get("text"))),
        "settings": {name: clipped(str(value)) for name, value in settings.items() if value is not None},
    }
    script = _template("chart.js") + _template("report.js")
    return Template(_template("report.html")).substitute(
        style=_template("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        content=_as_json(content),
        plain=escape(clipped(closing_summary(summary), 2000)).encode("ascii", "xmlcharrefreplace").decode(),
    )


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _as_json(content: Any) -> str:
    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            kind = {"bool": "u1", "int32": "<i4"}.get(item.dtype.name, "<f8")
            return {"typed": kind, "bytes": base64.b64encode(item.astype(kind).tobytes()).decode()}
        return item.item() if isinstance(item, np.generic) else vars(item)

    # With no "<", nothing can end the script element that holds it.
    return json.dumps(content, default=encode, separators=(",", ":")).replace("<", "\\u003c")


def _headline(summary: dict[str, Any]) -> str:
    return f"{counted(summary['n_clusters'], 'cluster')} in {counted(summary['n_rows'], 'row')}"


def _checks(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """How far to trust the result."""
    checks = []

    def add(name: str, value: str, text: str, warns: bool = False) -> None:
        checks.append({"name": name, "value": value, "text": text, "warns": warns})

    usable = summary["n_rows"] - summary["n_invalid_rows"]
    noise, largest = summary["n_noise"] / usable, summary["largest_sizes"][0] / usable
    add(
        "Noise",
        f"{noise:.1%}",
        f"{counted(summary['n_noise'], 'row')} flagged as outlying.",
        noise > HIGH_NOISE,
    )
    add(
        "Largest cluster",
        f"{largest:.1%}",
        f"{counted(summary['largest_sizes'][0], 'row')}.",
        largest > HIGH_SHARE,
    )
    if (recall := summary["recall"]) is not None:
        add("Neighbour recall", f"{recall:.1%}", "of the true neighbours were found.", recall < LOW_RECALL)
    if counts := summary["details"].get("other_counts"):
        add("Other counts", ", ".join(map(str, counts)), "are supported too: see recut.")
    if top := summary["dominant_feature"]:
        text = f'of the distances come from "{clipped(top["name"], 48)}". Consider scaling the features.'
        add("One column dominates", f"{top['share']:.0%}", text, True)
    if skipped := summary["n_invalid_rows"]:
        add("Skipped rows", f"{skipped:,}", "They are invalid, and have no cluster.", True)
    return checks


def _columns(clusters: pa.Table) -> list[str]:
    """Those of an exemplar: "row", and then the carried ones."""
    fields = clusters["exemplars"].type.value_type
    return [clipped(field.name, 48) for field in fields][: 1 + SHOWN_COLUMNS]


def _rows(clusters: pa.Table, count: int) -> list[dict[str, Any]]:
    """The first clusters. Each exemplar is a list of cells."""
    listed, n_columns = clusters.slice(0, count), len(_columns(clusters))
    rows = listed.drop_columns("exemplars").to_pylist()
    for row, exemplars in zip(rows, listed["exemplars"], strict=True):
        values = [[exemplar[column] for column in range(n_columns)] for exemplar in exemplars.values]
        row["exemplars"] = [[cell_text(value) for value in exemplar] for exemplar in values]
        row["name"] = clipped(row["name"])
        row["distinctness"] = row["distinctness"] if math.isfinite(row["distinctness"]) else None
    return rows


def _described(clusters: pa.Table, model: Model, has_text: bool) -> list[dict[str, Any]]:
    """The rows of the cluster table, as many as fit."""
    rows, spent = _rows(clusters, LISTED_CLUSTERS), 0
    for number, row in enumerate(rows):
        words = [{"name": word} for word in row.pop("keywords")[:SHOWN_KEYWORDS]]
        row["traits"] = words if has_text else _traits(model, number)
        spent += len(_as_json(row))
        if spent > TABLE_BYTES:
            return rows[:number]
    return rows


def _traits(model: Model, cluster: int) -> list[dict[str, Any]]:
    assert model.overview is not None
    if model.points.space.metric == "haversine":
        east, north = model.overview["map_label"][cluster].tolist()
        east = (east + 180) % 360 - 180
        place = f"around {abs(north):.2f}°{'NS'[north < 0]} {abs(east):.2f}°{'EW'[east < 0]}"
        return [{"name": place}] if math.isfinite(north) else []
    found = (model.overview[f"trait_{name}"][cluster].tolist() for name in ("column", "inside", "outside"))
    return [
        {"name": feature_name(model, column), "higher": inside > outside, "means": _compared(inside, outside)}
        for column, inside, outside in zip(*found, strict=True)
        if column >= 0 and inside != outside
    ]


def _compared(inside: float, outside: float) -> list[str]:
    """Two numbers, with the digits that their difference needs."""
    digits = 2 - math.floor(math.log10(abs(inside - outside)))
    form = f",.{max(digits, 0)}f" if -9 < digits < 7 else ".6g"
    return [format(round(value, digits) + 0.0, form) for value in (inside, outside)]


def run_html(summary: dict[str, Any], clusters: pa.Table) -> str:
    """A fit's headline, checks and largest clusters, with no script and in the notebook's own style."""

    def line(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag} style=text-align:left>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    checks = [
        line("td", ["⚠ " * check["warns"] + check["name"], check["value"], check["text"]])
        for check in _checks(summary)
    ]
    table = [
        line(
            "th", ["cluster", "name", "size", "noise", *(f"exemplar's {name}" for name in _columns(clusters))]
        )
    ]
    for row in _rows(clusters, NOTEBOOK_CLUSTERS):
        counts = [f"{row[name]:,}" for name in ("cluster", "size", "noise")]
        table.append(line("td", [counts[0], row["name"], *counts[1:], *next(iter(row["exemplars"]), [])]))
    more = summary["n_clusters"] - NOTEBOOK_CLUSTERS
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # Or else a text with two dollar signs is typeset.
        f"<p><b>{_headline(summary)}</b> ({escape(summary['method'])}, {summary['total_seconds']:.1f} s)</p>"
        f"<table>{''.join(checks)}</table><table>{''.join(table)}</table>"
        + f"<p>{more:,} more in <code>.clusters</code></p>" * (more > 0)
        + "</div>"
    )
