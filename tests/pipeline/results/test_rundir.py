import errno
import itertools
import json
import os
import pickle
import shutil
import stat
import uuid

import pytest

from peakscale import InputError, JobError
from peakscale.pipeline.results.rundir import claim, pinned, read_summary
from peakscale.pipeline.storage import lock
from peakscale.pipeline.storage.store import Store

OLD, NEW = "a" * 16, "b" * 16


@pytest.fixture(params=["disk", "disk without locks", "remote"])
def root(request, tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)
    monkeypatch.setattr(lock, "RENEW_SECONDS", 0.05)
    if request.param == "disk without locks":
        monkeypatch.setattr("fcntl.flock", unsupported)
    return Store.at(f"memory://{uuid.uuid4().hex}" if request.param == "remote" else tmp_path / "run")


def publish(draft, word, parts=2):
    labels = [f"labels-{part}" for part in range(parts)]
    for name in [*labels, "model", "scratch"]:
        draft.work.write_bytes(name, word.encode())
    draft.publish(labels, {"report.html": word.encode()}, {"word": word}, {"model"})


def finish(root, key, word, parts=2):
    with claim(root, key, overwrite=True) as draft:
        if not draft.published:
            publish(draft, word, parts)


def contents(root):
    summary, labels = read_summary(root), root.child("labels")
    files = [*map(labels.read_bytes, labels.names()), root.read_bytes("report.html")]
    assert set(files) == {root.read_bytes(f"state/{summary['state']}/model"), summary["word"].encode()}
    return summary["word"], len(labels.names())


def test_a_stop_at_any_point_leaves_the_old_result_or_the_new(root):
    outcomes = set()
    for stop_at in itertools.count():
        root.remove_all()
        finish(root, OLD, "old", parts=3)
        changes = itertools.count()

        def guard(changes=changes, stop_at=stop_at):
            if next(changes) >= stop_at:
                raise KeyboardInterrupt

        try:
            with claim(root, NEW, overwrite=True) as draft:
                draft.root = Store(root.url, guard=guard)
                publish(draft, "new")
            break
        except KeyboardInterrupt:
            outcomes.add(contents(root))
        finish(root, NEW, "new")
        work = read_summary(root)["state"]
        assert contents(root) == ("new", 2)
        assert set(root.child("state").names()) <= {work, "lock", "peakscale.json"}
        assert root.child(f"state/{work}").names() == ["model"]
    assert outcomes == {("old", 3), ("new", 2)}


def test_overwriting_deletes_only_our_files(root):
    finish(root, OLD, "old", parts=3)
    theirs = ["notes.txt", "labels/mine.parquet", "state/notes.txt"]
    for name in theirs:
        root.write_bytes(name, b"mine")
    finish(root, NEW, "new")
    assert [root.read_bytes(name) for name in theirs] == [b"mine"] * 3
    assert root.child("labels").names() == ["mine.parquet", "part-000000.parquet", "part-000001.parquet"]


@pytest.mark.parametrize("name", ["summary.json", "report.html", "labels", "state"])
def test_a_stranger_s_file_under_our_name_is_never_replaced(root, name):
    root.create()
    root.write_bytes(name, b"mine")
    with pytest.raises(InputError, match="did not write"):
        finish(root, NEW, "new")
    assert root.names() == [name] and root.read_bytes(name) == b"mine"


def test_a_second_job_is_refused_while_the_first_runs(root):
    with claim(root, OLD, overwrite=False) as draft:
        with pytest.raises(JobError, match="another job is writing"):
            finish(root, NEW, "new")
        with pytest.raises(InputError, match="not finished"):
            read_summary(root)
        publish(draft, "old")
    assert contents(root) == ("old", 2)


def test_a_job_whose_folder_went_to_another_changes_nothing(root, monkeypatch):
    with claim(root, OLD, overwrite=False) as draft:
        root.remove_all()
        finish(root, NEW, "new")
        monkeypatch.setattr(lock, "LEASE_SECONDS", 0)  # As after a long stall.
        with pytest.raises(JobError, match="taken over"):
            publish(draft, "old")
    assert contents(root) == ("new", 2)


def test_a_silent_lease_is_taken_over(root):
    root.child("state").create()
    root.write_bytes("state/lease", b'{"job": "on another host", "table": 0, "pid": 1}')
    finish(root, NEW, "new")
    assert contents(root) == ("new", 2)


def test_bad_input_leaves_nothing_but_never_costs_earlier_work(root):
    with pytest.raises(InputError), claim(root, NEW, overwrite=False):
        raise InputError("bad")
    assert root.names() == []
    with pytest.raises(KeyboardInterrupt), claim(root, NEW, overwrite=False) as draft:
        draft.work.write_bytes("hours", b"of work")
        raise KeyboardInterrupt
    with pytest.raises(InputError), claim(root, NEW, overwrite=False):
        raise InputError("the input's server is down")
    assert root.read_bytes(f"state/{draft.work_name}/hours") == b"of work"


def test_a_summary_may_be_reformatted_but_not_altered(root):
    finish(root, OLD, "old")
    summary = read_summary(root)
    root.write_bytes("summary.json", json.dumps(summary, sort_keys=True).encode())
    assert read_summary(root) == summary
    root.write_bytes("summary.json", json.dumps(summary | {"word": "odd"}).encode())
    with pytest.raises(JobError, match=r"summary\.json is altered"):
        read_summary(root)
    finish(root, NEW, "new")
    assert contents(root) == ("new", 2)


def test_a_newer_format_is_neither_read_nor_replaced(root):
    finish(root, OLD, "old")
    root.write_bytes("summary.json", b'{"format_version": 99}')
    for use in (lambda: read_summary(root), lambda: finish(root, NEW, "new")):
        with pytest.raises(InputError, match="format_version 99"):
            use()


def test_a_disk_without_hard_links_gets_copies(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    finish(Store.at(tmp_path / "run"), OLD, "old")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    assert contents(Store.at(tmp_path / "moved")) == ("old", 2)


def test_a_reader_is_told_that_its_result_was_replaced(root):
    finish(root, OLD, "old", parts=3)
    labels = pickle.loads(pickle.dumps(pinned(root, read_summary(root)).child("labels")))
    with labels.open("part-000000.parquet", "rb") as file:
        assert file.read() == b"old"
    finish(root, NEW, "new")
    with pytest.raises(JobError, match="was replaced"), labels.open("part-000000.parquet", "rb") as file:
        file.read()
    with pytest.raises(JobError, match="was replaced"):
        raise labels.damaged("part-000002.parquet", "missing")


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("private", ["labels", "labels/part-000001.parquet", "report.html", "summary.json"])
def test_overwriting_opens_nothing_that_was_private(tmp_path, monkeypatch, private, has_links):
    def refuse(*arguments):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    root = Store.at(tmp_path)
    finish(root, OLD, "old")
    owner_only = mode_of(tmp_path / private) & stat.S_IRWXU
    (tmp_path / private).chmod(owner_only)
    with claim(root, NEW, overwrite=True) as draft:
        assert mode_of(draft.work.url) == 0o700
        publish(draft, "new")
    assert contents(root) == ("new", 2)
    assert mode_of(tmp_path / private) == owner_only


def test_overwriting_closes_nothing_that_was_open(tmp_path):
    finish(Store.at(tmp_path), OLD, "old")
    before = sorted(map(mode_of, tmp_path.rglob("*")))
    finish(Store.at(tmp_path), NEW, "new")
    assert sorted(map(mode_of, tmp_path.rglob("*"))) == before
