"""What `peakscale update` costs beside the fit, from Parquet on worker processes.

    uv run python benchmarks/update_cost.py FOLDER CASE ... [-- OPTIONS]

Cases and options are as in scale.py. A hundredth more rows are added to the fit: once of the same clusters,
and once with a tenth of those in a new one.
"""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from generate import CHUNK_ROWS, as_table, chunks, parse_case
from scale import PEAKSCALE, SEED, make_input, parse_arguments, watch

import peakscale


def write_added(folder: Path, case: str) -> dict[str, Path]:
    shape = parse_case(case)
    n_rows = shape.pop("n_rows")
    first = -(-n_rows // CHUNK_ROWS) * CHUNK_ROWS
    drawn = chunks(first + n_rows // 100, **shape, seed=SEED, first_row=first)
    points, labels = map(np.concatenate, zip(*drawn, strict=True))
    paths = {kind: folder / f"{kind}.parquet" for kind in ("same clusters", "a new cluster")}
    pq.write_table(as_table(points, labels), paths["same clusters"])
    moved = np.flatnonzero(labels == labels[0])[: len(labels) // 10]
    points[moved], labels[moved] = points[moved] + 4 * points.std(axis=0), labels.max() + 1
    pq.write_table(as_table(points, labels), paths["a new cluster"])
    return paths


def main() -> None:
    folder, cases, options = parse_arguments(__doc__)
    print("| Data | Job | Seconds | Of the fit | Client GB | Worker GB | Clusters | ARI | Stages |")
    for case in cases:
        jobs = {"fit": ["fit", str(make_input(folder, case)), "--features", "x*"]}
        jobs |= {
            kind: ["update", str(folder / "run"), str(path)]
            for kind, path in write_added(folder, case).items()
        }
        fit_seconds = None
        for kind, words in jobs.items():
            output = folder / ("run" if kind == "fit" else "updated")
            shutil.rmtree(output, ignore_errors=True)
            seen = watch([*PEAKSCALE, *words, *options, "-o", str(output)], output)
            run, fit_seconds = peakscale.open_run(output), fit_seconds or seen["seconds"]
            stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in run.summary["seconds"].items())
            print(
                f"| {case} | {kind} | {seen['seconds']:.1f} | {seen['seconds'] / fit_seconds:.1%}",
                f"| {seen['client'] / 1e9:.2f} | {seen['worker'] / 1e9:.2f} | {run.summary['n_clusters']}",
                f"| {run.score('label')['ari']:.3f} | {stages} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
