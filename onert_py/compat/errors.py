"""The error that both layers raise where their originals raise ValueError."""

from onert_py.errors import OnertError


class ArgumentError(OnertError, ValueError):
    """A call was given a value that it cannot take."""
