"""Stands in for the `onert` package: `from onert_py.compat import onert`."""

from typing import NoReturn

from onert_py.compat.onert import infer
from onert_py.compat.onert.enums import NNFW_LAYOUT, NNFW_RUN_CONFIG, NNFW_TYPE, prepare_config
from onert_py.compat.onert.errors import (
    OnertDeprecatedApiError,
    OnertError,
    OnertInsufficientOutputError,
    OnertInvalidStateError,
    OnertOutOfMemoryError,
    OnertUnexpectedNullError,
)
from onert_py.compat.onert.info import dtype, tensorinfo
from onert_py.compat.onert.native import libnnfw_api_pybind

float32, int32, int64, bool = map(dtype, ("float32", "int32", "int64", "bool"))
uint8, quint8, qint8, qint16sym = map(dtype, ("uint8", "uint8", "int8", "int16"))

__all__ = ["infer", "tensorinfo"]


def __getattr__(name: str) -> NoReturn:
    hint = ": onert-py runs models, and does not train them" if name == "experimental" else ""
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
