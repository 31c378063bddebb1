"""report.html: one offline page on which to explore a run's tree of clusters."""

from __future__ import annotations

import base64
import hashlib
import re
from collections import Counter
from html import escape
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import JobError
from peakscale.algorithms.summaries.plot_data import label_places
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import finest_levels, numbering
from peakscale.report.charts import PALETTE, charts_of
from peakscale.report.checks import checks_of, headline, warnings_in
from peakscale.report.closing import closing_summary, counted
from peakscale.report.levels import levels_of
from peakscale.report.listing import exemplar_columns, listed_clusters
from peakscale.report.page_data import as_json
from peakscale.report.plain_text import clipped, short_float

TEMPLATES = Path(__file__).parent / "templates"
SCRIPTS = ("dom", "tree", "search", "chart", "marks", "labels", "panel", "table", "report")
BOKEH_BUNDLES = ("bokeh.min.js", "bokeh-api.min.js")
MOST_BYTES = 4_950_000
LABELLED_CLUSTERS = 2000  # Of each level.


def render_report(
    summary: dict[str, Any],
    clusters: pa.Table,
    tree: pa.Table,
    model: Model,
    changes: pa.Table | None = None,
) -> str:
    """Users' text reaches the page only as JSON, which its script shows as text."""
    levels = levels_of(summary, tree, ".", "../level-")
    sizes = clusters["size"].to_pylist()
    content = {
        "headline": headline(summary),
        "facts": _facts(summary),
        "warnings": warnings_in(summary),
        "checks": [check._asdict() for check in checks_of(summary, sizes)],
        "changes": changes and Counter(changes["change"].to_pylist()),
        "levels": [level._asdict() | {"rows": None, "count": len(level.rows)} for level in levels],
        "total": sum(sizes),
        "is_weighted": "rows" in clusters.column_names,
        "has_text": bool(summary["input"].get("text")),
        "is_geographic": summary["settings"]["metric"] == "haversine",
        "exemplar_columns": exemplar_columns(clusters),
        "features": [column | {"name": clipped(column["name"], 48)} for column in summary.get("columns", [])],
        "settings": _settings(summary),
        "palette": PALETTE,
        "charts": charts_of(model),
        "map_levels": _map_levels(model),
    }
    scripts = [*_bokeh(), "\n".join(_template(f"{name}.js") for name in SCRIPTS)]
    page, plain = Template(_template("report.html")), escape(clipped(closing_summary(summary), 2000))
    parts = {
        "style": _template("report.css"),
        "scripts": "\n".join(f"<script>{script}</script>" for script in scripts),
        "script_hashes": " ".join(map(_hash_source, scripts)),
        "content": as_json(content),
        "plain": plain.encode("ascii", "xmlcharrefreplace").decode(),
    }
    budget = MOST_BYTES - len(page.substitute(parts, clusters="").encode())
    return page.substitute(parts, clusters=as_json(listed_clusters(tree, levels, clusters, changes, budget)))


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _bokeh() -> list[str]:
    """Read from its files, since importing it would take longer than a small job."""
    if not (spec := find_spec("bokeh")) or not spec.origin:
        raise JobError("the report needs Bokeh. Install it with `pip install bokeh`, and run the job again.")
    folder = Path(spec.origin).parent / "server" / "static" / "js"
    return [(folder / name).read_text(encoding="utf-8") for name in BOKEH_BUNDLES]


def _hash_source(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _facts(summary: dict[str, Any]) -> str:
    names = [re.split(r"[?#]", path)[0].rstrip("/").rpartition("/")[2] for path in summary["input"]["paths"]]
    facts = [
        clipped(", ".join(names), 80),
        counted(summary["n_features"], "feature"),
        f"{summary['settings']['metric']} distance",
        f"method {summary['method']}",
    ]
    return " · ".join(filter(None, facts))


def _settings(summary: dict[str, Any]) -> dict[str, str]:
    settings = summary["settings"] | summary["details"] | {"peakscale": summary["peakscale_version"]}
    return {
        name: short_float(value) if isinstance(value, float) else clipped(str(value))
        for name, value in settings.items()
        if value not in (None, [])
    }


def _map_levels(model: Model) -> list[dict[str, Any]]:
    """Per level: the "cluster" of each of the map's rows, and where the "labelled" clusters' names go."""
    assert model.overview is not None
    (column, levels), found = finest_levels(model), []
    for ranks, ids in zip(levels[:, model.overview[f"map_{column}"]], numbering(model).levels, strict=True):
        x, y = label_places(model.overview["map_position"], ranks, min(len(ids), LABELLED_CLUSTERS)).T
        found.append({"cluster": ids[ranks], "labelled": ids[: len(x)], "x": x, "y": y})
    return found
