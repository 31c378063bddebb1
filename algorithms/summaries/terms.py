"""The words and pairs of words in texts, as 64-bit codes. It knows no language, only Unicode's classes."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Ints
from peakscale.algorithms.kernel import kernel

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
    kinds = np.bincount(points)
    present = np.flatnonzero(kinds)
    kinds[present] = [_kind(chr(point)) for point in present]
    lengths = np.array([len(text) + 1 for text in folded], np.int64)
    found = np.empty((6, len(points)), np.int64)  # A word and its pair take two characters at least.
    seen = np.full(4 << int(lengths.max(initial=0)).bit_length(), -1)
    count = _scan(points, kinds.astype(np.uint8)[points], np.cumsum(lengths), seen, found)
    return Terms(*found[:, :count]), characters


def _kind(character: str) -> int:
    return KINDS.get(character) or {"L": LETTER, "M": LETTER, "N": DIGIT}.get(
        unicodedata.category(character)[0], OTHER
    )


@kernel
def _scan(points: Ints, kinds: Ints, ends: Ints, seen: Ints, found: Ints) -> int:
    count, at, mask = 0, 0, len(seen) - 1
    for text in range(len(ends)):
        first, last_start, last_word = count, -1, -1
        while at < ends[text]:
            start, has_letter = at, False
            while (
                kinds[at] >= DIGIT
                or (kinds[at] == JOINER and at > start and kinds[at + 1] >= DIGIT)
                or (kinds[at] == SUFFIX and has_letter and kinds[at + 1] < DIGIT)
            ):
                has_letter |= kinds[at] == LETTER
                at += 1
            if not has_letter or at - start > LONGEST_WORD:
                if at > start or kinds[at] != SPACE or kinds[at - 1] == SPACE:
                    last_start = -1  # Only one space may lie within a pair.
                at = max(at, start + 1)
                continue
            word = -1
            for begin in (start, last_start):
                if begin < 0:
                    continue
                code = np.int64(0)
                for place in range(begin, at):
                    code = (code + np.int64(points[place])) * 0x2545F4914F6CDD1D
                    code ^= code >> 29
                slot = code & mask
                while seen[slot] >= first and found[1, seen[slot]] != code:
                    slot = (slot + 1) & mask
                if begin == start:
                    word = seen[slot] if seen[slot] >= first else count
                if seen[slot] < first:
                    seen[slot] = count
                    found[4, count], found[5, count] = word if begin == start else last_word, word
                    found[0, count], found[1, count], found[2, count], found[3, count] = text, code, begin, at
                    count += 1
            last_start, last_word = start, word
    return count
