"""Find the clusters in a table or a set of embeddings of any size."""

import importlib
from typing import Any

__version__ = "0.2.0"

# Each name is imported on first use, so that `import peakscale` is instant.
_MODULES = {
    "fit": "run",
    "open_run": "run",
    "Run": "run",
    "knn_graph": "graphs",
    "PeakClustering": "estimators.default",
    "DPC": "estimators.peaks",
    "ADPC": "estimators.peaks",
    "DPCFCM": "estimators.peaks",
    "FuzzyCMeans": "estimators.fuzzy",
    "AMMFDSD": "estimators.fuzzy",
    "PeakscaleError": "algorithms.errors",
    "InputError": "algorithms.errors",
    "JobError": "algorithms.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'peakscale' has no attribute {name!r}")
    return getattr(importlib.import_module(f"peakscale.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
