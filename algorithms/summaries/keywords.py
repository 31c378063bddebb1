"""The terms that set each cluster apart. A sample proposes them, and counts over all the rows decide."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.neighbors.lists import places_among
from peakscale.algorithms.records import concatenated
from peakscale.algorithms.summaries.hierarchy import Hierarchy
from peakscale.algorithms.summaries.terms import find_terms

KEYWORDS = 10
CANDIDATES = 32
SAMPLE_ROWS = 15_000
SAMPLE_CHARACTERS = 1_000_000
MOST_SAMPLE_CHARACTERS = 8_000_000  # With very many leaves, only the start of each text is sampled.
LEAST_LEAF_SAMPLE = 20
SIBLING_SHARE = 0.1  # Of the comparison. Against siblings alone, a name would lose the subject they share.
REPEAT_WORTH = 0.15  # Of a row that a better keyword has already covered.
PAIR_WORTH = 1.05  # A pair says more than either of its words.
BROAD_SHARE = 0.085  # A term that so many of the other rows hold is worth half.
LEAST_LIFT = 2.0  # How many times commoner in the cluster than elsewhere a keyword is.
PAIRED_LIFT = 3.0  # And each word of a pair, or else "my card" and "is wrong" would be keywords.


class Texts(NamedTuple):
    """Some rows."""

    texts: Sequence[str]
    leaves: Ints
    weights: Floats  # The mean row weighs 1.


class Tally(NamedTuple):
    """What is counted: the rows of some nodes that hold some terms."""

    vocabulary: Ints  # Codes, ascending.
    keys: Ints  # node * len(vocabulary) + term, ascending.


class Candidates(NamedTuple):
    """In order of node."""

    node: Ints
    term: Ints
    left: Ints  # Numbers for its two words, which are one if it is no pair.
    right: Ints
    score: Floats
    n_holders: Ints


class Proposal(NamedTuple):
    vocabulary: Ints
    spellings: list[str]
    candidates: Candidates
    holders: Ints  # The sampled rows of its node that hold each candidate, end to end.
    weights: Floats  # What each sampled row stands for.


def sample_chances(rows: Ints, characters: int) -> tuple[Floats, float]:
    """The chance of a row of each leaf to be sampled, and the share of its text that the sample can hold."""
    length = max(characters / rows.sum(), 1)
    size = min(SAMPLE_ROWS, SAMPLE_CHARACTERS / length)
    by_leaf = max(LEAST_LEAF_SAMPLE, size / len(rows)) / np.maximum(rows, 1)
    chances = np.minimum(1, np.maximum(by_leaf, size / rows.sum()))
    return chances, min(1.0, MOST_SAMPLE_CHARACTERS / (length * (chances @ rows)))


def _rate(counts: Sequence[Floats], sizes: Sequence[Floats]) -> tuple[Floats, Floats]:
    """A term's lift in a node, and its score: the Poisson divergence of its share there from elsewhere.

    Both arguments are for the node, its parent and the root. Words that are common everywhere score nothing,
    so no language needs a list of them.
    """
    (own, family, everyone), (size, family_size, total) = counts, sizes
    others = (everyone - own + 1) / (total - size + 1)
    siblings = (family - own + others) / (family_size - size + 1)
    usual = SIBLING_SHARE * siblings + (1 - SIBLING_SHARE) * others
    share = own / np.where(size > 0, size, 1)
    lift = np.maximum(share / usual, 1)
    scores = np.where(lift >= LEAST_LIFT, share * np.log(lift) - share + usual, 0) / (1 + usual / BROAD_SHARE)
    return lift, np.where(total - size < 0.5, share, scores)  # A lone cluster has nothing to differ from.


def _grouped(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """The order that sorts the keys, and where in it each run of equal ones starts, and how long it is."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.append(len(keys) > 0, ordered[1:] != ordered[:-1]))
    return order, starts, np.diff(starts, append=len(keys))


def propose(sample: Texts, chances: Floats, tree: Hierarchy) -> Proposal:
    """Each node's best terms in a sample, whose rows were drawn with these chances."""
    leaves, weights, is_heavy = sample.leaves, sample.weights / chances, sample.weights >= 2
    terms, characters = find_terms(sample.texts)
    order, starts, repeats = _grouped(terms.code)
    example, width = order[starts], max(len(starts), 1)
    term_of = np.empty(len(order), np.int64)
    term_of[order] = np.repeat(np.arange(len(starts)), repeats)
    left, right = term_of[terms.left[example]], term_of[terms.right[example]]
    sizes = tree.totals(np.bincount(leaves, weights, tree.n_leaves))
    everyone = np.bincount(term_of, weights[terms.text], width)
    # What one row alone says is no cluster's subject, unless it counts as several or is most of the cluster.
    kept = (repeats[term_of] > 1) | (is_heavy | (sizes[tree.paths[-1, leaves]] <= 2))[terms.text]
    text_of, term_of = terms.text[kept], term_of[kept]
    family_keys, family = tree.root * width + np.arange(width), everyone
    levels, holders = [], []
    for path in tree.paths:
        found = path[leaves][text_of] * width + term_of
        order, starts, repeats = _grouped(found)
        keys, texts_in_order = found[order[starts]], text_of[order]
        run_of = np.repeat(np.arange(len(keys)), repeats)
        own = np.bincount(run_of, weights[texts_in_order])
        runs = np.flatnonzero((repeats > 1) | is_heavy[texts_in_order[starts]] | (sizes[keys // width] <= 2))
        node, term = np.divmod(keys[runs], width)
        parent = tree.parents[node]
        counts = own[runs], family[places_among(family_keys, parent * width + term)], everyone[term]
        lift, scores = _rate(counts, (sizes[node], sizes[parent], sizes[-1]))
        best = np.flatnonzero(scores > 0)
        lifted, pairs = keys[runs[lift >= PAIRED_LIFT]], best[left[term[best]] != right[term[best]]]
        for words in (left, right):
            scores[pairs[places_among(lifted, node[pairs] * width + words[term[pairs]]) < 0]] = 0
        best = best[scores[best] > 0]
        best = best[np.lexsort((-scores[best], node[best]))]
        best = np.sort(best[np.arange(len(best)) - np.searchsorted(node[best], node[best]) < CANDIDATES])
        term, runs = term[best], runs[best]
        levels.append(Candidates(node[best], term, left[term], right[term], scores[best], repeats[runs]))
        holders.append(texts_in_order[np.isin(run_of, runs, kind="table")])
        family_keys, family = keys, own
    candidates = concatenated(levels)
    used, term = np.unique(candidates.term, return_inverse=True)
    spans = zip(terms.start[example[used]].tolist(), terms.end[example[used]].tolist(), strict=True)
    spellings = [characters[start:end].replace("\t", " ") for start, end in spans]
    vocabulary = terms.code[example[used]]
    return Proposal(vocabulary, spellings, candidates._replace(term=term), np.concatenate(holders), weights)


def _keys(proposal: Proposal, tree: Hierarchy) -> Ints:
    """Three rows: for the candidates' nodes, their parents and the root."""
    node = proposal.candidates.node
    nodes = np.stack([node, tree.parents[node], np.full(len(node), tree.root)])
    return nodes * len(proposal.vocabulary) + proposal.candidates.term


def tally_for(proposal: Proposal, tree: Hierarchy) -> Tally:
    return Tally(proposal.vocabulary, np.unique(_keys(proposal, tree)))


def count_terms(batches: Iterable[Texts], tally: Tally, tree: Hierarchy) -> Floats:
    """The weight of the rows that each of the tally's keys has."""
    counts, everywhere = np.zeros(len(tally.keys)), np.zeros(len(tally.vocabulary))
    ancestors = np.column_stack([*tree.paths]).astype(np.int64) * len(tally.vocabulary)
    vocabulary, keys = map(_hash_table, tally)
    for texts, leaves, weights in batches:
        terms = find_terms(texts)[0]
        by_text, likely = (ancestors[leaves], weights), np.empty(len(terms.code), np.int64)
        _count(terms.code, terms.text, *by_text, vocabulary, keys, likely, everywhere, counts)
    counts[len(counts) - len(everywhere) :] = everywhere  # The root's keys are the last.
    return counts


class _Table(NamedTuple):
    slots: Ints  # Open addressing: each holds a value and its place among the values, or -1.
    marks: Ints  # A byte for each slot, whose bits rule out most other values without leaving the cache.


def _hash_table(values: Ints) -> _Table:
    size = 2 << len(values).bit_length()
    table = _Table(np.full((size, 2), -1, np.int64), np.zeros(size, np.uint8))
    _fill(table, values)
    return table


@inner_kernel
def _hashed(value: int) -> int:
    return value * 0x2545F4914F6CDD1D >> 29


@inner_kernel
def _may_hold(marks: Ints, value: int) -> int:
    code = _hashed(value)
    return marks[code >> 3 & (len(marks) - 1)] >> (code & 7) & 1


@inner_kernel
def _slot(slots: Ints, value: int) -> int:
    mask = len(slots) - 1
    slot = _hashed(value) >> 3 & mask
    while slots[slot, 1] >= 0 and slots[slot, 0] != value:
        slot = (slot + 1) & mask
    return slot


@kernel
def _fill(table: _Table, values: Ints) -> None:
    slots, marks = table
    for place in range(len(values)):
        slot, code = _slot(slots, values[place]), _hashed(values[place])
        slots[slot, 0], slots[slot, 1] = values[place], place
        marks[code >> 3 & (len(marks) - 1)] |= 1 << (code & 7)


@kernel
def _count(
    codes: Ints,
    texts: Ints,
    ancestors: Ints,
    weights: Floats,
    vocabulary: _Table,
    keys: _Table,
    likely: Ints,
    everywhere: Floats,
    counts: Floats,
) -> None:
    """`ancestors` and `weights` are by text, and `likely` is scratch."""
    (terms, term_marks), (places, key_marks), n_likely = vocabulary, keys, 0
    for at in range(len(codes)):
        likely[n_likely] = at
        n_likely += _may_hold(term_marks, codes[at])  # No branch: it would be a coin toss.
    for turn in range(n_likely):
        term, text = terms[_slot(terms, codes[likely[turn]]), 1], texts[likely[turn]]
        if term < 0:
            continue
        everywhere[term] += weights[text]
        for level in range(ancestors.shape[1]):
            key = ancestors[text, level] + term
            place = -1
            if _may_hold(key_marks, key):
                place = places[_slot(places, key), 1]
            if place >= 0:
                counts[place] += weights[text]


def rescored(
    proposal: Proposal, tally: Tally, counts: Floats, leaf_sizes: Floats, tree: Hierarchy
) -> Proposal:
    """With the scores that all the rows give."""
    node, sizes = proposal.candidates.node, tree.totals(leaf_sizes)
    found = counts[np.searchsorted(tally.keys, _keys(proposal, tree))]
    scores = _rate(list(found), (sizes[node], sizes[tree.parents[node]], sizes[-1]))[1]
    return proposal._replace(candidates=proposal.candidates._replace(score=scores))


def choose(proposal: Proposal, tree: Hierarchy) -> list[list[str]]:
    """Each node's keywords, best first."""
    candidates, holders = proposal.candidates, proposal.holders
    chosen = np.full((tree.root, KEYWORDS), -1)
    _pick(
        np.searchsorted(candidates.node, np.arange(tree.root + 1)),
        candidates.score * np.where(candidates.left == candidates.right, 1, PAIR_WORTH),
        np.column_stack([candidates.left, candidates.right]),
        np.append(0, np.cumsum(candidates.n_holders)),
        holders,
        proposal.weights,
        np.full(holders.max(initial=0) + 1, -1),
        chosen,
    )
    terms = candidates.term.tolist()
    return [[proposal.spellings[terms[i]] for i in own if i >= 0] for own in chosen.tolist()]


@kernel
def _pick(
    firsts: Ints,
    scores: Floats,
    words: Ints,
    starts: Ints,
    holders: Ints,
    weights: Floats,
    covered_in: Ints,
    chosen: Ints,
) -> None:
    """Greedily: each keyword has words of its own, and counts most for the rows that those before it miss."""
    for node in range(len(chosen)):
        for place in range(KEYWORDS):
            best, best_worth = -1, 0.0
            for candidate in range(firsts[node], firsts[node + 1]):
                if scores[candidate] <= best_worth:
                    continue
                fresh = total = 0.0
                for at in range(starts[candidate], starts[candidate + 1]):
                    row = holders[at]
                    fresh, total = fresh + weights[row] * (covered_in[row] != node), total + weights[row]
                worth = scores[candidate] * (REPEAT_WORTH + (1 - REPEAT_WORTH) * fresh / total)
                if worth > best_worth:
                    best, best_worth = candidate, worth
            if best < 0:
                break
            chosen[node, place] = best
            for at in range(starts[best], starts[best + 1]):
                covered_in[holders[at]] = node
            for candidate in range(firsts[node], firsts[node + 1]):
                for side in range(2):
                    if words[candidate, side] == words[best, 0] or words[candidate, side] == words[best, 1]:
                        scores[candidate] = 0
