"""Locks that a forked child can take, even if another thread of its parent held them."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
_locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def once(function: Callable[..., Result]) -> Callable[..., Result]:
    """As `functools.cache`, which gives threads that race a result each. Here they all get the same one."""
    lock, remembered = new_lock(), functools.cache(function)

    @functools.cache
    @functools.wraps(function)
    def in_turn(*arguments: Any) -> Result:
        with lock:
            return remembered(*arguments)

    return in_turn


def _release_all() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
