"""The table of methods. A method's module is imported only when it runs.

The module has `fit(data: Dataset, options) -> Clustering`. One whose model is its centres also has
`predict(points, per_cluster, details) -> dict of label columns`; the others label a new row like its
nearest fitted row.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.methods.auto.options import AutoOptions
from peakscale.pipeline.methods.fuzzy.options import AmmfDsdOptions, FcmOptions
from peakscale.pipeline.methods.peaks.options import AdpcOptions, DpcFcmOptions, DpcOptions
from peakscale.pipeline.options import Options, suggest


@dataclass(frozen=True)
class Method:
    name: str
    module_name: str
    estimator: str
    options: type[Options]
    uses_graph: bool = True
    merges_basins: bool = False  # Their graph takes more room than the neighbour lists.

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.module_name}")

    def checked_options(self, values: Mapping[str, Any]) -> Options:
        for name in values:
            if name not in self.options.names():
                owners = [method.name for method in METHODS.values() if name in method.options.names()]
                if owners:
                    raise InputError(f"{name} is an option of {' and '.join(owners)}, not of {self.name}.")
                raise InputError(f'there is no option "{name}".{suggest(name, self.options.names())}')
        return self.options.checked(values)


METHODS = {
    method.name: method
    for method in [
        Method("auto", "auto.method", "PeakClustering", AutoOptions, merges_basins=True),
        Method("dpc", "peaks.dpc", "DPC", DpcOptions, merges_basins=True),
        Method("adpc", "peaks.adpc", "ADPC", AdpcOptions, merges_basins=True),
        Method("dpc-fcm", "peaks.dpc_fcm", "DPCFCM", DpcFcmOptions, merges_basins=True),
        Method("fcm", "fuzzy.fcm", "FuzzyCMeans", FcmOptions, uses_graph=False),
        Method("ammf-dsd", "fuzzy.ammf_dsd", "AMMFDSD", AmmfDsdOptions, merges_basins=True),
    ]
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {name!r}.")
    return METHODS[name]
