"""Choosing among a driver's devices, and keeping forked processes away from a driver."""

from __future__ import annotations

import os
from collections.abc import Sequence

from onert_py.errors import BackendError

_started_in: dict[str, int] = {}  # process id by backend


def choose_device(names: Sequence[str], wanted: str | None, default: int) -> int | str:
    """The position of the device that an index or a part of a name asks for; or, as text, why there is none."""
    if wanted is None:
        return default
    if wanted.isdecimal() and int(wanted) < len(names):
        return int(wanted)
    # A number past the end can still be part of a name, as in "4090", but "1" is not meant to find an H100.
    found = [k for k, name in enumerate(names) if wanted.lower() in name.lower()]
    if found and not (wanted.isdecimal() and len(wanted) < 3):
        return found[0]
    return f"no device matches {wanted!r}; there are " + ", ".join(f"{k}: {name}" for k, name in enumerate(names))


def forked_after_start(backend: str) -> str | None:
    """Why the driver cannot be used, in a forked child of a process that had started it. It would hang."""
    if _started_in.setdefault(backend, os.getpid()) == os.getpid():
        return None
    return f'{backend} does not survive a fork; start processes with multiprocessing\'s "spawn" method'


def refuse_fork(backend: str) -> None:
    if reason := forked_after_start(backend):
        raise BackendError(reason)
