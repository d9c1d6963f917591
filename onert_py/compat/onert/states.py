"""The states of an onert session."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from onert_py.compat.onert.errors import OnertInvalidStateError, OnertOutOfMemoryError
from onert_py.errors import OnertError

Method = TypeVar("Method", bound=Callable[..., Any])
INITIALIZED, LOADED, PREPARED, RUNNING, FINISHED = "INITIALIZED", "MODEL_LOADED", "PREPARED", "RUNNING", "FINISHED_RUN"
READY, OPEN = (PREPARED, FINISHED), (LOADED, PREPARED, RUNNING, FINISHED)


def allowed(*states: str) -> Callable[[Method], Method]:
    """Refuses the call in any other state, and keeps the message of an error."""

    def decorate(method: Any) -> Any:
        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **named: Any) -> Any:
            try:
                if self.state not in states:
                    wanted = " or ".join(states)
                    raise OnertInvalidStateError(f"{method.__name__}() needs the state {wanted}, not {self.state}")
                return method(self, *arguments, **named)
            except OnertError as error:
                self._last_error = str(error)
                if "out of memory" in self._last_error and type(error) is not OnertOutOfMemoryError:
                    raise OnertOutOfMemoryError(self._last_error) from error
                raise

        return call

    return decorate
