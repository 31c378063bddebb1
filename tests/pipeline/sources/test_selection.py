import pytest

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.selection import match_features, output_names

COLUMNS = ["x10", "x2", "xid", "w[0]", "w0", "__index_level_0__"]


def match(*wanted, exact=False):
    return match_features(wanted, COLUMNS, ["xid"], "a.parquet", exact)


def test_patterns_sort_their_matches_and_skip_ids():
    assert match("*") == ("w0", "w[0]", "x2", "x10")
    assert match("x10", "x*", "xid") == ("x10", "x2", "xid")


def test_an_exact_name_wins_over_a_pattern():
    assert match("w[0]") == ("w[0]",)
    with pytest.raises(InputError, match=r'no column "x\*"'):
        match("x*", exact=True)


@pytest.mark.parametrize(
    ("wanted", "message"), [(["X2"], 'Did you mean "x2"'), (["z*"], r'matches "z\*"'), ([], "empty")]
)
def test_a_miss_is_refused(wanted, message):
    with pytest.raises(InputError, match=message):
        match(*wanted)


def test_clashing_names_all_survive():
    assert output_names(["Cluster", "input_cluster", "id", "ID"], ["cluster"]) == {
        "Cluster": "input_input_Cluster",
        "input_cluster": "input_cluster",
        "id": "id",
        "ID": "input_ID",
    }
