"""The errors that onert-py raises."""

import contextlib
import errno
from collections.abc import Iterator


class OnertError(RuntimeError):
    """Base of every error; the message names the cause."""


class ModelError(OnertError):
    """The model cannot be read, or is not valid."""


class UnsupportedError(OnertError):
    """The model is valid, but this operation or number type is not implemented here."""


class InputError(OnertError):
    """The data given to a run does not fit the model."""


class ConfigError(OnertError):
    """An argument or environment variable has a bad value."""


class BackendError(OnertError):
    """A backend is unavailable, or its device or compiler failed."""

    backend: str | None = None  # the id of the one that failed, once an executor has seen the error


class RunTimeoutError(OnertError):
    """A run was stopped at its timeout."""


def out_of_memory(error: Exception) -> OnertError:
    return OnertError(f"out of memory: {str(error) or 'the system refused an allocation'}")


@contextlib.contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise out_of_memory(error) from error
