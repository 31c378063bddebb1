import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.memory import like_input, open_data

X = np.random.default_rng(0).normal(size=(12, 4))
FRAME = pd.DataFrame(X, index=pd.Index(np.arange(12) * 10, name="key"), columns=list("abcd"))


def echo(data, source, width=None):
    """Send each row's first feature, or first `width`, through the pieces and back."""

    def first(piece):
        matrix = np.concatenate([np.empty((0, source.n_features)), *piece.features(5)])
        return matrix[:, 0] if width is None else matrix[:, :width]

    results = dask.compute(*map(dask.delayed(first), source.pieces))
    readers = [result.copy for result in results]
    return like_input(data, readers, list(map(len, results)), results[0][:0], "first")


def chunkings(length):
    return st.lists(st.integers(0, length), max_size=4).map(
        lambda cuts: tuple(np.diff([0, *sorted(cuts), length]).tolist())
    )


@given(chunkings(12), chunkings(4))
def test_any_chunking_of_an_array_comes_back_aligned(rows, row_chunks, column_chunks):
    data = da.from_array(X, (row_chunks, column_chunks))
    source = open_data(data)
    assert_array_equal(rows(source), X)
    result = echo(data, source, 2)
    assert result.chunks == (row_chunks, (2,))
    assert_array_equal(result.compute(), X[:, :2])


def test_an_array_of_unknown_length(rows):
    data = da.from_array(X, (3, 2))
    data = data[data[:, 0] > 0]
    source = open_data(data)
    assert source.n_rows is None
    assert_array_equal(echo(data, source).compute(), X[X[:, 0] > 0, 0])


def test_a_frame_with_empty_partitions_keeps_its_index_and_divisions():
    data = dd.from_pandas(FRAME, 4)
    data = data[data.index.to_series() > 50]
    source = open_data(data, ["b", "a"])
    result = echo(data, source)
    assert result.divisions == data.divisions
    pd.testing.assert_series_equal(result.compute(), FRAME.b[6:].rename("first"))
    assert data.assign(first=result).compute()["first"].tolist() == X[6:, 1].tolist()
    assert list(echo(data, source, 2).compute().columns) == ["first_0", "first_1"]


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
def test_a_result_pairs_with_the_rows_of_a_frame_without_divisions(tmp_path, filesystem):
    dd.from_pandas(FRAME, 6).to_parquet(tmp_path, write_index=False)
    whole = dd.read_parquet(str(tmp_path), filesystem=filesystem)
    first = whole.compute().a.to_numpy()  # The readers differ in the order of the files.
    data = whole[["a"]]
    result = echo(data, open_data(data))
    assert result.npartitions == data.npartitions == 6
    assert_array_equal(result.compute(), first)
    assert_array_equal(result.values.compute(), first)
    assert_array_equal(result.partitions[2].compute(), first[4:6])

    # The index repeats in every partition, so pairing rows by index would mix them up.
    joined = whole.assign(first=result)
    assert_array_equal(joined["first"].compute(), first)
    for part in (
        joined,
        joined[["a", "first"]],
        joined[joined.b > 0],
        joined.partitions[3:],
        joined.repartition(npartitions=2),
    ):
        found = part.compute()
        assert_array_equal(found["first"], found["a"])
    assert_array_equal(joined.tail(1)["first"], first[-1:])
    assert_array_equal(whole[result > 0].a.compute(), first[first > 0])


@pytest.mark.parametrize("values", [[1] * 12, [1, 2, 1, 1, 2, 1, 1, 2, 2, 1, 1, 3]])
def test_files_that_begin_alike_or_are_equal(tmp_path, values):
    for number, rows in enumerate(np.split(np.arange(12), [1, 3, 5, 7, 10])):
        FRAME.assign(a=values).iloc[rows].to_parquet(tmp_path / f"{number}.parquet", index=False)
    whole = dd.read_parquet(str(tmp_path))
    data = whole[["a"]]
    result = echo(data, open_data(data))
    assert result.optimize().npartitions < data.npartitions
    assert result.compute().tolist() == values

    # Equal rows can have different results, as their neighbours' numbers do.
    parts = dask.compute(*whole.to_delayed(optimize_graph=False))
    readers = [part.b.to_numpy().copy for part in parts]
    joined = whole.assign(own=like_input(data, readers, list(map(len, parts)), np.empty(0), "own")).compute()
    assert_array_equal(joined.own, joined.b)


def test_a_frame_whose_rows_have_moved_is_refused():
    turns = [FRAME]
    data = dd.from_map(lambda _: turns[-1], [0], meta=FRAME[:0])
    result = echo(data, open_data(data))
    turns.append(FRAME.iloc[[0, 2, 1, *range(3, 12)]])
    with pytest.raises(InputError, match="rows in another order"):
        result.compute()


def test_vector_columns_stay_on_the_workers():
    with dask.config.set({"dataframe.convert-string": False}):
        data = dd.from_pandas(FRAME.assign(v=list(X)), 4)
    data = data[data.index.to_series() > 30].clear_divisions()
    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        for collection, features in (data, ["v"]), (data.v, None):
            assert_array_equal(echo(collection, open_data(collection, features), 4).compute(), X[4:])


def test_opening_numbers_computes_nothing():
    def never(*arguments, **options):
        raise AssertionError("computed")

    collections = da.from_array(X, 3), dd.from_pandas(FRAME, 4)
    with dask.config.set(scheduler=never):
        assert [len(open_data(data).pieces) for data in collections] == [4, 4]


def test_faults_name_the_partition(faults):
    data = dd.from_pandas(FRAME.mask(X[7, 2] == FRAME), 2)
    assert faults(open_data(data)) == ['partition 1 of the data, row 1: "c" is NaN']


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (dd.from_pandas(pd.DataFrame({"v": list(X)}), 2), "convert-string"),
        (dd.from_pandas(FRAME, 2).a, "Reshape your data"),
        (da.ones(5), "Reshape your data"),
        (da.ones((0, 2)), "no rows"),
    ],
)
def test_collections_that_are_no_table_of_numbers_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        open_data(data)
