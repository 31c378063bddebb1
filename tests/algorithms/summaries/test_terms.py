import pytest
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.summaries.terms import find_terms


def spelled(*texts):
    terms, characters = find_terms(texts)
    found = [[] for _ in texts]
    for text, start, end in zip(terms.text, terms.start, terms.end, strict=True):
        found[text].append(characters[start:end])
    return found


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Lost card, lost CARD!", ["lost", "card", "lost card"]),
        ("C++; C#; asp.net. Can\u2019t", ["c++", "c#", "asp.net", "can't"]),
        ("pay 25 now", ["pay", "now"]),
        ("Карта украдена", ["карта", "украдена", "карта украдена"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा", "हिन्दी भाषा"]),
        ("cafe\u0301, caf\u00e9", ["caf\u00e9"]),
        ("x" * 100, []),
        ("", []),
    ],
)
def test_terms_are_words_and_pairs_in_any_script(text, terms):
    assert spelled(text) == [terms]


@given(st.lists(st.text("ab \n.+İ1") | st.text(), max_size=5))
def test_a_text_has_the_same_terms_beside_any_others(texts):
    assert spelled(*texts) == [spelled(text)[0] for text in texts]
