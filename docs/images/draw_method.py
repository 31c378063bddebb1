"""Draws the worked example of docs/default-method.md."""

import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from peakscale import PeakClustering

rng = np.random.default_rng(1)
angles = rng.uniform(0, 2 * np.pi, 500)
ring = (4 + 0.25 * rng.standard_normal((500, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])
blobs = [place + rng.standard_normal((130, 2)) for place in [(10, 2.3), (10, -2.3), (18, 0)]]
points = np.vstack([ring, 0.6 * rng.standard_normal((100, 2)), *blobs])
model = PeakClustering(scale="none").fit(points)

figure = Figure(figsize=(10, 5.4), layout="constrained")
basins, answer, line, broad = figure.subplots(2, 2).ravel()
panels = {
    basins: ("1. Rows form many small groups", model.recut(n_clusters=60).labels_),
    answer: (f"2. They merge until {model.n_clusters_} are left", model.labels_),
    broad: ("4. A broader level", model.levels_[0]),
}
for axes, (title, labels) in panels.items():
    axes.scatter(
        *points.T, c=labels % 20 if labels.max() > 9 else 2 * labels, cmap="tab20", vmin=0, vmax=19, s=7
    )
    axes.set(aspect="equal", xticks=[], yticks=[])
    axes.set_title(title, loc="left")
touching = model.predict([[10, 2.3], [10, -2.3]])
for cluster in touching:
    heights = points[model.labels_ == cluster, 1]
    line.hist(heights, np.arange(-6, 6, 0.5), color=basins.collections[0].cmap(2 * cluster))
line.set(xlabel="along the line between the two means", ylabel="rows")
line.set_title("3. The two that touch show a dip", loc="left")
figure.savefig(picture := io.BytesIO(), dpi=100)
Image.open(picture).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
    Path(__file__).with_name("method.png"), optimize=True
)
