"""Column names: matching those that the user gave, and naming the carried ones in the output."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from peakscale.algorithms.errors import InputError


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
        elif matches := pattern_matches(item, available, carried):
            chosen += matches
        else:
            raise InputError(
                f'No column of {where} matches "{item}", the id and kept columns aside. '
                f"Its columns are {quoted(available)}."
            )
    return tuple(dict.fromkeys(chosen))


def pattern_matches(pattern: str, available: Sequence[str], carried: Collection[str]) -> list[str]:
    names = (
        name for name in available if name and name not in carried and not name.startswith("__index_level_")
    )
    return sorted((name for name in names if fnmatchcase(name, pattern)), key=natural_key)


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
