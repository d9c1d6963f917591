"""Checks on operands, shared by all operators. Their messages follow the name of the operation."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np

from onert_py.errors import ModelError, UnsupportedError
from onert_py.ir.operand import Operand, Shape


def dtypes(names: str) -> frozenset[np.dtype]:
    return frozenset(map(np.dtype, names.split()))


FLOATS = dtypes("float16 float32 float64")
QUANTIZED = dtypes("int8 uint8 int16")
INDICES = dtypes("int16 int32 int64")
INTEGERS = dtypes("int8 uint8 int16 uint16 int32 uint32 int64 uint64")
BOOLS = dtypes("bool")
COMPLEX = dtypes("complex64 complex128")
REALS = FLOATS | INTEGERS


class DataDependentShape(UnsupportedError):
    """An output's shape depends on the values of `operand`, which are only known at run time."""

    def __init__(self, operand: Operand) -> None:
        super().__init__(f"its output shape depends on the values of {operand}")
        self.operand = operand


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def require_type(operand: Operand, allowed: Collection[np.dtype]) -> None:
    if operand.dtype not in allowed:
        raise ModelError(f"{operand} must be of type {' or '.join(sorted(map(str, allowed)))}")


def require_same_type(first: Operand, *others: Operand | None) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise ModelError(f"{first} and {other} must have the same type")


def require_rank(operand: Operand, least: int, most: int | None = None) -> None:
    """Without `most`, the rank must be `least` exactly."""
    if not least <= operand.rank <= (least if most is None else most):
        raise ModelError(f"{operand} must have rank {least}" + ("" if most is None else f" to {most}"))


def require_shape(operand: Operand, shape: Iterable[int]) -> None:
    if operand.shape != tuple(shape):
        raise ModelError(f"{operand} must have shape {list(shape)}")


def known(operand: Operand) -> np.ndarray:
    """The values of an operand that decides an output's shape."""
    if operand.data is None:
        raise DataDependentShape(operand)
    return operand.data


def integers(operand: Operand, count: int | None = None) -> list[int]:
    """`known`, for sizes and axes: a flat list, of `count` entries if that is given."""
    require_type(operand, INDICES)
    if count is not None and operand.size != count:
        raise ModelError(f"{operand} must have {count} entries")
    return known(operand).ravel().tolist()


def sizes(operand: Operand, count: int | None = None) -> Shape:
    values = integers(operand, count)
    require(min(values, default=0) >= 0, f"sizes must not be negative: {values}")
    return tuple(values)


def axis_of(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):  # the second is for too many axes
        raise ModelError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


def index_type(name: str) -> np.dtype:
    """The type that an option such as `output_type` names."""
    require(name in ("INT32", "INT64"), f"its output type must be INT32 or INT64, not {name!r}")
    return np.dtype(name.lower())
