import os
import shlex
import subprocess
import sys

import pytest
from troubles import held_cli_command, held_worker, wait_for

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


def test_a_notebook_waits_for_workers_from_the_queue(
    idle_node, services, tls, deploy, rows, labels, tmp_path
):
    script = f"""if True:
        import peakscale
        from distributed import Client
        from from_notebook import slurm_cluster

        late = {{"job_extra_directives": ["--begin=now+8"]}}
        with slurm_cluster(jobs=2, cores=1, memory="2GB", **late) as cluster, Client(cluster):
            assert cluster.scheduler_address.startswith("tls://")
            peakscale.fit({str(rows)!r}, output="run", shard_rows=1000)"""
    paths = {"PYTHONPATH": f"{services / 'dask-jobqueue'}:{deploy / 'slurm'}"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True
    )
    assert done.returncode == 0 and "for a worker to join" in done.stderr, done.stderr
    assert peakscale.open_run(tmp_path / "run").read_labels().equals(labels)
