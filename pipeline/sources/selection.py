"""Which columns are features, and what the carried ones are called in the output."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from fnmatch import fnmatchcase

from peakscale.algorithms.errors import InputError

# Names that say outright that a column is no measurement, and words that only hint at it.
_NOT_A_FEATURE = re.compile(
    r"(.*_)?(id|ids|uuid|guid|idx)|id_.*|(unnamed|index_level|level)_\d+|"
    r"(index|row|rowid|row_n(r|o|um|umber)|(true_)?(label|class|target|cluster)s?|(ground_)?truth)(_?\d+)?|"
)
_HINTS = re.compile(
    r"(.*_)?(id|index|key|code|label|class|target|cluster|category|group|truth|outcome|pred|prediction|"
    r"token|mask|zip|fold|split)(e?s)?\d*(_.*)?|y_(true|train|test)"
)


class Content(Enum):
    """What a column holds, judged from its type and its first rows."""

    FRACTIONS = auto()
    WHOLE_NUMBERS = auto()  # Counts, or just as well ids and class codes.
    VECTORS = auto()
    NUMERIC_TEXT = auto()
    OTHER = auto()


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", text))], text


def require_column(name: str, available: Sequence[str], where: str) -> None:
    if name in available:
        if available.count(name) > 1:
            raise InputError(f'{where} has {available.count(name)} columns named "{name}". Rename them.')
        return
    folded = {column.casefold(): column for column in available}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.5)
    guess = f' Did you mean "{folded[nearest[0]]}"?' if nearest else ""
    raise InputError(f'{where} has no column "{name}".{guess} Its columns are {quoted(available)}.')


def quoted(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(f'"{name[:60]}"' for name in names[:limit]) + more


def match_features(
    wanted: Sequence[str], available: Sequence[str], carried: Collection[str], where: str, exact: bool
) -> tuple[str, ...]:
    """Resolve names and patterns. A pattern's matches are sorted, so no file's column order matters."""
    if not wanted:
        raise InputError("The list of features is empty. Name at least one column.")
    known, chosen = set(available), []
    for item in wanted:
        if exact or item in known or not re.search(r"[*?[]", item):
            if item not in known:
                require_column(item, available, where)
            chosen.append(item)
        elif matches := _matches(item, available, carried):
            chosen += matches
        else:
            raise InputError(
                f'No column of {where} matches "{item}", the id and kept columns aside. '
                f"Its columns are {quoted(available)}."
            )
    return tuple(dict.fromkeys(chosen))


def _matches(pattern: str, available: Sequence[str], carried: Collection[str]) -> list[str]:
    names = (
        name for name in available if name and name not in carried and not name.startswith("__index_level_")
    )
    return sorted((name for name in names if fnmatchcase(name, pattern)), key=natural_key)


def choose_features(
    contents: Mapping[str, Content], available: Sequence[str], carried: Collection[str], where: str
) -> tuple[str, ...]:
    """Pick the features among `contents` if no id, index or label can be among them; else ask."""
    numeric = sorted((name for name, held in contents.items() if held is not Content.OTHER), key=natural_key)
    if not numeric:
        raise InputError(f"{where} has no numeric column to cluster on. Its columns are {quoted(available)}.")
    candidates = [name for name in numeric if not _NOT_A_FEATURE.fullmatch(_words(name))]
    plain = [name for name in candidates if not _HINTS.fullmatch(_words(name))]
    usable = [name for name in plain if contents[name] is not Content.NUMERIC_TEXT]
    vectors = [name for name in usable if contents[name] is Content.VECTORS]
    fractions = [name for name in usable if contents[name] is Content.FRACTIONS]
    likely = vectors[:1] or _numbered_family(usable) or fractions
    if likely and likely == candidates:
        return tuple(likely)

    proposal = likely or usable or candidates or numeric
    others = [name for name in numeric if name not in set(proposal)]
    raise InputError(
        f"It is not clear which columns of {where} are features, and which are ids or labels. "
        f"Name them, for example:\n  --features {_as_argument(proposal, available, carried)}"
        + (f"\nThat leaves out {quoted(others)}." if others else "")
    )


def _words(name: str) -> str:
    """'customerID' and 'Customer id' both give 'customer_id'."""
    return re.sub(r"[\W_]+", "_", re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _numbered_family(names: Sequence[str]) -> list[str]:
    """The largest set such as x0, x1, x2, if there is one."""
    families: dict[str, list[str]] = {}
    for name in names:
        if (stem := name.rstrip("0123456789")) != name:
            families.setdefault(stem, []).append(name)
    largest = max(families.values(), key=len, default=[])
    return largest if len(largest) > 1 and 2 * len(largest) >= len(names) else []


def _as_argument(names: list[str], available: Sequence[str], carried: Collection[str]) -> str:
    stem = names[0].rstrip("0123456789")
    for pattern in (stem + "*", stem + "[0-9]*"):
        if len(names) > 4 and _matches(pattern, available, carried) == names:
            return shlex.quote(pattern)
    # Commas separate the names, so a wildcard stands in for a comma within one.
    return shlex.quote(",".join(name.replace(",", "?") for name in names))


def output_names(carried: Sequence[str], reserved: Collection[str]) -> dict[str, str]:
    """Map each carried column to a name of its own. DuckDB and Spark ignore case, so this does too."""
    taken = {name.casefold() for name in reserved}
    originals = {name.casefold() for name in carried}
    names = {}
    for name in carried:
        new = name
        while new.casefold() in taken or (new != name and new.casefold() in originals):
            new = f"input_{new}"
        taken.add(new.casefold())
        names[name] = new
    return names
