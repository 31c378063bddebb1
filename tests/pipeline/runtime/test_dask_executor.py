import dataclasses
import http.client
import os
import socket
import subprocess
import sys
import threading

import dask
import psutil
import pytest
import troubles
from troubles import held_worker, listening, wait_for

from peakscale import InputError, JobError
from peakscale.pipeline.runtime import dask_executor, frozen_workers, remote_task
from peakscale.pipeline.runtime.columns import Each
from peakscale.pipeline.runtime.dask_executor import DaskExecutor
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.runtime.resources import Resources, open_executor
from peakscale.pipeline.storage.store import Store

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(autouse=True)
def impatience(monkeypatch):
    monkeypatch.setattr(dask_executor, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(dask_executor, "PAUSED_SECONDS", 0.5)
    monkeypatch.setattr(remote_task, "VISIBLE_SECONDS", 0.1)


@pytest.fixture
def cluster():
    """A user's cluster, with no workers yet. They are threads, so that a test can reach into them."""
    from distributed import Client, LocalCluster

    workers = {"processes": False, "threads_per_worker": 1, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **workers, **LOOPBACK) as cluster, Client(cluster) as cluster.client:
        yield cluster


def job_on(executor, folder):
    store = Store.at(folder / "store")
    store.create()
    executor.check_access(store)
    return Job(executor, store)


def count(job, folder, tasks=2):
    return job.map(troubles.count_calls, Each(range(tasks)), folder).gather()


def test_no_workers_is_an_error_in_the_end_but_a_late_one_is_used(cluster, tmp_path, caplog):
    with pytest.raises(JobError, match="has had no workers for 1 s"):
        count(job_on(DaskExecutor(cluster.client, worker_wait=1), tmp_path), tmp_path)
    assert "for a worker to join" in caplog.text
    threading.Timer(0.5, cluster.scale, [1]).start()
    assert count(job_on(DaskExecutor(cluster.client), tmp_path), tmp_path).sum() == 10_000


def test_many_tasks_share_a_few_small_messages(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "SUBMIT_BYTES", 20_000)
    cluster.scale(1)
    cluster.client.wait_for_workers(1)
    lots, submit = [], cluster.client.map
    monkeypatch.setattr(
        cluster.client, "map", lambda run, lot, **how: lots.append(lot) or submit(run, lot, **how)
    )
    job = job_on(DaskExecutor(cluster.client), tmp_path)
    assert job.map(abs, Each(range(200))).gather().tolist() == list(range(200))
    assert 1 < len(lots) < sum(map(len, lots)) < 50


@pytest.mark.parametrize(("quick_seconds", "bundles"), [(1e9, 1), (0, 5)])
def test_tasks_that_were_quick_go_together_next_time(quick_seconds, bundles, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "QUICK_SECONDS", quick_seconds)
    cluster.scale(1)
    cluster.client.wait_for_workers(1)
    lots, submit = [], cluster.client.map
    monkeypatch.setattr(
        cluster.client, "map", lambda run, lot, **how: lots.append(lot) or submit(run, lot, **how)
    )
    job = job_on(DaskExecutor(cluster.client), tmp_path)
    for _ in range(2):
        assert job.map(abs, Each(range(5))).gather().tolist() == list(range(5))
    assert list(map(len, lots)) == [5, bundles]


def test_workers_that_have_all_paused_are_named(cluster, tmp_path):
    cluster.scale(1)
    cluster.client.wait_for_workers(1)

    def fill(dask_worker):
        dask_worker.monitor.get_process_memory = lambda: 0.9 * dask_worker.memory_manager.memory_limit

    cluster.client.run(fill)
    wait_for(lambda: not cluster.scheduler.running)
    with pytest.raises(JobError, match="every worker has paused for lack of memory"):
        count(job_on(DaskExecutor(cluster.client), tmp_path), tmp_path)


def test_a_late_worker_must_see_the_store_and_match_the_client(cluster, tmp_path, monkeypatch):
    job = job_on(DaskExecutor(cluster.client), tmp_path)
    job.store.remove_all()
    cluster.scale(1)
    with pytest.raises(JobError, match=f"the worker at .* cannot see {job.store.url}"):
        count(job, tmp_path)
    monkeypatch.setattr(
        dask_executor,
        "pack",
        lambda *given: [dataclasses.replace(p, build="0ld") for p in remote_task.pack(*given)],
    )
    with pytest.raises(JobError, match=r"the worker at .* has peakscale build \w+, and this client has 0ld"):
        count(job_on(DaskExecutor(cluster.client), tmp_path), tmp_path)


def test_a_lost_scheduler_is_named_and_its_stray_task_leaves_nothing(cluster, tmp_path):
    cluster.scale(1)
    job = job_on(DaskExecutor(cluster.client), tmp_path)

    def cut_the_line():
        held_worker(tmp_path)
        cluster.loop.add_callback(cluster.scheduler.client_comms[cluster.client.id].abort)

    threading.Thread(target=cut_the_line).start()
    with pytest.raises(JobError, match="lost the Dask scheduler at tcp:"):
        job.map(troubles.hold, Each([tmp_path]))
    job.store.remove(job.store.names())  # As the rerun does when it has finished.
    (tmp_path / "go").touch()
    wait_for(lambda: not cluster.workers[0].state.executing)
    assert job.store.names() == []


def test_a_crash_in_a_task_shows_no_credential(cluster, tmp_path, caplog):
    cluster.scale(1)
    job = job_on(DaskExecutor(cluster.client), tmp_path)
    with pytest.raises(TypeError):
        job.map(troubles.hold, Each([None]), {"secret": "hunter2"})
    logs = str([cluster.client.get_worker_logs(), cluster.client.get_scheduler_logs()])
    assert "Compute Failed" in logs and "hunter2" not in logs + caplog.text


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "empty.json").touch()
        for resources, words in [
            (
                Resources(scheduler=f"127.0.0.1:{closed.getsockname()[1]}"),
                "cannot reach the Dask scheduler at",
            ),
            (Resources(scheduler_file=str(tmp_path / "absent.json")), "absent.json does not exist"),
            (Resources(scheduler_file=str(tmp_path / "empty.json")), "cannot reach the Dask scheduler in"),
        ]:
            with pytest.raises(JobError, match=words), open_executor(resources):
                pass
    with pytest.raises(InputError) as raised, open_executor(Resources(scheduler="me:hunter2@127.0.0.1:1")):
        pass
    assert "hunter2" not in str(raised.value)


def test_our_workers_stay_on_loopback_are_replaced_and_leave_no_trace(tmp_path, monkeypatch):
    import distributed  # noqa: F401  Its import sets defaults.

    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # Other tests' nannies leave it behind.
    us = psutil.Process()
    before = dict(os.environ), repr(dask.config.config), us.children()
    with open_executor(Resources(workers=1, threads=2)) as executor:
        job = job_on(executor, tmp_path)
        count(job, tmp_path, tasks=1)
        (worker,) = map(psutil.Process, executor.client.run(os.getpid).values())
        assert "MALLOC_TRIM_THRESHOLD_" not in worker.environ()
        assert {address.ip for address in listening(us)} == {"127.0.0.1"}
        info = executor.client.scheduler_info()
        for server in (info, *info["workers"].values()):
            connection = http.client.HTTPConnection("127.0.0.1", server["services"]["dashboard"])
            for page in ("/", "/health", "/status", "/metrics"):
                connection.request("GET", page)
                assert connection.getresponse().status == 404
                connection.close()

        def kill_the_holder():
            wait_for(lambda: len(executor.client.who_has()) == 1)
            held_worker(tmp_path).kill()
            (tmp_path / "go").touch()

        job.progress.finish_task = lambda: killer.ident or killer.start()
        killer = threading.Thread(target=kill_the_holder)
        job.map(troubles.count_or_hold, Each([1, None]), tmp_path)
        assert troubles.is_gone(worker)
        assert (tmp_path / "calls-1").read_text() == "x"  # What had finished was not done again.
        family = set(us.children(recursive=True)) - set(before[2])
    wait_for(lambda: all(map(troubles.is_gone, family)))
    assert (dict(os.environ), repr(dask.config.config), us.children()) == before
    assert not os.path.exists(executor._own.folder)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("400MB", "went over its memory limit of 400 MB. Raise --memory-limit"),
        ("5MB", "The last one went over its memory limit"),
    ],
)
def test_a_worker_killed_for_memory_is_named(tmp_path, limit, words):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        open_executor(Resources(workers=1, memory_limit=limit)) as executor,
        pytest.raises(JobError, match=words),
    ):
        job_on(executor, tmp_path).map(troubles.hoard, Each([0]))


def test_mapped_files_do_not_count_against_the_limit(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(500_000_000)
    with open_executor(Resources(workers=1, memory_limit="400MB")) as executor:
        resident = job_on(executor, tmp_path).map(troubles.map_file, Each([tmp_path / "large"])).gather()
    assert resident[0] > 500e6


def test_a_cluster_that_cannot_start_says_why(monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD", "sprout")
    with pytest.raises(JobError, match=r"could not start: .*sprout"), open_executor(Resources(workers=1)):
        pass


def test_a_script_needs_no_main_guard_nor_its_own_dask_settings(tmp_path):
    troubles.write_rows(tmp_path / "rows.parquet")
    (tmp_path / "script.py").write_text(
        "import peakscale\n"
        "open('starts', 'a').write('x')\n"
        "print(peakscale.fit('rows.parquet', 'run', workers=2).summary['n_rows'])\n"
    )
    environment = os.environ | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("3000\n", "")
    assert (tmp_path / "starts").read_text() == "x"


@pytest.fixture
def short_silence(monkeypatch):
    monkeypatch.setattr(frozen_workers, "SILENT_SECONDS", 2)
    monkeypatch.setattr(frozen_workers, "ANSWER_SECONDS", 8)


def hold_and_freeze(job, folder):
    """Runs a task whose first worker is stopped in the middle of it, and returns that worker."""
    frozen = []

    def freeze():
        frozen.append(held_worker(folder))
        frozen[0].suspend()
        (folder / "go").touch()

    threading.Thread(target=freeze).start()
    assert len(job.map(troubles.hold, Each([folder])).gather()) == 10_000
    return frozen[0]


def test_a_frozen_worker_is_replaced_but_one_that_holds_the_gil_is_not(tmp_path, short_silence, caplog):
    with open_executor(Resources(workers=1)) as executor:
        job = job_on(executor, tmp_path)
        (pid,) = executor.client.run(os.getpid).values()
        assert job.map(troubles.hold_the_gil, Each([5])).gather().tolist() == [pid]
        assert "frozen" not in caplog.text
        assert troubles.is_gone(hold_and_freeze(job, tmp_path))
    assert "has frozen" in caplog.text


def test_a_frozen_worker_with_no_nanny_loses_its_tasks(cluster, tmp_path, short_silence):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
    command += ["--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": troubles.FOLDER, "TMPDIR": str(tmp_path)}
    with troubles.running(command, env=environment), troubles.running(command, env=environment):
        cluster.client.wait_for_workers(2)
        hold_and_freeze(job_on(DaskExecutor(cluster.client), tmp_path), tmp_path)
        assert len(cluster.client.nthreads()) == 1
