import os
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from dask.system import CPU_COUNT
from troubles import held_cli_command, held_worker, running

import peakscale

HOSTS = {"head": "10.77.0.1", "one": "10.77.0.2", "two": "10.77.0.3", "desk": "10.77.0.4"}
ADDRESS = f"tls://{HOSTS['head']}:8786"


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def on(host, *command):
    return ["ip", "netns", "exec", host, *map(str, command)]


def exposed(host):
    sockets = subprocess.check_output(on(host, "ss", "-ltnH"), text=True).splitlines()
    return [address for line in sockets if not (address := line.split()[3]).startswith("127.")]


@pytest.fixture
def network(services):
    """A network namespace per host, on one bridge."""
    ip("link add switch up type bridge")
    for host, address in HOSTS.items():
        ip(f"netns add {host}")
        ip(f"link add {host} up master switch type veth peer name eth0 netns {host}")
        ip(f"-n {host} address add {address}/24 dev eth0")
        ip(f"-n {host} link set eth0 up")
        ip(f"-n {host} link set lo up")
    yield
    for host in HOSTS:
        ip(f"link delete {host}")
        ip(f"netns delete {host}")
    ip("link delete switch")


@pytest.fixture
def cluster(network, tls, deploy, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP", "11s")
    with ExitStack() as stack:
        start = {"head": ["scheduler", HOSTS["head"]]}
        start |= {host: ["worker", HOSTS["head"], "--nworkers", 1] for host in ("one", "two")}
        yield {
            host: psutil.Process(stack.enter_context(running(on(host, deploy / "host.sh", *arguments))).pid)
            for host, arguments in start.items()
        }


def held_fit(rows, folder):
    arguments = ["fit", rows, "-o", folder / "run", "--shard-rows", 1000, "--scheduler", ADDRESS]
    return running(on("desk", *held_cli_command(folder), *arguments))


def test_a_host_has_a_worker_per_core_whatever_openmp_is_told(network, tls, deploy, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    wait = f"import distributed; distributed.Client({ADDRESS!r}).wait_for_workers({CPU_COUNT}, timeout=60)"
    with (
        running(on("head", deploy / "host.sh", "scheduler", HOSTS["head"])),
        running(on("one", deploy / "host.sh", "worker", HOSTS["head"])),
    ):
        subprocess.run(on("desk", sys.executable, "-c", wait), check=True)


def test_a_job_outlives_a_host_that_drops_off_the_network(cluster, rows, labels, tmp_path):
    with held_fit(rows, tmp_path) as job:
        worker = held_worker(tmp_path, job)
        host = next(host for host, nanny in cluster.items() if nanny == worker.parent())
        assert "MALLOC_TRIM_THRESHOLD_" not in worker.environ()
        assert exposed("head") == [f"{HOSTS['head']}:8786"]
        assert len({address.rpartition(":")[2] for address in exposed(host)}) == 2  # Worker and nanny.
        ip(f"link set {host} down")
        assert held_worker(tmp_path, job) != worker
        (tmp_path / "go").touch()
        said = job.communicate(timeout=120)[0]
    assert job.returncode == 0, said
    assert peakscale.open_run(tmp_path / "run").read_labels().equals(labels)


def test_a_client_that_is_cut_off_says_so_and_resumes(cluster, rows, labels, tmp_path):
    with held_fit(rows, tmp_path) as job:
        held_worker(tmp_path, job)
        ip("link set desk down")
        said = job.communicate(timeout=120)[0]
    assert job.returncode == 1 and f"lost the Dask scheduler at {ADDRESS}" in said, said
    assert "Traceback" not in said, said
    ip("link set desk up")
    (tmp_path / "go").touch()
    with held_fit(rows, tmp_path) as job:
        said = job.communicate(timeout=120)[0]
    assert job.returncode == 0 and "reused" in said, said
    assert peakscale.open_run(tmp_path / "run").read_labels().equals(labels)


def test_only_the_cluster_s_own_certificate_gets_in(cluster, deploy, rows, tmp_path):
    def fit(address, config):
        command = on("desk", sys.executable, "-m", "peakscale", "fit", rows, "-o", tmp_path / "run")
        settings = {"DASK_CONFIG": str(config), "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "8s"}
        command += ["--overwrite", "--scheduler", address]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)

    assert fit(ADDRESS, tmp_path / "tls").returncode == 0
    subprocess.run([deploy / "tls.sh", tmp_path / "other"], check=True)
    for address, config in [(ADDRESS, "other"), (ADDRESS, "none"), (ADDRESS.replace("tls", "tcp"), "none")]:
        done = fit(address, tmp_path / config)
        print(done.stderr)
        assert done.returncode == 1 and done.stderr.startswith("error: cannot reach the Dask scheduler")
