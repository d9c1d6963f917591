"""Tensors of the graph and their quantization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]

STRING = np.dtype(object)  # the elements are bytes
RESOURCE = np.dtype([("resource", np.int32)])  # the handle of a variable or a table


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), with one entry in all or one per slice along `axis`."""

    scales: np.ndarray  # float32, 1-D
    zero_points: np.ndarray  # int64, as long as `scales`
    axis: int = 0
    block: int = 0  # if set, there is an entry for each run of this many values along the last axis, in row-major order

    @property
    def per_channel(self) -> bool:
        return len(self.scales) > 1


@dataclass(eq=False, repr=False)
class Operand:
    """A tensor of the graph. Operands compare by identity."""

    name: str
    dtype: np.dtype
    shape: Shape
    quantization: Quantization | None = None
    data: np.ndarray | None = None  # set for constants, in this shape and dtype
    shape_signature: Shape | None = None  # -1 where the file allows any size
    is_variable: bool = False  # state that a recurrent operator updates and that lasts between runs

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The per-tensor scale; 0 when not quantized."""
        return float(self.quantization.scales[0]) if self.quantization else 0.0

    @property
    def zero_point(self) -> int:
        return int(self.quantization.zero_points[0]) if self.quantization else 0

    def __repr__(self) -> str:
        # The name comes from the file: repr keeps control characters out of terminals.
        return f"{self.name!r} ({self.dtype}{list(self.shape)})"


def fresh(operand: Operand, shape: Shape | None = None) -> Operand:
    """A computed tensor of the same type."""
    return Operand(operand.name, operand.dtype, operand.shape if shape is None else shape, operand.quantization)


def integers(values: Sequence[int], dtype: type | np.dtype = np.int32) -> Operand:
    """A constant vector of sizes or axes."""
    return Operand("integers", np.dtype(dtype), (len(values),), data=np.array(values, dtype))


def as_strings(array: np.ndarray) -> np.ndarray:
    """Text or bytes as a string tensor holds them."""
    items = [item.encode() if isinstance(item, str) else bytes(memoryview(item)) for item in array.flat]
    return np.array(items, STRING).reshape(array.shape)
