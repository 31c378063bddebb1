import csv
import gzip
import tempfile
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from peakscale.algorithms.errors import InputError

CLEAN = "id,x,y\n007,1.5,-2\n010,1234.25,0.125\n"


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="a.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN + ",,\n,,\n",
        "Sales by shop,,\n,,\n" + CLEAN,
        "Sales\n\nMarch\nDraft\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        'id,x,y\n"007","1,5",\u22122\n"010","1234,25","0,125"\n',
        "id,x,y\n007,+1.5,-2.\n010,1.23425E+03,.125\n",
    ],
)
def test_spreadsheet_forms_give_the_clean_numbers(opened, rows, carried, save, text):
    source = opened(save(text), ["x", "y"], "id")
    assert rows(source).tolist() == [[1.5, -2], [1234.25, 0.125]]
    assert carried(source)["id"].to_pylist() == ["007", "010"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1.5,2\n\n2.5,oops\n", r"""a.csv, row 1 \(line 4\): "y" holds text \('oops'\)"""),
        ('x,y\n1.5,2\n"1,234.5",2\n', "no thousands separators"),
        ("x;y\n1,5;2\n1.234;2\n", "a decimal comma"),
        ("x;y\n987;2\n1.234;2\n", "decimal mark or a thousands separator"),
        ("x\ty\n987\t2\n1.234\t2\n", "decimal mark or a thousands separator"),
        ('x,y\n"1,234",2\n', "decimal mark or a thousands separator"),
        ('x,y\n"[1, 2]",2\n', "save the table as Parquet"),
        ("x,y\n1,2\n1,5,2,5\n3,4\n", "line 3: the header has 2 cells but this has 4"),
        ("name,x,y\na,1,2\nb,1,5,\n", "line 3: the header has 3 cells but this has 4"),
        ("x,y\n1,2\n3,4\n5,6,7\n8,9,10\n1,2,3\n", "line 4: the header has 2 cells but this has 3"),
        ('x,y,note\n1,2,"5 inch\n3,4,b\n', "line 2: a quote is not closed"),
        ('x,y,note\n1,2,"a\n3,4,"b\n5,6,c\n', "line 2: a quote is not closed"),
        ("name,x,y\na,1,2\nTotal,1,2\n", r"line 3\): the last row is a summary"),
        ("1.5,2.5\n3.5,4.5\n", "Add a header"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "Add a header"),
        ("x,y,x\n1,2,3\n", '2 columns named "x"'),
        ("x,y\n", "has no rows"),
        (f"x,y\n{2**60},1\n{2**60 + 1},2\n", "too large for a 64-bit float"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("x,y,größe\n1,2,3\n".encode("cp1252"), "header is not UTF-8"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(opened, rows, save, content, message):
    with pytest.raises(InputError, match=message):
        rows(opened(save(content), ["x", "y"]))


def test_another_encoding_matters_only_in_the_columns_read(opened, rows, save):
    path = save("x,city\n1.5,Lyon\n2.5,Zürich\n".encode("cp1252"))
    assert rows(opened(path, ["x"])).tolist() == [[1.5], [2.5]]
    with pytest.raises(InputError, match=r'line 3\): "city" is not UTF-8'):
        rows(opened(path, ["x"], "city"))


def test_missing_cells_keep_their_rows(opened, faults, save):
    assert faults(opened(save('x,y,z\n1.5,NA,"a\nb"\n,,\n2,inf,c\n'), ["x", "y"])) == [
        'a.csv, row 0 (line 2): "y" is null',
        'a.csv, row 1 (line 4): "x" is null',
        'a.csv, row 2 (line 5): "y" is infinite (inf)',
    ]
    assert faults(opened(save("x\n1.5\n\n2.5\n\n"))) == ['a.csv, row 1 (line 3): "x" is null']


@pytest.mark.parametrize("header", ["name,2019,2020,2021", ",0,1,2"])
def test_counting_headers_are_names(opened, rows, save, header):
    assert rows(opened(save(f"{header}\na,0.5,1.5,2.5\n"))).tolist() == [[0.5, 1.5, 2.5]]


def test_ids_are_integers_only_if_every_file_prints_them_back(opened, carried, save):
    save(f"x,big,padded,huge\n1,{2**60 + 1},1,1\n1,,2,2\n", "a.csv")
    save(gzip.compress(f"huge,padded,big,x\n{2**63},03,-4,1\n".encode()), "b.csv.gz")
    assert carried(opened(".", ["x"], "big", ["padded", "huge"])).to_pydict() == {
        "big": [2**60 + 1, None, -4],
        "padded": ["1", "2", "03"],
        "huge": ["1", "2", str(2**63)],
    }


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb"])
def test_every_writer_gives_the_same_numbers(opened, rows, tmp_path, writer):
    frame = pd.DataFrame({"a": np.random.default_rng(0).normal(size=40) * 1e-30, "b": [True, False] * 20})
    save = {
        "pandas": frame.to_csv,
        "polars": pl.from_pandas(frame).write_csv,
        "duckdb": duckdb.from_df(frame).write_csv,
    }
    save[writer](str(tmp_path / "a.csv"))
    assert_array_equal(rows(opened(tmp_path, ["a", "b"])), frame.astype(float))


def test_rows_cross_the_readers_blocks(opened, rows, save):
    source = opened(save("x,note\n" + "".join(f'{i},"{"a," * 500}\n"\n' for i in range(10_000))), ["x"])
    assert_array_equal(rows(source)[:, 0], np.arange(10_000))
    with open("a.csv", "a") as stream:
        stream.write("  \n10000,b\n")
    assert_array_equal(rows(opened("a.csv", ["x"]))[:, 0], np.arange(10_001))


TEXTS = st.text(st.sampled_from(list('ab 0,;|\t"\né')), min_size=1).map("k{}".format)


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), TEXTS), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_any_table_survives_any_dialect(opened, rows, carried, tmp_path_factory, table, delimiter, mark):
    path = tmp_path_factory.mktemp("dialect") / "a.csv"
    table = [(0.5, "k"), *table]
    with path.open("w", newline="", encoding="utf-8") as stream:
        cells = [(repr(value).replace(".", mark), text) for value, text in table]
        csv.writer(stream, delimiter=delimiter).writerows([("x", "key"), *cells])
    source = opened(path, ["x"], "key")
    assert list(zip(rows(source, 3)[:, 0], carried(source, 2)["key"].to_pylist(), strict=True)) == table


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd", "lz4"])
def test_compressed_files_are_read_whole_or_refused(opened, rows, save, codec):
    name = "a.csv." + {"gzip": "gz", "zstd": "zst"}.get(codec, codec)
    with pa.output_stream(name, compression=codec) as stream:
        stream.write(("x\n" + "".join(f"{i}\n" for i in range(300_000))).encode())
    assert_array_equal(rows(opened(name, ["x"]), 1 << 20)[:, 0], np.arange(300_000))
    with pytest.raises(InputError, match="cannot be read"):
        rows(opened(save(Path(name).read_bytes()[:-100], name), ["x"]))


@pytest.mark.parametrize("city", ["Lyon", '"Lyon"', '"Lyon, Rhône"'])
def test_a_space_after_each_delimiter_is_no_part_of_a_cell(opened, carried, save, city):
    path = save(f'x, id, "city"\n1.5, 7, Oslo\n2.5, , {city}\n, , \n')
    assert carried(opened(path, ["x"], "id", ["city"])).to_pydict() == {
        "id": [7, None],
        "city": ["Oslo", city.strip('"')],
    }


def test_other_files_keep_the_spaces_in_their_cells(opened, carried, save):
    assert carried(opened(save("x,key\n1.5, a\n"), ["x"], "key"))["key"].to_pylist() == [" a"]


@pytest.mark.parametrize("delimiter", ";\t|")
def test_commas_in_names_and_numbers_are_not_delimiters(opened, rows, save, delimiter):
    path = save("height, m;weight, kg\n1,75;70,5\n1,62;58,25\n".replace(";", delimiter))
    assert rows(opened(path)).tolist() == [[1.75, 70.5], [1.62, 58.25]]


def test_a_remote_files_copy_is_open_only_once_and_then_removed(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url = f"memory://{tmp_path.name}/a.csv"
    fsspec.filesystem("memory").pipe(url, CLEAN.encode())
    with opened(url, ["x"]).pieces[0].feature_spans[0].rows.file.open_native() as stream:
        assert stream.read() == CLEAN.encode()
        assert sum(tmp_path in Path(file.path).parents for file in psutil.Process().open_files()) == 1
    assert stream.closed
    assert list(tmp_path.iterdir()) == []


def test_a_name_like_a_pattern_means_that_file(opened, rows, save):
    save("x\n1.5\n", "a1.csv")
    assert rows(opened(save("x\n2.5\n", "a[1].csv"))).tolist() == [[2.5]]
