"""The features when the user names none: chosen only if no id, index or label can be among them."""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any

import pyarrow as pa

from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources import arrow
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.files.catalog import Catalog
from peakscale.pipeline.sources.files.numerals import is_missing_cell, read_number
from peakscale.pipeline.sources.selection import natural_key, pattern_matches, quoted

# Names that say outright that a column is no measurement, and words that only hint at it.
_NOT_A_FEATURE = re.compile(
    r"(.*_)?(id|ids|uuid|guid|idx)|id_.*|(unnamed|index_level)_\d+|"
    r"(index|row|rowid|row_n(r|o|um|umber)|(true_)?(label|class|target|cluster)s?|(ground_)?truth)(_?\d+)?|"
)
_HINTS = re.compile(
    r"(.*_)?(id|index|key|code|label|class|target|cluster|category|group|truth|outcome|pred|prediction|"
    r"token|mask|zip|fold|split)(e?s)?\d*(_.*)?|y_(true|train|test)|level_0"
)
_DRESSED_NUMBER = re.compile(r"([A-Z]{3}\s)?\W{0,4}\d[\d\s.,'\u2019]*(\W{0,4}|\s?[^\W\d]{1,3})")


class Content(Enum):
    """What a column holds, judged from its type and its first rows."""

    FRACTIONS = auto()
    WHOLE_NUMBERS = auto()  # Counts, or just as well ids and class codes.
    VECTORS = auto()
    NUMERIC_TEXT = auto()  # Such as "$1,200": it must not drop out of the features unnoticed.
    OTHER = auto()


def guess_features(catalog: Catalog, carried: Collection[str]) -> tuple[str, ...]:
    """Return the features if they are beyond doubt; otherwise stop with a `--features` to paste."""
    contents = _contents(catalog, carried)
    numeric = sorted((name for name, held in contents.items() if held is not Content.OTHER), key=natural_key)
    if not numeric:
        raise InputError(
            f"There is no numeric column to cluster on in {catalog.where}, ids and kept columns aside. "
            f"Its columns are {quoted(catalog.names)}."
        )
    candidates = [name for name in numeric if not _NOT_A_FEATURE.fullmatch(_words(name))]
    texts = [name for name in candidates if contents[name] is Content.NUMERIC_TEXT]
    usable = [name for name in candidates if name not in texts and not _HINTS.fullmatch(_words(name))]
    vectors = [name for name in usable if contents[name] is Content.VECTORS]
    fractions = [name for name in usable if contents[name] is Content.FRACTIONS]
    likely = vectors[:1] or _numbered_family(usable, fractions) or fractions
    if likely and likely == candidates:
        return tuple(likely)

    proposal = likely or usable or candidates or numeric
    others = sorted(set(numeric) - set(proposal), key=natural_key)
    lines = [
        f"It is not clear which columns of {catalog.where} are features, and which are ids or labels. "
        "Name them, for example:",
        f"  --features {_as_argument(proposal, catalog.names, carried)}",
    ]
    lines += [f"That leaves out {quoted(others)}."] if others else []
    lines += [f"Numbers are stored as text, or with units, in {quoted(texts)}."] if texts else []
    raise InputError("\n".join(lines))


def guess_coordinates(catalog: Catalog, carried: Collection[str]) -> tuple[str, ...]:
    """Latitude and longitude: by their names, or else in the order of a vector or a numbered pair."""
    found = [[name for name in catalog.names if axis_of(name) == axis] for axis in ("latitude", "longitude")]
    if [len(names) for names in found] == [1, 1]:
        return found[0][0], found[1][0]
    if not any(found):
        columns = guess_features(catalog, carried)
        if len({name.rstrip("0123456789") for name in columns}) == 1:
            return columns
    raise InputError(
        f"It is not clear which columns of {catalog.where} are the latitude and the longitude. "
        f"Name them with --features, the latitude first. Its columns are {quoted(catalog.names)}."
    )


def axis_of(name: str) -> str | None:
    words = set(_words(name).split("_"))
    if words & {"lat", "latitude"}:
        return "latitude"
    return "longitude" if words & {"lon", "lng", "long", "longitude"} else None


def _words(name: str) -> str:
    """'customerID' and 'Customer id' both give 'customer_id'."""
    return re.sub(r"[\W_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _numbered_family(names: Sequence[str], fractions: Sequence[str]) -> list[str]:
    """The set such as x0, x1, x2 that most of the names belong to, if there is one."""
    families: dict[str, list[str]] = {}
    for name in names:
        if (stem := name.rstrip("0123456789")) != name:
            families.setdefault(stem, []).append(name)
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > 1 and 2 * len(largest) > len(fractions) else []


def _as_argument(names: list[str], available: Sequence[str], carried: Collection[str]) -> str:
    stem = names[0].rstrip("0123456789")
    for pattern in (stem + "*", stem + "[0-9]*"):
        if len(names) > 4 and pattern_matches(pattern, available, carried) == names:
            return shlex.quote(pattern)
    # Commas separate the names, so a wildcard stands in for a comma within one.
    return shlex.quote(",".join(re.sub("[,[]", "?", name) if "," in name else name for name in names))


def _contents(catalog: Catalog, carried: Collection[str]) -> dict[str, Content]:
    excluded = {"", *carried}
    for schema, _ in catalog.schemas:
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        excluded.update(name for name in index if isinstance(name, str))
    # A folder such as seed=1/ above the whole input says nothing about its rows.
    first, *others = (span.partition for span in catalog.spans.values())
    excluded.update(key for key in first if all(other.get(key) == first[key] for other in others))

    contents, scalars = {}, []
    for name in (name for name in catalog.names if name not in excluded):
        types = catalog.types(name)
        contents[name] = Content.VECTORS if any(map(arrow.is_vector, types)) else Content.OTHER
        if contents[name] is Content.OTHER and any(arrow.is_number(t) or arrow.is_text(t) for t in types):
            scalars.append(name)
    for name, values in _head(catalog, scalars).items():
        contents[name] = _content(values, catalog.is_parquet or name in first)
    return contents


def _head(catalog: Catalog, names: list[str]) -> dict[str, list[Any]]:
    """Each column's first values, from the files that have it."""
    head: dict[str, list[Any]] = {name: [] for name in names}
    for table, span in zip(catalog.tables, catalog.spans.values(), strict=True):
        if not (short := [name for name in names if len(head[name]) < HEAD_ROWS]):
            break
        counts = Counter([*table.schema.names, *span.partition])
        if present := [name for name in short if counts[name]]:
            for name in (name for name in present if counts[name] > 1):
                catalog.require([name])
            for batch in span.batches(present, HEAD_ROWS):
                for name, column in zip(present, batch.columns, strict=True):
                    head[name] += _listed(column.slice(0, HEAD_ROWS - len(head[name])))
                if all(len(head[name]) == HEAD_ROWS for name in present):
                    break
    return head


def _listed(column: pa.Array) -> list[Any]:
    if arrow.is_number(column.type):
        return arrow.to_numbers(column).tolist()
    return column.to_pylist() if arrow.is_text(column.type) else [None] * len(column)


def _content(values: list[Any], is_typed: bool) -> Content:
    numbers = [value for value in values if value is not None and not isinstance(value, str)]
    if texts := [value for value in values if isinstance(value, str) and not is_missing_cell(value)]:
        parsed = list(map(read_number, texts))
        read = [number for number in parsed if number is not None]
        dressed = [text for text, number in zip(texts, parsed, strict=True) if number is None]
        n_numeric = (
            len(numbers) + len(read) + sum(bool(_DRESSED_NUMBER.fullmatch(t.strip())) for t in dressed)
        )
        if 10 * n_numeric < len(texts):
            return Content.OTHER
        if is_typed or 2 * len(read) <= len(texts):
            return Content.NUMERIC_TEXT
        numbers += read
    is_whole = all(not math.isfinite(number) or number == int(number) for number in numbers)
    return Content.WHOLE_NUMBERS if is_whole else Content.FRACTIONS
