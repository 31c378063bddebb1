"""Workers from SLURM's queue, for a notebook or a script. Needs dask-jobqueue, and DASK_CONFIG from tls.sh.

with slurm_cluster(jobs=16, queue="normal") as cluster, Client(cluster):
    run = peakscale.fit("/data/rows", output="/scratch/run")
"""

import socket
from typing import Any

from dask_jobqueue import SLURMCluster
from distributed import Security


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
    cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
    return cluster
