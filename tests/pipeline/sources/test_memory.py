import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.memory import open_data


def frame(matrix):
    return pd.DataFrame(matrix).add_prefix("x")


def vectors(matrix):
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def padded(matrix):
    return np.concatenate([matrix[:1], matrix])


FORMS = {
    "array": lambda matrix: matrix,
    "fortran": np.asfortranarray,
    "swapped": lambda matrix: matrix.astype(matrix.dtype.newbyteorder()),
    "lists": lambda matrix: matrix.tolist(),
    "objects": lambda matrix: matrix.astype(object),
    "array of arrays": lambda matrix: np.fromiter(matrix, object),
    "pandas": frame,
    "pandas unnamed": pd.DataFrame,
    "pandas objects": lambda matrix: frame(matrix).astype(object),
    "pandas arrow": lambda matrix: pa.table(frame(matrix)).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas vectors": lambda matrix: pd.Series(list(matrix)),
    "pandas lists": lambda matrix: pd.DataFrame({"v": matrix.tolist()}),
    "polars": lambda matrix: pl.from_numpy(matrix, orient="row"),
    "polars vectors": lambda matrix: pl.Series(matrix),
    "arrow slice": lambda matrix: pa.table(frame(padded(matrix)))[1:],
    "arrow batch": lambda matrix: pa.RecordBatch.from_pandas(frame(matrix)),
    "arrow vectors": lambda matrix: pa.chunked_array([vectors(padded(matrix))[1:2], vectors(matrix)[1:]]),
}


@pytest.mark.parametrize("form", FORMS)
@given(
    arrays(
        st.sampled_from(["?", "u1", "i2", "i4", "f4", "f8"]), st.tuples(st.integers(1, 20), st.integers(1, 4))
    ),
    st.integers(1, 25),
)
def test_every_container_gives_the_same_numbers(rows, form, matrix, max_rows):
    source = pickle.loads(pickle.dumps(open_data(FORMS[form](matrix))))
    assert_array_equal(rows(source, max_rows), matrix.astype(np.float64))


def test_a_large_array_is_viewed_in_pieces_and_left_writable():
    matrix = np.zeros((200_000, 100), np.float32)
    source = open_data(matrix)
    assert len(source.pieces) == 3
    batch = next(source.pieces[1].features(10))
    assert np.shares_memory(batch, matrix)
    assert matrix.flags.writeable
    assert not batch.flags.writeable


def test_a_piece_of_an_arrow_table_pickles_only_its_rows():
    table = pa.table({"x": np.zeros(1_000_010, np.float32)})
    assert len(pickle.dumps(open_data(table).pieces[1])) < 2000


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_features_are_matched_by_name(rows, make):
    data = make({"name": ["u"], "b": [2], "a": [1.5]})
    source = open_data(data, ["a", "b"], exact=True)
    assert rows(source).tolist() == [[1.5, 2]]
    assert source.columns == source.feature_names == ("a", "b")
    with pytest.raises(InputError, match=r'no column "A"\. Did you mean "a"'):
        open_data(data, ["A"])
    assert open_data(data).kinds == ("category", "number", "number")


def test_unnamed_data_is_taken_by_position_only_for_a_fits_columns(rows):
    for data in np.eye(2), pd.DataFrame(np.eye(2)):
        assert_array_equal(rows(open_data(data, ["a", "b"], exact=True)), np.eye(2))
        with pytest.raises(InputError, match="column"):
            open_data(data, ["a", "b"])


def test_pandas_column_types(rows):
    data = pd.DataFrame(
        {
            "nullable": pd.array([1, None], "Int64"),
            "flag": pd.array([None, True], "boolean"),
            "category": pd.Categorical([2.5, None]),
            "sparse": pd.arrays.SparseArray([0, 3]),
            "mixed": [Decimal("0.1"), 0.2],
            "widths": np.array([np.float32(0.5), 0.1], object),
            "half": np.array([1, 2], np.float16),
        }
    )
    assert_array_equal(
        rows(open_data(data)), [[1, np.nan, 2.5, 0, 0.1, 0.5, 1], [np.nan, 1, np.nan, 3, 0.2, 0.1, 2]]
    )


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ([[1, 2], [3, None]], "column 1 is NaN"),
        (np.array([[1, 2], [pd.NA, 4]], object), "column 0 is NaN"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), "column 1 is NaN"),
        (pd.Series([[1, 2], np.nan], name="v"), '"v" is null'),
        (pd.Series([np.ones(2, "f4"), [1], (1, 2.5)]), '"vector" has 1 value; other rows have 2'),
        (pd.DataFrame({"a": [1, 10**400]}, dtype=object), '"a" is infinite (inf)'),
        (pl.DataFrame({"a": [1, None]}), '"a" is null'),
    ],
)
def test_faults_name_the_row(faults, data, fault):
    assert faults(open_data(data)) == [f"the data, row 1: {fault}"]


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (np.eye(2) * 1j, ValueError, "Complex data not supported"),
        (pd.DataFrame(np.eye(2) * 1j), ValueError, "Complex data not supported"),
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1.0, 2]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, "3D array"),
        (np.ones((0, 3)), ValueError, "no rows"),
        (pl.DataFrame({"a": []}), ValueError, "no rows"),
        (
            np.ones((12, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required\.",
        ),
        (np.array([[1, {"a": 1}]], object), TypeError, "argument must be .* string.* number"),
        ([[1, 2], [3, "x"]], ValueError, r"row 1: column 1 holds text \('x'\)"),
        ([[1, 2], [3], [4, 5]], ValueError, "row 1: the row has 1 value"),
        (pd.DataFrame({"a": [1, "x"]}), ValueError, 'row 1: "a" holds text'),
        (pd.Series([[1, 2], [3, "x"]]), ValueError, 'row 1: "vector" holds text'),
        (pd.Series([[1, 2], 3]), ValueError, "row 1.*mixes vectors and single numbers"),
        (pd.Series([np.eye(2)] * 2), ValueError, "not a vector"),
        (pd.DataFrame({"t": pd.period_range("2024", periods=2)}), ValueError, '"t" holds extension'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, '2 columns named "a"'),
        (pl.DataFrame({"a": [object()]}), ValueError, '"a" holds'),
        (pl.DataFrame({"a": pl.Series([1], dtype=pl.Int128)}), ValueError, "Arrow"),
        (pl.LazyFrame({"a": [1]}), TypeError, "Collect"),
        (np.array([[2**60], [2**60 + 1]]), ValueError, "too large for a 64-bit float"),
        ("rows.parquet", ValueError, "is a path or text"),
        ([[1, [2, 3]], [1, 2]], ValueError, "nested sequences"),
        ([None, [1, 2]], ValueError, "row 0: the row has 0 values; other rows have 2"),
        ({"a": [1]}, ValueError, "is a dict"),
        (None, ValueError, "Expected a 2D array"),
    ],
)
def test_what_is_no_table_of_numbers_is_refused(rows, data, kind, message):
    with pytest.raises(InputError, match=message) as refusal:
        rows(open_data(data))
    assert isinstance(refusal.value, kind)
