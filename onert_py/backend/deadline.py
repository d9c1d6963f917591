"""Stops runs that would go on for ever. Whatever repeats without a bound calls `check` between its trips."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
from collections.abc import Iterator
from contextvars import ContextVar

from onert_py.errors import ConfigError, OnertError, RunTimeoutError


class Deadline:
    """It counts from now. It also ends with the one that is in force where it is made."""

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
            raise ConfigError(f"timeout must be a positive number of seconds, not {seconds!r}")
        self._seconds, self._end = seconds, time.monotonic() + (seconds or math.inf)
        self._outer, self._is_cancelled = _current.get(), False

    def cancel(self) -> None:
        self._is_cancelled = True

    def check(self) -> None:
        if self._is_cancelled:
            raise OnertError("the run was cancelled")
        if time.monotonic() > self._end:
            raise RunTimeoutError(f"the run did not end within its timeout of {self._seconds} s")
        if self._outer:
            self._outer.check()

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        """For the calling thread."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def check() -> None:
    """Raises if the calling thread's run is past its timeout, or was cancelled."""
    if deadline := _current.get():
        deadline.check()
