"""A fixture per kind of store. Each gives a URL that nothing is stored under, and its storage options."""

import asyncio
import base64
import socket
import threading
import uuid

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from troubles import running, wait_for


@pytest.fixture
def disk(tmp_path):
    return str(tmp_path), {}


@pytest.fixture
def local(tmp_path):
    return f"local://{tmp_path}", {}


@pytest.fixture
def memory():
    return f"memory://{uuid.uuid4().hex}", {}


class ArrowDisk(ArrowFSWrapper):
    """The class that serves hdfs://, over this machine's disk."""

    protocol = "arrow"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)


@pytest.fixture
def arrow(tmp_path):
    fsspec.register_implementation("arrow", ArrowDisk, clobber=True)
    return f"arrow://namenode:8020{tmp_path}", {}


@pytest.fixture
def seaweed(s3):
    return f"s3://tests/{uuid.uuid4().hex}", {}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def azurite(services):
    pytest.importorskip("adlfs")
    port, key = free_port(), base64.b64encode(b"the key of the tests").decode()
    command = ["env", f"AZURITE_ACCOUNTS=tests:{key}", services / "azurite/node_modules/.bin/azurite-blob"]
    flags = f"--blobPort {port} --silent --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
    account = f"AccountName=tests;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tests"
    options = {"connection_string": f"DefaultEndpointsProtocol=http;{account}"}
    with running([*command, "--blobHost", "127.0.0.1", *flags.split()]):
        wait_for(lambda: is_listening(port))
        fsspec.filesystem("az", **options).mkdir("tests")
        yield options


@pytest.fixture
def azure(azurite):
    return f"az://tests/{uuid.uuid4().hex}", azurite


@pytest.fixture(scope="session")
def gcs_emulator(services):
    emulator = pytest.importorskip("gcp_storage_emulator.server")
    port = free_port()
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="tests")
    with pytest.MonkeyPatch.context() as patch:
        # Or else gcsfs asks Google's own servers about this machine and this bucket.
        patch.setenv("GCSFS_NO_TELEMETRY", "1")
        patch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        pytest.importorskip("gcsfs")
        server.start()
        yield {"token": "anon", "endpoint_url": f"http://127.0.0.1:{port}"}
        server.stop()


@pytest.fixture
def gcs(gcs_emulator):
    return f"gs://tests/{uuid.uuid4().hex}", gcs_emulator


@pytest.fixture(scope="session")
def sftp_port(services):
    pytest.importorskip("paramiko")
    asyncssh = pytest.importorskip("asyncssh")

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return password == "test-password"

    async def listen():
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=Server, server_host_keys=keys, sftp_factory=True
        )

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    server = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    yield server.get_port()
    loop.call_soon_threadsafe(server.close)


@pytest.fixture
def sftp(sftp_port, tmp_path):
    options = {
        "username": "tester",
        "password": "test-password",
        "look_for_keys": False,
        "allow_agent": False,
    }
    return f"sftp://127.0.0.1:{sftp_port}{tmp_path}", options
