"""The errors that onert-py raises."""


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
