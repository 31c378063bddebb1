"""Takes a frozen worker's tasks away from it. Dask would wait five to ten minutes."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Any

import psutil

from peakscale.pipeline.runtime.progress import log

SILENT_SECONDS = 45.0  # A worker sends a heartbeat every few seconds, whatever its tasks do.
ANSWER_SECONDS = 15.0


class FrozenWorkers:
    def __init__(self, client: Any) -> None:
        self._client = client
        # Each worker's last heartbeat, by the scheduler's clock, and when we first saw it, by ours.
        self._heard: dict[str, tuple[float, float]] = {}

    def restart_among(self, workers: dict[str, dict[str, Any]]) -> None:
        """`workers` is the scheduler's present account of them, by address."""
        now, earlier = time.monotonic(), self._heard
        self._heard = {address: (worker["last_seen"], now) for address, worker in workers.items()}
        for address, (heartbeat, since) in earlier.items():
            if address in workers and workers[address]["last_seen"] == heartbeat:
                self._heard[address] = heartbeat, since
        silent = [address for address, (_, since) in self._heard.items() if now - since > SILENT_SECONDS]
        if silent:
            self._client.sync(self._restart_all, silent, workers)

    async def _restart_all(self, silent: list[str], workers: dict[str, dict[str, Any]]) -> None:
        await asyncio.gather(*(self._restart_unless_busy(address, workers[address]) for address in silent))

    async def _restart_unless_busy(self, address: str, worker: dict[str, Any]) -> None:
        del self._heard[address]
        with suppress(Exception):  # A nanny that is frozen too, or gone, vouches for nothing.
            if worker["nanny"]:
                asked = self._client.run(_is_computing, workers=[address], nanny=True)
                if all((await asyncio.wait_for(asked, ANSWER_SECONDS)).values()):
                    return
        log.warning("The worker at %s has frozen. Its tasks go to another.", address)
        with suppress(Exception):  # It may just have left. If not, it is found silent again.
            # Unlike the client's method of this name, the scheduler's also drops a worker with no nanny.
            restart = self._client.scheduler.restart_workers(
                workers=[address],
                timeout=ANSWER_SECONDS,
                wait_for_workers=False,
                on_error="return",
                stimulus_id=f"frozen-{address}",
            )
            await asyncio.wait_for(restart, 2 * ANSWER_SECONDS)


async def _is_computing(dask_worker: Any) -> bool:
    """Runs on a nanny. A task that holds the GIL silences its worker, but still uses the CPU."""
    worker = psutil.Process(dask_worker.pid)
    worker.cpu_percent()
    await asyncio.sleep(1)
    return worker.cpu_percent() > 0
