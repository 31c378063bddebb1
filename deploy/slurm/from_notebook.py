"""Workers from SLURM's queue, for a notebook or a script. Needs dask-jobqueue, and DASK_CONFIG from tls.sh.

with slurm_cluster(jobs=16, queue="normal") as cluster, Client(cluster):
    run = peakscale.fit("/data/rows", output="/scratch/run")
"""

import asyncio
import getpass
import socket
import subprocess
from contextlib import suppress
from typing import Any

from dask_jobqueue import SLURMCluster
from distributed import Security, Status

POLL_SECONDS = 30


def slurm_cluster(jobs: int, cores: int = 8, memory: str = "16GB", minutes: int = 60, **options: Any) -> Any:
    """`cores`, `memory` and `minutes` are per job. A job that runs out of time is replaced."""
    no_pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = SLURMCluster(
        cores=cores,
        processes=cores,
        memory=memory,
        walltime=str(minutes),
        protocol="tls",
        security=Security(require_encryption=True),
        scheduler_options={"host": socket.gethostname(), **no_pages},
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        **options,
    )
    cluster.scale(jobs=jobs)
    cluster.loop.add_callback(replace_ended_jobs, cluster, jobs)
    return cluster


async def replace_ended_jobs(cluster: Any, jobs: int) -> None:
    """Dask's `adapt` counts a job of several processes as alive for ever, so SLURM is asked instead."""
    squeue = ["squeue", "--all", "--noheader", "--format=%i", "--user", getpass.getuser()]
    while cluster.status == Status.running:
        submitted = {name: job.job_id for name, job in cluster.workers.items()}
        listed = await asyncio.to_thread(subprocess.run, squeue, capture_output=True, text=True)
        if listed.returncode == 0 and cluster.status == Status.running:
            alive = listed.stdout.split()
            with suppress(RuntimeError):  # SLURM refused a job. It is offered again in the next round.
                await cluster.scale_down([name for name, job_id in submitted.items() if job_id not in alive])
            cluster.scale(jobs=jobs)
        await asyncio.sleep(POLL_SECONDS)
