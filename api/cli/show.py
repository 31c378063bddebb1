"""`peakscale show`."""

from __future__ import annotations

import click

import peakscale
from peakscale.cli.flags import GroupedCommand

SHOWN_PARTS = 12


@click.command(cls=GroupedCommand)
@click.argument("run")
@click.option(
    "--level",
    type=click.IntRange(min=0),
    metavar="N",
    help="The finest level to show. By default, that of the answer.",
)
@click.option("--all", "shows_all", is_flag=True, help=f"List all the parts, not the {SHOWN_PARTS} largest.")
def show(run: str, level: int | None, shows_all: bool) -> None:
    """Print a run's warnings, and its named tree of clusters."""
    from peakscale.report.outline import outline

    opened = peakscale.open_run(run)
    path, most_parts = opened.path if "://" in run else run, None if shows_all else SHOWN_PARTS
    click.echo(
        outline(opened.summary, opened._tree_table(), path, level, most_parts, opened._changes_table())
    )
