"""Whole jobs on files as other tools write them."""

import datetime
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import peakscale
from peakscale.algorithms.errors import InputError

N = 600
TRUTH = np.arange(N) % 3
X = (np.random.default_rng(0).normal(size=(N, 3)) + 12 * np.eye(3)[TRUTH]).astype(np.float32)
SCALARS = pa.table({f"x{i}": X[:, i].astype(float) for i in range(3)})
VECTORS = pa.table({"x": pa.array(list(X))})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


def fit(inputs="in", output="run", **options):
    peakscale.fit(inputs, output=output, **options)
    return pq.read_table(Path(output) / "labels")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    pq.write_table(SCALARS, folder / "a.parquet")
    labels = fit(folder / "a.parquet", folder / "run")
    assert len(set(zip(labels["cluster"].to_pylist(), TRUTH, strict=True))) == 3
    assert len(labels["cluster"].unique()) == 3
    return labels


def write_like_spark():
    vectors = [
        {"type": 0, "size": 3, "indices": [0, 1, 2], "values": row} if i % 2 else {"type": 1, "values": row}
        for i, row in enumerate(X.tolist())
    ]
    table = pa.table({"features": vectors})
    for part in range(12):
        pq.write_table(table.slice(50 * part, 50), f"in/part-{part}.snappy.parquet", 7)
    Path("in/_SUCCESS").touch()


WRITERS = {
    "pandas": lambda: (
        SCALARS.to_pandas().set_axis(np.arange(N) ** 2).iloc[:, ::-1].to_parquet("in/a.parquet")
    ),
    "polars": lambda: pl.DataFrame({"x": X}).write_parquet("in/a.parquet"),
    "duckdb": lambda: duckdb.from_arrow(VECTORS).write_parquet("in/a.parquet"),
    "spark": write_like_spark,
    "npy": lambda: np.save("in/a.npy", X),
    "csv": lambda: SCALARS.to_pandas().to_csv("in/a.csv"),
    "spreadsheet": lambda: SCALARS.to_pandas().to_csv(
        "in/a.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_labels_do_not_depend_on_the_writer(reference, writer):
    WRITERS[writer]()
    assert fit().equals(reference)


def test_other_tools_read_the_output_with_its_ids_exact(reference):
    ids = [None, *range(2**60, 2**60 + N - 1)]
    table = SCALARS.append_column("key", pa.array(ids)).append_column("Cluster", pa.array(TRUTH.astype(str)))
    pq.write_table(table, "in/a.parquet")
    run = peakscale.fit("in", output="run", id="key", keep=["Cluster"])
    expected = {
        "key": ids,
        "input_Cluster": table["Cluster"].to_pylist(),
        "cluster": reference["cluster"].to_pylist(),
    }
    for found in (
        pq.read_table("run/labels"),
        pl.read_parquet("run/labels").to_arrow(),
        duckdb.sql("FROM 'run/labels/*.parquet'").to_arrow_table(),
        pa.table(pd.read_parquet("run/labels", dtype_backend="pyarrow")),
        pa.table(pd.read_parquet("run/labels")),
        pa.table(run.labels.compute()),
    ):
        assert found.select(list(expected)).to_pydict() == expected
    for read in pq.read_table, pd.read_parquet, pl.read_parquet, duckdb.read_parquet:
        assert read("run/clusters.parquet").shape[0] == 3


def kept_columns(start):
    numbers = range(start, start + 100)
    words = pa.array([f"w{i}" for i in numbers])
    return {
        "text": words.cast(pa.string_view()),
        "bytes": [bytes([255, i % 256]) for i in numbers],
        "category": pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), words),
        "ordered": pa.array(pd.Categorical(words.to_pylist(), ordered=True)),
        "tags": pa.ListArray.from_arrays(range(101), words.dictionary_encode()),
        "nested": [{"a": [i, None], "b": {"c": str(i)}} if i % 7 else None for i in numbers],
        "views": pa.StructArray.from_arrays([words.cast(pa.string_view())], ["w"]),
        "json": words.cast(pa.json_()),
        "period": pa.array(pd.period_range("2024-01", periods=100, freq="M").to_series()),
        "map": pa.array([[("k", i)] for i in numbers], pa.map_(pa.string(), pa.int64())),
        "money": pa.array([Decimal(i) / 100 for i in numbers], pa.decimal128(30, 2)),
        "when": pa.array([1000 * i for i in numbers], pa.timestamp("ns", "Asia/Tokyo")),
        "day": [datetime.date(1 + i, 1, 1) for i in numbers],
        "span": pa.array(numbers, pa.duration("s")),
        "uuid": pa.array([uuid.UUID(int=i).bytes for i in numbers], pa.uuid()),
        "half": np.array(numbers, np.float16),
        "pair": pa.array([[i, i] if i % 5 else None for i in numbers], pa.list_(pa.int32(), 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.full((100, 2, 2), start)),
        "nothing": pa.nulls(100),
        "a.b c": pa.array([2**64 - 1 - i for i in numbers], pa.uint64()),
    }


@pytest.mark.parametrize("name", kept_columns(0))
def test_a_kept_column_of_any_type_comes_back(name):
    if name in ("text", "views", "pair") and pa.__version__.startswith("19."):
        pytest.skip("this pyarrow cannot write the input")
    parts = [
        VECTORS.slice(start, 100).append_column(name, [kept_columns(start)[name]])
        for start in range(0, N, 100)
    ]
    for number, part in enumerate(parts):
        pq.write_table(part, f"in/{number}.parquet")
    values = [value for part in parts for value in part[name].to_pylist()]
    run = peakscale.fit("in", output="run", features="x", keep=[name], n_clusters=3)
    labels = pq.read_table("run/labels")
    assert labels[name].to_pylist() == values
    assert len(run.labels.compute()) == N
    for exemplars in pq.read_table("run/clusters.parquet")["exemplars"].to_pylist():
        assert [row[name] for row in exemplars] == [values[row["row"]] for row in exemplars]


def test_skipped_rows_keep_their_places_and_change_no_other_label(reference):
    vectors = X.tolist()
    bad = {0: [1.0], 5: None, 9: [1, None, 2], 300: [np.nan, 0, 0], 604: [0, np.inf, 0]}
    for row, vector in bad.items():
        vectors.insert(row, vector)
    pq.write_table(pa.table({"x": vectors, "id": np.arange(len(vectors))}), "in/a.parquet", 100)
    with pytest.raises(InputError, match=r'a\.parquet, row 0: "x" has 1 value; other rows have 3'):
        fit()
    labels = fit(id="id", invalid_rows="skip")
    assert labels["id"].equals(labels["row"])
    assert np.flatnonzero(labels["cluster"].is_null()).tolist() == list(bad)
    assert_array_equal(labels["cluster"].drop_null(), reference["cluster"])
    assert peakscale.open_run("run").summary["n_invalid_rows"] == len(bad)


def test_predict_finds_the_fits_columns_by_name(reference):
    pq.write_table(SCALARS.rename_columns(["w[0]", "w0", "w*"]), "in/a.parquet")
    run = peakscale.fit("in", output="run", features=["w[0]", "w0", "w*"])
    pd.DataFrame({"w*": X[:, 2], "w9": 1e6, "w0": X[:, 1], "w[0]": X[:, 0]}).to_csv("new.csv")
    run.predict("new.csv", output="predicted")
    assert pq.read_table("predicted/labels")["cluster"].equals(reference["cluster"])


def test_every_parquet_test_file_is_labelled_or_refused(shared_data):
    n_labelled = 0
    for path in sorted((shared_data / "parquet-testing").glob("*.parquet")):
        table = pq.read_table(path)
        options = {"features": table.column_names[:1], "keep": table.column_names, "invalid_rows": "skip"}
        if not len(table):
            with pytest.raises(InputError, match="no rows"):
                fit(path, path.stem, **options)
            continue
        labels = fit(path, path.stem, **options)
        assert repr(labels.select(table.column_names).to_pydict()) == repr(table.to_pydict())
        n_labelled += 1
    assert n_labelled


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in --features X1", 'Did you mean "x1"?'),
        ("in", "--features x0,x1,x2\n"),
        ("cut.parquet", "truncated"),
        ("text.csv", 'text.csv, row 1 (line 3): "y" holds text'),
        ("text.csv --features x,x2 --metric haversine", 'row 1 (line 3): "x" is 91.5'),
        ("in --features x0 -o in/run", "inside the input"),
    ],
)
def test_a_refusal_is_a_message_and_leaves_nothing(arguments, message):
    pq.write_table(SCALARS.append_column("store", [TRUTH]), "in/a.parquet")
    Path("cut.parquet").write_bytes(Path("in/a.parquet").read_bytes()[:-9])
    Path("text.csv").write_text("x,x2,y\n1.5,0.5,2.5\n91.5,0.5,?\n1.5,0.5,2.5\n")
    before = sorted(Path().rglob("*"))
    command = [sys.executable, "-m", "peakscale", "fit", "-o", "run", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert sorted(Path().rglob("*")) == before
