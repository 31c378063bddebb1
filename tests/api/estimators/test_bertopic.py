import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from peakscale import InputError, PeakClustering

SUBJECTS = np.repeat(["lost card", "late transfer", "hidden fee"], 200)
rng = np.random.default_rng(0)
POINTS = 30 * np.eye(3).repeat(200, axis=0) + rng.normal(size=(600, 3))
POINTS[[0, 200, 400]] *= 1.5


@pytest.mark.parametrize(
    "form",
    [np.asarray, da.from_array, lambda points: dd.from_pandas(pd.DataFrame(points).add_prefix("x"), 2)],
)
def test_noise_gets_its_label_and_no_probability(form):
    plain, model = PeakClustering().fit(POINTS), PeakClustering(noise_label=-1).fit(form(POINTS))
    assert plain.is_noise_[0]
    expected = np.where(plain.is_noise_, -1, plain.labels_)
    for labels in (model.labels_, model.predict(form(POINTS)), model.recut().labels_):
        np.testing.assert_array_equal(np.asarray(labels), expected, strict=True)
    np.testing.assert_array_equal(np.asarray(model.probabilities_), plain.strength_ * ~plain.is_noise_)


def test_the_noise_label_is_no_clusters():
    with pytest.raises(InputError, match="at most -1"):
        PeakClustering(noise_label=0).fit(POINTS)


def test_bertopic_sees_the_outliers_and_reduces_them():
    bertopic = pytest.importorskip("bertopic")
    unreduced = bertopic.dimensionality.BaseDimensionalityReduction()
    model = bertopic.BERTopic(
        embedding_model=bertopic.backend.BaseEmbedder(),
        umap_model=unreduced,
        hdbscan_model=PeakClustering(noise_label=-1),
    )
    texts = SUBJECTS.tolist()
    topics, probabilities = model.fit_transform(texts, POINTS)
    assert topics[0] == -1 and probabilities[0] == 0 < probabilities[1]
    reduced = model.reduce_outliers(texts, topics, strategy="c-tf-idf")
    assert reduced == np.repeat([topics[1], topics[201], topics[401]], 200).tolist()
    assert list(model.transform(texts[:2], POINTS[:2])[0]) == topics[:2]
