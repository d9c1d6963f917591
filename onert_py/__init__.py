"""Runs .tflite and .circle models on CUDA, OpenCL and the CPU."""

from onert_py.backend.discovery import devices
from onert_py.errors import (
    BackendError,
    ConfigError,
    InputError,
    ModelError,
    OnertError,
    RunTimeoutError,
    UnsupportedError,
)
from onert_py.formats import load, save
from onert_py.ir.builder import ModelBuilder
from onert_py.ops.external import CustomOp
from onert_py.session import Session

__all__ = [
    "BackendError",
    "ConfigError",
    "CustomOp",
    "InputError",
    "ModelBuilder",
    "ModelError",
    "OnertError",
    "RunTimeoutError",
    "Session",
    "UnsupportedError",
    "devices",
    "load",
    "save",
]
