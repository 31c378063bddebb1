"""Finds equal rows, so that each set of them is one weighted point."""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.hashing import mix
from peakscale.algorithms.kernel import kernel


@kernel
def _fold(words: Ints, odd: Ints, copies: int, table: Ints, held: Ints, firsts: Ints, groups: Ints) -> int:
    mask = len(table) - 1
    n_groups = 0
    for row in range(words.shape[0]):
        code = np.uint64(0)
        for column in range(words.shape[1]):
            code += np.uint64(words[row, column]) * odd[column]
        code = (code ^ (code >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(code >> np.uint64(33)) & mask
        while table[slot] >= 0:
            other = firsts[table[slot]]
            column = 0
            while column < words.shape[1] and words[row, column] == words[other, column]:
                column += 1
            if column == words.shape[1]:
                break
            slot = (slot + 1) & mask
        group = table[slot]
        if group < 0 or held[group] < copies:
            held[n_groups] = 1 if group < 0 else held[group] + 1
            firsts[n_groups] = row
            table[slot] = group = n_groups
            n_groups += 1
        groups[row] = group
    return n_groups


def fold(points: Floats, copies: int = 1) -> tuple[Ints, Ints]:
    """The first row of each group of equal rows, and each row's group.

    With `copies` above one, that many equal rows stay apart, and the rest join the last of them.
    """
    words = np.ascontiguousarray(points).view(np.uint32)
    odd = mix(np.arange(words.shape[1]), 0) | np.uint64(1)
    table = np.full(2 << len(points).bit_length(), -1, np.int32)
    held, firsts, groups = (np.empty(len(points), np.int32) for _ in range(3))
    return firsts[: _fold(words, odd, copies, table, held, firsts, groups)], groups
