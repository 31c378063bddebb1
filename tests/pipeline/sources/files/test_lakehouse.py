"""Tables as deltalake and pyiceberg write them, against what those libraries read back."""

import datetime
import json

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.typedef import Record
from pyiceberg.types import StringType

import peakscale
from peakscale import InputError
from peakscale.pipeline.sources.files import lakehouse


def table_of(first, last):
    ids = np.arange(first, last)
    return pa.table(
        {
            "id": ids,
            "x": 30.0 * (ids % 2) + np.sin(ids),
            "code": [["01", "a b/c%", None][i % 3] for i in ids],
            "day": [datetime.date(2024, 1, 1 + i % 2) for i in ids],
        }
    )


def in_order(table):
    return sorted(table.to_pylist(), key=lambda row: row["id"])


@pytest.fixture
def assert_reads_as(opened, rows, carried):
    def check(location, expected, feature="x"):
        source = opened(location, [feature], keep=expected.column_names)
        found = carried(source)
        assert rows(source).ravel().tolist() == found[feature].to_pylist()
        assert in_order(found) == in_order(expected)

    return check


@pytest.fixture
def delta(tmp_path):
    path = tmp_path / "delta"
    write_deltalake(path, table_of(0, 60), partition_by=["code", "day"])
    DeltaTable(path).delete("id < 10")
    DeltaTable(path).create_checkpoint()
    later = table_of(60, 90).append_column("note", pa.array(["new"] * 30))
    write_deltalake(path, later, mode="append", schema_mode="merge")
    return path


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_delta_table_is_read_as_it_is_now(delta, assert_reads_as, is_remote):
    expected = pa.table(QueryBuilder().register("rows", DeltaTable(delta)).execute("SELECT * FROM rows"))
    assert len(expected) == 80
    if is_remote:
        fsspec.filesystem("memory").put(str(delta), f"/copy{delta}", recursive=True)
    assert_reads_as(f"memory://copy{delta}" if is_remote else delta, expected)


def test_the_summary_holds_the_version(delta, tmp_path):
    run = peakscale.fit(delta, tmp_path / "run", features="x", id="id", n_clusters=2)
    assert run.summary["input"]["table"] == {"format": "delta", "version": 2}
    assert sorted(run.read_labels()["id"].to_pylist()) == list(range(10, 90))
    assert run.score("day")["ari"] == 1
    with pytest.raises(InputError, match="inside the input"):
        peakscale.fit(delta, delta / "run", features="x")


def commit(path, version, *actions):
    (path / f"_delta_log/{version:020d}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(path, kind):
    lines = (path / f"_delta_log/{0:020d}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path, opened, assert_reads_as):
    write_deltalake(tmp_path, table_of(0, 9), configuration={"delta.enableDeletionVectors": "true"})
    assert_reads_as(tmp_path, table_of(0, 9))
    added = first_action(tmp_path, "add")
    vector = {
        "storageType": "p",
        "pathOrInlineDv": f"file://{tmp_path}/v",
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    removed = {"path": added["path"], "dataChange": True}
    commit(tmp_path, 1, {"remove": removed}, {"add": added | {"deletionVector": vector}})
    with pytest.raises(InputError, match="has deletion vectors"):
        opened(tmp_path, ["x"])


def test_column_mapping_is_refused(tmp_path, opened):
    write_deltalake(tmp_path, table_of(0, 9), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="uses column mapping"):
        opened(tmp_path, ["x"])


def test_an_empty_table_a_lost_file_and_a_missing_library_are_named(delta, opened, monkeypatch):
    for file in delta.glob("code=01/*/*.parquet"):
        file.unlink()
    with pytest.raises(InputError, match=r"lists code=01/.*, which does not exist"):
        opened(delta, ["x"])
    DeltaTable(delta).delete()
    with pytest.raises(InputError, match="has no rows"):
        opened(delta, ["x"])
    monkeypatch.setattr(lakehouse, "find_spec", lambda name: None)
    with pytest.raises(InputError, match='its "delta" extra'):
        opened(delta, ["x"])


@pytest.fixture
def iceberg(tmp_path):
    catalog = SqlCatalog("tests", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("lake")
    table = catalog.create_table("lake.rows", table_of(0, 1).schema)
    table.append(table_of(0, 60))
    yield table
    catalog.close()


def test_an_iceberg_table_is_read_as_it_is_now(iceberg, assert_reads_as, opened):
    first = iceberg.metadata_location
    iceberg.delete("id < 10")
    iceberg.append(table_of(60, 70))
    with iceberg.update_schema() as change:
        change.rename_column("x", "position").delete_column("code")
    with iceberg.update_schema() as change:  # A new column, under a name that old files have.
        change.add_column("x", StringType())
    expected = iceberg.scan().to_arrow()
    assert len(expected) == 60 and expected["x"].null_count == 60
    assert_reads_as(iceberg.location(), expected, "position")
    assert_reads_as(first, table_of(0, 60))
    described = opened(iceberg.location(), ["position"]).table
    assert described["version"] == str(iceberg.current_snapshot().snapshot_id)
    assert iceberg.metadata_location.endswith(described["metadata"])


def test_files_that_were_added_without_ids_follow_a_renaming(iceberg, assert_reads_as, tmp_path):
    pq.write_table(table_of(60, 70), tmp_path / "without-ids.parquet")
    iceberg.add_files([f"file://{tmp_path}/without-ids.parquet"])
    with iceberg.update_schema() as change:
        change.rename_column("x", "position")
    assert_reads_as(iceberg.location(), table_of(0, 70).rename_columns({"x": "position"}), "position")


def test_rival_iceberg_versions_are_not_guessed_between(iceberg, opened, tmp_path):
    (tmp_path / "lake/rows/metadata/00001-lost-the-race.metadata.json").write_text("{}")
    with pytest.raises(InputError, match="Only its catalog can tell"):
        opened(iceberg.location(), ["x"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DataFileContent.POSITION_DELETES, "has delete files"),
        (DataFileContent.EQUALITY_DELETES, "equality deletes"),
    ],
)
def test_iceberg_delete_files_are_refused(iceberg, opened, tmp_path, monkeypatch, content, message):
    (task,) = iceberg.scan().plan_files()
    pq.write_table(pa.table({"file_path": [task.file.file_path], "pos": [0]}), tmp_path / "deletes.parquet")
    deletes = DataFile.from_args(
        content=content,
        file_path=f"file://{tmp_path}/deletes.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=(tmp_path / "deletes.parquet").stat().st_size,
    )
    deletes.spec_id = 0
    # pyiceberg writes no delete files of its own accord.
    monkeypatch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
    with iceberg.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    with pytest.raises(InputError, match=message):
        opened(iceberg.location(), ["x"])
