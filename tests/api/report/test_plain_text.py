import datetime
import decimal
import uuid

import pyarrow as pa
import pytest

from peakscale.report.plain_text import cell_text


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([None], pa.string()), "null"),
        (pa.array([float("nan")]), "nan"),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([12345678.25]), "12345678"),
        (pa.array([0.1 + 0.2]), "0.3"),
        (pa.array([-51234.567890123456]), "-51234.57"),
        (pa.array([2**64 - 1], pa.uint64()), "18446744073709551615"),
        (pa.array([decimal.Decimal("1.50")]), "1.50"),
        (pa.array([b"\xff\x00"]), "0xff00"),
        (pa.array([b"ab"], pa.binary(2)), "0x6162"),
        (pa.array(["é" * 10**6], pa.large_string()), "é" * 239 + "…"),
        (pa.array(["a"], pa.string_view()), "a"),
        (pa.array(["a"]).dictionary_encode(), "a"),
        (pa.array([{"a": [1, None], "b": "x"}]), "{a: [1, null], b: x}"),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "[{key: k, value: 1}]"),
        (pa.array([[7] * 10**5]), ("[" + "7, " * 80)[:239] + "…"),
        (pa.array([10**9], pa.timestamp("ns")), "1970-01-01 00:00:01"),
        (pa.array([1], pa.timestamp("s", "Nowhere/Land")), "1 (timestamp[s, tz=Nowhere/Land])"),
        (pa.array([datetime.date(2020, 2, 3)]), "2020-02-03"),
        (pa.array([5], pa.duration("ms")), "5 ms"),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_value_of_any_type_becomes_short_text(array, text):
    assert cell_text(array[0]) == text
