"""Each cluster's profile, at every level: what its rows hold, in the input's units.

A profile is a list of `Trait`, the most telling first. It is taken from the fit's sample of the rows, so it
is empty for embeddings, which keep none, and for a cluster that the sample missed.
"""

from __future__ import annotations

import io
import json
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from peakscale.algorithms.arrays import Arrays, Floats, Ints
from peakscale.algorithms.summaries.profiles import circles, commonest, spreads
from peakscale.algorithms.tables.categories import codes_in
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.wording import spell_place
from peakscale.pipeline.runtime.columns import Parted
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.files.guessing import place_columns
from peakscale.pipeline.sources.kinds import CATEGORY, DATE, NUMBER, key_of
from peakscale.pipeline.stages.dataset import LEVEL_COLUMNS

PLACE = "place"
MOST_TRAITS = 32
LISTED_CATEGORIES = 3


class Trait(NamedTuple):
    """One column of one cluster. What does not apply to its kind is None."""

    column: str
    kind: str  # "number", "date", "category" or "place".
    text: str  # For a reader: "dep_delay 95 (41 to 210)", "carrier UA 40%, AA 31%".
    # How far it sets the cluster apart, from 0 to 1. It is negative for numbers and dates below the others'.
    contrast: float
    median: float | None = None  # Dates are in seconds since 1970, UTC.
    low: float | None = None  # The 10th percentile.
    high: float | None = None  # The 90th.
    categories: list[str] | None = None  # The commonest first.
    shares: list[float] | None = None  # Of those categories.
    latitude: float | None = None
    longitude: float | None = None
    radius_km: float | None = None  # It holds nine rows in ten.


Profile = list[Trait]
_LISTS = {"categories": pa.list_(pa.string()), "shares": pa.list_(pa.float64())}
_TYPES = dict.fromkeys(("column", "kind", "text"), pa.string()) | _LISTS
PROFILE_TYPE = pa.list_(pa.struct([(name, _TYPES.get(name, pa.float64())) for name in Trait._fields]))


class Profiles(NamedTuple):
    clusters: list[Profile]  # By cluster.
    levels: list[list[Profile]]  # By level and then by cluster. End to end, they are the tree table's rows.


def profile_clusters(job: Job, model: Model, labels: Parted) -> Profiles:
    """`labels` is what `numbered_rows` gives."""
    tree = model.clustering.levels
    names = ["cluster"] if tree is None else list(LEVEL_COLUMNS[: tree.shape[1]])
    counts = [model.n_clusters]
    if tree is not None:
        counts = (tree[model.clustering.arrays["finest_sizes"] > 0].max(axis=0) + 1).tolist()
    levels: list[list[Profile]] = [[[] for _ in range(count)] for count in counts]
    if (sample := model.features.sample) is not None:
        found = job.map(_label_sample, labels, names, *sample).gather()
        cells, weights = found["cells"].astype(np.float64), found["weights"]
        for level, cluster, trait in _traits(model, cells, weights, found["labels"].T.copy()):
            profile = levels[level][cluster]
            profile.append(trait)
            profile.sort(key=lambda trait: -abs(trait.contrast))
            del profile[MOST_TRAITS:]
    answer = counts.index(model.n_clusters) if model.n_clusters in counts else None
    return Profiles([[] for _ in range(model.n_clusters)] if answer is None else levels[answer], levels)


def _label_sample(labels: Arrays, names: list[str], places: Ints, cells: Floats, weights: Floats) -> Arrays:
    sampled = np.column_stack([labels[name][places] for name in names]).astype(np.int64)
    return {"labels": sampled, "cells": cells, "weights": weights}


def _traits(model: Model, cells: Floats, weights: Floats, levels: Ints) -> Iterator[tuple[int, int, Trait]]:
    features = model.features
    place = [0, 1] if model.points.space.metric == "haversine" else place_columns(features.names)
    if place and (known := (np.abs(cells[:, place]) <= [90, 360]).all(axis=1)).mean() > 0.5:
        name = ", ".join(map(features.name_of, place))
        for level, labels in enumerate(levels[:, known]):
            yield from (
                (level, *pair) for pair in _places(name, cells[known][:, place], weights[known], labels)
            )
    else:
        place = []
    for feature in (feature for feature in range(features.count) if feature not in place):
        name, kind, column = features.name_of(feature), features.kind_of(feature), cells[:, feature]
        if kind == CATEGORY:
            yield from _categories(name, features.categories, column, weights, levels)
            continue
        for level, spread in enumerate(spreads(column, weights, levels)):
            for cluster, (low, median, high, contrast) in enumerate(np.transpose(spread).tolist()):
                if not math.isnan(median):
                    yield level, cluster, _number(name, kind == DATE, low, median, high, contrast)


def _number(name: str, is_date: bool, low: float, median: float, high: float, contrast: float) -> Trait:
    def shown(value: float) -> str:
        if is_date:
            return str(np.datetime64(int(value), "s").astype("M8[D]" if high - low > 3 * 86400 else "M8[m]"))
        if high == low:
            return f"{value:,.7g}"
        digits = max(2 - math.floor(math.log10(high - low)), 0)
        return f"{round(value, digits) + 0.0:,.12g}"

    text = f"{name} {shown(median)}" + f" ({shown(low)} to {shown(high)})" * (high > low)
    return Trait(name, DATE if is_date else NUMBER, text, round(contrast, 4), median, low, high)


def _categories(
    name: str, texts: list[str], cells: Floats, weights: Floats, levels: Ints
) -> Iterator[tuple[int, int, Trait]]:
    by_key, known = {key_of(text): text for text in texts}, ~np.isnan(cells)
    keys = np.intersect1d(list(by_key), cells)
    codes = codes_in(keys, cells[known])
    for level, labels in enumerate(levels[:, known]):
        found = commonest(codes, len(keys), weights[known], labels, LISTED_CATEGORIES)
        for cluster, (top, shares, contrast) in enumerate(zip(*found, strict=True)):
            if listed := [by_key[key] for key in keys[top[shares > 0]].tolist()]:
                shares = shares[: len(listed)].round(4).tolist()
                text = ", ".join(f"{value} {share:.0%}" for value, share in zip(listed, shares, strict=True))
                trait = Trait(name, CATEGORY, f"{name} {text}", round(float(contrast), 4))
                yield level, cluster, trait._replace(categories=listed, shares=shares)


def _places(name: str, places: Floats, weights: Floats, labels: Ints) -> Iterator[tuple[int, Trait]]:
    for cluster, (north, east, radius) in enumerate(circles(places, weights, labels).round(6).tolist()):
        if not math.isnan(radius):
            center = spell_place(north, east)
            trait = Trait(name, PLACE, f"within {radius:,.{int(radius < 10)}f} km of {center}", 1.0)
            yield cluster, trait._replace(latitude=north, longitude=east, radius_km=radius)


def as_column(profiles: list[Profile]) -> pa.ChunkedArray:
    """By way of JSON, since `pa.array` would import pandas, which takes longer than a small job."""
    lines = (json.dumps({"profile": [trait._asdict() for trait in profile]}) for profile in profiles)
    return pyarrow.json.read_json(
        io.BytesIO("\n".join(lines).encode()),
        pyarrow.json.ReadOptions(use_threads=False),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema([("profile", PROFILE_TYPE)])),
    )["profile"]
