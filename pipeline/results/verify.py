"""Checks the files that a resumed job is about to publish. It may have reused them without reading them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from peakscale.pipeline.results.model import Model
from peakscale.pipeline.results.schema import as_document
from peakscale.pipeline.runtime.codec import to_json
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.storage.store import Stored, unique_name


def verify_saved(job: Job, model: Model) -> None:
    by_file: dict[str, list[Stored]] = defaultdict(list)

    def note(array: Any) -> Any:
        if isinstance(array, Stored) and array.store == job.store:
            by_file[array.file].append(array)
        return np.empty(0)

    to_json(as_document(model), note)
    if by_file:  # A key of its own, so that no later attempt takes this check as done.
        job.map(_read_all, Each(list(by_file.values()), key=unique_name("verify", "")))


def _read_all(arrays: list[Stored]) -> int:
    return sum(array.load().nbytes for array in arrays)
