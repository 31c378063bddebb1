"""The scikit-learn estimators."""

from __future__ import annotations

from typing import Any

import peakscale
from peakscale.pipeline.methods import METHODS


def estimator_class(method: str) -> Any:
    """Found by its name in the table of methods, so that runs and the base class need import no estimator."""
    return getattr(peakscale, METHODS[method].estimator)
