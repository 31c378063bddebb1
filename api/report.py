"""report.html: one offline page that tells a colleague what was found."""

from __future__ import annotations

import html
from typing import Any

import pyarrow as pa

from peakscale.closing import closing_summary
from peakscale.pipeline.model import Model


def render_report(summary: dict[str, Any], clusters: pa.Table, model: Model) -> str:
    return f'<!doctype html><meta charset="utf-8"><pre>{html.escape(closing_summary(summary))}</pre>'
