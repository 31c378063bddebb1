"""The report in a stock Firefox, which Playwright cannot drive."""

import shutil
import socket
from pathlib import Path

import pytest
from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

FIRST_LABEL = """
    const { view, layers } = window.charts.map, { x, y, offset } = layers[1].renderer.data_source.data;
    const { left, top } = view.el.getBoundingClientRect();
    return [left + view.frame.x_scale.compute(x[0]) + offset[0], top + view.frame.y_scale.compute(y[0])];
"""


@pytest.fixture
def firefox(tmp_path):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    browser = Marionette(bin=path, app="fxdesktop", port=port, headless=True, gecko_log=str(tmp_path / "log"))
    try:
        browser.start_session()
        browser.set_window_rect(width=1280, height=1100)
        browser.timeout.implicit = 60
        yield browser
    finally:
        browser.cleanup()


def test_a_mouse_and_a_keyboard_pick_zoom_move_and_search(firefox, topics):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def map_view():
        find("#map .plot[aria-busy=false]")
        return firefox.execute_script("return window.charts.map.x.view", sandbox=None)

    def mouse_at(left, top):
        return firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).pointer_move(left, top)

    firefox.navigate(Path(topics.path, "report.html").as_uri())
    find("main[aria-busy=false] #map .plot[aria-busy=false]")
    mouse_at(*map(round, firefox.execute_script(FIRST_LABEL, sandbox=None))).click().perform()
    assert find("#detail h2:has(.swatch)").text == topics.clusters["name"][0]

    find("#map button").send_keys("+")
    before = map_view()
    assert before["width"] == pytest.approx(0.5)
    mouse_at(500, 600).pointer_down().pointer_move(450, 600).pointer_move(400, 600).pointer_up().perform()
    Wait(firefox, timeout=60).until(lambda _: map_view()["middle"] > before["middle"])

    find("input").send_keys("sao paulo")
    find("#clusters tbody button").send_keys(Keys.ENTER)
    firefox.refresh()
    assert find("#detail h2:has(.swatch)").text == topics.clusters["name"][2]
