"""Plots of a fit, with Matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from peakscale.algorithms.arrays import Arrays, Ints
from peakscale.pipeline.results.model import Model
from peakscale.report import charts
from peakscale.report.charts import PALETTE, Chart, Guide

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NEUTRAL = "#7b8494"
NOISE = "#c3c8d0"
INK = "#20242c"
MOST_LABELS = 80
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # A column may be named "$ in, $ out".


class Plots:
    """Each plot draws a bounded summary on `ax`, or else on a new figure, and returns the axes.

    One that the fit's method has nothing for raises `InputError`.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    def __repr__(self) -> str:
        return f"Plots: {', '.join(f'{name}()' for name in charts.charts_of(self._model))}"

    def map(self, ax: Axes | None = None) -> Axes:
        """A sample of the rows by cluster: in place for two features, and else laid out by neighbours."""
        return _draw(charts.map_chart(self._model), ax, (7.5, 6))

    def decision_graph(self, ax: Axes | None = None) -> Axes:
        """Delta against density, for the rows that stand out and a sample of the rest."""
        return _draw(charts.decision_chart(self._model), ax)

    def gamma(self, ax: Axes | None = None) -> Axes:
        """The highest values of density times delta, and their knee."""
        return _draw(charts.gamma_chart(self._model), ax)

    def tree(self, ax: Axes | None = None) -> Axes:
        """How the clusters split as more are asked for, with the counts that the data supports."""
        return _draw(charts.tree_chart(self._model), ax, (8, 4.5))

    def sizes(self, ax: Axes | None = None) -> Axes:
        """The rows and the noise in each of the largest clusters."""
        return _draw(charts.sizes_chart(self._model), ax)

    def convergence(self, ax: Axes | None = None) -> Axes:
        """The objective of a fuzzy method, by iteration."""
        return _draw(charts.convergence_chart(self._model), ax)

    def silhouette(self, ax: Axes | None = None) -> Axes:
        """The silhouette of each count of clusters that AMMF-DSD tried."""
        return _draw(charts.silhouette_chart(self._model), ax)


def _colors(clusters: Ints) -> Any:
    from matplotlib.colors import to_rgba_array

    return to_rgba_array([*PALETTE, NEUTRAL])[np.where(clusters < 0, -1, clusters % len(PALETTE))]


def _draw(chart: Chart, ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    _set_axes(ax, chart)
    if chart.dots:
        _draw_dots(ax, chart.dots)
    if chart.bars:
        places, sizes, noise = np.arange(len(chart.bars["size"])), chart.bars["size"], chart.bars["noise"]
        ax.bar(places, sizes, color=_colors(chart.bars["cluster"]))
        ax.bar(places, noise, bottom=sizes - noise, color=NOISE)
    for line, color in zip(
        chart.lines, _colors(np.array([line.cluster for line in chart.lines], int)), strict=True
    ):
        marker = "o" if line.dotted else ""
        ax.plot(line.x, line.y, color=color, lw=0.75 * line.width, marker=marker, ms=3, solid_capstyle="butt")
    for place, rule in enumerate(chart.rules):
        _draw_guide(ax, rule, place)
    if chart.labels:
        _draw_labels(ax, chart.labels)
    return ax


def _set_axes(ax: Axes, chart: Chart) -> None:
    from matplotlib import ticker

    ax.set_title(chart.title, loc="left", fontweight="bold")
    ax.set(xscale="log" if chart.x.log else "linear", yscale="log" if chart.y.log else "linear")
    ax.set(xlim=(chart.x.start, chart.x.end), ylim=(chart.y.start, chart.y.end))
    ax.spines[["top", "right"]].set_visible(False)
    for drawn, axis, side in ((ax.xaxis, chart.x, "bottom"), (ax.yaxis, chart.y, "left")):
        drawn.set_label_text(axis.label, **LITERAL)
        if axis.ticks == "none":
            drawn.set_ticks([])
            ax.spines[side].set_visible(False)
        elif axis.ticks == "whole":
            is_short = max(axis.start, axis.end) < 1000
            logarithmic = ticker.LogLocator(subs=(1, 2, 5) if is_short else (1,))
            drawn.set_major_locator(
                logarithmic
                if axis.log
                else ticker.MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
            )
            drawn.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
            drawn.set_minor_locator(ticker.NullLocator())
    if chart.aspect:
        ax.set_aspect(chart.aspect)


def _draw_dots(ax: Axes, dots: Arrays) -> None:
    x, y, colors = dots["x"], dots["y"], _colors(dots["cluster"])
    noise, centers = dots["is_noise"], dots["is_center"]
    area = float(np.clip(25_000 / max(len(x), 1), 3, 24))
    ax.scatter(x[noise], y[noise], s=area, color=NOISE, linewidths=0)
    ax.scatter(x[~noise], y[~noise], s=area, color=colors[~noise], linewidths=0, alpha=0.85)
    ax.scatter(x[centers], y[centers], s=40, color=colors[centers], edgecolors=INK, linewidths=0.8)


def _draw_guide(ax: Axes, rule: Guide, place: int) -> None:
    color, dashes = (INK, "-") if rule.chosen else (NEUTRAL, "--")
    style: dict[str, Any] = {"color": color, "fontsize": 9, "textcoords": "offset points"}
    if rule.axis == "x":
        ax.axvline(rule.at, color=color, linestyle=dashes, linewidth=0.8)
        offset = (4, -12 * (place + 1))
        ax.annotate(rule.text, (rule.at, 1), offset, xycoords=("data", "axes fraction"), **style)
    else:
        ax.axhline(rule.at, color=color, linestyle=dashes, linewidth=0.8)
        ax.annotate(rule.text, (1, rule.at), (0, 2), xycoords=("axes fraction", "data"), ha="right", **style)


def _draw_labels(ax: Axes, labels: Arrays) -> None:
    from matplotlib.patheffects import withStroke

    ax.apply_aspect()
    places = np.column_stack([labels["x"], labels["y"]])
    in_points = ax.transData.transform(places) * 72 / ax.figure.dpi
    halo = [withStroke(linewidth=2.5, foreground="white")]
    taken: list[int] = []
    for index, cluster in enumerate(labels["cluster"]):
        room = (4 + 6 * len(str(cluster)), 11)
        if (
            len(taken) < MOST_LABELS
            and not (abs(in_points[taken] - in_points[index]) < room).all(axis=1).any()
        ):
            taken.append(index)
            ax.annotate(
                str(cluster),
                tuple(places[index]),
                (0, 5),
                textcoords="offset points",
                ha="center",
                color=INK,
                fontsize=8,
                fontweight="bold",
                path_effects=halo,
                in_layout=False,
            )
