"""One worker process of `--workers`. Its client sends a folder and orders, and then keeps the pipe open."""

from __future__ import annotations

import asyncio
import gc
import json
import logging
import os
import queue
import shutil
import sys
import threading
from typing import Any

# Tasks leave nothing on a worker to spill, and a worker that paused would never have less to hold.
CONFIG = {
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.preload": [],
    "distributed.admin.tick.interval": "500ms",
    "distributed.comm.require-encryption": False,
}


def _follow_client(pipe: int, orders: queue.SimpleQueue[dict[str, Any]]) -> None:
    told: dict[str, Any] = {}
    with open(pipe, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            told |= json.loads(line)
            if "address" in told:
                orders.put(told)
    if told:
        shutil.rmtree(told["folder"], ignore_errors=True)
    os._exit(0)


def load_libraries() -> None:
    """Now, and not in each worker's first task while the others wait for it."""
    gc.disable()  # Imports make many objects and no garbage.
    import numpy as np

    import peakscale.pipeline.fit
    import peakscale.pipeline.runtime.remote_task
    import peakscale.pipeline.sources.files.opening  # noqa: F401
    from peakscale.algorithms.geometry.space import survey

    survey(np.zeros((1, 1)), "euclidean")
    gc.freeze()
    gc.enable()


async def _serve(folder: str, address: str, threads: int, memory_limit: int) -> None:
    from distributed import Worker

    async with Worker(
        address,
        nthreads=threads,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard=False,
        dashboard_address="127.0.0.1:0",
        local_directory=folder,
    ) as worker:
        worker.http_server.stop()
        worker.batched_stream.interval = 0
        await worker.finished()


def main(pipe: int) -> None:
    orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_follow_client, args=(pipe, orders), daemon=True).start()
    logging.disable()  # The client reports what fails.
    load_libraries()
    import dask

    dask.config.set(CONFIG)
    asyncio.run(_serve(**orders.get()))
    os._exit(0)  # A task may still be running.


if __name__ == "__main__":
    main(sys.stdin.fileno())
