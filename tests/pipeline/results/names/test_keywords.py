import re

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import peakscale
from peakscale.pipeline.results.names.wording import distinct_names, from_keywords


def test_names_skip_other_forms_of_a_word_and_grow_until_they_differ():
    wording = from_keywords(["refund", "refunded", "top-up", "top up", "card", "cart"])
    assert distinct_names([wording] * 2) == ["refund, top-up, card", "refund, top-up, card, cart"]
    assert distinct_names([from_keywords(["fee"])] * 2, reserved=["fee (1)"]) == ["fee", "fee (1) (1)"]


def class_tfidf(texts, clusters):
    """The three best words of each cluster, as BERTopic weighs them, without English stop words."""
    joined = [" ".join(texts[clusters == cluster]) for cluster in range(clusters.max() + 1)]
    words = CountVectorizer(stop_words="english")
    counts = words.fit_transform(joined).toarray()
    weights = counts * np.log(1 + counts.sum(axis=1).mean() / counts.sum(axis=0))
    return words.get_feature_names_out()[np.argsort(-weights, kind="stable")[:, :3]]


def coverage(texts, clusters, keywords):
    """The mean share of a cluster's rows, and of the other rows, that hold one of its first three."""

    def spaced(text):
        return " " + " ".join(re.findall(r"\w+", text.lower())) + " "

    texts, shares = list(map(spaced, texts)), []
    for cluster, words in enumerate(keywords):
        held = np.any([[word in text for text in texts] for word in map(spaced, words[:3])], axis=0)
        shares.append((held[clusters == cluster].mean(), held[clusters != cluster].mean()))
    return np.mean(shares, axis=0)


@pytest.mark.parametrize(
    "name", ["real/banking77", "suite/text_googlenews", "suite/text_stackoverflow", "suite/text_tweet"]
)
def test_keywords_cover_a_cluster_as_tfidf_does_and_less_of_the_rest(shared_data, tmp_path, name):
    run = peakscale.fit(shared_data / f"{name}.parquet", tmp_path, features="x", text="text", metric="cosine")
    labels = run.read_labels()
    texts, clusters = labels["text"].to_numpy(), labels["cluster"].to_numpy()
    own, others = coverage(texts, clusters, run.clusters["keywords"])
    usual_own, usual_others = coverage(texts, clusters, class_tfidf(texts, clusters))
    assert own > usual_own - 0.02
    assert others < usual_others
