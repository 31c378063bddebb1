import dataclasses
import re

from click.testing import CliRunner

from peakscale.cli import commands
from peakscale.pipeline.methods import METHODS
from peakscale.pipeline.options import flag_of


def sections_of(command):
    text = CliRunner().invoke(commands, [command, "--help"]).output
    return dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE))


def flags_in(section):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", section, re.MULTILINE))


def test_flags_are_grouped_by_topic():
    sections = sections_of("fit")
    assert {"--features", "--id", "--invalid-rows"} <= flags_in(sections["Input"])
    assert {"--metric", "--scale"} <= flags_in(sections["Distances"])
    assert {"--workers", "--shard-rows"} <= flags_in(sections["Resources"])
    assert "[required]" in sections["Output"]
    assert flags_in(sections["Options"]) == {"--help"}


def test_each_method_lists_its_own_flags_with_its_own_defaults():
    sections = sections_of("fit")
    for name, method in METHODS.items():
        fields = [
            field for field in dataclasses.fields(method.options) if field.metadata["kind"] is not object
        ]
        own = {flag_of(field) for field in fields} - flags_in(sections["Method"])
        assert flags_in(sections[f"With --method {name}"]) == own
    assert "--clusters" in flags_in(sections["Method"])
    assert re.search(r"--neighbors.*Default: 15", sections["With --method auto"])
    assert re.search(r"--neighbors.*Default: 10", sections["With --method ammf-dsd"])
