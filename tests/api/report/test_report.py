import shutil
import subprocess
import sys
from contextlib import contextmanager
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peakscale
from peakscale.report.page import render_report

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
MARKUP = '</script><!--<script><img src=x onerror="document.title=1">$script &amp; $x$'
SIZES = [150, 100, 50]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@contextmanager
def opened(browser, folder):
    """The report, which must raise no error and fetch nothing."""
    path, faults = Path(folder) / "report.html", []
    assert path.stat().st_size < 5_000_000
    with browser.new_page(offline=True) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("#sizes svg text", state="attached")
        yield page
    assert faults == []


def fitted(folder, columns, **options):
    pq.write_table(pa.table(columns), folder / "in.parquet")
    return peakscale.fit(folder / "in.parquet", folder / "run", threads=1, **options)


def blobs():
    return np.repeat([[0, 0], [20, 0], [0, 20]], SIZES, axis=0) + np.random.default_rng(0).normal(
        size=(300, 2)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    x, y = blobs().T
    columns = {"x": x, "y": y, "id": 2**62 + np.arange(300), "kind": np.repeat(["ash", "elm", "oak"], SIZES)}
    return fitted(tmp_path_factory.mktemp("blobs"), columns, id="id", keep="kind", n_clusters=3)


def column(page, number):
    return page.locator(f"#clusters tbody tr:visible td:nth-child({number})").all_inner_texts()


def test_the_table_sorts_searches_and_picks(browser, run):
    with opened(browser, run.path) as page:
        assert page.inner_text("h1") == "3 clusters in 300 rows"
        assert column(page, 2) == ["150", "100", "50"]
        page.click("th >> text=Rows")
        assert column(page, 2) == ["50", "100", "150"]
        page.click("th >> text=Rows")
        assert column(page, 2) == ["150", "100", "50"]
        page.fill("input", "OAK")
        assert column(page, 1) == ["2"]
        page.click("#clusters tbody tr:visible")
        detail = page.inner_text("#detail")
        assert "y ▲" in detail
        assert all(str(exemplar["id"]) in detail for exemplar in run.clusters["exemplars"][2])


def test_the_map_is_painted_picks_a_cluster_and_zooms(browser, run):
    with opened(browser, run.path) as page:
        label = page.locator("#map text.label", has_text="1").bounding_box()
        spot = (label["x"] + label["width"] / 2, label["y"] + label["height"] + 4)
        page.mouse.move(*spot)
        assert page.inner_text("#map .tip").startswith("Cluster 1: x ▲")
        count_orange = """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((red, i) => i % 4 == 0 && red > 230 && data[i + 2] < 50 && data[i + 3]).length;
        }"""
        assert page.locator("#map canvas").evaluate(count_orange) > 500
        page.mouse.click(*spot)
        assert page.inner_text("#detail h2") == "Cluster 1"
        ticks = page.text_content("#map svg")
        page.click("#map button >> text=+")
        assert page.text_content("#map svg") != ticks
        page.click("#map button >> text=Reset")
        assert page.text_content("#map svg") == ticks


@pytest.mark.parametrize(
    ("method", "titles"),
    [
        ("auto", ["Cluster tree", "Decision graph"]),
        ("dpc-fcm", ["Decision graph", "Gamma", "Convergence"]),
        ("ammf-dsd", ["Silhouette", "Convergence"]),
    ],
)
def test_each_method_shows_its_charts(browser, run, tmp_path, method, titles):
    with opened(browser, run.recut(tmp_path, method=method, n_clusters=None, threads=1).path) as page:
        assert page.locator("#charts h2").all_inner_texts() == [*titles, "Sizes"]


def test_markup_in_names_and_values_stays_text(browser, tmp_path):
    x, y = blobs().T
    name = MARKUP[:40]
    columns = {name: 1000 * x, "y": y, "<b>kept": [MARKUP] * 300, "nested": [{"<i>": [b"\xff", None]}] * 300}
    run = fitted(tmp_path, columns, keep=["<b>kept", "nested"], scale="none")
    with opened(browser, run.path) as page:
        assert page.locator("img, i").count() == 0
        assert f"<b>kept {MARKUP}" in column(page, 6)[0]
        assert "{<i>: [0xff, null]}" in column(page, 6)[0]
        assert name in page.inner_text("#checks .warns >> nth=-1")
        assert name in page.text_content("#map svg")

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(run._repr_html_())
    assert MARKUP in texts
    assert tags <= {"div", "p", "b", "table", "tr", "th", "td", "code"}


def test_embeddings_are_told_apart_by_their_words(browser, tmp_path):
    vectors = np.tile(blobs(), 4)
    texts = np.repeat(["the lost card", "the late transfer", "the hidden fee"], SIZES)
    run = fitted(tmp_path, {"vector": list(vectors), "text": texts}, text="text", n_clusters=3)
    with opened(browser, run.path) as page:
        assert page.locator("#clusters .trait").all_inner_texts()[:2] == ["lost card", "late transfer"]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (40, 1), (30, 65_536)])
def test_extreme_shapes(browser, tmp_path, shape):
    values = np.random.default_rng(0).normal(size=shape).astype("f4")
    with opened(browser, fitted(tmp_path, {"vector": list(values)}, n_clusters=1).path) as page:
        assert column(page, 2) == [str(shape[0])]
        assert page.locator("#map text.label").all_text_contents() == ["0"]


def test_very_many_clusters_with_long_texts_fit_the_page(browser, tmp_path):
    count = 100_000
    x, y = np.random.default_rng(0).random((2, count))
    run = fitted(tmp_path, {"x": x, "y": y}, method="dpc", density="knn", n_clusters=count)
    clusters = pq.read_table(tmp_path / "run/clusters.parquet").slice(0, 600)
    exemplar = {"row": 0} | {f"text{number}": "<😀" * 200 for number in range(10)}
    clusters = clusters.set_column(5, "exemplars", pa.array([[exemplar] * 5] * 600))
    (tmp_path / "report.html").write_text(render_report(run.summary, clusters, run._model), encoding="utf-8")
    for folder in (run.path, tmp_path):
        with opened(browser, folder) as page:
            assert "largest of 100,000" in page.inner_text("#clusters .note")


def test_the_report_imports_no_heavy_library(tmp_path):
    x, y = blobs().T
    times = pa.array(np.arange(300), pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"x": x, "y": y, "z": x, "time": times}), tmp_path / "in.parquet")
    code = (
        "import sys, peakscale; peakscale.fit('in.parquet', 'run', keep='time', threads=1);"
        "print(*sorted({'matplotlib', 'pandas', 'sklearn'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "")
    assert "1970-01-01 00:00:00" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
