"""Quantized tensors that stand for their real values. Generated code keeps the constant ones small."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onert_py.ir.operand import Operand
from onert_py.lowering import (
    FLOAT32,
    At,
    Expr,
    Index,
    Tensor,
    broadcast_load,
    cast,
    constant,
    define,
    index_value,
    ravel,
    reduce,
    unravel,
)
from onert_py.ops.scaling import dequantize, parameters

HALF_GROUP = 16  # a byte holds two 4-bit values that are this far apart, so that a vector of bytes gives two of values


def _level(byte: Expr, half: Index | int) -> Expr:
    return byte << index_value(28 - half * 4) >> 28


class Stored:
    """The operand as a matrix with a row per entry of its first axis.

    With `by_columns`, constants are laid out for code that takes many rows at a time.
    """

    def __init__(self, operand: Operand, tensor: Tensor, by_columns: bool = False) -> None:
        assert operand.quantization is not None
        self.operand, self.block, self.by_columns = operand, operand.quantization.block, by_columns
        self.rows, self.depth = tensor.shape[0], tensor.size // tensor.shape[0]
        self.is_packed, self.tensor, data = False, tensor, tensor.data
        if data is not None:
            self.is_packed = self.depth % (2 * HALF_GROUP) == 0 and data.min() >= -8 and data.max() < 8
            if self.is_packed:
                halves = data.astype(np.int8, copy=False).reshape(self.rows, -1, 2, HALF_GROUP)
                data = halves[:, :, 0] & 15 | halves[:, :, 1] << 4
            self.tensor = self._matrix(data)
        scales, zero_points = parameters(operand)
        self.columns = [self._column(scales), *([self._column(zero_points)] if zero_points.any() else [])]

    def _matrix(self, data: np.ndarray) -> Tensor:
        data = data.reshape(self.rows, -1)
        return constant(data.T if self.by_columns else data)

    def _column(self, values: np.ndarray) -> Tensor:
        return self._matrix(values) if self.block else constant(values)

    def _load(self, matrix: Tensor, row: Index, k: Index) -> Expr:
        return matrix[(k, row) if self.by_columns else (row, k)]

    def _place(self, row: Index, k: Index) -> At:
        return (row, *unravel(k, self.operand.shape[1:]))

    def parameter(self, which: int, row: Index, k: Index) -> Expr:
        """0 is the scale, and 1 the zero point."""
        column = self.columns[which]
        return self._load(column, row, k // self.block) if self.block else broadcast_load(column, self._place(row, k))

    def centred(self, row: Index, k: Index) -> Expr:
        if self.is_packed:
            byte = self._load(self.tensor, row, k // (2 * HALF_GROUP) * HALF_GROUP + k % HALF_GROUP)
            level = _level(byte, k // HALF_GROUP % 2)
        else:
            level = self.tensor[self._place(row, k)] if self.tensor.data is None else self._load(self.tensor, row, k)
        return cast(level - self.parameter(1, row, k) if len(self.columns) > 1 else level, FLOAT32)

    def __getitem__(self, at: At) -> Expr:
        """The real value, at an index of the operand."""
        k = ravel(at[1:], self.operand.shape[1:])
        return self.centred(at[0], k) * self.parameter(0, at[0], k)

    def dot(self, row: Index, x: Callable[[Index], Expr]) -> Expr:
        """The sum of a row's real values, each times `x` of its position. Scales must go by blocks or by rows."""
        # A term takes two vectors of values that share their bytes and their scale.
        group = self.block or self.depth
        runs, width = (1, group) if group % (2 * HALF_GROUP) else (2, HALF_GROUP)

        def term(at: At) -> Expr:
            first = at[0] * runs * width + at[1]
            head, *tail = (self.centred(row, k) * x(k) for k in (first + run * width for run in range(runs)))
            return sum(tail, head) * self.parameter(0, row, first)

        return reduce("add", [self.depth // (runs * width), width], term)


def dequantized(operand: Operand, tensor: Tensor) -> Tensor:
    """The tensor of this operand, as float32."""
    if tensor.dtype == FLOAT32:
        return tensor
    if tensor.data is not None:
        return constant(dequantize(operand, tensor.data))
    if operand.quantization is None:
        return define(tensor.shape, FLOAT32, lambda at: cast(tensor[at], FLOAT32))
    scales, zero_points = map(constant, parameters(operand))
    return define(
        tensor.shape,
        FLOAT32,
        lambda at: cast(tensor[at] - broadcast_load(zero_points, at), FLOAT32) * broadcast_load(scales, at),
    )
