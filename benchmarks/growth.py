"""How each method's time grows with ten times the rows: in memory, warm, and with no count given.

    uv run python benchmarks/growth.py [CASE ...] [--methods METHOD ...] [--sizes 3]

A case is [FAMILY:]ROWSxFEATURES, and gives the least size.
"""

import argparse
import time

from generate import generate, parse_case
from sklearn.metrics import adjusted_rand_score

from peakscale.estimators import estimator_class
from peakscale.pipeline.methods import METHODS

SEED = 2027
REPEAT_SECONDS = 3  # Quick fits are repeated for this long, at most three times, and the best counts.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=["100000x8", "C:100000x32"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sizes", type=int, default=3)
    arguments = parser.parse_args()
    print("| Data | Method | Seconds (times those before; ARI), by size |")
    for case in arguments.cases:
        shape = parse_case(case)
        sizes = [shape["n_rows"] * 10**power for power in range(arguments.sizes)]
        points, truth = generate(**shape | {"n_rows": sizes[-1]}, seed=SEED)
        for method in arguments.methods:
            estimator, cells, before = estimator_class(method)(), [], None
            estimator.fit(points[: sizes[0]])
            for size in sizes:
                times = []
                while len(times) < 3 and sum(times) < REPEAT_SECONDS:
                    started = time.perf_counter()
                    labels = estimator.fit_predict(points[:size])
                    times.append(time.perf_counter() - started)
                growth = f"{min(times) / before:.1f}x; " if before else ""
                before, ari = min(times), adjusted_rand_score(truth[: sizes[0]], labels[: sizes[0]])
                cells.append(f"{before:.3g} ({growth}{ari:.2f})")
            print(f"| {case} | {method} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
