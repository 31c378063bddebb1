from pathlib import Path

import pytest
from click.testing import CliRunner

from peakscale.algorithms.errors import InputError
from peakscale.cli import commands
from peakscale.report.outline import outline


def show(*arguments):
    return CliRunner().invoke(commands, ["show", *arguments], catch_exceptions=False).output


def test_parts_stand_under_their_parents_and_a_name_cannot_command_the_terminal(topics):
    topics.rename({0: "Flights", 1: "Losses", 2: "Age"}, level=0)
    topics.rename(dict(enumerate(["Lost", "Old\x1b[2J\nones", "Brazil", "Norway"])))
    assert [line.split("  [")[0] for line in show(topics.path).split("\n\n")[1].splitlines()[1:]] == [
        " 220   42.3%  0  Flights",
        " 120   23.1%      2  Brazil",
        " 100   19.2%      3  Norway",
        " 160   30.8%  1  Losses",
        " 160   30.8%      0  Lost",
        " 140   26.9%  2  Age",
        " 140   26.9%      1  Old [2J ones",
    ]
    assert f"peakscale recut {topics.path} --level 0 -o level-0" in show(topics.path)
    assert "Brazil" not in show(topics.path, "--level", "0")
    assert "300   57.7%  ... 2 more" in outline(topics.summary, topics._tree_table(), "run", most_parts=1)
    with pytest.raises(InputError, match="the finest level of this run"):
        show(topics.path, "--level", "9")


def test_a_run_that_was_told_its_count_offers_columns(topics, tmp_path):
    shown = show(topics.recut(tmp_path / "run", n_clusters=4, threads=1).path)
    assert 'the column "level_0"' in shown
    assert "recut" not in shown.replace(str(tmp_path), "")


@pytest.mark.parametrize("name", ["narrow", "fuzzy", "haversine"])
def test_a_run_of_format_1_is_shown(name):
    shown = show(str(Path(__file__).parents[2] / "formats/v1" / name))
    assert "%  0  " in shown
    assert shown.endswith('the column "cluster" of the labels\n')
