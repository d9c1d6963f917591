"""Checks what the caller passes to a run, and turns it into arrays that backends take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.errors import InputError
from onert_py.ir.operand import STRING, Operand, Shape, as_strings

_DLPACK_HOST_TYPES = (1, 3)  # plain and pinned memory


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. `scale` is 0 where it is not quantized."""

    name: str
    shape: Shape
    dtype: np.dtype
    scale: float
    zero_point: int
    shape_signature: Shape  # -1 where the model declares that any size will do

    @classmethod
    def of(cls, operand: Operand, name: str, shape: Shape) -> TensorInfo:
        return cls(name, shape, operand.dtype, operand.scale, operand.zero_point, operand.shape_signature or shape)

    def __str__(self) -> str:
        return f"{self.name!r} ({'string' if self.dtype == STRING else self.dtype}{list(self.shape_signature)})"


def in_order(inputs: Any, expected: Sequence[TensorInfo]) -> Sequence[Any]:
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(expected):
        names = ", ".join(map(str, expected))
        raise InputError(f"the model takes {len(expected)} inputs, but {len(values)} were given; it takes {names}")
    return values


def by_name(inputs: Any, names: Sequence[str]) -> list[Any]:
    if len(set(names)) != len(names):
        raise InputError("some of the model's inputs share a name: give them as a list")
    for problem, found in (("unknown", set(inputs) - set(names)), ("missing", set(names) - set(inputs))):
        if found:
            listed = ", ".join(sorted(map(repr, found)))
            raise InputError(f"{problem} input {listed}; the model takes {', '.join(map(repr, names))}")
    return [inputs[name] for name in names]


def as_array(value: Any, info: TensorInfo) -> Any:
    """A C-contiguous NumPy array of the input's type, or an array on a device as it is."""
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOST_TYPES:
        if isinstance(value.dtype, np.dtype) and value.dtype != info.dtype:
            raise InputError(f"input {info} was given an array of type {value.dtype}")
        return value
    try:
        if info.dtype == STRING:
            return as_strings(np.asarray(value, STRING))
        array = np.asarray(value)
        # Python's numbers have no type of their own, so they take the input's if they fit in it.
        if not hasattr(value, "dtype") and array.dtype.kind in ("biuf" if info.dtype.kind in "fc" else "biu"):
            converted = array.astype(info.dtype)
            array = converted if info.dtype.kind in "fc" or np.array_equal(converted, array) else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {info} cannot be made from this {type(value).__name__}: {error}") from error
    if array.dtype.newbyteorder("=") != info.dtype:
        hint = f"; it is quantized with scale {info.scale:g} and zero point {info.zero_point}" if info.scale else ""
        raise InputError(f"input {info} was given an array of type {array.dtype}{hint}")
    return np.asarray(array, info.dtype, order="C")
