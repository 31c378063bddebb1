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
    rows = keywords.Texts(texts, leaves, rng.integers(1, 4, size=90) / 2)
    proposal = keywords.propose(rows, np.ones(90), TREE)
    tally = keywords.tally_for(proposal, TREE)
    halves = [keywords.Texts(*(field[part] for field in rows)) for part in (slice(cut), slice(cut, None))]
    counts = keywords.count_terms(halves, tally, TREE)
    assert len(counts)
    for count, node, term in zip(counts, *np.divmod(tally.keys, len(tally.vocabulary)), strict=True):
        holds = np.array([proposal.spellings[term] in text for text in texts])
        assert count == rows.weights[holds & np.isin(leaves, LEAVES_OF_NODE[node])].sum()
