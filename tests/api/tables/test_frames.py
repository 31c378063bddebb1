import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from samples import blobs

import peakscale
from peakscale.algorithms.errors import InputError

POINTS, TRUTH = blobs()
FRAME = pd.DataFrame(POINTS, columns=["x0", "x1", "x2"]).assign(
    plan=np.array(list("abcd"))[TRUTH], key=[f"k{row}" for row in range(600)], cluster=TRUTH, w=1 + TRUTH
)
OPTIONS = {"features": ["x*", "plan"], "id": "key", "keep": "cluster", "weight": "w", "threads": 1}


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    FRAME.to_parquet(folder / "rows.parquet")
    return peakscale.fit(folder / "rows.parquet", folder / "run", **OPTIONS)


@pytest.mark.parametrize(
    "make",
    [lambda frame: frame.set_index("key"), pl.from_pandas, pa.table, lambda frame: dd.from_pandas(frame, 3)],
)
def test_a_frame_gives_the_run_that_its_file_does(make, from_file, tmp_path):
    run = peakscale.fit(make(FRAME), tmp_path, **OPTIONS)
    assert run.read_labels().to_pydict() == from_file.read_labels().to_pydict()
    assert run.clusters.exemplars.tolist() == from_file.clusters.exemplars.tolist()
    assert run.score("cluster") == from_file.score("cluster")


def test_a_dask_frame_is_fitted_on_its_cluster(client, from_file, tmp_path):
    run = peakscale.fit(dd.from_pandas(FRAME, 3), tmp_path, **OPTIONS | {"threads": None})
    assert run.read_labels().to_pydict() == from_file.read_labels().to_pydict()


def test_features_are_chosen_as_in_a_file(tmp_path):
    with pytest.raises(InputError, match="--features x0,x1,x2"):
        peakscale.fit(FRAME, tmp_path / "run", threads=1)
    run = peakscale.fit(FRAME, tmp_path / "run", keep="w", threads=1)
    assert run.summary["input"]["features"] == ["x0", "x1", "x2"]
    assert_array_equal(run.predict(FRAME), run.read_labels()["cluster"])


def test_every_level_has_profiles_and_a_recut_has_its_own(from_file, tmp_path):
    assert all(len(profile) == 4 for profile in from_file.tree.profile)
    [whole] = from_file.recut(tmp_path, n_clusters=1, threads=1).clusters.profile
    [plan] = (trait for trait in whole if trait["column"] == "plan")
    assert list(plan["categories"]) == ["d", "c", "b"]
