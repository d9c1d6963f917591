"""Arrays as onert takes them: cast to the model's type, or read as flat buffers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onert_py.compat.onert.errors import OnertInsufficientOutputError, OnertUnexpectedNullError
from onert_py.errors import InputError
from onert_py.execution.executor import to_host
from onert_py.execution.inputs import TensorInfo, as_array
from onert_py.ir.operand import STRING, Shape


def cast(value: Any, info: TensorInfo) -> np.ndarray:
    """onert casts whatever it is given. Here a cast to integers must keep every value."""
    if value is None:
        raise OnertUnexpectedNullError(f"input {info} was given None")
    if isinstance(value, np.ndarray | list | tuple) and info.dtype != STRING:
        try:
            with np.errstate(invalid="ignore"):
                converted = np.asarray(value, info.dtype, order="C")
            if info.dtype.kind == "f" or converted is value or np.array_equal(converted, value):
                return converted
        except (TypeError, ValueError, OverflowError):
            pass
    try:
        return to_host(as_array(value, info))
    except InputError as error:
        raise InputError(str(error).replace("float_io=True)", "float_io=True), or set_input_type here,")) from None


def as_buffer(value: Any, dtype: np.dtype) -> Any:
    """Plain bytes are viewed as elements of this type."""
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(value, dtype, memoryview(value).nbytes // dtype.itemsize)
    return value


def input_view(buffer: Any, info: TensorInfo, shape: Shape | None) -> np.ndarray:
    """The start of the buffer, in this shape. With none, a buffer decides the sizes that the model leaves open."""
    array = cast(buffer, info)
    if shape is None:
        fits = array.ndim == len(info.shape) and all(a in (-1, b) for a, b in zip(info.shape_signature, array.shape))
        shape = array.shape if fits else info.shape
    if array.size < math.prod(shape):
        raise InputError(f"input {info} needs {math.prod(shape)} values, but its buffer holds {array.size}")
    return array.reshape(-1)[: math.prod(shape)].reshape(shape)


def fill(buffer: np.ndarray, output: np.ndarray, index: int) -> None:
    if buffer.size < output.size:
        raise OnertInsufficientOutputError(f"output {index} has {output.size} values; its buffer holds {buffer.size}")
    buffer.reshape(-1)[: output.size] = output.reshape(-1)
