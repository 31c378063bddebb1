import shlex

import pandas as pd
import pytest

from peakscale.algorithms.errors import InputError

REAL, WHOLE, TEXT, VECTORS = [0.5, 1.5], [1, 2], ["u", "v"], [[0.5, 1], [2, 3]]


@pytest.fixture(params=["parquet", "csv"])
def save(request, tmp_path):
    def write(columns):
        path = tmp_path / "seed=1" / f"a.{request.param}"
        path.parent.mkdir()
        getattr(pd.DataFrame(columns, index=[7, 3]), f"to_{request.param}")(path)
        return path

    return write


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"y": REAL, "x": REAL, "name": TEXT}, ("x", "y")),
        ({"x10": WHOLE, "x2": REAL, "label": WHOLE, "label_1": REAL, "id": WHOLE}, ("x2", "x10")),
        ({"width": REAL, "customerID": REAL, "Unnamed: 0": WHOLE, "Class": WHOLE}, ("width",)),
        ({"humid": REAL, "acid": REAL, "day": ["2024-01-02", "2024-01-03"]}, ("acid", "humid")),
    ],
)
def test_clear_features_are_chosen(opened, save, columns, expected):
    assert opened(save(columns)).columns == expected


@pytest.mark.parametrize(
    ("columns", "proposed"),
    [
        ({"geonameid": WHOLE, "lat": REAL, "lon": REAL}, ("lat", "lon")),
        ({"customer": [1.0, None], "net spend": REAL, "it's $a,b": REAL}, ("it's $a,b", "net spend")),
        ({"x0": REAL, "x1": REAL, "y": REAL}, ("x0", "x1")),
        ({"x": REAL, "target_value": REAL}, ("x",)),
        ({"x": REAL, "grams": [3750, 3800], "year": [2013, 2013]}, ("grams", "x")),
        ({"x": REAL, "price": ["$1,200", "$30"]}, ("x",)),
        ({"x": REAL, "flag": [True, False]}, ("flag", "x")),
        ({**{f"p{i}": WHOLE for i in range(9)}, "pupil": WHOLE}, tuple(f"p{i}" for i in range(9))),
    ],
)
def test_doubt_stops_with_an_argument_that_works(opened, save, columns, proposed):
    path = save(columns)
    with pytest.raises(InputError, match="not clear") as refusal:
        opened(path)
    option, argument = shlex.split(str(refusal.value).splitlines()[1])
    assert option == "--features"
    assert opened(path, argument.split(",")).columns == proposed


def test_a_lone_vector_column_is_chosen(opened, tmp_path):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"v": VECTORS, "input_ids": VECTORS, "label": WHOLE, "year": WHOLE}).to_parquet(path)
    assert opened(path, keep=["year"]).columns == ("v",)
    with pytest.raises(InputError, match="--features v\n"):
        opened(path)


def test_a_table_of_text_has_no_features(opened, save):
    with pytest.raises(InputError, match="no numeric column"):
        opened(save({"name": TEXT}))
