"""What the report says. test_explorer.py has how it answers the reader."""

import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import peakscale
from peakscale.cli import commands
from peakscale.report.page import render_report

MARKUP = '</script><!--<script><img src=x onerror="document.title=1">$script &amp; $x$'
SIZES = [150, 100, 50]


def blobs():
    centers = np.repeat([[0, 0], [20, 0], [0, 20]], SIZES, axis=0)
    return centers + np.random.default_rng(0).normal(size=(300, 2))


def test_warnings_are_in_the_summary_and_at_the_top(open_report, shared_data, tmp_path, caplog):
    options = {"features": "x*", "method": "fcm", "n_clusters": 10, "m": 6, "threads": 1}
    run = peakscale.fit(shared_data / "real/pendigits.parquet", tmp_path / "run", **options)
    merged, empty = run.summary["warnings"]
    assert [merged, empty] == [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert "centres have merged" in merged
    assert empty == f"{(run.clusters['size'] == 0).sum()} of the 10 clusters are empty."
    page = open_report(run.path)
    assert page.locator("header #warnings p").all_inner_texts() == [f"Warning {merged}", f"Warning {empty}"]
    assert page.locator("#charts h2").all_inner_texts() == ["Convergence", "Sizes"]
    assert merged in repr(run)
    assert merged in run._repr_html_()


def test_an_estimators_warning_is_saved_and_a_recut_drops_it(tmp_path):
    values = np.random.default_rng(0).random((300, 2))
    run = peakscale.FuzzyCMeans(n_clusters=5, max_iter=2).fit(values).save(tmp_path / "run")
    assert run.summary["warnings"] == ["The centres were still moving after 2 iterations. Raise max_iter."]
    assert run.recut(tmp_path / "again", max_iter=1000, threads=1).summary["warnings"] == []


def test_the_gamma_chart_says_why_its_count_was_chosen(open_report, shared_data, tmp_path):
    path = shared_data / "battery/sipu_aggregation.parquet"
    run = peakscale.fit(path, tmp_path / "run", features="x*", method="dpc", threads=1)
    page, count, knee = open_report(run.path), run.summary["n_clusters"], run.summary["details"]["knee"]
    note = page.inner_text("#gamma-chart .note")
    assert f"bends at {knee}, its knee, which only hints" in note
    assert note.endswith(f"that gives {count}.")
    assert page.evaluate("charts.gamma.spec.rules.filter(rule => rule.chosen)[0].text") == f"{count} chosen"


def test_the_middle_band_shows_its_range(open_report, fitted):
    income = np.repeat([20_000, 50_000, 80_000], [200, 300, 200]) + np.random.default_rng(0).normal(
        0, 2000, 700
    )
    run = fitted({"income": income}, n_clusters=3)
    [trait] = run.clusters["profile"][0]
    assert 45_000 < trait["low"] < trait["high"] < 55_000
    page = open_report(run.path, "#pick=0")
    assert page.inner_text("#detail .trait") == trait["text"]
    assert page.inner_text("#clusters tbody .chip >> nth=0") == trait["text"]


def test_markup_in_names_and_values_stays_text(open_report, fitted):
    x, y = blobs().T
    name = f"$$x$$ {MARKUP[:34]}"
    columns = {name: 1000 * x, "y": y, "<b>kept": [MARKUP] * 300, "nested": [{"<i>": [b"\xff", None]}] * 300}
    run = fitted(columns, keep=["<b>kept", "nested"], scale="none")
    run.rename({0: MARKUP})
    page = open_report(run.path, "#pick=0&find=img")
    assert page.locator("img, i").count() == 0
    assert page.inner_text("#detail h2") == MARKUP
    assert f"<b>kept {MARKUP} nested {{<i>: [0xff, null]}}" in page.inner_text("#detail .exemplar >> nth=0")
    assert name in page.inner_text("#checks .warns >> nth=-1")

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(run._repr_html_())
    assert MARKUP in texts
    assert tags <= {"div", "p", "b", "table", "tr", "th", "td", "code"}


@pytest.mark.parametrize("shape", [(1, 1), (30, 65_536)])
def test_extreme_shapes(open_report, fitted, shape):
    values = np.random.default_rng(0).normal(size=shape).astype("f4")
    page = open_report(fitted({"vector": list(values)}, n_clusters=1).path)
    assert page.locator("#clusters td:nth-child(2)").all_inner_texts() == [str(shape[0])]


def test_very_many_clusters_with_long_texts_fit_the_page_and_print_whole(open_report, fitted, tmp_path):
    x, y = np.random.default_rng(0).random((2, 20_000))
    run = fitted({"x": x, "y": y}, method="dpc", density="knn", n_clusters=len(x))
    clusters = run._clusters_table().drop_columns("exemplars")
    exemplar = {"row": 0} | {f"text{number}": "<😀" * 200 for number in range(10)}
    clusters = clusters.append_column("exemplars", pa.array([[exemplar] * 5] * 600 + [[]] * 19_400))
    report = render_report(run.summary, clusters, run._tree_table(), run._model)
    (tmp_path / "report.html").write_text(report, encoding="utf-8")
    page = open_report(tmp_path)
    assert "largest of 20,000" in page.inner_text("#clusters .note")
    assert page.locator("#clusters tbody tr").count() == 200
    count_printed = "dispatchEvent(new Event('beforeprint')), table.body.rows.length"
    printed, listed = page.evaluate(
        f"[({count_printed}), levels[0].nodes.length, table.body.replaceChildren()]"
    )[:2]
    assert printed == listed > 5000


def test_an_update_shows_what_changed_under_the_kept_ids(open_report, fitted, tmp_path):
    x, y = blobs().T
    run = fitted({"x": x, "y": y}, scale="none")
    x, y = np.random.default_rng(1).normal(20, 1, (2, 200))
    pq.write_table(pa.table({"x": x, "y": y}), tmp_path / "new.parquet")
    later = run.update(tmp_path / "new.parquet", tmp_path / "later", threads=1)
    [new] = later.changes.query("change == 'new'")["cluster"]
    later.rename({new: "Newcomers"})
    page = open_report(later.path)
    assert page.inner_text("#changes .note") == "Clusters: 3 kept, 1 new."
    assert page.locator("td.change").all_inner_texts() == ["New", "Kept", "Kept", "Kept"]
    page.click("#changes .entry")
    assert page.inner_text("#detail h2") == "Newcomers"
    assert (
        page.evaluate("dotsOf(place.picked).filter(dot => content.charts.map.dots.row[dot] >= 300).length")
        == 200
    )
    assert f"{new}  Newcomers" in (shown := CliRunner().invoke(commands, ["show", later.path]).output)
    assert shown.count("(new)") == 1
    [label] = [text for text in later.plot.map(Figure().subplots()).texts if text.get_text() == str(new)]
    assert min(label.xy) > 15


def test_the_report_imports_no_heavy_library(tmp_path):
    x, y = blobs().T
    times = pa.array(np.arange(300), pa.timestamp("ns", "UTC"))
    pq.write_table(pa.table({"x": x, "y": y, "z": x, "time": times}), tmp_path / "in.parquet")
    code = (
        "import sys, peakscale; peakscale.fit('in.parquet', 'run', keep='time', threads=1);"
        "print(*sorted({'bokeh', 'matplotlib', 'pandas', 'sklearn'} & set(sys.modules)))"
    )
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, "")
    assert "1970-01-01 00:00:00" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
