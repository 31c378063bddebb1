"""From what sets a cluster apart to a short name that no other cluster of its level has."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

NAME_KEYWORDS = 3
NAME_TRAITS = 2
STEM_CHARACTERS = 3
ENDING_CHARACTERS = 4
LONG_WORD = 6  # From this length, a word's last letter may change too: "currency", "currencies".
FEATURE_CHARACTERS = 48


class Wording(NamedTuple):
    keywords: list[str]
    names: list[str]  # The best first. Each later one says more, in case the earlier are taken.


def _lengthening(phrases: list[str], least: int) -> list[str]:
    return [", ".join(phrases[:count]) for count in range(least, least + 3)] if phrases else []


def from_keywords(keywords: list[str]) -> Wording:
    phrases: list[str] = []
    stems: list[str] = []
    for keyword in keywords:
        letters = re.sub(r"[ '._-]", "", keyword)
        if not any(_are_forms_of_one_word(letters, earlier) for earlier in stems):
            phrases.append(keyword)
            stems.append(letters)
    return Wording(keywords, _lengthening(phrases, NAME_KEYWORDS) + _lengthening(keywords, NAME_KEYWORDS))


def _are_forms_of_one_word(first: str, second: str) -> bool:
    """They differ only in their endings, as "refund" and "refunded" do."""
    if first[:STEM_CHARACTERS] != second[:STEM_CHARACTERS]:
        return False
    shorter, longer = sorted(map(len, (first, second)))
    shared = next((place for place in range(shorter) if first[place] != second[place]), shorter)
    return (
        shared >= max(STEM_CHARACTERS, shorter - (shorter >= LONG_WORD))
        and longer - shared <= ENDING_CHARACTERS
    )


def from_traits(traits: Sequence[tuple[str, bool, float]]) -> Wording:
    """Each trait, strongest first, is a feature's name, whether it is high in the cluster, and its mean."""
    phrases = [f"{'high' if is_high else 'low'} {name[:FEATURE_CHARACTERS]}" for name, is_high, _ in traits]
    means = [f"{name[:FEATURE_CHARACTERS]} near {float(f'{mean:.3g}'):,.12g}" for name, _, mean in traits]
    return Wording(phrases, _lengthening(phrases, NAME_TRAITS) + _lengthening(means, NAME_TRAITS))


def led_by(phrases: list[str], wording: Wording) -> Wording:
    """With these phrases first."""
    keywords = phrases + wording.keywords
    names = [", ".join([*phrases, name]) for name in wording.names]
    return Wording(keywords, _lengthening(keywords, NAME_TRAITS) + names) if phrases else wording


def spell_place(north: float, east: float, digits: int = 2) -> str:
    latitude = f"{abs(north):.{digits}f}°{'S' if north < 0 else 'N'}"
    return f"{latitude} {abs(east):.{digits}f}°{'W' if east < 0 else 'E'}"


def from_place(north: float, east: float) -> Wording:
    names = [f"around {spell_place(north, east, digits)}" for digits in (2, 4)]
    return Wording(names[:1], names)


def distinct_names(
    wordings: Sequence[Wording], reserved: Collection[str] = (), ids: Sequence[int] | None = None
) -> list[str]:
    """For the clusters of one level, in order. One that has nothing else to tell it apart gets its number."""
    taken, names = set(reserved), []
    for cluster, wording in zip(ids or range(len(wordings)), wordings, strict=True):
        name = next((name for name in wording.names if name not in taken), None)
        name = name or (f"{wording.names[0]} ({cluster})" if wording.names else f"cluster {cluster}")
        while name in taken:
            name += f" ({cluster})"
        taken.add(name)
        names.append(name)
    return names
