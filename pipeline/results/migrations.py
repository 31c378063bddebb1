"""A stored model of an earlier format, brought to today's in memory. The files are never rewritten."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _from_1(model: Document) -> Document:
    """Format 1 kept graphs and caches side by side, and its caches had no version."""
    graphs = {
        key: value | {"ghosts": value["halo"]}
        for key, value in model["remembered"].items()
        if isinstance(value, dict) and value.get("$") == "graph"
    }
    return model | {"graphs": graphs, "caches": {"version": None}}


STEPS: dict[int, Callable[[Document], Document]] = {1: _from_1}


def migrated(document: Document, version: int) -> Document:
    while version in STEPS:
        document, version = STEPS[version](document), version + 1
    return document
