"""The few tensor operations that recurrent layers are written in, once on arrays and once as forms.

Functions given to `map` work alike on arrays and on expressions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onert_py import lowering
from onert_py.ir.operand import Shape
from onert_py.lowering import FLOAT32, INT32, Expr, Tensor, Window, apply, broadcast_load, define
from onert_py.ops.reduction import JOINS, collapsed, replaced
from onert_py.ops.scaling import activate

Value = Any  # an array or a Tensor


class Arrays:
    def constant(self, array: np.ndarray) -> Value:
        return array

    def matrix(self, weights: np.ndarray) -> Value:
        """Weights (outputs, inputs) as `multiply` takes them. Doubles hold every integer sum exactly."""
        return np.ascontiguousarray(weights.T, FLOAT32 if weights.dtype.kind == "f" else np.float64)

    def multiply(self, rows: Value, matrix: Value, bias: np.ndarray) -> Value:
        return (rows @ matrix).astype(bias.dtype, copy=False) + bias

    def map(self, function: Callable[..., Any], dtype: np.dtype, *values: Value) -> Value:
        widened = [x.astype(INT32) if x.dtype.itemsize < 4 else x for x in values]
        return np.asarray(function(*widened), dtype)

    def sum(self, x: Value, axis: int = -1, kind: str = "add") -> Value:
        """Or another reduction. The axis stays."""
        return JOINS[kind].reduce(x, axis, x.dtype, keepdims=True)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x.reshape(shape)

    def part(self, x: Value, axis: int, start: int, stop: int) -> Value:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate(parts, axis)


class Forms:
    def constant(self, array: np.ndarray) -> Tensor:
        return lowering.constant(array)

    def matrix(self, weights: np.ndarray) -> Tensor:
        return lowering.constant(weights[None, :, None, None, :])

    def multiply(self, rows: Tensor, matrix: Tensor, bias: np.ndarray) -> Tensor:
        source, shape = lowering.reshape(rows, (1, 1, *rows.shape)), (rows.shape[0], len(bias))
        sums = lowering.contract(source, matrix, Window(), (1, 1, *shape), bias.dtype, lambda x, at: x, bias=bias)
        return lowering.reshape(sums, shape)

    def map(self, function: Callable[..., Any], dtype: np.dtype, *values: Tensor) -> Tensor:
        shape = np.broadcast_shapes(*(x.shape for x in values))
        return define(shape, dtype, lambda at: function(*(broadcast_load(x, at) for x in values)))

    def sum(self, x: Tensor, axis: int = -1, kind: str = "add") -> Tensor:
        axes, extents = [axis % x.rank], [x.shape[axis]]
        return define(
            collapsed(x.shape, axes),
            x.dtype,
            lambda at: lowering.reduce(kind, extents, lambda k: x[replaced(at, axes, k)]),
        )

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return lowering.reshape(x, shape)

    def part(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
        return define(shape, x.dtype, lambda at: x[(*at[:axis], at[axis] + start, *at[axis + 1 :])])

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return lowering.concatenate([part for part in parts if part.size], axis)


Algebra = Arrays | Forms


def split(on: Algebra, x: Value, count: int) -> list[Value]:
    """Equal parts of each row."""
    width = x.shape[1] // count
    return [on.part(x, 1, k * width, (k + 1) * width) for k in range(count)]


def primitive(name: str, x: Any) -> Any:
    return apply(name, x) if isinstance(x, Expr) else getattr(np, name)(x)


def sigmoid(x: Any) -> Any:
    return 1 / (1 + primitive("exp", -x))


def activation(x: Any, name: str) -> Any:
    return primitive("tanh", x) if name == "TANH" else activate(x, name)
