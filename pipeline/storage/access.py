"""Who may read a local file, so that what replaces it is no more open than it was."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from typing import NamedTuple


class Access(NamedTuple):
    mode: int
    group: int


def _group_as_others(mode: int) -> int:
    return mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3


def access_to(paths: Iterable[str]) -> Access | None:
    """What all those of the paths that exist allow. None if none exists."""
    statuses = [os.stat(path) for path in paths if os.path.exists(path)]
    if not statuses:
        return None
    mode, group = stat.S_IMODE(statuses[0].st_mode), statuses[0].st_gid
    for status in statuses:
        mode &= status.st_mode if status.st_gid == group else _group_as_others(status.st_mode)
    return Access(mode, group)


def grant(path: str, access: Access | None) -> None:
    if access is None:
        return
    mode, status = access.mode, os.stat(path)
    if status.st_gid != access.group:
        try:
            os.chown(path, -1, access.group)
        except OSError:  # We are not in that group, and ours must not get its rights.
            mode = _group_as_others(mode)
    if mode != stat.S_IMODE(status.st_mode):  # Disks that have no modes may refuse the call.
        os.chmod(path, mode)


def close_like(folder: str, private: Iterable[str]) -> None:
    """Shut out of `folder` whoever may not read all of `private`."""
    allowed, status = access_to(private), os.stat(folder)
    if allowed is None:
        return
    mode = stat.S_IMODE(status.st_mode)
    if not allowed.mode & stat.S_IRGRP:
        mode &= ~stat.S_IRWXG
    if not allowed.mode & stat.S_IROTH:
        mode &= ~stat.S_IRWXO
    grant(folder, Access(mode, allowed.group))
