"""Times each stage, and shows it as a bar or as log lines."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

log = logging.getLogger("peakscale")

LOG_EVERY_SECONDS = 30
REDRAW_SECONDS = 0.2
# A stage's steps are not known in advance, so the bar is that of the step under way.
BAR = "{desc} |{bar:24}| {n_fmt}/{total_fmt} tasks, {elapsed}"


def has_screen() -> bool:
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _in_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


@dataclass
class _Stage:
    name: str
    steps: int = 0
    tasks: int = 0
    done: int = 0
    reused: int = 0
    step_tasks: int = 1
    step_done: int = 0
    inner_seconds: float = 0.0


class _Bar:
    """One line for the innermost stage. A thread redraws it, so its clock runs during a long task."""

    def __init__(self, stages: list[_Stage]) -> None:
        from tqdm import tqdm

        self._stages, self._closed = stages, threading.Event()
        self._screen = sys.stdout if _in_notebook() else sys.stderr  # A notebook shows stderr as an alarm.
        self._line = tqdm(desc=stages[-1].name, total=1, file=self._screen, bar_format=BAR, leave=False)
        self._thread = threading.Thread(target=self._keep_drawing, daemon=True)

    def __enter__(self) -> _Bar:
        log.addFilter(self._make_room)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        self._thread.join()
        log.removeFilter(self._make_room)
        self._line.close()

    def _make_room(self, record: logging.LogRecord) -> bool:
        self._line.clear()
        return True

    def _keep_drawing(self) -> None:
        while not self._closed.wait(REDRAW_SECONDS):
            for stage in self._stages[-1:]:
                self._line.n, self._line.total = stage.step_done, max(stage.step_tasks, stage.step_done)
                self._line.set_description_str(f"{stage.name}, step {max(stage.steps, 1)}")

    def write(self, text: str) -> None:
        with self._line.get_lock():
            self._line.clear()
            print(text, file=self._screen, flush=True)


class Progress:
    def __init__(self, bars: bool = False) -> None:
        self.bars = bars
        self.seconds: dict[str, float] = {}
        self.tasks: Counter[str] = Counter()
        self.reused: Counter[str] = Counter()
        self._open: list[_Stage] = []
        self._bar: _Bar | None = None
        self._logged_at = time.monotonic()

    @property
    def reused_any(self) -> bool:
        return bool(self.reused)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Stages nest; an inner one's time is not the outer one's."""
        stage, started = _Stage(name), time.monotonic()
        self._open.append(stage)
        is_outermost = len(self._open) == 1
        try:
            with _Bar(self._open) if self.bars and is_outermost else nullcontext(self._bar) as self._bar:
                yield
                self._record(stage, time.monotonic() - started)
        finally:
            self._open.pop()

    def _record(self, stage: _Stage, elapsed: float) -> None:
        if len(self._open) > 1:
            self._open[-2].inner_seconds += elapsed
        name, seconds = stage.name, elapsed - stage.inner_seconds
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        self.tasks[name] += stage.tasks
        reuse = ""
        if stage.reused:
            self.reused[name] += stage.reused
            reuse = f"reused {stage.reused} of {stage.tasks} tasks, "
        (self._bar.write if self._bar else log.info)(f"{name}: {reuse}{seconds:.1f} s")

    def add_tasks(self, count: int, reused: int) -> None:
        """A step begins."""
        if not self._open:
            return
        stage = self._open[-1]
        stage.steps += 1
        stage.tasks += count
        stage.done += reused
        stage.reused += reused
        stage.step_tasks, stage.step_done = count, reused

    def finish_task(self) -> None:
        if not self._open:
            return
        stage = self._open[-1]
        stage.done += 1
        stage.step_done += 1
        if not self.bars and time.monotonic() - self._logged_at > LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.info("%s: %d of %d tasks so far", stage.name, stage.done, stage.tasks)
