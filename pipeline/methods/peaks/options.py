"""The options of the density-peak methods."""

from collections.abc import Sequence
from dataclasses import dataclass

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.methods.fuzzy.options import FcmLoopOptions
from peakscale.pipeline.options import (
    MAX_CLUSTERS,
    MAX_NEIGHBORS,
    Options,
    clusters_option,
    neighbors_option,
    option,
)

PAPER_DC_QUANTILE = 0.02
MAX_DENSITY_SAMPLE = 1 << 20
KERNEL_OPTIONS = ("dc", "dc_quantile", "density_sample")


def _given(options: Options, *names: str) -> list[str]:
    return [name for name in names if getattr(options, name) is not None]


@dataclass(kw_only=True, repr=False, eq=False)
class DensityOptions(Options):
    """DPC's choice of densities."""

    density: str | None = option(
        None,
        str,
        "How density is measured. By default gaussian, but knn past 32,768 rows or 4 local dimensions.",
        choices=("gaussian", "cutoff", "knn"),
    )
    n_neighbors: int | None = neighbors_option(None, "Neighbours per row, for the knn density. Default: 15.")
    dc: float | None = option(
        None, float, "The density's radius, in the metric's units. By default --dc-quantile sets it.", above=0
    )
    dc_quantile: float | None = option(
        None,
        float,
        f"The share of all pairs that are within dc. Default: {PAPER_DC_QUANTILE}.",
        above=0,
        most=1,
    )
    density_sample: int | None = option(
        None,
        int,
        "Distinct rows that a density is summed over. By default all of up to 32,768, or else 8,192 or more.",
        least=2,
        most=MAX_DENSITY_SAMPLE,
    )

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.dc is not None and self.dc_quantile is not None:
            raise InputError("dc and dc_quantile both set the radius. Give one of them.")
        kind, for_kernels = self.asked_density(), _given(self, *KERNEL_OPTIONS)
        if kind == "knn" and for_kernels:
            raise InputError(f"{for_kernels[0]} is for the gaussian and cutoff densities, not for knn.")
        if kind != "knn" and self.n_neighbors is not None:
            cause = f"density={kind}" if self.density else for_kernels[0]
            raise InputError(f"n_neighbors is for the knn density, and {cause} asks for another.")

    def asked_density(self) -> str | None:
        """The density that the options name or imply."""
        if self.density is None and _given(self, *KERNEL_OPTIONS):
            return "gaussian"
        return self.density or ("knn" if self.n_neighbors else None)


@dataclass(kw_only=True, repr=False, eq=False)
class DpcOptions(DensityOptions):
    n_clusters: int | None = clusters_option()
    min_density: float | None = option(None, float, "Centres are denser than this.", least=0)
    min_delta: float | None = option(
        None, float, "Centres are farther than this from any denser row, in the metric's units.", least=0
    )
    center_rows: Sequence[int] | None = option(
        None, int, "The positions of the rows to take as centres, from 0.", least=0, many=True
    )

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        ways = _given(self, "n_clusters", "center_rows") + _given(self, "min_density", "min_delta")[:1]
        if len(ways) > 1:
            raise InputError(f"{ways[0]} and {ways[1]} both choose the centres. Give one of them.")
        if self.center_rows is not None and not 0 < len(self.center_rows) <= MAX_CLUSTERS:
            raise InputError(
                f"center_rows must name 1 to {MAX_CLUSTERS:,} rows, not {len(self.center_rows):,}."
            )


@dataclass(kw_only=True, repr=False, eq=False)
class AdpcOptions(Options):
    n_clusters: int | None = clusters_option()
    n_neighbors: int | None = neighbors_option(None, "Neighbours per row. By default the data decides.")
    separation: float | None = option(
        None,
        float,
        "Keep centres this share of the candidates' mean distance apart; the paper has 0.5. "
        "By default the default method's tree groups the candidates.",
        least=0,
    )

    def refuse_conflicts(self) -> None:
        if self.n_clusters is not None and self.separation is not None:
            raise InputError("n_clusters and separation both choose the centres. Give one of them.")


@dataclass(kw_only=True, repr=False, eq=False)
class DpcFcmOptions(DensityOptions, FcmLoopOptions):
    n_clusters: int | None = clusters_option()
    scale_neighbor: int = option(
        7, int, "A row's local scale is its distance to this neighbour.", least=1, most=MAX_NEIGHBORS
    )
