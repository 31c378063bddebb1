import os
import shutil
import stat

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peakscale
from peakscale import InputError, JobError
from peakscale.algorithms.summaries import keywords

SUBJECTS = ["карта украдена", "überweisung", "remboursement"]


@pytest.fixture(scope="module")
def tickets():
    rng = np.random.default_rng(0)
    subject = np.repeat([0, 1, 2], [400, 300, 200])
    texts = [f"und die, {SUBJECTS[own]}, w{rng.integers(30)}" for own in subject]
    x, y = (np.array([[0, 0], [30, 0], [0, 30]])[subject] + rng.normal(size=(900, 2))).T
    texts[5], x[7] = None, np.nan
    return pa.table({"x": x, "y": y, "body": texts})


def fit(table, folder, files=1, **options):
    (folder / "in").mkdir(parents=True)
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), folder / "in" / f"{number}.parquet")
    return peakscale.fit(folder / "in", folder / "run", features=["x", "y"], invalid_rows="skip", **options)


@pytest.fixture(scope="module")
def fitted(tickets, tmp_path_factory):
    return fit(tickets, tmp_path_factory.mktemp("tickets"), text="body")


@pytest.fixture
def run(fitted, tmp_path):
    return peakscale.open_run(shutil.copytree(fitted.path, tmp_path / "copy"))


def test_the_subject_comes_first_and_common_words_never(fitted):
    assert [words[0] for words in fitted.clusters.keywords] == SUBJECTS
    assert not {"und", "die", "und die"} & {word for words in fitted.tree.keywords for word in words}
    assert not fitted.tree.duplicated(["level", "name"]).any()


@pytest.mark.parametrize("text", ["body", None])
def test_names_owe_nothing_to_files_or_shards(tickets, tmp_path, monkeypatch, text):
    monkeypatch.setattr(keywords, "SAMPLE_ROWS", 200)
    one = fit(tickets, tmp_path / "one", text=text)
    many = fit(tickets, tmp_path / "many", files=4, text=text, shard_rows=200)
    assert one.tree.name.tolist() == many.tree.name.tolist()
    assert text is None or [words[0] for words in many.clusters.keywords] == SUBJECTS


@pytest.mark.parametrize("sample_rows", [200, 15_000])
@pytest.mark.parametrize(("heavy", "light"), [(2000, 1), (2e-6, 1e-9), (3, 0)])
def test_a_row_has_the_say_of_its_weight(tickets, tmp_path, monkeypatch, sample_rows, heavy, light):
    monkeypatch.setattr(keywords, "SAMPLE_ROWS", sample_rows)
    texts, weights = tickets["body"].to_pylist(), np.full(900, float(light or heavy))
    weights[:400] = light
    texts[10:60], weights[10:60] = ["outage"] * 50, heavy
    table = tickets.set_column(2, "body", pa.array(texts)).append_column("n", pa.array(weights))
    run = fit(table, tmp_path, files=3, text="body", weight="n", method="fcm", n_clusters=3)
    first = run.clusters.keywords[run.read_labels()["cluster"][10].as_py()]
    assert first[0] == "outage"
    assert light or SUBJECTS[0] not in first


def test_one_row_that_stands_for_many_names_its_cluster_from_a_csv_too(tickets, tmp_path):
    frame = tickets.to_pandas().assign(n=1.5)
    frame.loc[10, ["body", "n"]] = "outage", 900.5
    frame.to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    options = {"features": ["x", "y"], "invalid_rows": "skip", "n_clusters": 3}
    run = peakscale.fit(tmp_path / "in.csv", tmp_path / "run", text="body", weight="n", **options)
    assert [words[0] for words in run.clusters.keywords] == ["outage", *SUBJECTS[1:]]


def test_without_text_the_features_name_a_cluster(tickets, tmp_path):
    names = fit(tickets, tmp_path).clusters.name
    assert names[1].startswith("high x")
    assert names[2].startswith("high y")


@pytest.mark.parametrize("kind", [pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_any_strings_under_any_name_will_do(tickets, tmp_path, kind):
    table = tickets.append_column("cluster", tickets["body"].cast(kind))
    run = fit(table, tmp_path, text="cluster", method="fcm", n_clusters=3)
    assert [words[0] for words in run.clusters.keywords] == SUBJECTS


def test_texts_without_words_leave_numbers(tickets, tmp_path):
    run = fit(tickets.append_column("blank", pa.nulls(900, pa.string())), tmp_path, text="blank")
    assert run.clusters.name.tolist() == ["cluster 0", "cluster 1", "cluster 2"]


def test_a_column_of_numbers_is_no_text(tickets, tmp_path):
    with pytest.raises(InputError, match='strings, and "x" holds double'):
        fit(tickets, tmp_path, text="x")


def test_a_rename_reaches_every_file_and_keeps_their_modes(run):
    os.chmod(f"{run.path}/clusters.parquet", 0o600)
    opened_before = peakscale.open_run(run.path)
    run.rename({1: "Transfers <b>"})
    assert opened_before.clusters.name[1] == "Transfers <b>"
    for file in ("clusters", "tree"):
        assert "Transfers <b>" in pq.read_table(f"{run.path}/{file}.parquet")["name"].to_pylist()
    with open(f"{run.path}/report.html") as page:
        assert "Transfers \\u003cb>" in page.read()
    assert stat.S_IMODE(os.stat(f"{run.path}/clusters.parquet").st_mode) == 0o600


def test_a_function_names_from_keywords_and_exemplars(run):
    def namer(cluster):
        assert cluster["keywords"][0] in cluster["exemplars"][0]["body"]
        return "Money" if cluster["cluster"] else None

    before = run.clusters.name[0]
    run.rename(namer)
    assert run.clusters.name.tolist() == [before, "Money", "Money (2)"]


@pytest.mark.parametrize(
    ("names", "level", "message"),
    [
        ({3: "a"}, None, "no cluster 3"),
        ({-1: "a"}, None, "no cluster -1"),
        ({0: " "}, None, "not blank"),
        ({0: "a", 1: "a"}, None, "would both be"),
        ({0: "a"}, 9, "level must be"),
        (["a"], None, "a dict or a function"),
        (lambda cluster: 3, None, "must be a string"),
    ],
)
def test_a_bad_rename_changes_nothing(run, fitted, names, level, message):
    with pytest.raises(InputError, match=message):
        run.rename(names, level=level)
    assert run.tree.name.tolist() == fitted.tree.name.tolist()


def test_a_replaced_run_takes_no_names(run):
    def namer(cluster):
        peakscale.open_run(run.path).recut(run.path, n_clusters=2, overwrite=True)
        return "late"

    with pytest.raises(JobError, match="replaced"):
        run.rename(namer)


def test_a_recut_keeps_a_users_name_where_the_rows_are_the_same(run, tmp_path):
    run.rename({0: "A", 1: "B", 2: "C"})
    clusters = run.recut(tmp_path / "two", n_clusters=2).clusters
    assert clusters.keywords[0][0] in SUBJECTS
    assert clusters.name[0] not in ("A", "B", "C")
    assert clusters.name[1] == {399: "A", 300: "B", 200: "C"}[clusters["size"][1]]


def test_a_category_that_sets_a_cluster_apart_names_it(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 1500, p=[0.4, 0.35, 0.25])
    columns = {"x": rng.normal(10 * truth), "y": rng.normal(10 * (truth == 1))}
    table = pa.table(columns | {"plan": np.array(["free", "team", "pro"])[truth]})
    run = peakscale.fit(table, output=tmp_path / "run", features=["x", "y", "plan"])
    assert ["plan free" in name for name in run.clusters.name] == [True, False, False]
