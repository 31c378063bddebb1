"""A folder that goes with its owner, however the owner's process ends.

A signal's default action runs no clean-up, and a library must not take over its host's signals. So a small
process is told of each folder, and removes those that are left when its pipe closes.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The cleaner stays small, and loads it only if there is work.
    from peakscale.pipeline.storage.store import Store


def remove_with(owner: object, store: Store) -> None:
    """Remove the store when nothing refers to `owner` any more, or when this process ends."""
    _tell(store.url, wanted=True)
    weakref.finalize(owner, _remove, store, os.getpid())


def _remove(store: Store, creator: int) -> None:
    if os.getpid() == creator:  # A fork inherits the owner, but its parent still needs the folder.
        store.remove_all()
        _tell(store.url, wanted=False)


def _tell(url: str, wanted: bool) -> None:
    with suppress(OSError):  # Without the cleaner, an orderly end still removes the folder.
        _cleaner(os.getpid()).stdin.write(json.dumps([url, wanted]).encode() + b"\n")


@cache
def _cleaner(parent: int) -> Any:
    cleaner: Any = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,
    )
    with cleaner.stdout as ready:
        ready.read(1)
    return cleaner


def _clean_up_after_parent() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # SLURM and systemd send it to every process of a job.
    print(flush=True)
    folders = dict(map(json.loads, sys.stdin))
    for url in filter(folders.get, folders):
        from peakscale.pipeline.storage.store import Store

        with suppress(Exception):  # Nobody is left to tell, and the other folders must still go.
            Store.at(url).remove_all()


if __name__ == "__main__":
    _clean_up_after_parent()
