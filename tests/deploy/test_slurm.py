import os
import shlex
import subprocess
import sys

import pytest
from troubles import FOLDER, held_cli_command, held_worker, wait_for

import peakscale


def slurm(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options).stdout.strip()


@pytest.fixture
def idle_node(services):
    wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle")
    yield
    slurm("scancel", "--partition=tests")


def test_the_batch_job_requeues_near_its_limit_and_resumes(idle_node, tls, deploy, rows, labels, tmp_path):
    stand_in = tmp_path / "peakscale"
    stand_in.write_text(f'#!/bin/sh\nexec {shlex.join(held_cli_command(tmp_path))} "$@"\n')
    stand_in.chmod(0o755)
    job = slurm(
        *(
            "sbatch",
            "--parsable",
            "--ntasks=2",
            "--time=30",
            "--output=log",
            deploy / "slurm/peakscale.sbatch",
        ),
        *("fit", rows, "-o", "run", "--shard-rows", 1000),
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    )

    def field(name):
        return slurm("squeue", "--noheader", "--states=all", f"--job={job}", f"--Format={name}")

    held_worker(tmp_path)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=1", check=True)  # SLURM itself sends the warning.
    wait_for(lambda: field("RestartCnt") == "1")
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=30", check=True)
    (tmp_path / "go").touch()
    wait_for(lambda: field("State") in ("COMPLETED", "FAILED", "TIMEOUT"), 240)
    said = (tmp_path / "log").read_text()
    print(said)
    assert field("State") == "COMPLETED" and "back into the queue" in said
    run = peakscale.open_run(tmp_path / "run")
    assert run.read_labels().equals(labels)
    assert run.summary["reused_tasks"]["neighbours"] == run.summary["tasks"]["neighbours"]
    assert not list(tls.glob("scheduler-*"))


@pytest.mark.parametrize("cores", [1, 2])
def test_a_notebook_waits_for_the_queue_and_replaces_a_job_that_expires(
    idle_node, services, tls, deploy, rows, labels, tmp_path, cores
):
    script = f"""if True:
        import subprocess
        import from_notebook, peakscale, troubles
        from distributed import Client

        from_notebook.POLL_SECONDS = 1
        late = {{"job_extra_directives": ["--begin=now+5"]}}
        cluster = from_notebook.slurm_cluster(jobs=1, cores={cores}, memory="4GB", **late)

        def expire():
            (job,) = cluster.workers.values()
            subprocess.run(["scontrol", "update", f"JobId={{job.job_id}}", "EndTime=now"], check=True)
            troubles.wait_for(lambda: not client.nthreads())

        with cluster, Client(cluster) as client, troubles.at_first_task("neighbours", expire):
            assert cluster.scheduler_address.startswith("tls://")
            peakscale.fit({str(rows)!r}, output="run", shard_rows=1000, worker_wait=60)
            client.wait_for_workers({cores}, timeout=60)"""
    paths = {"PYTHONPATH": f"{services / 'dask-jobqueue'}:{deploy / 'slurm'}:{FOLDER}"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
    )
    assert done.returncode == 0 and "for a worker to join" in done.stderr, done.stderr
    assert peakscale.open_run(tmp_path / "run").read_labels().equals(labels)
    wait_for(lambda: not slurm("squeue", "--noheader"))
