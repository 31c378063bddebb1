"""Jobs from Parquet on worker processes: time, memory and disk, beside what `peakscale plan` predicted.

    uv run python benchmarks/scale.py FOLDER CASE ... [-- OPTIONS OF FIT]

A case is [FAMILY:]ROWSxFEATURES, or that and a skew: -lopsided, -repeated, -sorted, -onegroup or -smallfiles.
-half stores the features as float16. Inputs are made in FOLDER and kept.
The options default to `--workers 2 --memory-limit 1.5GB`.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from generate import generate, parse_case, write_parquet

import peakscale

SEED = 2027
PEAKSCALE = [sys.executable, "-m", "peakscale"]


def make_input(folder: Path, case: str) -> Path:
    path = folder / case.replace(":", "-")
    if path.exists():
        return path
    shape, _, skew = case.partition("-")
    size = parse_case(shape)
    n_rows = size["n_rows"]
    if skew in ("", "lopsided", "half"):
        share, dtype = 0.9 if skew == "lopsided" else None, np.float16 if skew == "half" else np.float32
        write_parquet(path, **size, seed=SEED, largest_share=share, dtype=dtype)
        return path
    points, labels = generate(**size, seed=SEED)
    if skew == "repeated":
        copies = np.random.default_rng(0).permutation(n_rows)[: n_rows // 2]
        points[copies], labels[copies] = points[0].copy(), labels[0]
    elif skew == "sorted":
        order = np.argsort(points[:, 0])
        points, labels = points[order], labels[order]
    table = pa.table({f"x{c}": column for c, column in enumerate(points.T)} | {"label": labels})
    file_rows = -(-n_rows // 10_000) if skew == "smallfiles" else n_rows
    path.mkdir(parents=True)
    for start in range(0, n_rows, file_rows):
        group_rows = n_rows if skew == "onegroup" else 100_000
        pq.write_table(
            table.slice(start, file_rows), path / f"{start}.parquet", group_rows, use_dictionary=False
        )
    return path


def disk_bytes(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def peak_resident(process: psutil.Process) -> int:
    """The kernel's own high-water mark, so that no peak falls between two looks."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) * 1024
    return 0


def watch(command: list[str], output: Path) -> dict[str, float]:
    started = time.perf_counter()
    client = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peaks = {"client": 0, "worker": 0, "disk": 0}
    while True:
        looked = time.perf_counter()
        with suppress(psutil.Error):
            peaks["client"] = max(peaks["client"], peak_resident(client))
            peaks["worker"] = max([peaks["worker"], *map(peak_resident, client.children(recursive=True))])
        peaks["disk"] = max(peaks["disk"], disk_bytes(output))
        with suppress(psutil.TimeoutExpired):
            if client.wait(max(0.2, 50 * (time.perf_counter() - looked))):
                raise SystemExit(f"failed: {' '.join(command)}")
            return peaks | {"seconds": time.perf_counter() - started}


def parse_arguments(usage: str) -> tuple[Path, list[str], list[str]]:
    """The folder, the cases and the options."""
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    if split < 2:
        raise SystemExit(usage)
    return Path(words[0]), words[1:split], words[split + 1 :] or ["--workers", "2", "--memory-limit", "1.5GB"]


def main() -> None:
    folder, cases, options = parse_arguments(__doc__)
    print(
        "| Data | Seconds | Client GB | Worker GB (plan) | Disk GB (plan) | Clusters | ARI | Tasks | Stages |"
    )
    for case in cases:
        given = [str(make_input(folder, case)), "--features", "x*", *options]
        output = folder / "run"
        shutil.rmtree(output, ignore_errors=True)
        plan = json.loads(subprocess.check_output([*PEAKSCALE, "plan", *given, "--json"]))
        seen = watch([*PEAKSCALE, "fit", *given, "-o", str(output)], output)
        run = peakscale.open_run(output)
        cells = [
            case,
            f"{seen['seconds']:.1f}",
            f"{seen['client'] / 1e9:.2f}",
            f"{seen['worker'] / 1e9:.2f} ({plan['worker_bytes'] / 1e9:.2f})",
            f"{seen['disk'] / 1e9:.2f} ({plan['disk_bytes'] / 1e9:.2f})",
            str(run.summary["n_clusters"]),
            f"{run.score('label')['ari']:.3f}",
            str(sum(run.summary["tasks"].values())),
            ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in run.summary["seconds"].items()),
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
