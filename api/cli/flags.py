"""Flags made from the declared options, and help that groups them by topic and by method."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import click

from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.options import Settings, flag_of
from peakscale.pipeline.runtime.resources import Resources

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

INPUT = "Input"
OUTPUT = "Output"
DISTANCES = "Distances"
RESOURCES = "Resources"
METHOD = "Method"
GENERAL = "Options"
METHOD_HEADINGS = {name: f"With --method {name}" for name in METHODS}
HEADINGS = [INPUT, OUTPUT, DISTANCES, RESOURCES, METHOD, *METHOD_HEADINGS.values(), GENERAL]
TOPICS = {
    "invalid_rows": INPUT,
    "metric": DISTANCES,
    "scale": DISTANCES,
    "engine": DISTANCES,
    "shard_rows": RESOURCES,
    "seed": METHOD,
    **dict.fromkeys(Resources.names(), RESOURCES),
}


class Flag(click.Option):
    """An option with a line of help under each of one or more headings."""

    def __init__(self, *arguments: Any, meanings: dict[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.meanings = meanings


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in HEADINGS}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Argument) or (record := parameter.get_help_record(ctx)) is None:
                continue
            usage, notes = record
            meanings = parameter.meanings if isinstance(parameter, Flag) else {GENERAL: ""}
            for heading, meaning in meanings.items():
                sections[heading].append((usage, f"{meaning} {notes}".strip()))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def flag(*names: str, topic: str, help: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=Flag, meanings={topic: help}, **settings)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def flags_of(kind: type[Settings | Resources], *names: str) -> Decorator:
    """A flag for each of `kind`'s options, or for those that are named."""
    fields = [field for field in dataclasses.fields(kind) if not names or field.name in names]
    return together(*(_declared({TOPICS.get(field.name, GENERAL): field}) for field in fields))


def method_flags() -> Decorator:
    """`--method`, and every method's options. Methods that share an option's name share its flag."""
    options: dict[str, dict[str, dataclasses.Field[Any]]] = {}
    for method in METHODS.values():
        for field in dataclasses.fields(method.options):
            if field.metadata["kind"] is not object:
                options.setdefault(field.name, {})[METHOD_HEADINGS[method.name]] = field
    for name, by_heading in options.items():
        fields = list(by_heading.values())
        if len(fields) == len(METHODS) and len(set(map(_meaning, fields))) == 1:
            options[name] = {METHOD: fields[0]}
    choice = flag("--method", type=click.Choice(list(METHODS)), topic=METHOD, help="Default: auto.")
    return together(choice, *map(_declared, options.values()))


def _meaning(field: dataclasses.Field[Any]) -> str:
    return field.metadata["help"] + ("" if field.default is None else f" Default: {field.default}.")


def _declared(by_heading: dict[str, dataclasses.Field[Any]]) -> Decorator:
    """One flag for fields of one name. Unset it stays None, so that the one default is the option's own."""
    fields = list(by_heading.values())
    name, spelling, kind = fields[0].name, flag_of(fields[0]), fields[0].metadata["kind"]
    meanings = {heading: _meaning(field) for heading, field in by_heading.items()}
    if kind is bool:
        return click.option(
            f"{spelling}/--no-{spelling[2:]}", name, default=None, cls=Flag, meanings=meanings
        )
    if fields[0].metadata["many"]:

        def split(text: str) -> list[Any]:
            return [kind(item) for item in text.split(",")]

        return click.option(spelling, name, type=split, metavar="A,B,...", cls=Flag, meanings=meanings)
    if choices := dict.fromkeys(choice for field in fields for choice in field.metadata["choices"]):
        kind = click.Choice(list(choices))
    return click.option(spelling, name, type=kind, cls=Flag, meanings=meanings)
