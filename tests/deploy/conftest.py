import os
import subprocess
import time
from pathlib import Path

import pytest
from troubles import FIT, FOLDER, wait_for, write_rows

import peakscale


@pytest.fixture(scope="session")
def services():
    """The folder of the tools that .ci/services has installed."""
    if "PEAKSCALE_TEST_SERVICES" not in os.environ:
        pytest.skip("needs the servers that .ci/services starts")
    return Path(os.environ["PEAKSCALE_TEST_SERVICES"])


@pytest.fixture(scope="session")
def deploy():
    return Path(__file__).resolve().parents[2] / "deploy"


@pytest.fixture(scope="session")
def rows(services, tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("input") / "rows.parquet")


@pytest.fixture(scope="session")
def labels(rows, tmp_path_factory):
    return peakscale.fit(rows, tmp_path_factory.mktemp("undisturbed"), **FIT).read_labels()


@pytest.fixture
def tls(deploy, tmp_path, monkeypatch):
    subprocess.run([deploy / "tls.sh", tmp_path / "tls"], check=True)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "tls"))
    monkeypatch.setenv("PYTHONPATH", FOLDER)  # For the tasks that hold a job.
    return tmp_path / "tls"


@pytest.fixture(scope="session")
def s3(services, rows):
    """The file system, once it holds s3://tests/input/rows.parquet."""
    import s3fs

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    system = s3fs.S3FileSystem(use_listings_cache=False)

    def uploaded():
        try:
            system.makedirs("tests", exist_ok=True)
            system.put_file(str(rows), "tests/input/rows.parquet")
            time.sleep(2)  # SeaweedFS can lose a file that it takes while it starts.
            return system.cat_file("tests/input/rows.parquet") == rows.read_bytes()
        except Exception:  # The server is still starting.
            return False

    wait_for(uploaded)
    return system
