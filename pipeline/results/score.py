"""Compares a run's labels with a true column, a batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from peakscale.algorithms.errors import InputError
from peakscale.algorithms.summaries.scores import agreement
from peakscale.pipeline.results.labels import side_by_side

BATCH_ROWS = 1 << 20
MAX_PAIRS = 10_000_000


def score_labels(labels: Sequence[Any], truths: Sequence[Any]) -> dict[str, float]:
    """Both are pieces that carry one column each."""
    streams = [
        (batch for piece in pieces for batch in piece.carried(BATCH_ROWS)) for pieces in (labels, truths)
    ]
    counts = None
    for found, true in side_by_side(*streams):
        try:
            truth = pc.cast(true.column(0), pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(f"the true column holds {true.schema[0].type}, not class labels.") from None
        pairs = pa.table(
            {"cluster": found.column(0), "truth": truth, "rows": np.ones(len(truth), np.int64)}
        ).drop_null()
        pairs = pairs.filter(~pc.field("truth").isin(["-1", "nan", ""]))
        pairs = pairs if counts is None else pa.concat_tables([counts, pairs])
        counts = (
            pairs.group_by(["cluster", "truth"])
            .aggregate([("rows", "sum")])
            .rename_columns({"rows_sum": "rows"})
        )
        if len(counts) > MAX_PAIRS:
            raise InputError(f"the true column has too many values for classes: over {MAX_PAIRS:,} pairs.")
    if not counts:
        raise InputError("no row has both a cluster and a true label.")
    classes = counts["truth"].combine_chunks().dictionary_encode().indices.to_numpy()
    return agreement(classes, counts["cluster"].to_numpy(), counts["rows"].to_numpy())
