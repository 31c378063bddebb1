"""Per-row results as a Dask frame that pairs with the rows of the frame they came from.

Without known divisions, Dask pairs two frames partition by partition only if one descends from the other.
Otherwise it shuffles both by index, which mixes rows up where index values repeat. So a result is mapped
over its input. The optimiser may then join or drop partitions, so each is recognised by what it holds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xxhash

from peakscale.algorithms.arrays import Array
from peakscale.algorithms.errors import InputError


class _Fingerprint(NamedTuple):
    n_rows: int
    first_row: int
    all_rows: int

    @classmethod
    def of(cls, row_hashes: Array) -> _Fingerprint:
        return cls(len(row_hashes), int(row_hashes[:1].sum()), xxhash.xxh3_64_intdigest(row_hashes.data))


def _as_bytes(value: Any) -> bytes:
    array = np.asarray(value)
    return repr(value).encode() if array.dtype == object else array.tobytes()


def _hash_rows(partition: Any) -> Array:
    """Joining partitions may number their rows afresh and widen their integers, so neither counts."""
    columns = {
        place: column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind in "biuf"
        else np.fromiter(map(xxhash.xxh3_64_intdigest, map(_as_bytes, column)), np.uint64, len(column))
        for place, (_, column) in enumerate(pd.DataFrame(partition).items())
    }
    return pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), index=False).to_numpy()


def _fingerprint(partition: Any) -> _Fingerprint:
    return _Fingerprint.of(_hash_rows(partition))


class _Results:
    """Each original partition's result, to be found by the partition's rows."""

    def __init__(self, readers: Sequence[Callable[[], Array]], fingerprints: Sequence[_Fingerprint]) -> None:
        self.readers = readers
        self._numbers: dict[_Fingerprint, list[int]] = defaultdict(list)
        self._sizes: dict[int, set[int]] = defaultdict(set)  # By the hash of the first row.
        for number, fingerprint in enumerate(fingerprints):
            if fingerprint.n_rows:
                self._numbers[fingerprint].append(number)
                self._sizes[fingerprint.first_row].add(fingerprint.n_rows)

    def numbers_in(self, row_hashes: Array, expected: int) -> list[int] | None:
        """The original partitions that, end to end, have these rows. Equal ones are taken in turn."""

        @cache
        def split(start: int) -> list[_Fingerprint] | None:
            if start == len(row_hashes):
                return []
            for size in sorted(self._sizes.get(int(row_hashes[start]), ()), reverse=True):
                head = _Fingerprint.of(row_hashes[start : start + size])
                if head in self._numbers and (rest := split(start + head.n_rows)) is not None:
                    return [head, *rest]
            return None

        if (fingerprints := split(0)) is None:
            return None
        numbers = []
        for equals in map(self._numbers.__getitem__, fingerprints):
            numbers.append(next((number for number in equals if number >= expected), equals[0]))
            expected = numbers[-1] + 1
        return numbers


def _indexed(values: Array, partition: Any, name: str) -> Any:
    if values.ndim == 1:
        return pd.Series(values, partition.index, name=name)
    return pd.DataFrame(values, partition.index, [f"{name}_{i}" for i in range(values.shape[1])])


def _result_for(partition: Any, results: _Results, blank: Array, name: str, partition_info: Any) -> Any:
    numbers = results.numbers_in(_hash_rows(partition), partition_info["number"])
    if numbers is None:
        raise InputError(
            f'the Dask frame now has other rows, or rows in another order, than those that "{name}" is for. '
            "If it comes from a shuffle, a merge or files that change, call .persist() on it first."
        )
    return _indexed(np.concatenate([blank, *(results.readers[n]() for n in numbers)]), partition, name)


def aligned_with(
    frame: Any, partitions: Sequence[Any], readers: Sequence[Callable[[], Array]], blank: Array, name: str
) -> Any:
    """`readers` give the result for each of the frame's delayed `partitions`. `blank` is one of no rows."""
    fingerprints = dask.compute(*map(dask.delayed(_fingerprint), partitions))
    results = dask.delayed(_Results(readers, fingerprints), traverse=False)
    meta = _indexed(blank, dd.utils.make_meta(frame), name)
    return frame.map_partitions(_result_for, results, blank, name, meta=meta)
