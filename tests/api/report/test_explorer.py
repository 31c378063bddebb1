"""The report under a mouse, a finger and a keyboard."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

import peakscale

# Where Bokeh has put a point of the map, in the window.
ON_SCREEN = """([x, y]) => {
    const { view } = charts.map, { left, top } = view.el.getBoundingClientRect();
    return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(y)];
}"""


def settled(page):
    page.wait_for_selector("#map .plot[aria-busy=false]")


def map_view(page):
    settled(page)
    return page.evaluate("[charts.map.x.view, charts.map.y.view]")


def map_labels(page):
    """By cluster: the middle of its label."""
    settled(page)
    drawn, places = page.evaluate("charts.map.layers[1].renderer.data_source.data"), {}
    for text, x, y, offset in zip(drawn["text"], drawn["x"], drawn["y"], drawn["offset"], strict=True):
        left, top = page.evaluate(ON_SCREEN, [x, y])
        places[int(text.split()[0])] = (left + offset, top)
    return places


def listed(page):
    return [int(number) for number in page.locator("#clusters tbody .name b").all_inner_texts()]


def picked(page):
    return int(re.match(r"Cluster (\d+)", page.inner_text("#detail .note >> nth=0"))[1])


def test_a_mouse_picks_zooms_and_drags_and_a_reload_keeps_the_pick(open_report, topics):
    page = open_report(topics.path)
    page.mouse.move(*map_labels(page)[2])
    page.wait_for_selector("#map .tip:has-text('paulo')")
    page.mouse.click(*map_labels(page)[2])
    assert picked(page) == 2
    assert all(str(row["id"]) in page.inner_text("#detail") for row in topics.clusters["exemplars"][2])

    for _ in range(3):
        page.click("#map button[title='Zoom in']")
    box, before = page.locator("#map .plot").bounding_box(), map_view(page)
    assert before[0]["width"] == pytest.approx(1 / 8)
    left, top = map_labels(page)[2]
    assert abs(left - box["x"] - box["width"] / 2) < 60
    page.mouse.move(left, top + 40)
    page.mouse.down()
    page.mouse.move(left + 100, top + 40, steps=2)
    page.mouse.up()
    assert map_view(page)[0]["middle"] < before[0]["middle"]
    page.keyboard.type("------")
    assert [axis["width"] for axis in map_view(page)] == pytest.approx([1, 1])

    page.reload()
    assert picked(page) == 2


def test_a_label_wins_over_the_rows_beneath_it(open_report, fitted):
    x, y = np.random.default_rng(0).random((2, 1500))
    page = open_report(fitted({"x": x, "y": y}, n_clusters=150).path)
    page.evaluate("void (place.pick = (node) => (window.asked = node.cluster))")  # A pick moves labels.
    labels = list(map_labels(page).items())[:6]
    assert len(labels) == 6
    for cluster, (left, top) in labels:
        page.wait_for_timeout(310)  # Or else it is a double click.
        page.mouse.click(left + 6, top + 5)
        assert page.evaluate("window.asked") == cluster


def test_a_finger_picks_drags_and_pinches_and_names_come_first(open_report, topics):
    page = open_report(topics.path, viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    page.locator("#map .plot").scroll_into_view_if_needed()
    left, top = map_labels(page)[0]
    page.touchscreen.tap(left, top)
    assert picked(page) == 0
    session = page.context.new_cdp_session(page)

    def touch(*steps):
        for kind, places in zip(["touchStart", *["touchMove"] * (len(steps) - 1)], steps, strict=True):
            points = [{"x": place, "y": top - 60} for place in places]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    before = page.evaluate(ON_SCREEN, [0, 0])[0]
    touch([120], [145], [180], [220])
    settled(page)
    assert page.evaluate(ON_SCREEN, [0, 0])[0] - before == pytest.approx(100, abs=10)
    touch([190, 220], [170, 240], [140, 270], [110, 300])
    assert map_view(page)[0]["width"] < 0.9

    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("#clusters .scroll").evaluate("box => box.scrollWidth === box.clientWidth")
    assert topics.clusters["name"][0] in page.inner_text("#clusters td >> nth=0")
    assert not re.search(r"\.\d{10}", page.inner_text("#detail"))
    page.tap("#clusters tbody tr >> nth=3")
    assert picked(page) == 3


def test_a_keyboard_alone_moves_the_map_searches_and_picks(open_report, topics):
    page = open_report(topics.path)

    def tab_to(selector, most):
        for _ in range(most):
            page.keyboard.press("Tab")
            if page.evaluate("selector => !!document.activeElement.closest(selector)", selector):
                return
        pytest.fail(f"{selector} is more than {most} Tabs away")

    tab_to("#map .plot", 10)
    page.keyboard.press("+")
    page.keyboard.press("ArrowRight")
    assert map_view(page)[0]["middle"] == pytest.approx(0.5 + 0.5 / 6)
    tab_to("input", 4)
    page.keyboard.type("flights")
    tab_to("tbody", 9)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert picked(page) == 3
    page.keyboard.press("Escape")
    assert page.inner_text("tbody button:focus b") == "3"


def test_the_table_searches_sorts_and_prints(open_report, topics):
    page = open_report(topics.path)
    for query, clusters, marks in [
        ("lost card", [0], {"lost", "card"}),
        ("cluster 3", [3], set()),
        ("Sao PAULO", [2], {"são", "paulo"}),
        ("lost oslo", [], set()),
    ]:
        page.fill("input", query)
        assert listed(page) == clusters
        assert {text.lower() for text in page.locator("#clusters mark").all_inner_texts()} >= marks
    assert "No cluster matches “lost oslo”" in page.inner_text("#clusters .note")
    page.fill("input", "")
    page.click("th >> text=Rows")
    assert listed(page) == [3, 2, 1, 0]
    page.emulate_media(media="print")
    assert page.locator("#clusters .scroll").evaluate("box => getComputedStyle(box).maxHeight") == "none"


def test_a_broad_cluster_opens_and_its_levels_command_gives_that_level(open_report, topics):
    page = open_report(topics.path)
    page.click(".step >> nth=0")
    assert listed(page) == [0, 1, 2]
    command = shlex.split(page.inner_text("#command code"))
    subprocess.run([sys.executable, "-m", *command], cwd=topics.path, check=True, capture_output=True)
    again = peakscale.open_run(f"{topics.path}/../level-0")
    assert again.read_labels()["cluster"].equals(topics.read_labels()["level_0"])

    page.mouse.click(*map_labels(page)[0])
    page.click("text=Open its 2 parts")
    assert listed(page) == [2, 3]
    assert set(map_labels(page)) == {2, 3}
    assert map_view(page)[0]["width"] < 0.6
    page.click("#levels-chart .plot", position={"x": 60, "y": 200})
    assert "Cluster 0 of level 0" in page.inner_text("#detail")
