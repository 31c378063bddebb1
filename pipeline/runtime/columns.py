"""Handles on data that is split into parts, and how a task receives its part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import methodcaller
from typing import Any, get_origin, get_type_hints

import numpy as np

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.records import Record
from peakscale.pipeline.storage.store import Stored

OWN_FILE_BYTES = 1 << 20  # A larger entry of a dict has a file of its own, and so can go before the others.


def is_record(value: Any) -> bool:
    """Whether it is a named tuple. Those pass through steps as dicts do, field by field."""
    return isinstance(value, tuple) and hasattr(value, "_fields")


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to a value, or to each value of nested dicts and records."""
    if isinstance(value, dict):
        return {name: map_items(function, item) for name, item in value.items()}
    if is_record(value):
        return value._make(map_items(function, item) for item in value)
    return function(value)


def items_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) or is_record(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from items_in(item)
    else:
        yield value


@cache
def _inner_kinds(kind: Any) -> dict[str, Any]:
    """For each field of a kind of record: the kind of record that it holds, or None."""
    hinted = {name: get_origin(hint) or hint for name, hint in get_type_hints(kind).items()}
    return {name: inner if hasattr(inner, "_fields") else None for name, inner in hinted.items()}


def as_record(kind: type[Record], entries: Any) -> Record:
    """A record of those entries of a dict, or of a column of dicts, that it has fields for."""
    inners = _inner_kinds(kind).items()
    return kind(*(as_record(inner, entries[name]) if inner else entries[name] for name, inner in inners))


def as_fields(value: Any) -> dict[str, Any]:
    """An array, a dict or a record as one flat dict. Records within a record must not share a name."""
    if not is_record(value):
        return value if isinstance(value, dict) else {"value": value}
    fields: dict[str, Any] = {}
    for name, item in value._asdict().items():
        fields |= as_fields(item) if is_record(item) else {name: item}
    return fields


def from_fields(kind: Any, fields: dict[str, Any]) -> Any:
    """The value of this type that `as_fields` flattened."""
    if not hasattr(kind, "_fields"):
        return fields if kind is dict else fields["value"]
    inners = _inner_kinds(kind).items()
    return kind(*(from_fields(inner, fields) if inner else fields[name] for name, inner in inners))


class Deferred:
    """An argument that is read only once it has reached its task."""

    def load(self) -> Any:
        raise NotImplementedError


def load(value: Any) -> Any:
    return map_items(lambda item: item.load() if isinstance(item, Stored | Deferred) else item, value)


class Parted:
    """An argument of which each task gets its own part."""

    key: str  # Stands for the content when a step is looked up among the checkpoints.

    def __len__(self) -> int:
        raise NotImplementedError

    def part(self, index: int) -> Any:
        raise NotImplementedError


@dataclass(eq=False)
class Hold:
    """Keeps a step's files: the job deletes them once no handle has this."""

    pinned: list[bool] = field(default_factory=lambda: [False])
    whole: Hold | None = None  # For one entry of a dict: the hold on the files that the entries share.

    def pin(self) -> None:
        self.pinned[0] = True
        if self.whole:
            self.whole.pin()


@dataclass(eq=False, repr=False)
class Column(Parted):
    """An array, or a dict of arrays, per part. Each is in memory or in a store."""

    parts: list[Any]
    key: str = ""
    hold: Hold = field(default_factory=Hold)
    entry_holds: dict[str, Hold] = field(default_factory=dict)  # On the files that hold one entry alone.

    def __len__(self) -> int:
        return len(self.parts)

    def part(self, index: int) -> Any:
        return self.parts[index]

    def __getitem__(self, name: str) -> Column:
        hold = self.entry_holds.get(name, self.hold)
        return Column([part[name] for part in self.parts], f"{self.key}/{name}", hold)

    def split(self, kind: type[Record]) -> Record:
        """The record that the step's tasks returned, with a column in each field."""
        return as_record(kind, self)

    def sizes(self) -> Array:
        """The length of each part, without reading any."""
        return np.array([part.shape[0] for part in self.parts], np.int64)

    def collect(self) -> list[Any]:
        """Bring every part to the client. Only for what is bounded."""
        stored = next(
            (item for part in self.parts for item in items_in(part) if isinstance(item, Stored)), None
        )
        if stored is None:
            return [load(part) for part in self.parts]
        for hold in (self.hold, *self.entry_holds.values()):
            hold.pin()  # A resumed job will read them again.
        return stored.store.each(load, self.parts)

    def gather(self) -> Any:
        """The parts end to end, on the client: an array, or a dict of arrays."""
        return _concatenate(self.collect())

    def gather_as(self, kind: type[Record]) -> Record:
        return as_record(kind, self.gather())

    def total(self) -> Any:
        """The sum of the parts, on the client."""
        return np.sum(self.collect(), axis=0)


def totals(columns: Record) -> Record:
    """The `total` of each column of a record."""
    return map_items(Column.total, columns)


class Spent(Column):
    """A step's last use of a column or a record of them, and of all else in their files.

    Each file goes once its task is on record.
    """

    def __init__(self, spent: Column | tuple[Any, ...]) -> None:
        self._columns = columns = list(items_in(spent))  # They hold their files until then.
        parts = [map_items(methodcaller("part", index), spent) for index in range(len(columns[0]))]
        hold = next((column.hold for column in columns if column.hold.pinned[0]), columns[0].hold)
        super().__init__(parts, "+".join(column.key for column in columns), hold)

    def spent_part(self, index: int) -> Any:
        return self.part(index)


class SpentAlone(Spent):
    """A last use of one of a step's results, while the others live on."""

    def spent_part(self, index: int) -> Any:
        return self.part(index) if self.part(index).nbytes > OWN_FILE_BYTES else None


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate([np.atleast_1d(part) for part in parts])


@dataclass(eq=False)
class Each(Parted):
    """One given value per task. The values must follow from the job's input and settings."""

    values: Sequence[Any] | Array
    key: str = "each"

    def __len__(self) -> int:
        return len(self.values)

    def part(self, index: int) -> Any:
        return self.values[index]


def part_numbers(count: int) -> Each:
    """As a task's argument: the number of its part."""
    return Each(range(count))


class Some(Parted):
    """As a task's argument: only these parts of another."""

    def __init__(self, whole: Parted, numbers: range) -> None:
        self._whole, self._numbers, self.key = whole, numbers, f"{whole.key}/{numbers}"

    def __len__(self) -> int:
        return len(self._numbers)

    def part(self, index: int) -> Any:
        return self._whole.part(self._numbers[index])


@dataclass(eq=False, repr=False)
class _Chained(Column):
    links: tuple[Column, ...] = ()  # They hold their files.


def end_to_end(*columns: Column) -> Column:
    parts = [part for column in columns for part in column.parts]
    return _Chained(parts, "+".join(column.key for column in columns), links=columns)
