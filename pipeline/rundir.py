"""An output folder: who may write it, and how a finished result replaces the one before."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from peakscale.algorithms.errors import DamagedStateError, InputError
from peakscale.pipeline.lock import LOCK, exclusive
from peakscale.pipeline.store import Store

FORMAT_VERSION = 1
SUMMARY = "summary.json"
OWN_NAMES = (SUMMARY, "clusters.parquet", "report.html", "labels", "state")
MARKER = "peakscale.json"  # In state/: shows that the names above are ours to replace.
WORK_NAME = re.compile(r"[0-9a-f]{16}-[ab]")
LABELS_NAME = re.compile(r"part-\d{6}\.parquet")


def labels_name(number: int) -> str:
    return f"part-{number:06d}.parquet"


def read_summary(root: Store) -> dict[str, Any]:
    try:
        summary = json.loads(root.read_bytes(SUMMARY))
        version = int(summary["format_version"])
    except (FileNotFoundError, NotADirectoryError):
        if MARKER in root.child("state").names():
            raise InputError(f"{root.url} is not finished. Run its command again to resume it.") from None
        raise InputError(f"{root.url} is not a peakscale run: it has no {SUMMARY}.") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedStateError(
            f"{root.path(SUMMARY)} is damaged, or was not written by peakscale."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{root.url} has format_version {version}, and this peakscale reads up to {FORMAT_VERSION}. "
            "Upgrade peakscale."
        )
    return summary


@dataclass
class Draft:
    """A result in the making. All of it stays in `work` until `publish`."""

    root: Store
    work_name: str
    resumed: bool

    @property
    def work(self) -> Store:
        return self.root.child(f"state/{self.work_name}")

    def start_over(self) -> None:
        self.work.remove_all()
        self.work.create()
        self.resumed = False

    def publish(
        self, labels: list[str], files: dict[str, bytes], summary: dict[str, Any], kept: set[str]
    ) -> None:
        """Put the result in place, and then delete the work that it does not keep.

        Until the summary is back, nothing that a rerun needs is lost.
        """
        self._withdraw()
        self._place_labels(labels)
        for name, content in files.items():
            self.root.write_bytes(name, content)
        summary = {"format_version": FORMAT_VERSION, **summary, "state": self.work_name}
        self.root.write_bytes(SUMMARY, json.dumps(summary, indent=2, allow_nan=False).encode() + b"\n")
        self.work.remove([name for name in self.work.names() if name not in kept])
        state = self.root.child("state")
        for name in filter(WORK_NAME.fullmatch, state.names()):
            if name != self.work_name:
                state.child(name).remove_all()

    def _withdraw(self) -> None:
        self.root.remove([SUMMARY])
        self.root.remove(["clusters.parquet", "report.html"])
        labels = self.root.child("labels")
        names = labels.names()
        if self.root.is_local and names and all(map(LABELS_NAME.fullmatch, names)):
            # In one move, so that a reader of the folder alone never sees some of the files.
            old = self.work.child("old-labels")
            old.remove_all()
            os.rename(labels.url, old.url)
            old.remove_all()
        else:
            labels.remove(list(filter(LABELS_NAME.fullmatch, names)))

    def _place_labels(self, staged: list[str]) -> None:
        final = self.root.child("labels")
        whole = self.root.is_local and not final.names()
        folder = self.work.child("new-labels") if whole else final
        if whole:
            folder.remove_all()
            folder.create()
        for number, name in enumerate(staged):
            folder.copy_in(self.work, name, labels_name(number))
        if whole:
            os.rename(folder.url, final.url)


def _refuse_occupied(root: Store, overwrite: bool) -> None:
    if root.fs.isfile(root.url):
        raise InputError(f"the output {root.url} is a file. Name a folder.")
    names = root.names()
    state = root.child("state").names() if "state" in names else []
    if MARKER in state:
        if SUMMARY in names and not overwrite:
            raise InputError(f"{root.url} holds a finished run. Pass --overwrite to replace it.")
        return
    if "state" in names and set(state) <= {LOCK, f".{MARKER}.draft"}:  # A job that died as it began.
        names.remove("state")
    if clash := [name for name in names if name in OWN_NAMES]:
        raise InputError(
            f'{root.url} holds "{clash[0]}", which peakscale did not write. Name another folder.'
        )
    if names and not overwrite:
        raise InputError(
            f"{root.url} is not empty, and is not a peakscale run. "
            "Name another folder, or pass --overwrite to write beside its files."
        )


def _finished_work(root: Store) -> str | None:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return json.loads(root.read_bytes(SUMMARY))["state"]
    return None


@contextmanager
def claim(root: Store, key: str, overwrite: bool) -> Iterator[Draft]:
    """Take `root` for the job whose input and settings hash to `key`, with any work that job left."""
    _refuse_occupied(root, overwrite)
    existed = root.fs.exists(root.url)
    state = root.child("state")
    state.create()
    with exclusive(state):
        _refuse_occupied(root, overwrite)  # Another job may have finished in the meantime.
        state.write_bytes(MARKER, b'{"written_by": "peakscale"}\n')
        earlier = state.names()
        free = [name for name in (f"{key[:16]}-a", f"{key[:16]}-b") if name != _finished_work(root)]
        name = next((name for name in free if name in earlier), free[0])
        draft = Draft(root, name, resumed=name in earlier)
        draft.work.create()
        try:
            yield draft
        except InputError:  # Running this job again cannot help.
            draft.work.remove_all()
            if set(state.names()) <= {MARKER, LOCK} and not set(root.names()) & set(OWN_NAMES[:-1]):
                state.remove_all()
                if root.is_local and not existed:
                    os.rmdir(root.url)
            raise
