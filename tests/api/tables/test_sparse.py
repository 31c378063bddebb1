import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score as ari

import peakscale
from peakscale import PeakClustering
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources import sparse

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(4, size=600)
WORDS = RNG.choice(1_000_000, (4, 60), replace=False)[TRUTH[:, None], RNG.random((600, 60)).argsort()[:, :20]]
TEXTS = sp.csr_array((RNG.random(12_000), WORDS.ravel(), np.arange(601) * 20), (600, 1_000_000))


def as_spark(matrix):
    rows = zip(*(np.split(held, matrix.indptr[1:-1]) for held in (matrix.indices, matrix.data)), strict=True)
    size = matrix.shape[1]
    return pa.table({"v": [{"type": 0, "size": size, "indices": i, "values": v} for i, v in rows]})


def test_every_form_of_a_million_columns_gives_the_same_clusters(tmp_path, monkeypatch):
    monkeypatch.setattr(sparse, "PIECE_ROWS", 250)
    model = PeakClustering(metric="cosine").fit(TEXTS)
    assert ari(TRUTH, model.labels_) == 1
    assert model.n_features_in_ == 1_000_000
    lazy = da.from_array(sp.csr_matrix(TEXTS), chunks=(200, 500_000), asarray=False)
    for data in TEXTS.tocsc(), as_spark(TEXTS), lazy:
        assert_array_equal(PeakClustering(metric="cosine").fit(data).labels_, model.labels_)
    assert_array_equal(model.predict(TEXTS[:3].toarray()), model.labels_[:3])
    sp.save_npz(tmp_path / "a.npz", TEXTS)
    run = peakscale.fit(tmp_path / "a.npz", tmp_path / "run", metric="cosine", threads=1)
    assert_array_equal(run.read_labels()["cluster"], model.labels_)
    with pytest.raises(InputError, match="1,000,000 sparse features, and the new rows have 900,000"):
        run.predict(TEXTS[:, :900_000])


def test_sketches_keep_distances():
    indices, distances = peakscale.knn_graph(TEXTS, 1)
    exact = np.sqrt(((TEXTS - TEXTS[indices[:, 0]]) ** 2).sum(axis=1))
    assert_allclose(distances[:, 0], exact, rtol=0.2)


def test_a_narrow_matrix_is_taken_as_it_is():
    narrow = TEXTS[:, np.unique(WORDS)]
    assert_array_equal(PeakClustering().fit(narrow).density_, PeakClustering().fit(narrow.toarray()).density_)


def test_bad_sparse_input_is_refused(tmp_path):
    bad = TEXTS.copy()
    bad.data[bad.indptr[7]] = np.nan
    sp.save_npz(tmp_path / "nan.npz", bad)
    sp.save_npz(tmp_path / "coo.npz", TEXTS.tocoo())
    np.savez(tmp_path / "dense.npz", x=np.eye(3))
    wanted = {
        "nan": f"row 7: column {bad.indices[bad.indptr[7]]} is NaN",
        "coo": "tocsr",
        "dense": "no sparse",
    }
    for name, message in wanted.items():
        with pytest.raises(InputError, match=message):
            peakscale.fit(tmp_path / f"{name}.npz", tmp_path / name, threads=1)
    with pytest.raises(InputError, match="does not apply to wide sparse rows"):
        PeakClustering(scale="standard").fit(TEXTS)


def test_tf_idf_scores_as_well_sparse_as_dense(shared_data):
    texts = pd.read_parquet(shared_data / "real" / "banking77.parquet", columns=["text", "label"])
    matrix = TfidfVectorizer(dtype=np.float32).fit_transform(texts.text)
    as_sparse, as_dense = (
        ari(texts.label, PeakClustering(metric="cosine").fit_predict(data))
        for data in (matrix, matrix.toarray())
    )
    assert as_sparse >= as_dense > 0.05
