"""Draws the manual's pictures: `python draw.py banking77.parquet`. It needs Chromium on PATH.

The file holds banking77 (Casanueva et al., 2020; CC BY 4.0), as "text" and its embedding "x".
"""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import peakscale

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def plots(run: peakscale.Run) -> bytes:
    figure, picture = Figure(figsize=(11, 4), layout="constrained"), io.BytesIO()
    left, right = figure.subplots(1, 2)
    run.plot.map(left).set_axis_off()
    title = f"{run.summary['n_clusters']} clusters in {run.summary['n_rows']:,} rows"
    left.set_title(title, loc="left", fontweight="bold")
    run.plot.tree(right)
    figure.savefig(picture, dpi=120)
    return picture.getvalue()


def report(run: peakscale.Run) -> bytes:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1300, "height": 920})
        page.goto(Path(run.path, "report.html").as_uri())
        page.wait_for_selector("main[aria-busy=false]")
        page.wait_for_selector("#map .plot[aria-busy=false]")
        return page.screenshot()


def save(name: str, picture: bytes) -> None:
    image = Image.open(io.BytesIO(picture)).convert("RGB")
    few_colors = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    few_colors.save(Path(__file__).with_name(name), optimize=True)


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "peakscale", "demo", "-o", f"{folder}/demo"], check=True)
    save("demo.png", plots(peakscale.open_run(f"{folder}/demo")))
    questions = peakscale.fit(sys.argv[1], f"{folder}/text", features="x", metric="cosine", text="text")
    save("report.png", report(questions))
