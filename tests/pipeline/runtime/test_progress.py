import logging
import threading
import time

import pytest

from peakscale.pipeline.runtime.progress import Progress, log


def screen(text):
    """The lines that a terminal would be left showing."""
    lines = []
    for line in text.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return [line for line in lines if line]


def wait_for(capsys, wanted):
    text, deadline = "", time.monotonic() + 60
    while wanted not in text and time.monotonic() < deadline:
        time.sleep(0.02)
        text += capsys.readouterr().err
    return text


def test_the_bar_follows_the_step_and_leaves_a_line_per_stage(capsys, monkeypatch):
    monkeypatch.setattr(log, "handlers", [logging.StreamHandler()])
    progress = Progress(bars=True)
    with progress.stage("decide"), progress.stage("neighbours"):
        progress.add_tasks(2, reused=2)
        progress.add_tasks(4, reused=0)
        progress.finish_task()
        text = wait_for(capsys, "1/4 tasks")
        assert screen(text)[-1].startswith("neighbours, step 2 |")
        log.warning("A warning.")
    lines = screen(text + capsys.readouterr().err)
    assert [line.rstrip("0123456789. s") for line in lines] == [
        "A warning",
        "neighbours: reused 2 of 6 tasks,",
        "decide:",
    ]


def test_an_error_leaves_no_bar_and_no_drawing_thread(capsys):
    with pytest.raises(KeyboardInterrupt), Progress(bars=True).stage("scan"):
        raise KeyboardInterrupt
    assert screen(capsys.readouterr().err) == []
    assert not [thread for thread in threading.enumerate() if "_keep_drawing" in thread.name]


def test_without_bars_stages_are_logged_and_inner_time_is_not_counted_twice(caplog, monkeypatch):
    clock = iter([0, 0, 1, 4, 10])
    with monkeypatch.context() as patched, caplog.at_level(logging.INFO, "peakscale"):
        patched.setattr(
            "peakscale.pipeline.runtime.progress.time", type("Clock", (), {"monotonic": clock.__next__})
        )
        progress = Progress()
        with progress.stage("decide"), progress.stage("delta"):
            pass
    assert caplog.messages == ["delta: 3.0 s", "decide: 7.0 s"]
