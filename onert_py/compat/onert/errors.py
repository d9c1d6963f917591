"""onert's exceptions, for the statuses 2 to 6 of its C API."""

from onert_py.errors import OnertError


class OnertUnexpectedNullError(OnertError):
    """None was given for a buffer."""


class OnertInvalidStateError(OnertError):
    """The call is not allowed in the session's present state."""


class OnertOutOfMemoryError(OnertError):
    """The host or the device has too little memory."""


class OnertInsufficientOutputError(OnertError):
    """An output is larger than the buffer that was set for it."""


class OnertDeprecatedApiError(OnertError):
    """onert has retired the call."""
