import shlex

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from samples import blobs
from sklearn.metrics import adjusted_rand_score as ari

import peakscale
from peakscale import FuzzyCMeans, PeakClustering
from peakscale.algorithms.errors import InputError
from peakscale.pipeline.sources.files.opening import open_files

POINTS, TRUTH = blobs(1500)
RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": POINTS[:, 0],
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(POINTS[:, 2].round(), "D"),
        "plan": np.array(["free", "free", "pro", "pro"])[TRUTH],
        "shop": RNG.choice(list("abcdefgh"), 1500),
        "member": RNG.random(1500) < 0.3,
    }
)


def test_unrelated_categories_and_flags_slice_nothing():
    model = PeakClustering().fit(TABLE)
    assert ari(TRUTH, model.labels_) == 1
    columns = {column["name"]: column for column in model.columns_}
    assert (columns["plan"]["treatment"], columns["shop"]["treatment"]) == ("category", "unrelated")
    assert columns["shop"]["share"] == 0 < columns["member"]["share"] < 0.01


def test_every_kind_of_input_gives_the_same_rows(tmp_path):
    wanted = PeakClustering().fit(TABLE).strength_
    TABLE.to_csv(tmp_path / "a.csv")
    TABLE.astype({"plan": "category"}).to_parquet(tmp_path / "a.parquet", row_group_size=200)
    for name in "a.csv", "a.parquet":
        run = peakscale.fit(tmp_path / name, tmp_path / name[2:], features=list(TABLE), threads=1)
        assert_array_equal(run.read_labels()["strength"], wanted)
        assert_array_equal(run.predict(TABLE), run.read_labels()["cluster"])
        assert "plan" in repr(run)
    assert_array_equal(PeakClustering().fit(pl.from_pandas(TABLE)).strength_, wanted)
    assert_array_equal(PeakClustering().fit(dd.from_pandas(TABLE, 3)).strength_.compute(), wanted)


def test_a_table_of_categories_alone_has_clusters():
    noisy = np.where(RNG.random((1500, 8)) < 0.1, RNG.integers(4, size=(1500, 8)), TRUTH[:, None])
    frame = pd.DataFrame(np.array(list("wxyz"))[noisy]).rename(columns="q{}".format)
    assert ari(TRUTH, PeakClustering().fit(frame).labels_) > 0.95


def test_an_unseen_category_is_placed_by_the_other_columns():
    model = PeakClustering().fit(TABLE)
    assert_array_equal(model.predict(TABLE.assign(plan="trial", shop="z")), model.labels_)
    with pytest.raises(InputError, match='"plan" held a category in the fit, and holds a number'):
        model.predict(TABLE.assign(plan=1))


@pytest.mark.parametrize(("column", "cell"), [("x", "12..5"), ("when", "2024-13-01")])
def test_a_typing_error_is_refused_with_its_row(tmp_path, column, cell):
    frame = TABLE.astype({column: str})
    frame.loc[700, column] = cell
    frame.to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=f'row 700.*"{column}" holds.*{cell}'):
        peakscale.fit(tmp_path / "a.csv", tmp_path / "run", features=list(TABLE), threads=1)
    with pytest.raises(InputError, match=f'row 700.*"{column}" holds.*{cell}'):
        PeakClustering().fit(frame)


def test_prose_is_no_category():
    with pytest.raises(InputError, match='"note" holds text'):
        PeakClustering().fit(TABLE.assign(note=[f"ticket number {row} is open" for row in range(1500)]))


def test_profiles_are_in_the_inputs_units():
    model = PeakClustering().fit(TABLE)
    for cluster, profile in enumerate(model.profiles_):
        traits, rows = {trait.column: trait for trait in profile}, TABLE[model.labels_ == cluster]
        quantiles = np.quantile(rows.x, [0.1, 0.5, 0.9], method="inverted_cdf")
        assert [traits["x"].low, traits["x"].median, traits["x"].high] == quantiles.tolist()
        assert traits["when"].text.startswith(f"when {rows.when.median():%Y-%m-%d}")
        assert traits["plan"].text == f"plan {rows.plan.iloc[0]} 100%"
        assert traits["shop"].shares == rows.shop.value_counts(normalize=True).round(4).tolist()[:3]
        assert {trait.column for trait in profile[-2:]} == {"shop", "member"}


def test_a_place_has_a_centre_and_a_radius():
    around = RNG.normal([0, 180], 0.1, (2000, 2))  # Across the date line.
    around[:, 1] = (around[:, 1] + 180) % 360 - 180
    [[place]] = PeakClustering(metric="haversine").fit(around).profiles_
    assert (place.latitude, abs(place.longitude)) == pytest.approx((0, 180), abs=0.01)
    assert place.radius_km == pytest.approx(11.12 * np.sqrt(2 * np.log(10)), rel=0.05)


@pytest.mark.parametrize("estimator", [PeakClustering, FuzzyCMeans])
def test_rows_that_share_a_gap_are_no_cluster(estimator):
    points, truth = blobs(12_000)
    points[::3, 2] = np.nan
    model = estimator(invalid_rows="impute").fit(points)
    assert model.n_clusters_ == 4
    assert ari(truth, model.labels_) > 0.999
    assert_array_equal(model.predict(points), model.labels_)


def test_skipped_rows_keep_their_places():
    points = POINTS.copy()
    points[5, 1] = points[9] = np.nan
    with pytest.raises(InputError, match=r'row 5(.|\n)*invalid_rows="impute"'):
        PeakClustering().fit(points)
    skipping = FuzzyCMeans(invalid_rows="skip").fit(points)
    for labels in skipping.labels_, skipping.predict(points):
        assert np.flatnonzero(labels < 0).tolist() == [5, 9]
    assert np.isnan(skipping.membership_[[5, 9]]).all()
    lazy = PeakClustering(invalid_rows="impute").fit(dd.from_pandas(pd.DataFrame(points), 3))
    assert np.flatnonzero(lazy.labels_.compute() < 0).tolist() == [9]
    with pytest.raises(InputError, match="column 3 is empty in every row"):
        PeakClustering(invalid_rows="impute").fit(np.column_stack([points, np.full(1500, np.nan)]))


def test_a_fit_without_gaps_can_fill_those_of_new_rows():
    model, points = PeakClustering().fit(POINTS), POINTS * [1, 1, np.nan]
    assert_array_equal(model.set_params(invalid_rows="impute").predict(points), model.labels_)


def test_the_whole_penguins_table_gives_its_species(penguins):
    model = PeakClustering(invalid_rows="impute").fit(penguins.drop(columns=["species", "island", "sex"]))
    assert model.n_clusters_ == 3
    assert ari(penguins.species, model.labels_) >= 0.9
    labels = model.fit(penguins.drop(columns="species")).labels_
    assert pd.crosstab(labels, penguins.species, normalize="index").max(axis=1).min() >= 0.95


def suggested(frame, path):
    frame.to_parquet(path)
    with pytest.raises(InputError, match="Categories and dates can be named too") as refusal:
        open_files([path], None, None, [], [])
    return set(shlex.split(str(refusal.value).splitlines()[1])[1].split(","))


def test_the_suggested_features_are_the_measurements(penguins, flights, tmp_path):
    assert suggested(penguins, tmp_path / "a.parquet") == set(penguins.select_dtypes("number"))
    assert suggested(flights, tmp_path / "b.parquet") == set(flights.select_dtypes("number")) - {
        "flight",
        "year",
    }
