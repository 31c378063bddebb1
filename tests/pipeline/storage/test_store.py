import os
import pickle
import time
import uuid

import numpy as np
import pytest

from peakscale import InputError, JobError
from peakscale.pipeline.runtime.checkpoints import Checkpoints
from peakscale.pipeline.runtime.columns import Column
from peakscale.pipeline.storage.filesystems import FileSystem
from peakscale.pipeline.storage.inputs import reading
from peakscale.pipeline.storage.store import DamagedFileError, Store, array_writer


@pytest.fixture(params=["disk", "remote"])
def store(request, tmp_path):
    return Store.at(tmp_path if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


def written(store, *arrays):
    with array_writer(store, "arrays") as writer:
        return [writer.add(array) for array in arrays]


def test_parts_come_back_in_order(store):
    arrays = [np.arange(size, dtype=np.int16) for size in range(40)]
    for got, array in zip(Column(written(store, *arrays)).collect(), arrays, strict=True):
        np.testing.assert_array_equal(got, array, strict=True)


@pytest.mark.parametrize("size", [100, 200_000])
@pytest.mark.parametrize("how", ["missing", "truncated", "altered"])
def test_damage_is_named(store, size, how):
    (stored,) = written(store, np.arange(size))
    content = bytearray(store.read_bytes(stored.file))
    content[stored.offset + 9] ^= 1
    store.remove([stored.file])
    if how != "missing":
        store.write_bytes(stored.file, bytes(content[: stored.offset + 8] if how == "truncated" else content))
    with pytest.raises(DamagedFileError, match=f"{stored.file} is {how}") as raised:
        stored.load()
    assert pickle.loads(pickle.dumps(raised.value)).folder == store.url


def test_copying_twice_keeps_the_content(store):
    store.write_bytes("first", b"content")
    for _ in range(2):
        store.copy_in(store, "first", "second")
    assert store.read_bytes("first") == store.read_bytes("second") == b"content"


def test_a_receipt_is_saved_while_a_slow_task_runs(store):
    with Checkpoints(store).recording("step", {}) as record:
        record(0, [{"value": 1, "outgoing": None}])
        deadline = time.monotonic() + 30
        while not Checkpoints(store).finished("step") and time.monotonic() < deadline:
            time.sleep(0.05)
        assert Checkpoints(store).finished("step") == {0: [{"value": 1, "outgoing": None}]}


@pytest.mark.parametrize(
    "url", ["s3://id:hunter2@bucket/run", "s3://id:hun/ter2@bucket/run", "s3://bucket/run?token=hunter2"]
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="credentials") as raised:
        Store.at(url)
    assert "ter2" not in str(raised.value)


def test_a_wildcard_cannot_reach_other_runs():
    with pytest.raises(InputError, match="wildcard"):
        Store.at("s3://bucket/run*")


def test_a_file_system_s_error_shows_no_secret(monkeypatch):
    def refuse(*arguments, **options):
        raise RuntimeError("hunter2 and swordfish failed at https://me:pass@host/file?signature=abc")

    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.cat_file", refuse)
    monkeypatch.setitem(os.environ, "AWS_SESSION_TOKEN", "swordfish")
    store = Store.at("memory://run", {"client_kwargs": {"secret": "hunter2"}})
    with pytest.raises(JobError) as raised:
        store.read_bytes("file")
    assert str(raised.value) == "cannot use memory://run: *** and *** failed at https://host/file."
    assert raised.value.__suppress_context__ and "hunter2" not in repr(store)


def test_a_resumed_step_deletes_only_its_own_unfinished_files(store):
    files = {}
    for stem in ("step-0", "step-1", "steps-0"):
        with array_writer(store, stem) as writer:
            files[stem] = writer.add(np.arange(3))
    with Checkpoints(store).recording("step", {}) as record:
        record(0, [{"value": files["step-0"], "outgoing": None}])
    assert list(Checkpoints(store).finished("step")) == [0]
    assert [stem for stem, stored in files.items() if store.holds(stored.file)] == ["step-0", "steps-0"]


@pytest.mark.parametrize("variable", ["AWS_SECRET_ACCESS_KEY", "AZURE_STORAGE_ACCOUNT_KEY", "HF_TOKEN"])
def test_an_input_s_error_hides_the_keys_of_the_environment_too(monkeypatch, variable):
    monkeypatch.setenv(variable, "swordfish")
    store = FileSystem("memory://rows", {"endpoint_url": "https://host:9000"})
    with pytest.raises(InputError) as raised, reading("rows", store):
        raise RuntimeError("https://host:9000 refused swordfish")
    assert str(raised.value) == "rows cannot be read: https://host:9000 refused ***."
