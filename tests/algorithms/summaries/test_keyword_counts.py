import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from peakscale.algorithms.summaries import keywords
from peakscale.algorithms.summaries.hierarchy import hierarchy_of

TREE = hierarchy_of(np.array([[0, 0], [0, 1], [1, 2]]))
LEAVES_OF_NODE = [(0, 1), (2,), (0,), (1,), (2,), (0, 1, 2)]


@given(st.integers(0, 1000), st.integers(0, 90))
def test_any_split_gives_the_plain_counts(seed, cut):
    rng = np.random.default_rng(seed)
    leaves = np.arange(90) % 3
    texts = [" ".join(f"w{word}" for word in rng.integers(4, size=3) + 3 * leaf) for leaf in leaves]
    proposal = keywords.propose(texts, leaves, np.ones(90), TREE)
    tally = keywords.tally_for(proposal, TREE)
    counts = keywords.count_terms([(texts[:cut], leaves[:cut]), (texts[cut:], leaves[cut:])], tally, TREE)
    assert len(counts)
    for count, node, term in zip(counts, *np.divmod(tally.keys, len(tally.vocabulary)), strict=True):
        own = [text for text, leaf in zip(texts, leaves, strict=True) if leaf in LEAVES_OF_NODE[node]]
        assert count == sum(proposal.spellings[term] in text for text in own)
