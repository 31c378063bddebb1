import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peakscale

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"
TOPICS = ["my card is lost", "my card has expired", "flights to São Paulo", "flights to Oslo"]


@pytest.fixture(scope="module")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def chromium(playwright):
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    return playwright.chromium.launch(executable_path=path, args=QUIET.split())


@contextmanager
def opened(browser, folder, address="", **options):
    """The report, which must raise no error and fetch nothing."""
    path, faults = Path(folder) / "report.html", []
    assert path.stat().st_size < 5_000_000
    with browser.new_page(**{"viewport": {"width": 1280, "height": 1000}} | options) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda said: said.type in ("warning", "error") and faults.append(said.text))
        page.on(
            "request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or faults.append(sent.url)
        )
        page.goto(path.as_uri() + address)
        page.wait_for_selector("main[aria-busy=false]", timeout=120_000)
        yield page
    assert faults == []


@pytest.fixture
def open_report(chromium):
    with ExitStack() as stack:

        def open_in(folder, address="", **options):
            return stack.enter_context(opened(chromium, folder, address, **options))

        yield open_in


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    def fit(columns, **options):
        folder = tmp_path_factory.mktemp("fit")
        pq.write_table(pa.table(columns), folder / "in.parquet")
        return peakscale.fit(folder / "in.parquet", folder / "run", threads=1, **options)

    return fit


@pytest.fixture(scope="module")
def topics(fitted):
    """Four topics. At level 0, the last two are one cluster."""
    sizes = [160, 140, 120, 100]
    centers = np.repeat([[0, 0], [0, 14], [80, 0], [80, 14]], sizes, axis=0)
    x, y = (centers + np.random.default_rng(0).normal(size=centers.shape)).T
    columns = {"x": x, "y": y, "id": 2**62 + np.arange(len(x)), "body": np.repeat(TOPICS, sizes)}
    return fitted(
        columns | {"price": x / 3}, features=["x", "y"], id="id", text="body", keep="price", scale="none"
    )
