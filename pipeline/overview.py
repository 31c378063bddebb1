"""A bounded picture of a clustering, for the plots and the report."""

from __future__ import annotations

from peakscale.algorithms.arrays import Arrays
from peakscale.pipeline.job import Job
from peakscale.pipeline.model import Model

SAMPLE_NODES = 3000


def overview(job: Job, model: Model) -> Arrays:
    data = model.dataset(job)
    sample = data.sample(SAMPLE_NODES)
    return data.take(model.clustering.columns, sample["nodes"]) | {"rows": sample["rows"]}
