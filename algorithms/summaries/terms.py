"""The words and pairs of words in texts, as 64-bit codes. It knows no language, only Unicode's classes."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Ints
from peakscale.algorithms.kernel import inner_kernel, kernel

LONGEST_WORD = 32  # A longer one is a hash, an address, or a sentence of a script without spaces.
OTHER, SPACE, JOINER, SUFFIX, DIGIT, LETTER = range(6)
KINDS = {
    **dict.fromkeys("'.-_\u00b7\u200c\u200d", JOINER),  # Between letters, as in "can't" and "asp.net".
    **dict.fromkeys("+#", SUFFIX),  # After a letter, as in "c++".
    **dict.fromkeys(" \t", SPACE),
}


class Terms(NamedTuple):
    """A row for each term of each text, however often the text repeats it."""

    text: Ints
    code: Ints
    start: Ints  # Of its spelling, among the characters of all the texts.
    end: Ints
    left: Ints  # The rows of a pair's two words. A word has its own row in both.
    right: Ints


def find_terms(texts: Sequence[str]) -> tuple[Terms, str]:
    """The terms, and the characters that they point into."""
    folded = [unicodedata.normalize("NFKC", text).lower() for text in texts]
    characters = "\n".join([*folded, ""]).replace("\u2019", "'")
    points = np.frombuffer(characters.encode("utf-32-le"), np.uint32)
    kinds = np.empty(max(int(points.max(initial=0)) + 1, len(ASCII_KINDS)), np.uint8)
    kinds[: len(ASCII_KINDS)] = ASCII_KINDS
    others = np.flatnonzero(np.bincount(points[points >= len(ASCII_KINDS)]))
    kinds[others] = [_kind(chr(point)) for point in others]
    lengths = np.array([len(text) + 1 for text in folded], np.int64)
    found = np.empty((len(points), 6), np.int64)  # A word and its pair take two characters at least.
    seen = np.full(4 << int(lengths.max(initial=0)).bit_length(), -1)
    count = _scan(points, kinds, np.cumsum(lengths), seen, found)
    return Terms(*found[:count].T), characters


def _kind(character: str) -> int:
    return KINDS.get(character) or {"L": LETTER, "M": LETTER, "N": DIGIT}.get(
        unicodedata.category(character)[0], OTHER
    )


ASCII_KINDS = [_kind(chr(point)) for point in range(128)]


@inner_kernel
def _mixed(code: int, more: int) -> int:
    code = (code + more) * 0x2545F4914F6CDD1D
    return code ^ code >> 29


@kernel
def _scan(points: Ints, kinds: Ints, ends: Ints, seen: Ints, found: Ints) -> int:
    """`kinds` is by code point."""
    count, at, mask = 0, 0, len(seen) - 1
    for text in range(len(ends)):
        first, last_start, last_word, last_code = count, -1, -1, 0
        while at < ends[text]:
            start, has_letter, own, kind = at, False, 0, kinds[points[at]]
            while (
                kind >= DIGIT
                or (kind == JOINER and at > start and kinds[points[at + 1]] >= DIGIT)
                or (kind == SUFFIX and has_letter and kinds[points[at + 1]] < DIGIT)
            ):
                has_letter |= kind == LETTER
                own, at = _mixed(own, int(points[at])), at + 1
                kind = kinds[points[at]]
            if has_letter and at - start <= LONGEST_WORD:
                word = -1
                for begin, code in ((start, own), (last_start, _mixed(_mixed(last_code, 1), own))):
                    if begin < 0:
                        continue
                    slot = code & mask
                    while seen[slot] >= first and found[seen[slot], 1] != code:
                        slot = (slot + 1) & mask
                    if begin == start:
                        word = seen[slot] if seen[slot] >= first else count
                    if seen[slot] < first:
                        seen[slot] = count
                        found[count, 0], found[count, 1], found[count, 2] = text, code, begin
                        found[count, 3], found[count, 5] = at, word
                        found[count, 4] = word if begin == start else last_word
                        count += 1
                last_start, last_word, last_code = start if kind == SPACE else -1, word, own
            else:
                last_start = -1  # Only one space may lie within a pair.
            at += 1
    return count
