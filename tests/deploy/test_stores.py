"""What every store must do: input, output, resume and overwrite. docs/storage.md lists the stores."""

import io
from pathlib import Path

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hub import hub_serving
from samples import as_table, blobs
from troubles import FIT, at_first_task, stopped_fit

import peakscale
from peakscale import InputError, JobError

pytest_plugins = ["stores"]

POINTS, TRUTH = blobs(1200, 2)
ROWS = as_table(POINTS, id=np.arange(1000, 2200), label=TRUTH)
OPTIONS = FIT | {"features": "x*", "id": "id", "keep": "day"}
STORES = ["disk", "local", "memory", "arrow", "seaweed", "azure", "gcs", "sftp"]


class Place:
    def __init__(self, url, options):
        self.url, self.options = url, options
        self.system, self.root = fsspec.url_to_fs(url, **options)

    def put(self, name, content):
        path = f"{self.root}/{name}"
        if self.root.startswith("/"):
            self.system.makedirs(path.rpartition("/")[0], exist_ok=True)
        self.system.pipe_file(path, content)

    def put_rows(self, rows=ROWS):
        for day in (1, 2):
            sink = io.BytesIO()
            pq.write_table(
                rows.slice(600 * (day - 1), 600), sink, 200, compression="none", use_dictionary=False
            )
            self.put(f"rows/day={day}/part.parquet", sink.getvalue())
        self.put("rows/_temporary/part.parquet", b"unfinished")

    def fit(self, source="rows", **options):
        return peakscale.fit(
            f"{self.url}/{source}", f"{self.url}/new/run", storage_options=self.options, **OPTIONS | options
        )


@pytest.fixture(params=STORES)
def place(request):
    place = Place(*request.getfixturevalue(request.param))
    place.put_rows()
    return place


@pytest.fixture(scope="module")
def on_disk(tmp_path_factory):
    place = Place(str(tmp_path_factory.mktemp("on-disk")), {})
    place.put_rows()
    return place.url, place.fit().read_labels()


def test_a_store_serves_for_input_output_resume_and_overwrite(place, on_disk):
    expected, output = on_disk[1], f"{place.url}/new/run"
    stopped_fit(f"{place.url}/rows", output, storage_options=place.options, **OPTIONS)
    with pytest.raises(InputError, match="not finished"):
        peakscale.open_run(output, place.options)

    run = place.fit("rows/*/*.parquet", method="fcm", n_clusters=2)  # Another job takes the folder over.
    assert run.summary["n_clusters"] == 2
    with pytest.raises(InputError, match="--overwrite"):
        place.fit()

    place.put("new/run/notes.txt", b"mine")
    stopped_fit(f"{place.url}/rows", output, storage_options=place.options, overwrite=True, **OPTIONS)
    assert peakscale.open_run(output, place.options).summary == run.summary
    run = place.fit(overwrite=True)
    assert run.summary["reused_tasks"]["neighbours"] == run.summary["tasks"]["neighbours"]
    assert run.read_labels().equals(expected)
    assert run.score("label")["ari"] == 1
    assert run.recut(f"{output}-2", n_clusters=3).read_labels()["id"].equals(expected["id"])

    place.system.invalidate_cache()
    names = [path.rpartition("/")[2] for path in place.system.find(f"{place.root}/new/run")]
    assert {"summary.json", "report.html", "clusters.parquet", "notes.txt"} <= set(names)
    assert not [name for name in names if "receipts" in name or name.endswith(("lease", "draft"))]


def test_a_rewritten_input_and_a_second_writer_are_refused(place):
    def meddle():
        with pytest.raises(JobError, match="another job is writing"):
            place.fit()
        place.put_rows(ROWS.take(np.arange(len(ROWS))[::-1]))

    with at_first_task("shard", meddle), pytest.raises(InputError, match="changed while"):
        place.fit()


def test_csv_files_and_delta_tables_are_read(place, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("table"), ROWS.slice(0, 200)
    place.put("rows.csv", rows.to_pandas().to_csv(index=False).encode())
    write_deltalake(folder / "delta", rows)
    DeltaTable(folder / "delta").delete("id < 1050")
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        place.put(file.relative_to(folder), file.read_bytes())
    for name, first in ("rows.csv", 1000), ("delta", 1050):
        run = peakscale.fit(
            f"{place.url}/{name}",
            folder / f"{name}-run",
            storage_options=place.options,
            **OPTIONS | {"keep": None},
        )
        assert run.read_labels()["id"].to_pylist() == list(range(first, 1200))


@pytest.mark.parametrize("typed", ["rows", "rows/**/*.parquet", "rows@main/day=*"])
def test_a_data_set_on_the_hub_is_read_and_resumed(on_disk, tmp_path, typed):
    with hub_serving(Path(on_disk[0], "rows")) as options:
        source = f"hf://datasets/team/{typed}"
        stopped_fit(source, tmp_path, storage_options=options, **OPTIONS)
        run = peakscale.fit(source, tmp_path, storage_options=options, **OPTIONS)
        assert run.read_labels().equals(on_disk[1]) and run.summary["reused_tasks"]
        with pytest.raises(InputError, match="hf://datasets/team/absent does not exist"):
            peakscale.fit("hf://datasets/team/absent", tmp_path / "absent", storage_options=options)
