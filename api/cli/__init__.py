"""The command line. It imports the rest only once a command runs, so that help is instant."""

from __future__ import annotations

import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import click

import peakscale
from peakscale.algorithms.errors import PeakscaleError
from peakscale.cli.flags import INPUT, OUTPUT, GroupedCommand, flag, flags_of, method_flags, together
from peakscale.cli.show import show
from peakscale.pipeline.options import Settings
from peakscale.pipeline.runtime.resources import Resources
from peakscale.report.closing import closing_summary

STOPPED = "Stopped. Run the same command to resume."
STOP_SECONDS = 2  # For an orderly stop. Any other loses no more than the tasks that were running.


def _names(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    import csv

    return [name for value in values for name in next(csv.reader([value]), [])] or None


_inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
_features = flag(
    "--features",
    topic=INPUT,
    multiple=True,
    callback=_names,
    metavar="A,B,'X*'",
    help="Number columns, patterns, or one vector column.",
)
_carried = together(
    flag(
        "--id", topic=INPUT, metavar="COL", help="A column that names each row. It is copied to the labels."
    ),
    flag(
        "--keep",
        topic=INPUT,
        multiple=True,
        callback=_names,
        metavar="A,B",
        help="More columns to copy to the labels.",
    ),
)
_weight = flag(
    "--weight",
    topic=INPUT,
    metavar="COL",
    help="A column that says how many times each row counts. A row of weight 0 is only labelled.",
)
_text = flag(
    "--text",
    topic=INPUT,
    metavar="COL",
    help="A column whose words name the clusters. It is copied to the labels.",
)
_output = together(
    flag("-o", "--output", topic=OUTPUT, required=True, metavar="DIR", help="The folder or URL to write."),
    flag(
        "--overwrite",
        topic=OUTPUT,
        is_flag=True,
        help="Replace a finished run, once the new one is complete.",
    ),
)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _close(run: Any, output: str) -> None:
    click.echo(closing_summary(run.summary, run.path if "://" in output else output))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(peakscale.__version__, prog_name="peakscale")
def commands() -> None:
    """Find the clusters in a table or a set of embeddings of any size."""


@commands.command(cls=GroupedCommand)
@together(_inputs, _output, _features, _carried, _weight, _text)
@together(flags_of(Settings), flags_of(Resources), method_flags())
def fit(inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Cluster the rows of Parquet, CSV or .npy files. Run it again to resume."""
    options = _given(options)
    _close(peakscale.fit(list(inputs), output, **options), output)


@commands.command(cls=GroupedCommand)
@together(click.argument("run"), _output, flags_of(Resources), method_flags())
def recut(run: str, output: str, **options: Any) -> None:
    """Get another answer from a run's stored graph."""
    options = _given(options)
    _close(peakscale.open_run(run).recut(output, **options), output)


@commands.command(cls=GroupedCommand)
@together(click.argument("run"), _inputs, _output, _features)
@together(flags_of(Settings, "invalid_rows"), flags_of(Resources))
def update(run: str, inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Add new rows to a run. Clusters keep their ids."""
    options = _given(options)
    _close(peakscale.open_run(run).update(list(inputs), output, **options), output)


@commands.command(cls=GroupedCommand)
@together(click.argument("run"), _inputs, _output, _features, _carried)
@together(flags_of(Settings, "invalid_rows"), flags_of(Resources))
def predict(run: str, inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Label new rows with a run's clusters."""
    options = _given(options)
    _close(peakscale.open_run(run).predict(list(inputs), output, **options), output)


@commands.command(cls=GroupedCommand)
@together(_inputs, _features, _carried, _weight, _text, flags_of(Settings), method_flags())
@flags_of(Resources, "workers", "threads", "memory_limit")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plan(inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Show a fit's shards, memory and disk, before any work."""
    from peakscale.cli.planning import describe_plan, plan_files

    planned = plan_files(list(inputs), **_given(options))
    click.echo(json.dumps(planned, indent=2) if as_json else describe_plan(planned))


@commands.command(cls=GroupedCommand)
@click.argument("run")
@click.option(
    "--truth", required=True, metavar="COL", help="The true labels: a kept column, or one of the input's."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def score(run: str, truth: str, as_json: bool) -> None:
    """Compare a run's clusters with true labels. Rows whose truth is null or -1 are left out."""
    scores = peakscale.open_run(run).score(truth)
    titles = ("ARI", "AMI", "accuracy", "FMI", "Rand", "Jaccard", "F-measure")
    lines = (f"{title:<10}{value:.4f}" for title, value in zip(titles, scores.values(), strict=True))
    click.echo(json.dumps(scores, indent=2) if as_json else "\n".join(lines))


@commands.command(cls=GroupedCommand)
@together(_output, flags_of(Resources))
@click.option("--rows", type=click.IntRange(1000, 10_000_000), default=50_000, show_default=True)
def demo(output: str, rows: int, **options: Any) -> None:
    """Make a Parquet data set of odd shapes, and cluster it."""
    from peakscale.cli.demo import run_demo

    run = run_demo(output, rows, **_given(options))
    _close(run, output)
    click.echo(f"  ARI     {run.score('shape')['ari']:.3f} against the shapes that were drawn")
    click.echo(f"Open {os.path.join(output, 'report.html')} to see them.")


commands.add_command(show)


def _stop(number: int, frame: Any) -> None:
    raise SystemExit(128 + number)


def _stop_on_signals() -> None:
    """Python runs a handler only between two calls, and one call of a kernel can take minutes."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)

    def insist() -> None:
        while (number := reader.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
            pass
        time.sleep(STOP_SECONDS)
        _fail(STOPPED, 128 + number)

    threading.Thread(target=insist, daemon=True).start()


def _fail(message: str, status: int) -> None:
    with suppress(OSError):  # The log may be on the disk that is full.
        click.echo(message, err=True)
        sys.stdout.flush()
    os._exit(status)  # A kernel that is still running on a thread cannot be interrupted.


def main() -> None:
    log = logging.getLogger("peakscale")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    _stop_on_signals()
    try:
        commands()
    except (PeakscaleError, OSError) as error:
        _fail(f"error: {error}", 1)
    except MemoryError:
        _fail(
            "error: out of memory. Lower --threads or --shard-rows; `peakscale plan` shows what is needed.", 1
        )
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > 128:
            _fail(STOPPED, stop.code)
        gc.freeze()  # Python would spend longer on its last collection than a small job takes.
        raise
