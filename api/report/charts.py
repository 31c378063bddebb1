"""What each chart shows, said once: `plots` draws it with Matplotlib, and the report in a browser."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from peakscale.algorithms.arrays import Array, Arrays, Floats
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.sampling import highest
from peakscale.algorithms.summaries.plot_data import tree_branches
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.names.ids import numbering
from peakscale.pipeline.results.overview import is_flat
from peakscale.report.plain_text import clipped

# Cluster c takes colour c modulo their number. All of them show on white and on near-black.
PALETTE = (
    *("#3b7dd8", "#f08c1e", "#2fa866", "#e0475b", "#9467d6", "#17b3c1", "#d9b310", "#e377b8", "#9c6644"),
    *("#8ab82e", "#5457c4", "#f2836b", "#1c8579", "#b53a8f", "#74aee8", "#c2571a", "#6fcba4", "#b79be8"),
    *("#7d8524", "#c9a070"),
)
NAMED_CENTERS = 20
SHOWN_BARS = 100
SHOWN_GAMMAS = 1000
LOG_RATIO = 50  # Values that differ by more than this get a log axis.
DELTA_UNITS = {"haversine": ", km", "cosine": ", 1 - cos"}


@dataclass
class Axis:
    label: str
    start: float
    end: float
    log: bool = False
    ticks: str = "any"  # Or "whole", or "none".


@dataclass
class Line:
    x: Array
    y: Array
    cluster: int = -1  # For its colour.
    width: float = 1.5
    dotted: bool = False  # With a dot at each value.


@dataclass
class Guide:
    """A line across the chart, at a value of the axis "x" or "y"."""

    axis: str
    at: float
    text: str
    chosen: bool = True


@dataclass
class Chart:
    title: str
    note: str
    x: Axis
    y: Axis
    aspect: float | None = None  # The length of a unit of y over that of a unit of x.
    dots: Arrays | None = None  # "x", "y", "row", "cluster", "is_noise" and "is_center".
    labels: Arrays | None = None  # "x", "y" and "cluster"; where two would overlap, the first is drawn.
    bars: Arrays | None = None  # "cluster", "size" and "noise" of the largest clusters.
    lines: list[Line] = field(default_factory=list)
    rules: list[Guide] = field(default_factory=list)


def _axis(label: str, values: Floats, log: bool = False, ticks: str = "any") -> Axis:
    shown = values[np.isfinite(values)].astype(np.float64)
    log = bool(log and (shown > 0).any())
    shown = np.log(shown[shown > 0]) if log else shown
    low, high = (shown.min(), shown.max()) if len(shown) else (0.0, 1.0)
    margin = 0.05 * ((high - low) or abs(high) or 1.0)
    ends = np.array([low - margin, high + margin])
    start, end = (np.exp(np.clip(ends, -700, 700)) if log else ends).tolist()
    return Axis(label, start, end, log, ticks)


def _part(model: Model, prefix: str) -> Arrays:
    assert model.overview is not None
    found = {
        key.removeprefix(prefix): array for key, array in model.overview.items() if key.startswith(prefix)
    }
    return found and found | {"cluster": numbering(model).clusters[found["cluster"]]}


def _lacking(model: Model, what: str, owners: str) -> InputError:
    return InputError(f"a fit by {model.method} has no {what}. That plot is for {owners}.")


def _method_array(model: Model, name: str, what: str, owners: str) -> Array:
    if name not in model.clustering.arrays:
        raise _lacking(model, what, owners)
    return model.clustering.arrays[name]


def feature_name(model: Model, feature: int) -> str:
    return clipped(model.features.names[feature], 48) if model.features.names else f"feature {feature}"


def _labels(x: Floats, y: Floats, clusters: Array) -> Arrays:
    order = np.argsort(clusters, kind="stable")
    order = order[np.isfinite(x[order])]
    return {"x": x[order], "y": y[order], "cluster": clusters[order]}


def map_chart(model: Model) -> Chart:
    found, space = _part(model, "map_"), model.points.space
    (x, y), (x_frame, y_frame) = found["position"].T, found["frame"].tolist()
    sampled = len(x) < model.points.n_nodes
    note = (
        f"A sample of {len(x):,} rows, with extra ones from small clusters." if sampled else "All the rows."
    )
    aspect: float | None
    if not is_flat(model):
        names, ticks, aspect = ("", ""), "none", None
        note += " Neighbours are drawn together; the gaps between far groups mean little."
    elif space.metric == "haversine":
        names, ticks = ("longitude", "latitude"), "any"
        aspect = 1 / max(float(np.cos(np.radians(np.mean(y_frame)))), 0.2)
    elif model.features.count == 1:
        names, ticks, aspect = (feature_name(model, 0), "row"), "any", None
    else:
        names, ticks = (feature_name(model, 0), feature_name(model, 1)), "any"
        aspect = float(space.column_units[0] / space.column_units[1])
        if not 0.1 < aspect * np.ptp(y_frame) / np.ptp(x_frame) < 5:  # True to scale, it would be a line.
            aspect = None
    dots = {name: found[name] for name in ("row", "cluster", "is_noise")}
    return Chart(
        "Map",
        note + " Grey rows are noise." * bool(found["is_noise"].any()),
        Axis(names[0], x_frame[0], x_frame[1], ticks=ticks),
        Axis(names[1], y_frame[0], y_frame[1], ticks=ticks),
        aspect,
        dots | {"x": x, "y": y, "is_center": np.zeros(len(x), bool)},
        _labels(found["label"][:, 0], found["label"][:, 1], numbering(model).clusters[: len(found["label"])]),
    )


def decision_chart(model: Model) -> Chart:
    if not (found := _part(model, "decision_")):
        raise _lacking(model, "densities, and so no decision graph", "auto, dpc, adpc and dpc-fcm")
    density, delta, is_center = found["density"], found["delta"], found["is_center"]
    is_log = bool(model.clustering.details.get("log_density"))

    def is_skewed(values: Floats) -> bool:
        return bool(is_center.any() and 0 < LOG_RATIO * np.median(values[is_center]) < values.max())

    dots = {name: found[name] for name in ("row", "cluster", "is_center")}
    named = np.flatnonzero(is_center)[highest(delta[is_center], NAMED_CENTERS)]
    return Chart(
        "Decision graph",
        "Peaks are dense, and far from any denser row. Centres are ringed."
        + " They began at the peaks, and then moved." * ("convergence" in model.clustering.arrays),
        _axis("log density" if is_log else "density", density, not is_log and is_skewed(density)),
        _axis("delta" + DELTA_UNITS.get(model.points.space.metric, ""), delta, is_skewed(delta)),
        dots=dots | {"x": density, "y": delta, "is_noise": np.zeros(len(delta), bool)},
        labels=_labels(density[named], delta[named], found["cluster"][named]),
    )


def gamma_chart(model: Model) -> Chart:
    gamma = _method_array(model, "gamma", "gamma curve", "dpc, adpc and dpc-fcm")
    knee, count = model.clustering.details.get("knee"), model.n_clusters
    gamma = gamma[: int(np.clip(3 * max(knee or 0, count), 30, SHOWN_GAMMAS))]
    ranks = np.arange(1, len(gamma) + 1)
    rules = [Guide("x", count, f"{count:,} chosen")] if count <= len(gamma) else []
    if knee and knee != count and knee <= len(gamma):
        rules.append(Guide("x", knee, f"knee: {knee:,}", chosen=False))
    return Chart(
        "Gamma",
        f"Density times delta, highest first. {_why_count(model, knee)}",
        _axis("rank", ranks, ticks="whole"),
        _axis("gamma", gamma, log=True),
        lines=[Line(ranks, gamma, dotted=True)],
        rules=rules,
    )


def _why_count(model: Model, knee: int | None) -> str:
    count = model.n_clusters
    hint = f"The curve bends at {knee:,}, its knee, which only hints at a count. " if knee else ""
    for option in ("n_clusters", "center_rows", "min_density", "min_delta", "separation"):
        if model.options.get(option) is not None:
            return f"{hint}The count of {count:,} follows from the {option} that you gave."
    return f"{hint}Peaks share a cluster unless a valley or a gap parts them, and that gives {count:,}."


def tree_chart(model: Model) -> Chart:
    splits = _method_array(model, "tree_splits", "cluster tree", "auto")
    sizes, clusters, count = model.clustering.arrays["tree_sizes"], _part(model, "tree_"), model.n_clusters
    others = [other for other in model.clustering.details.get("other_counts", []) if other != count]
    splits = splits[: max(2 * count, max(others, default=0) * 5 // 4, 8)]
    tree = tree_branches(splits, sizes[: 2 * len(splits) + 1])
    top, bottom = tree["first"] - 0.5, tree["last"] - 0.5  # So that each count falls between two splits.
    top[0] = 0.8
    lines = []
    for piece, x in enumerate(tree["x"]):
        cluster = int(clusters["cluster"][piece]) if tree["last"][piece] > count else -1
        path = np.array([[tree["parent_x"][piece], x, x], [top[piece], top[piece], bottom[piece]]])
        lines.append(Line(path[0], path[1], cluster, 0.6 + 6 * float(np.sqrt(sizes[piece] / sizes[0]))))
    deepest = len(splits) + 1
    rules: list[Guide] = []
    for level in (level for level in (count, *others) if level <= deepest):
        is_crowded = any(rule.text and abs(np.log(level / rule.at)) < np.log(deepest) / 24 for rule in rules)
        text = "" if is_crowded else f"{level:,}" + " chosen" * (level == count)
        rules.append(Guide("y", level, text, level == count))
    cut = np.flatnonzero((tree["first"] <= count) & (count < tree["last"]))
    return Chart(
        "Cluster tree",
        "The clusters split as more are asked for; thicker branches hold more rows."
        + " Dashed lines are the other counts that the data supports." * bool(others)
        + f" The chosen {count:,} lie below the part that is drawn." * (count > deepest),
        Axis("", -0.01, 1.12, ticks="none"),
        Axis("clusters", float(bottom.max()), 0.8, log=True, ticks="whole"),
        labels=_labels(tree["x"][cut], np.full(len(cut), float(count)), clusters["cluster"][cut]),
        lines=lines,
        rules=rules,
    )


def sizes_chart(model: Model) -> Chart:
    bars = {name: model.census[name][:SHOWN_BARS] for name in ("size", "noise")}
    bars["cluster"] = numbering(model).clusters[:SHOWN_BARS]
    is_ranked = np.array_equal(bars["cluster"], np.arange(len(bars["cluster"])))  # Not so after an update.
    largest, shown = float(bars["size"][0]), len(bars["size"])
    log = bool(largest > LOG_RATIO * np.median(bars["size"]))
    which = "each cluster" if shown == model.n_clusters else f"the {shown} largest clusters"
    return Chart(
        "Sizes",
        f"The rows in {which}." + " The grey part is noise." * bool(bars["noise"].any()),
        Axis("cluster" if is_ranked else "rank by size", -0.7, shown - 0.3, ticks="whole"),
        Axis("rows", 0.7 if log else 0, largest * (1.5 if log else 1.05), log, "whole"),
        bars=bars,
    )


def convergence_chart(model: Model) -> Chart:
    objectives = _method_array(model, "convergence", "iterations to plot", "fcm, dpc-fcm and ammf-dsd")
    steps = np.arange(1, len(objectives) + 1)
    return Chart(
        "Convergence",
        "The objective after each iteration; it levels off as the centres settle.",
        _axis("iteration", steps, ticks="whole"),
        _axis("objective", objectives),
        lines=[Line(steps, objectives, dotted=True)],
    )


def silhouette_chart(model: Model) -> Chart:
    scores = _method_array(model, "silhouette", "silhouettes", "ammf-dsd")
    counts = model.clustering.arrays["silhouette_k"]
    return Chart(
        "Silhouette",
        "How well each count of clusters separates the rows; higher is better.",
        _axis("clusters", np.append(counts, model.n_clusters), ticks="whole"),
        _axis("silhouette", scores),
        lines=[Line(counts, scores, dotted=True)],
        rules=[Guide("x", model.n_clusters, f"{model.n_clusters:,} chosen")],
    )


def charts_of(model: Model) -> dict[str, Chart]:
    """Those that the model's method has."""
    makers = {
        "map": map_chart,
        "tree": tree_chart,
        "decision_graph": decision_chart,
        "gamma": gamma_chart,
        "silhouette": silhouette_chart,
        "convergence": convergence_chart,
        "sizes": sizes_chart,
    }
    found = {}
    for name, make in makers.items():
        with suppress(InputError):
            found[name] = make(model)
    return found
