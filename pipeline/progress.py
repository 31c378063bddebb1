"""Times each stage, and shows it as a bar or as log lines."""

from __future__ import annotations

import logging
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

log = logging.getLogger("peakscale")

LOG_EVERY_SECONDS = 30


def has_screen() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@dataclass
class _Stage:
    name: str
    bar: Any = None
    tasks: int = 0
    done: int = 0
    reused: int = 0
    inner_seconds: float = 0.0


class Progress:
    def __init__(self, bars: bool = False) -> None:
        self.bars = bars
        self.seconds: dict[str, float] = {}
        self.tasks: Counter[str] = Counter()
        self.reused: Counter[str] = Counter()
        self._open: list[_Stage] = []
        self._logged_at = time.monotonic()

    @property
    def reused_any(self) -> bool:
        return bool(self.reused)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Stages nest; an inner one's time is not the outer one's."""
        stage = _Stage(name)
        self._open.append(stage)
        started = time.monotonic()
        try:
            yield
        finally:
            self._open.pop()
            if stage.bar is not None:
                stage.bar.close()
        elapsed = time.monotonic() - started
        if self._open:
            self._open[-1].inner_seconds += elapsed
        seconds = elapsed - stage.inner_seconds
        self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        self.tasks[name] += stage.tasks
        if stage.reused:
            self.reused[name] += stage.reused
            log.info("%s: reused %d of %d tasks, %.1f s", name, stage.reused, stage.tasks, seconds)
        elif not self.bars:
            log.info("%s: %.1f s", name, seconds)

    def add_tasks(self, count: int, reused: int) -> None:
        if not self._open:
            return
        stage = self._open[-1]
        stage.tasks += count
        stage.done += reused
        stage.reused += reused
        if self.bars:
            if stage.bar is None:
                from tqdm import tqdm

                form = "{desc:<11}{percentage:3.0f}% |{bar:30}| {n_fmt}/{total_fmt} tasks {elapsed}"
                stage.bar = tqdm(desc=stage.name, total=count, bar_format=form, position=0)
            stage.bar.total = stage.tasks
            stage.bar.update(reused)

    def finish_task(self) -> None:
        if not self._open:
            return
        stage = self._open[-1]
        stage.done += 1
        if stage.bar is not None:
            stage.bar.update()
        elif time.monotonic() - self._logged_at > LOG_EVERY_SECONDS:
            self._logged_at = time.monotonic()
            log.info("%s: %d of %d tasks so far", stage.name, stage.done, stage.tasks)
