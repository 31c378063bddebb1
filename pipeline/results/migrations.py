"""A stored model of an earlier format, brought to today's in memory. The files are never rewritten."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _from_1(model: Document) -> Document:
    """Format 1 kept graphs beside caches, which had no version, and its records were dicts."""
    graphs = {
        key: value
        | {"ghosts": value["halo"], "subscriptions": _split(value, "subscriptions"), "searched_nodes": None}
        for key, value in model["remembered"].items()
        if isinstance(value, dict) and value.get("$") == "graph"
    }
    points = model["points"]
    origin = points["origin"] | {"members": _split(points["origin"], "members"), "guests": None}
    partition = points["partition"] and points["partition"] | {"$": "partition"}
    space = points["space"] | {"encoding": None, "donors": None}
    points = points | {"space": space, "origin": origin, "partition": partition, "weighted": False}
    # It had no levels, and knew only exact copies.
    columns = model["clustering"]["columns"] | {"first_row": points["rows"]}
    return model | {
        "features": model["features"]
        | {"kinds": None, "categories": [], "sparse_width": None, "sample": None},
        "points": points,
        "graphs": graphs,
        "clustering": model["clustering"] | {"columns": columns, "levels": None},
        "census": model["census"] | {"rows": model["census"]["size"]},
        "guest_labels": None,
        "waiting": None,
        "caches": {"version": None},
    }


def _split(owner: Document, tag: str) -> Document:
    """The column of dicts under this name, as the record with this tag."""
    column = owner[tag]
    return {"$": tag} | {name: column[name] for name in column.part(0)}


STEPS: dict[int, Callable[[Document], Document]] = {1: _from_1}


def migrated(document: Document, version: int) -> Document:
    while version in STEPS:
        document, version = STEPS[version](document), version + 1
    return document
