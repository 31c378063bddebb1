"""The options of fuzzy c-means and AMMF-DSD."""

from dataclasses import dataclass
from typing import Any

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.options import Options, clusters_option, neighbors_option, option

MAX_FUZZINESS = 20  # Memberships are all but equal long before this, and their powers would vanish.
MAX_LANDMARKS = 4096  # The client holds a few matrices of landmarks by landmarks.


def fuzziness_option(default: float | None, help: str) -> Any:
    return option(default, float, help, above=1, most=MAX_FUZZINESS)


def iterations_option() -> Any:
    return option(300, int, "The most iterations.", least=1)


@dataclass(kw_only=True, repr=False, eq=False)
class FcmLoopOptions(Options):
    """What every method that ends in fuzzy c-means takes."""

    m: float | None = fuzziness_option(
        None, "Fuzziness. By default the largest value, up to the usual 2, that keeps the centres apart."
    )
    max_iter: int = iterations_option()
    tol: float = option(
        1e-3, float, "Stop when no centre moves by more than this share of the clusters' radius.", least=0
    )


@dataclass(kw_only=True, repr=False, eq=False)
class FcmOptions(FcmLoopOptions):
    n_clusters: int | None = clusters_option()
    init: Any = option(None, object, "The centres to start from, in the input's units.")  # noqa: RUF009

    def refuse_conflicts(self) -> None:
        if self.init is None:
            return
        if not isinstance(self.init, list | tuple) or not self.init:
            raise InputError(f"init must be an array with a row for each centre, not {self.init!r}.")
        if self.n_clusters not in (None, len(self.init)):
            raise InputError(f"init has {len(self.init)} centres, but n_clusters is {self.n_clusters}.")


@dataclass(kw_only=True, repr=False, eq=False)
class AmmfDsdOptions(Options):
    n_clusters: int | None = clusters_option()
    n_neighbors: int = neighbors_option(10)
    r: float | None = option(
        None,
        float,
        "An edge of length d costs exp(r d) - 1. By default r comes from the distances between neighbours.",
        above=0,
    )
    m: float = fuzziness_option(2.0, "Fuzziness.")
    max_iter: int = iterations_option()
    seeding: str = option(
        "greedy",
        str,
        "Each next seed is the row that shortens the distances most, or the paper's farthest row.",
        choices=("greedy", "max-min"),
    )
    count_search: str = option(
        "tree",
        str,
        "Take the count from the default method's tree; or try up to a cluster per 20 landmarks, by a "
        "silhouette that is corrected for coarse splits; or, as the paper does, up to affinity propagation's "
        "count by the plain silhouette.",
        choices=("tree", "extended", "bounded"),
    )
    n_landmarks: int = option(
        1024,
        int,
        "The rows among which centres are chosen. With no more distinct rows than this, nothing is sampled.",
        flag="landmarks",
        least=2,
        most=MAX_LANDMARKS,
    )

    def refuse_conflicts(self) -> None:
        if self.n_clusters and self.count_search == "bounded":
            raise InputError("count_search chooses the count, so it cannot go with n_clusters.")
        if self.n_clusters and self.n_clusters > self.n_landmarks:
            raise InputError(
                f"{self.n_clusters:,} clusters need as many landmarks, and n_landmarks (--landmarks) is "
                f"{self.n_landmarks:,}. It can be up to {MAX_LANDMARKS:,}."
            )
