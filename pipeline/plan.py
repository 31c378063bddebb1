"""A fit's shards, memory and disk, predicted from the input's metadata, and whether they fit."""

from __future__ import annotations

import math
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from peakscale.algorithms.errors import InputError
from peakscale.algorithms.geometry.space import working_dtype, working_width
from peakscale.algorithms.neighbors.effort import choose_effort
from peakscale.algorithms.neighbors.trial import engine_by_shape
from peakscale.pipeline.methods import Method
from peakscale.pipeline.options import DEFAULT_NEIGHBORS, Options, Settings
from peakscale.pipeline.runtime.resources import Resources, current_client
from peakscale.pipeline.sources.source import Source
from peakscale.pipeline.stages.graph import count_waves
from peakscale.pipeline.stages.scan import block_rows, refuse_shape
from peakscale.pipeline.stages.shard import count_shards, default_shard_rows
from peakscale.pipeline.storage.store import Store

# The byte counts here and in `_bytes_per_row` were fitted to the peaks that benchmarks/scale.py measures.
PROCESS_BYTES = 250e6  # A worker with its libraries and kernels loaded.
BLOCK_BYTES_PER_VALUE = 26
SMALL_TASK_BYTES = 100e6  # Finding what the machine grants would take longer than such a job.


@dataclass(frozen=True)
class Plan:
    """Repeated rows make a job smaller than its plan."""

    n_rows: int
    n_features: int
    n_shards: int
    shard_rows: int
    engine: str | None  # "auto" where a trial on the rows will choose.
    block_bytes: int  # The peak of a task that reads or routes input.
    shard_bytes: int  # The peak of a task on a shard.
    disk_bytes: int

    def worker_bytes(self, threads: int) -> int:
        n_blocks = math.ceil(self.n_rows / block_rows(self.n_features))
        tasks = max(min(threads, n_blocks) * self.block_bytes, min(threads, self.n_shards) * self.shard_bytes)
        return int(PROCESS_BYTES + tasks)

    def threads_within(self, memory: int, most: int) -> int:
        return next((threads for threads in range(most, 1, -1) if self.worker_bytes(threads) <= memory), 1)


def plan_job(source: Source, settings: Settings, method: Method, options: Options) -> Plan | None:
    """None where only a scan can count the rows."""
    refuse_shape(source, settings)
    if source.n_rows is None:
        return None
    n_rows, width = source.n_rows, working_width(source.n_features, settings.metric)
    shard_rows = min(n_rows, settings.shard_rows or default_shard_rows(n_rows, width))
    k = max(getattr(options, "n_neighbors", None) or 0, DEFAULT_NEIGHBORS) if method.uses_graph else 0
    n_shards = count_shards(n_rows, shard_rows)
    engine = (settings.engine == "auto" and engine_by_shape(n_rows, width)) or settings.engine
    most_asked = None if engine == "kdtree" else choose_effort(n_rows, for_labels=True).shards
    memory, disk = _bytes_per_row(n_rows, width, k, n_shards, most_asked or n_shards, method.merges_basins)
    return Plan(
        n_rows,
        source.n_features,
        n_shards,
        shard_rows,
        engine if method.uses_graph else None,
        min(n_rows, block_rows(source.n_features)) * source.n_features * BLOCK_BYTES_PER_VALUE,
        int(shard_rows * memory),
        int(n_rows * disk),
    )


def _bytes_per_row(
    n_rows: int, width: int, k: int, n_shards: int, most_asked: int, merges_basins: bool
) -> tuple[float, float]:
    """A task's memory and the job's disk, each in the stage where it peaks. An object store may hold more."""
    point = width * working_dtype(width).itemsize
    held = point + width + 72  # With its index, and the way back to the input.
    # The other shards that a row asks.
    queries = min(0.125 * n_shards**0.7 * min(1, width / 24) ** 1.2, n_shards - 1, most_asked) if k else 0
    waves = min(count_waves(queries * n_rows, n_rows, width), n_shards)
    searching = held + 8 * k + queries * ((point + 16) / waves + 8 + 5.5 * k)
    writing = held + 8 * k + 100
    memory, disk = (
        2.5 * point + 28 * k,
        max(held + (point + 16) * max(1 / 8, min(1, 2 / n_shards)), searching, writing),
    )
    if merges_basins:
        # With more dimensions, more of a list's entries lead to other basins.
        boundaries = k * min(9, 2 + 0.45 * width)
        memory = max(memory, k * min(80, 16 + 3 * width))
        disk = max(disk, held + 8 * k + 35 + boundaries * (1 + 0.9 * min(queries, 3)))
    if k:  # The busiest of many shards has a larger border, and is sent more.
        memory *= max(0.85, 0.6 * n_shards**0.2)
    return memory, disk


def size_text(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9)):
        if count >= size:
            return f"{math.ceil(10 * count / size) / 10}{unit}"
    return f"{math.ceil(count / 1e6)}MB"


def refuse_memory(plan: Plan, threads: int, memory: int | None) -> None:
    needed = plan.worker_bytes(threads)
    if memory is None or needed <= memory:
        return
    ways = [f"--memory-limit {size_text(1.25 * needed)}"]
    if plan.worker_bytes(1) <= memory:
        ways.append(f"--threads {plan.threads_within(memory, threads)}")
    room = (0.8 * memory - PROCESS_BYTES) / threads
    if room > plan.block_bytes:
        ways.append(f"--shard-rows {int(plan.shard_rows * room / plan.shard_bytes)}")
    raise InputError(
        f"this job needs about {size_text(needed)} per worker, and a worker has {size_text(memory)}. "
        f"It would fit with {' or with '.join(ways)}."
    )


def granted(plan: Plan, resources: Resources) -> tuple[int, int]:
    """Each local worker's threads and memory. By default, only the threads that the memory allows."""
    from dask.system import CPU_COUNT

    workers = resources.workers or 1
    memory = resources.memory_bytes()
    if memory is None:
        from distributed.system import MEMORY_LIMIT

        memory = MEMORY_LIMIT // workers
    return resources.threads or plan.threads_within(int(0.8 * memory), max(1, CPU_COUNT // workers)), memory


def _used(output: Store) -> int:
    return sum(path.lstat().st_size for path in Path(output.url).rglob("*"))


def refuse_disk(plan: Plan, output: Store) -> None:
    if not output.is_local:
        return
    folder = output.url
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    free = shutil.disk_usage(folder).free
    # What an earlier attempt wrote is part of the need.
    if plan.disk_bytes > free and plan.disk_bytes > free + _used(output):
        raise InputError(
            f"this job needs about {size_text(plan.disk_bytes)} of disk, and {folder} has "
            f"{size_text(free)} free. Write the output to a larger disk, or to an object store."
        )


def fit_resources(plan: Plan, resources: Resources, output: Store) -> Resources:
    """Refuse a plan that this machine cannot hold, or settle its threads. A cluster is asked later."""
    refuse_disk(plan, output)
    small = max(plan.block_bytes, plan.shard_bytes) < SMALL_TASK_BYTES and not resources.memory_limit
    if small or joins_cluster(resources):
        return resources
    threads, memory = granted(plan, resources)
    refuse_memory(plan, threads, memory)
    return replace(resources, threads=threads)


def joins_cluster(resources: Resources) -> bool:
    local = resources.workers or resources.threads or resources.memory_limit
    return bool(resources.scheduler or resources.scheduler_file or (not local and current_client()))
