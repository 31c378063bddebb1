import datetime
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal
from numbers import Real

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.arrow import kind_of

X = np.random.default_rng(0).normal(size=(50, 3))
TABLE = pa.table({"x0": X[:, 0], "x1": X[:, 1], "x2": X[:, 2], "vector": X.tolist()})
# As PySpark 4.3 writes a pyspark.ml.linalg vector.
SPARK_VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        ("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name="a.parquet", **columns):
    pq.write_table(pa.table(columns), name)
    return name


def dense(values):
    return {"type": 1, "values": values}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


WRITERS = {
    "pandas": lambda path: TABLE.to_pandas().set_axis(np.arange(50)[::-1] ** 2).to_parquet(path),
    "polars": lambda path: pl.from_arrow(TABLE).write_parquet(path),
    "polars array": lambda path: (
        pl.from_arrow(TABLE).cast({"vector": pl.Array(pl.Float64, 3)}).write_parquet(path)
    ),
    "duckdb": lambda path: duckdb.from_arrow(TABLE).write_parquet(path),
    "duckdb array": lambda path: (
        duckdb.from_arrow(TABLE).select("x2, x0, x1, vector::DOUBLE[3] AS vector").write_parquet(path)
    ),
    "brotli": lambda path: pq.write_table(TABLE, path, 7, compression="brotli", data_page_version="2.0"),
    "split": lambda path: pq.write_table(TABLE, path, use_dictionary=False, use_byte_stream_split=True),
    "old lists": lambda path: pq.write_table(
        TABLE, path, use_compliant_nested_type=False, store_schema=False
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("features", ["x*", "vector"])
def test_every_writer_gives_the_same_numbers(opened, rows, writer, features):
    WRITERS[writer]("a.parquet")
    assert_array_equal(rows(opened("a.parquet", [features]), 16), X)


def as_vectors(matrix, form):
    width, item = matrix.shape[1], pa.from_numpy_dtype(matrix.dtype)
    fixed = pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), width)
    if form == "tensor":
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(item, [width]), fixed)
    if form == "spark":
        stored = [
            sparse(width, np.flatnonzero(row).tolist(), row[row != 0].tolist())
            if i % 2
            else dense(row.tolist())
            for i, row in enumerate(matrix.astype(float))
        ]
        return pa.array(stored, SPARK_VECTOR)
    return fixed if form == "fixed" else fixed.cast(getattr(pa, form)(item))


@given(st.data())
def test_any_schema_and_split_gives_the_same_rows(opened, rows, carried, tmp_path_factory, data):
    dtype = data.draw(st.sampled_from(["?", "i1", "u1", "i2", "u2", "i4", "u4", "f2", "f4", "f8"]))
    matrix = data.draw(arrays(dtype, st.tuples(st.integers(1, 30), st.integers(1, 12))))
    is_vector = data.draw(st.booleans())
    cuts = sorted(data.draw(st.lists(st.integers(0, len(matrix)), max_size=11)))
    ids = np.arange(len(matrix)) + 2**60
    folder = tmp_path_factory.mktemp("split")
    for number, (part, part_ids) in enumerate(zip(np.split(matrix, cuts), np.split(ids, cuts), strict=True)):
        part = part.astype(data.draw(st.sampled_from([dtype, "f8"])))
        if is_vector:
            columns = {
                "x": as_vectors(
                    part, data.draw(st.sampled_from(["list_", "large_list", "fixed", "tensor", "spark"]))
                )
            }
        else:
            columns = {f"x{i}": column for i, column in enumerate(part.T)}
        table = pa.table({"xid": part_ids, **columns})
        table = table.select(data.draw(st.permutations(table.column_names)))
        pq.write_table(table, folder / f"part-{number}.parquet", data.draw(st.integers(1, 30)))

    source = pickle.loads(pickle.dumps(opened(folder, ["x*"], "xid")))
    max_rows = data.draw(st.integers(1, 40))
    assert_array_equal(rows(source, max_rows), matrix.astype(np.float64))
    assert carried(source, max_rows)["xid"].to_pylist() == ids.tolist()


@given(
    st.lists(st.none() | st.lists(st.none() | st.integers(-5, 5), max_size=3), max_size=20), st.integers(1, 9)
)
def test_bad_vectors_spoil_only_their_own_rows(opened, rows, faults, tmp_path_factory, vectors, max_rows):
    vectors = vectors + [[1, 2]] * 21
    path = write(tmp_path_factory.mktemp("ragged") / "a.parquet", v=pa.array(vectors, pa.list_(pa.int64())))
    expected = np.array([v if v and len(v) == 2 else [None, None] for v in vectors], float)
    source = opened(path, ["v"])
    assert_array_equal(rows(source, max_rows), expected)
    assert len(faults(source)) == np.isnan(expected).any(axis=1).sum()


def test_faults_name_the_file_row_and_column(opened, faults):
    write("a.parquet", v=[[1.0], [1, 2], [3, 4]], p=[1, None, 3], q=[1, 2, np.inf])
    pq.write_table(
        pa.table({"v": [[5, 6], None, [1, None]], "p": [1, 2, 3], "q": [1, 2, np.nan]}), "b.parquet", 1
    )
    assert faults(opened(".", ["v"])) == [
        'a.parquet, row 0: "v" has 1 value; other rows have 2',
        'b.parquet, row 1: "v" is null',
        'b.parquet, row 2: "v" at position 1 is null',
    ]
    source = opened(".", ["p", "q"])
    assert faults(source) == [
        'a.parquet, row 1: "p" is null',
        'a.parquet, row 2: "q" is infinite (inf)',
        'b.parquet, row 2: "q" is NaN',
    ]
    assert source.pieces[0].describe_fault(4, 0) == 'b.parquet, row 1: "p" is 2.0'


def test_spark_vectors_mix_dense_sparse_and_broken_rows(opened, rows):
    sound = [dense([1, 2, 3]), sparse(3, [1], [5]), sparse(3, [], [])]
    broken = [None, sparse(4, [0], [1]), sparse(3, [3], [1]), sparse(3, [0, 1], [1]), dense([1])]
    matrix = rows(opened(write(v=pa.array(sound + broken, SPARK_VECTOR))))
    assert_array_equal(matrix[:3], [[1, 2, 3], [0, 5, 0], [0, 0, 0]])
    assert np.isnan(matrix[3:]).all()


def test_decimals_round_as_their_text_does(opened, rows):
    texts = [f"{value:.9f}" for value in np.random.default_rng(1).uniform(-1e9, 1e9, 300)]
    path = write(x=pa.array([*map(Decimal, texts), None], pa.decimal128(38, 9)))
    assert_array_equal(rows(opened(path))[:, 0], [*map(float, texts), np.nan])


def test_large_integers_are_refused_only_when_rounding_blurs_them(opened, rows):
    nanoseconds = 1_700_000_000_000_000_000 + np.arange(10) * 1_000_000_007
    path = write(time=nanoseconds, tight=2**60 + np.arange(10), constant=[2**60 + 1] * 10)
    assert_array_equal(rows(opened(path, ["time", "constant"]))[:, 0], nanoseconds.astype(float))
    with pytest.raises(InputError, match=f'"tight" holds integers from {2**60}.*Subtract'):
        rows(opened(path, ["tight"]), 1)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1", "2", "n/a"], r"""a.parquet, row 2: "x" holds text \('n/a'\)"""),
        (["$1,200", "$30", "$45"], 'row 0: "x" holds text'),
        (["31/01/2024"] * 3, 'row 0: "x" holds text'),
        ([["a"]] * 3, '"x" holds list<element: string>'),
        ([[[1.0]]] * 3, '"x" holds list<element: list'),
        (pa.array([None, [], None], pa.list_(pa.float32())), "null or empty"),
    ],
)
def test_features_that_are_not_numbers_are_refused_on_opening(opened, column, message):
    with pytest.raises(InputError, match=message):
        opened(write(x=column), ["x"])


def test_files_that_disagree_are_refused(opened):
    write("a.parquet", x=[1.0], y=[1.0], v=[[1.0]], key=[1])
    write("b.parquet", x=[1.0], v=[1.0], key=["1"])
    for arguments, message in [
        ((["?"],), 'b.parquet has no column "y"'),
        ((["v"],), "vectors in a.parquet but single numbers in b.parquet"),
        ((["x"], "key"), "string in b.parquet but int64 in a.parquet"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(".", *arguments)
    with pytest.raises(InputError, match='vector column "v" and also "x"'):
        opened("a.parquet", ["x", "v"])


def test_carried_columns_come_back_exactly(opened, carried):
    columns = {
        "big": pa.array([2**53 + 1, None, -(2**63)]),
        "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "a.b": ["007", "", None],
        "a": [{"b": 1, "c": [1.5]}, None, {"b": None, "c": []}],
        "when": pa.array([1, None, 3], pa.timestamp("ns", "Asia/Tokyo")),
        "kind": pa.array(["u", None, "v"]).dictionary_encode(),
        "uuid": pa.array([uuid.UUID(int=i).bytes for i in range(3)], pa.uuid()),
        "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        "nothing": pa.nulls(3),
    }
    pq.write_table(pa.table({"x": [1.0, 2, 3], **columns}), "a.parquet", 2)
    expected = pq.read_table("a.parquet").drop_columns("x")
    found = carried(opened("a.parquet", ["x"], "big", list(columns)), 2)
    assert found.schema.types == expected.schema.types
    assert found.to_pylist() == expected.to_pylist()


def test_carried_types_widen_across_files(opened, carried):
    write("a.parquet", x=[1.0], n=pa.array([1], pa.int32()), s=pa.array(["u"]).dictionary_encode(), e=[None])
    write("b.parquet", x=[1.0], n=[2**60 + 1], s=pa.array(["v"], pa.large_string()), e=[b"z"])
    found = carried(opened(".", ["x"], "n", ["s", "e"]))
    assert found.to_pydict() == {"n": [1, 2**60 + 1], "s": ["u", "v"], "e": [None, b"z"]}


def test_an_id_that_cannot_widen_exactly_fails_in_the_scan(opened, rows):
    write("a.parquet", x=[1.0], n=[2**60 + 1])
    write("b.parquet", x=[1.0], n=[0.5])
    with pytest.raises(InputError, match=r'a\.parquet: "n" is int64 here'):
        rows(opened(".", ["x"], "n"))


def test_sparks_far_dates_do_not_wrap(opened, carried):
    dates = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    table = pa.table({"x": [1.0, 2], "until": dates})
    with pq.ParquetWriter(
        "a.parquet", table.schema, use_deprecated_int96_timestamps=True, store_schema=False
    ) as out:
        out.write_table(table)
        out.add_key_value_metadata({"org.apache.spark.version": "4.3.0"})
    assert carried(opened("a.parquet", ["x"], "until"))["until"].to_pylist() == dates


def test_a_pandas_index_can_be_the_id(opened, carried):
    pd.DataFrame({"x": [0.5, 1.5]}, pd.Index([7.5, 3.5], name="depth")).to_parquet("a.parquet")
    assert opened("a.parquet").columns == ("x",)
    assert carried(opened("a.parquet", None, "depth"))["depth"].to_pylist() == [7.5, 3.5]


def test_empty_files_and_row_groups_are_passed_over(opened, rows, tmp_path):
    with pq.ParquetWriter("b.parquet", TABLE.schema) as out:
        for part in TABLE[:0], TABLE[:20], TABLE[:0], TABLE[20:], TABLE[:0]:
            out.write_table(part)
    write("a.parquet", other=pa.array([], pa.string()))
    (tmp_path / "c.parquet").touch()
    assert_array_equal(rows(opened(".", ["x*"])), X)
    with pytest.raises(InputError, match=r"a\.parquet has no rows"):
        opened("a.parquet")


@given(st.data())
def test_a_damaged_file_is_refused_or_reads_true(opened, rows, tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / "a.parquet"
    pq.write_table(TABLE, path, write_page_checksum=True)
    whole = path.read_bytes()
    cut = data.draw(st.integers(1, len(whole) - 1))
    path.write_bytes(whole[:cut])
    with pytest.raises(InputError, match=r"a\.parquet cannot be read.*truncated"):
        opened(path, ["x*"])
    path.write_bytes(whole[:cut] + bytes([whole[cut] ^ 0x55]) + whole[cut + 1 :])
    try:
        matrix = rows(opened(path, ["x0", "x1", "x2"]))
    except InputError as error:
        assert "a.parquet" in str(error)
    else:
        assert_array_equal(matrix, X)


def test_a_file_rewritten_during_the_job_is_refused(opened, rows):
    before = opened(write(x=[0.5, 1.5]))
    assert opened("a.parquet").fingerprint == before.fingerprint
    assert opened(write(x=[1.5, 0.5, 2.5])).fingerprint != before.fingerprint
    with pytest.raises(InputError, match="changed while"):
        rows(before)


def test_row_groups_are_packed_into_a_few_pieces(opened, rows):
    values = np.arange(3_000_000) % 251
    pq.write_table(pa.table({"x": values.astype("u1")}), "a.parquet", 50_000)
    source = opened("a.parquet", ["x"])
    assert 4 <= len(source.pieces) <= 12
    assert_array_equal(rows(source, 100_000)[:, 0], values)


def test_small_row_groups_share_a_batch(opened):
    pq.write_table(TABLE, "a.parquet", 2)
    assert [len(batch) for batch in opened("a.parquet", ["x*"]).pieces[0].features(21)] == [20, 20, 10]


def test_one_huge_row_group_streams_without_pandas():
    values = pa.array(np.random.default_rng(0).random(200_000 * 128, np.float32))
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 128), "id": np.arange(200_000)})
    pq.write_table(table, "a.parquet", len(table), compression="none")
    script = """
import sys, pyarrow
from peakscale.pipeline.sources.files.opening import open_files
(piece,) = open_files(["a.parquet"], None, "id", [], []).pieces
assert sum(map(len, piece.features(1000))) == sum(map(len, piece.carried(1000))) == 200_000
assert pyarrow.default_memory_pool().max_memory() < 20e6
assert not {"dask", "scipy"} & set(sys.modules)
assert "pandas" not in sys.modules or pyarrow.__version__.startswith("19.")  # That one imports it itself.
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def is_category(column):
    return kind_of(column.combine_chunks().slice(0, 1000), False) == "category"


def test_every_column_of_the_parquet_test_files_reads_true_or_is_refused(opened, rows, carried, shared_data):
    paths = sorted((shared_data / "parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        table = pq.read_table(path)
        for name, column in zip(table.column_names, table.columns, strict=True):
            values = column.to_pylist()
            if name == "int64_list":
                assert_array_equal(rows(opened(path, [name])), [[1, 2, 3], [np.nan] * 3, [np.nan] * 3])
            elif isinstance(next((v for v in values if v is not None), None), Real | Decimal):
                source = opened(path, [name], keep=table.column_names)
                assert_array_equal(rows(source)[:, 0], np.array(values, float))
                assert carried(source).schema.types == table.schema.types
            elif values and (pa.types.is_temporal(column.type) or is_category(column)):
                assert_array_equal(
                    np.isnan(rows(opened(path, [name]))[:, 0]), [v in (None, "") for v in values]
                )
            else:
                with pytest.raises(InputError, match=f'{path.name}.*("{name}" holds|has no rows)'):
                    opened(path, [name])
