import functools
import glob
import http.server
import ntpath
import os
import pickle
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

import duckdb
import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.files.listing import refuse_output_inside
from peakscale.pipeline.storage import filesystems
from peakscale.pipeline.storage.credentials import without_credentials
from peakscale.pipeline.storage.store import Store


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, value=0.5):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": [float(value)]}), Path(path).absolute())


def touch(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("{}")


@pytest.mark.parametrize(
    "inputs",
    [
        "data",
        "data/",
        "data/*",
        "d*",
        "data/**/part*",
        "data/../data",
        ["data/sub", "data/part-10", "data/part-2.parquet"],
    ],
)
def test_files_come_in_natural_order_without_the_bookkeeping(opened, rows, inputs, monkeypatch):
    for value, name in enumerate(["part-2.parquet", "part-10", "sub/part-1.snappy.parquet"]):
        write(f"data/{name}", value)
    for name in "_temporary/0/part-3.parquet", ".part-2.parquet", "_metadata", "sub/.hidden/part.parquet":
        write(f"data/{name}", -1)
    for name in "_SUCCESS", ".part-2.parquet.crc", "README.md", "LICENSE":
        touch(f"data/{name}")
    source = opened(inputs, ["x"])
    monkeypatch.chdir("/")
    assert rows(source).ravel().tolist() == [0, 1, 2]


def test_wildcards_in_real_names_are_literal(opened, rows, monkeypatch):
    write("runs [old]/a[1].parquet", 1)
    write("runs [old]/a1.parquet", 2)
    monkeypatch.chdir("runs [old]")
    assert rows(opened("a[1].parquet", ["x"])).tolist() == [[1]]
    assert rows(opened("a?.parquet", ["x"])).tolist() == [[2]]


def test_linked_folders_are_followed(opened, rows):
    write("data/a.parquet", 1)
    write("elsewhere/b.parquet", 2)
    os.symlink("../elsewhere", "data/more")
    assert rows(opened("data", ["x"])).ravel().tolist() == [1, 2]


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "polars"])
def test_hive_partitions_are_columns(opened, rows, carried, writer):
    table = pa.table({"x": [0.5, 1.5, 2.5], "day": ["01", "a b/c=d", None], "_year": [9, 10, 11]})
    if writer == "pyarrow":
        pq.write_to_dataset(table, "data", ["_year", "day"])
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet("data", partition_by=["_year", "day"])
    else:
        pl.from_arrow(table).write_parquet("data", partition_by=["_year", "day"])
    source = opened("data", ["x", "_year"], keep=["day", "_year"])
    assert rows(source).tolist() == [[0.5, 9], [1.5, 10], [2.5, 11]]
    assert carried(source).to_pydict() == table.drop_columns("x").to_pydict()


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
@pytest.mark.parametrize("typed", ["lake", "lake/tabl?", "lake/table/data/day=1", "lake/*/data/*/*.parquet"])
def test_a_table_s_files_are_not_read_as_plain_ones(opened, marker, kind, typed):
    write("lake/table/data/day=1/a.parquet")
    touch(f"lake/table/{marker}")
    with pytest.raises(InputError, match=f"lake/table is an? {kind} table"):
        opened(typed)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("absent.parquet", "absent.parquet does not exist"),
        ("data/*.pq", "matches no Parquet"),
        ("notes", "holds no Parquet"),
        ("notes/book.xlsx", "not a Parquet, .csv, .tsv, .npy or .npz file"),
        ("data", r"mixes .*a\.parquet"),
        (["data/a.parquet", "data/*.parquet"], "twice"),
        ("pipe.csv", "is a pipe"),
        ("", "No input"),
        ("nowhere://bucket/a", "Protocol not known"),
    ],
)
def test_what_cannot_be_listed_is_refused(opened, inputs, message):
    write("data/a.parquet")
    touch("data/b.csv")
    touch("notes/book.xlsx")
    os.mkfifo("pipe.csv")
    with pytest.raises(InputError, match=message):
        opened(inputs)


@pytest.mark.parametrize(
    ("typed", "output", "is_refused"),
    [
        ("data", "data/run", True),
        ("data", "data", True),
        ("data", "link/run", True),
        ("link", "data/run", True),
        ("data/in/a.parquet", "data", True),
        ("data/**/*.parquet", "data/run", True),
        ("data/*/*.parquet", "data/run", True),
        ("d*/in/*.parquet", "data", True),
        ("data/in/*.parquet", "data/in/run", False),
        ("data/in/a.parquet", "data/in/run", False),
        ("data", "data-run", False),
    ],
)
def test_an_output_may_not_overlap_the_input(opened, typed, output, is_refused):
    write("data/in/a.parquet")
    os.symlink("data", "link")
    if is_refused:
        with pytest.raises(InputError, match="The output"):
            refuse_output_inside(opened(typed), output)
    else:
        refuse_output_inside(opened(typed), output)


@pytest.fixture
def windows(monkeypatch):
    """Our code and fsspec's get Windows' rules for paths. To this system, "C:" is a folder like any other."""

    def backslashed(pattern, recursive):
        return [path.replace("/", "\\") for path in glob.glob(pattern, recursive=recursive)]

    rules = SimpleNamespace(**vars(os) | {"sep": "\\", "path": ntpath})
    monkeypatch.setattr(filesystems, "os", rules)
    monkeypatch.setattr("fsspec.implementations.local.os", rules)
    monkeypatch.setattr(filesystems, "glob", SimpleNamespace(glob=backslashed))


@pytest.mark.parametrize(
    "typed", [r"C:\data", r"C:\data\*\*.parquet", r"C:\other\..\data", "C:/data/", "file:///C:/data"]
)
def test_windows_paths_keep_partitions_and_hide_bookkeeping(opened, carried, windows, typed):
    for name in "day=1/a.parquet", "day=2/a.parquet", "_temporary/a.parquet":
        write(f"C:/data/{name}")
    source = opened(typed, ["x"], keep=["day"])
    assert carried(source)["day"].to_pylist() == [1, 2]
    with pytest.raises(InputError, match="inside the input"):
        refuse_output_inside(source, Store.at(r"C:\data\run").url)


def test_windows_paths_do_not_hide_a_table(opened, windows):
    write("C:/table/day=1/a.parquet")
    touch("C:/table/_delta_log/0.json")
    with pytest.raises(InputError, match="C:/table is a Delta table"):
        opened(r"C:\table\day=1\a.parquet")
    assert filesystems.absolute(r"\\server\share\rows") == "//server/share/rows"


def test_urls_are_listed_like_folders(opened, rows, carried, tmp_path):
    url = f"memory://{tmp_path.name}"
    for value, name in enumerate(["to=a@x.org/p.parquet", "to=b@x.org/p.parquet", "_temporary/p.parquet"]):
        with fsspec.open(f"{url}/{name}", "wb") as stream:
            pq.write_table(pa.table({"x": [value]}), stream)
    for typed in url, f"{url}/*/*.parquet":
        source = pickle.loads(pickle.dumps(opened(typed, ["x"], "to")))
        assert rows(source).ravel().tolist() == [0, 1]
        assert carried(source)["to"].to_pylist() == ["a@x.org", "b@x.org"]
        with pytest.raises(InputError, match="inside the input"):
            refuse_output_inside(source, f"{url}/run")


class RangeHandler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if "Range" not in self.headers or not path.exists():
            return super().do_GET()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = path.read_bytes()[first : last + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path):
    handler = functools.partial(RangeHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_signed_url_is_read_and_never_shown(opened, faults, web, name):
    write("a.parquet", np.nan)
    Path("a.csv").write_text("x\nnan\n")
    source = opened(f"http://ann:hunter2@{web}/{name}?signature=hunter3", ["x"])
    assert faults(source)[0].startswith(f"http://{web}/{name}, row 0")
    assert "hunter" not in repr(source)
    assert opened(f"http://{web}/{name}?signature=renewed", ["x"]).fingerprint == source.fingerprint
    with pytest.raises(InputError) as refusal:
        opened(f"http://ann:hunter2@{web}/absent.parquet?signature=hunter3")
    assert str(refusal.value) == f"http://{web}/absent.parquet does not exist."


def test_a_stores_own_error_is_cleared_of_secrets(opened):
    class Talkative(MemoryFileSystem):
        def info(self, path, **options):
            raise PermissionError(f"denied {path}, bucket {path.split('/')[:3]}, with {self.storage_options}")

    fsspec.register_implementation("talkative", Talkative, clobber=True)
    url, options = "talkative://ann:hun/ter2@bucket/a?token=hunter3", {"login": {"key": "hunter4"}}
    with pytest.raises(InputError, match="talkative://bucket/a cannot be read: denied") as refusal:
        opened(url, storage_options=options)
    shown = "".join(traceback.format_exception(refusal.value))
    assert not any(secret in shown for secret in ("hun", "ter2", "ter3", "ter4"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("https://token@host:8443/a@b?sig=x/y", "https://host:8443/a@b"),
        ("https://host:8443/a@b", "https://host:8443/a@b"),
        ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
        ("zip://a.parquet::s3://key:secret@bucket/a.zip", "zip://a.parquet::s3://bucket/a.zip"),
    ],
)
def test_credentials_are_cut_from_urls(url, shown):
    assert without_credentials(url) == shown
