"""Draws the manual's pictures from `peakscale demo`. It needs Chromium on PATH."""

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
        page = browser.new_page(viewport={"width": 1300, "height": 838})
        page.goto(Path(run.path, "report.html").as_uri())
        page.wait_for_selector("#map text")
        return page.screenshot()


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "peakscale", "demo", "-o", folder], check=True)
    for name, draw in {"demo.png": plots, "report.png": report}.items():
        image = Image.open(io.BytesIO(draw(peakscale.open_run(folder)))).convert("RGB")
        few_colors = image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
        few_colors.save(Path(__file__).with_name(name), optimize=True)
