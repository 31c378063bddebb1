"""`peakscale demo`."""

from __future__ import annotations

import os
import tempfile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.demo_shapes import draw_shapes
from peakscale.pipeline.results.labels import as_arrow
from peakscale.run import Run, fit


def run_demo(output: str, n_rows: int, **options: Any) -> Run:
    """The data is carried into the labels, so the run needs no input file afterwards."""
    if options.get("scheduler") or options.get("scheduler_file"):
        raise InputError("the demo's data is in a local folder, which a cluster cannot see. Use --workers.")
    points, shapes = draw_shapes(n_rows, seed=0)
    table = pa.Table.from_arrays([*map(as_arrow, points.T), as_arrow(shapes)], names=["x", "y", "shape"])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "shapes.parquet")
        pq.write_table(table, path)
        return fit(path, output, features=["x", "y"], keep=["x", "y", "shape"], **options)
