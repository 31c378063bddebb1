"""Records: named tuples of arrays that have a row each for the same things."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from peakscale.algorithms.arrays import Ints

Record = TypeVar("Record", bound=tuple[Any, ...])
Held = TypeVar("Held")  # What a record's fields hold: arrays in a task, and handles on them on the client.


def take_rows(record: Record, places: Ints) -> Record:
    return type(record)(*(field.take(places, axis=0) for field in record))


def first_rows(record: Record, count: int) -> Record:
    return type(record)(*(field[:count] for field in record))


def concatenated(records: Sequence[Record]) -> Record:
    return type(records[0])(*map(np.concatenate, zip(*records, strict=True)))
