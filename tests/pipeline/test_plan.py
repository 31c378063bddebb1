"""`plan` against the peaks of runs that its byte counts were not fitted to."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import run_cli

from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.options import Settings
from peakscale.pipeline.plan import plan_job
from peakscale.pipeline.sources.memory import open_data

OPTIONS = ["--workers", "1", "--threads", "1", "--memory-limit", "2GB"]


def write_topics(path, n_rows, width):
    rng = np.random.default_rng(width)
    latent = 3 * rng.standard_normal((40, 10))[rng.integers(40, size=n_rows)] + rng.standard_normal(
        (n_rows, 10)
    )
    points = latent.astype(np.float32) @ rng.standard_normal((10, width), np.float32)
    pq.write_table(pa.table({"x": pa.FixedSizeListArray.from_arrays(points.ravel(), width)}), path, 20_000)
    return path


def disk_bytes(folder):
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.stat(os.path.join(parent, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def peaks_of_fit(path, output, *options):
    """The worker's resident bytes, by the kernel's own high-water mark, and the run directory's."""
    client = psutil.Popen([sys.executable, "-m", "peakscale", "fit", path, "-o", output, *options])
    memory = disk = 0
    while client.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for worker in client.children(recursive=True):
                status = Path(f"/proc/{worker.pid}/status").read_text()
                memory = max(memory, 1024 * int(status.split("VmHWM:")[1].split()[0]))
        disk = max(disk, disk_bytes(output))
        with suppress(psutil.TimeoutExpired):
            client.wait(0.02)
    assert (output / "summary.json").exists()
    return memory, disk


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("n_rows", "width", "shard_rows"), [(300_000, 5, 150_000), (110_000, 200, 20_000)])
def test_memory_and_disk_are_within_30_percent_of_the_plan(tmp_path, n_rows, width, shard_rows):
    path, options = (
        write_topics(tmp_path / "rows.parquet", n_rows, width),
        [*OPTIONS, f"--shard-rows={shard_rows}"],
    )
    plan = json.loads(run_cli("plan", path, *options, "--json").stdout)
    memory, disk = peaks_of_fit(path, tmp_path / "run", *options)
    if memory > 1.3 * plan["worker_bytes"]:  # Compiling takes memory too, but only once.
        memory, disk = peaks_of_fit(path, tmp_path / "again", *options)
    assert plan["worker_bytes"] == pytest.approx(memory, rel=0.3)
    assert plan["disk_bytes"] == pytest.approx(disk, rel=0.3)


def test_a_billion_embeddings_are_planned_at_under_3_tb():
    source = replace(open_data(np.zeros((2, 128), np.float32)), n_rows=10**9)
    method = METHODS["auto"]
    assert plan_job(source, Settings(), method, method.checked_options({})).disk_bytes < 3e12
