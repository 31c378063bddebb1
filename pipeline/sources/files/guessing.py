"""The features when the user names none: chosen only if no id, index or label can be among them."""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa

from peakscale.algorithms.arrays import Floats
from peakscale.algorithms.errors import InputError
from peakscale.algorithms.tables.codes import is_code
from peakscale.pipeline.sources import arrow
from peakscale.pipeline.sources.arrow import HEAD_ROWS
from peakscale.pipeline.sources.files.catalog import Catalog
from peakscale.pipeline.sources.files.numerals import is_missing_cell, read_number
from peakscale.pipeline.sources.kinds import DRESSED_NUMBER, NUMBER, is_time, kind_of_texts
from peakscale.pipeline.sources.selection import natural_key, pattern_matches, quoted

# Names that say outright that a column is no measurement, and words that only hint at it.
_NOT_A_FEATURE = re.compile(
    r"(.*_)?(id|ids|uuid|guid|idx)|id_.*|(unnamed|index_level)_\d+|"
    r"(index|row|rowid|row_n(r|o|um|umber)|(true_)?(label|class|target|cluster)s?|(ground_)?truth)(_?\d+)?|"
)
_HINTS = re.compile(
    r"(.*_)?(id|index|key|code|label|class|target|cluster|category|group|truth|outcome|pred|prediction|"
    r"token|mask|zip|fold|split)(e?s)?\d*(_.*)?|.*_(no|nr|number)|(zip|post)code|"
    r"y_(true|train|test)|level_0"
)
_PLACE = re.compile(r"(.*_)?(lat|latitude|lon|lng|long|longitude)(_deg|_degrees)?")
STUDIED_ROWS = 10_000
MOST_STUDIED_COLUMNS = 100
SEARCHED_ROWS = 1_000_000  # For a second value in a column: a sorted one starts with many of the same.


class Content(Enum):
    """What a column holds, judged from its type and its first rows."""

    FRACTIONS = auto()
    WHOLE_NUMBERS = auto()  # Counts, or just as well ids and class codes.
    VECTORS = auto()
    NUMERIC_TEXT = auto()  # Such as "$1,200": it must not drop out of the features unnoticed.
    CATEGORIES_OR_DATES = auto()
    OTHER = auto()


def guess_features(catalog: Catalog, carried: Collection[str]) -> tuple[str, ...]:
    """Return the features if they are beyond doubt; otherwise stop with a `--features` to paste."""
    contents = _contents(catalog, carried)
    unnumbered = (Content.OTHER, Content.CATEGORIES_OR_DATES)
    numeric = sorted((name for name, held in contents.items() if held not in unnumbered), key=natural_key)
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

    proposal = vectors[:1] or _numbered_family(usable, fractions) or _measurements(catalog, usable, contents)
    proposal = proposal or usable or candidates or numeric
    others = sorted(set(numeric) - set(proposal), key=natural_key)
    lines = [
        f"It is not clear which columns of {catalog.where} are features, and which are ids or labels. "
        "Name them, for example:",
        f"  --features {_as_argument(proposal, catalog.names, carried)}",
    ]
    lines += [f"That leaves out {quoted(others)}."] if others else []
    lines += [f"Numbers are stored as text, or with units, in {quoted(texts)}."] if texts else []
    if worded := [name for name in catalog.names if contents.get(name) is Content.CATEGORIES_OR_DATES]:
        lines.append(f"Categories and dates can be named too: {quoted(worded)}.")
    raise InputError("\n".join(lines))


def _measurements(catalog: Catalog, names: list[str], contents: dict[str, Content]) -> list[str]:
    """These columns, but for those that are constant, count the rows or hold codes."""
    if not 0 < len(names) <= MOST_STUDIED_COLUMNS:
        return names
    head = _head(catalog, names, STUDIED_ROWS)
    numbers = {name: _as_floats(head[name]) for name in names}
    suspects = [name for name in names if _is_constant(numbers[name])]
    constant = {name for name in suspects if not _varies_later(catalog, name)}

    def holds_codes(name: str) -> bool:
        cells = numbers[name]
        others = [numbers[other] for other in names if other != name and len(numbers[other]) == len(cells)]
        if contents[name] is Content.WHOLE_NUMBERS and len(name) > 5 and name.lower().endswith("id"):
            return len(np.unique(cells)) == len(cells)  # Such as "geonameid", and unlike "liquid".
        return contents[name] is Content.WHOLE_NUMBERS and is_code(
            cells, np.reshape(others, (len(others), len(cells))).T
        )

    return [name for name in names if name not in constant and not holds_codes(name)]


def _as_floats(values: list[Any]) -> Floats:
    numbers = np.array([read_number(value) if isinstance(value, str) else value for value in values], float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _is_constant(numbers: Floats) -> bool:
    return len(np.unique(numbers[~np.isnan(numbers)])) < 2


def _varies_later(catalog: Catalog, name: str) -> bool:
    """Also true if the input is too long to tell."""
    seen, n_rows = np.empty(0), 0
    for table, span in zip(catalog.tables, catalog.spans.values(), strict=True):
        is_there = name in table.schema.names or name in span.partition
        for batch in span.batches([name], STUDIED_ROWS) if is_there else ():
            seen = np.union1d(seen, _as_floats(list(set(_listed(batch.column(0))))))
            n_rows += batch.num_rows
            if not _is_constant(seen) or n_rows > SEARCHED_ROWS:
                return True
    return False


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


def place_columns(names: Sequence[str] | None) -> list[int]:
    """Where the latitude and the longitude are, if there is one of each and no more."""
    axes = [axis_of(name) if _PLACE.fullmatch(_words(name)) else None for name in names or ()]
    pair = ("latitude", "longitude")
    return [axes.index(axis) for axis in pair] if all(axes.count(axis) == 1 for axis in pair) else []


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
        if any(map(is_time, types)):
            contents[name] = Content.CATEGORIES_OR_DATES
        if contents[name] is Content.OTHER and any(arrow.is_number(t) or arrow.is_text(t) for t in types):
            scalars.append(name)
    for name, values in _head(catalog, scalars).items():
        contents[name] = _content(values, catalog.is_parquet or name in first)
    return contents


def _head(catalog: Catalog, names: list[str], n_rows: int = HEAD_ROWS) -> dict[str, list[Any]]:
    """Each column's first values, from the files that have it."""
    head: dict[str, list[Any]] = {name: [] for name in names}
    for table, span in zip(catalog.tables, catalog.spans.values(), strict=True):
        if not (short := [name for name in names if len(head[name]) < n_rows]):
            break
        counts = Counter([*table.schema.names, *span.partition])
        if present := [name for name in short if counts[name]]:
            for name in (name for name in present if counts[name] > 1):
                catalog.require([name])
            for batch in span.batches(present, HEAD_ROWS):
                for name, column in zip(present, batch.columns, strict=True):
                    head[name] += _listed(column.slice(0, n_rows - len(head[name])))
                if all(len(head[name]) == n_rows for name in present):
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
        n_numeric = len(numbers) + len(read) + sum(bool(DRESSED_NUMBER.fullmatch(t.strip())) for t in dressed)
        if 10 * n_numeric < len(texts):
            is_feature = kind_of_texts(texts, is_declared=False, may_all_differ=False) != NUMBER
            return Content.CATEGORIES_OR_DATES if is_feature else Content.OTHER
        if is_typed or 2 * len(read) <= len(texts):
            return Content.NUMERIC_TEXT
        numbers += read
    is_whole = all(not math.isfinite(number) or number == int(number) for number in numbers)
    return Content.WHOLE_NUMBERS if is_whole else Content.FRACTIONS
