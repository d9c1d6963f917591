"""Operators that change or report shapes, and those that make tensors from sizes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import INT32, Tensor, broadcast_load, cast, const, constant, define, index_value, reshape
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import (
    INDICES,
    REALS,
    axis_of,
    broadcast,
    index_type,
    integers,
    known,
    require,
    require_rank,
    require_same_type,
    require_type,
    sizes,
)
from onert_py.ops.scaling import zero_of


class Reshaping(Op):
    """The same elements in the same order."""

    partwise = True

    def reference(self, node: Operation) -> Computation:
        shape = node.output.shape
        return lambda x, *_: x.reshape(shape)

    def lower(self, node: Operation, x: Tensor, *_: Tensor | None) -> Tensor:
        return reshape(x, node.output.shape)


@register("RESHAPE", "ReshapeOptions")
@dataclass(frozen=True)
class Reshape(Reshaping):
    arity = (1, 2)
    new_shape: tuple[int, ...] = ()

    def infer(self, x: Operand, shape: Operand | None) -> Shape:
        if shape is not None and shape.rank == 1 and shape.dtype in INDICES:
            asked = integers(shape)
        else:  # old files write a scalar's shape as [0]
            asked = [] if self.new_shape == (0,) and x.size else list(self.new_shape)
        problem = f"{x} cannot be reshaped to {asked}"
        require(asked.count(-1) <= 1 and min(asked, default=0) >= -1, problem)
        if -1 in asked:
            # Where both sides are empty, the other axes tell the size that is left open.
            have, rest = (
                math.prod(n for n in side if n > 0 or (n == 0 and 0 not in asked)) for side in (x.shape, asked)
            )
            asked[asked.index(-1)] = have // rest
        require(math.prod(asked) == x.size, problem)
        return tuple(asked)


@register("SQUEEZE", "SqueezeOptions")
@dataclass(frozen=True)
class Squeeze(Reshaping):
    squeeze_dims: tuple[int, ...] = ()

    def infer(self, x: Operand) -> Shape:
        ones = {axis for axis, extent in enumerate(x.shape) if extent == 1}
        dropped = {axis_of(axis, x.rank) for axis in self.squeeze_dims} or ones
        require(dropped <= ones, f"{x} is not of size 1 along {list(self.squeeze_dims)}")
        return tuple(extent for axis, extent in enumerate(x.shape) if axis not in dropped)


@register("EXPAND_DIMS", "ExpandDimsOptions")
class ExpandDims(Reshaping):
    arity = (2, 2)

    def infer(self, x: Operand, axis: Operand) -> Shape:
        place = axis_of(integers(axis, 1)[0], x.rank + 1)
        return (*x.shape[:place], 1, *x.shape[place:])


@register("DENSIFY", "DensifyOptions")
class Densify(Reshaping):
    """Sparse constants are already dense when they have been read."""

    def infer(self, x: Operand) -> Shape:
        return x.shape


class Known(Op):
    """An operator whose result is known as soon as its shape is."""

    def value(self, *inputs: Any) -> np.ndarray:
        raise NotImplementedError

    def infer(self, *inputs: Operand) -> Shape:
        return self.value(*inputs).shape

    def reference(self, node: Operation) -> Computation:
        value = self.value(*node.inputs).astype(node.output.dtype)
        return lambda *_: value

    def lower(self, node: Operation, *inputs: Tensor) -> Tensor:
        return constant(self.value(*node.inputs).astype(node.output.dtype))


@register("SHAPE", "ShapeOptions", onert=["Shape"])
@dataclass(frozen=True)
class ShapeOf(Known):
    reads_only_shapes = True
    out_type: str = "INT32"

    def value(self, x: Operand) -> np.ndarray:
        return np.array(x.shape)

    def result_dtype(self, x: Operand) -> np.dtype:
        return index_type(self.out_type)


@register("RANK", "RankOptions")
class Rank(Known):
    reads_only_shapes = True

    def value(self, x: Operand) -> np.ndarray:
        return np.array(x.rank)

    def result_dtype(self, x: Operand) -> np.dtype:
        return INT32


@register("BROADCAST_ARGS")
class BroadcastArgs(Op):
    arity = (2, 2)

    def infer(self, a: Operand, b: Operand) -> Shape:
        require_type(a, INDICES)
        require_same_type(a, b)
        return (max(a.size, b.size),)

    def reference(self, node: Operation) -> Computation:
        return lambda a, b: np.array(broadcast(tuple(a.ravel().tolist()), tuple(b.ravel().tolist())), a.dtype)


@register("ZEROS_LIKE", "ZerosLikeOptions", onert=["ElementwiseUnary"])
class ZerosLike(Op):
    reads_only_shapes = True

    def infer(self, x: Operand) -> Shape:
        return x.shape

    def reference(self, node: Operation) -> Computation:
        out = node.output
        return lambda _: np.full(out.shape, zero_of(out), out.dtype)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        return define(x.shape, x.dtype, lambda at: const(zero_of(node.output), x.dtype))


@register("BROADCAST_TO", "BroadcastToOptions")
class BroadcastTo(Op):
    partwise = True
    arity = (2, 2)

    def infer(self, x: Operand, shape: Operand) -> Shape:
        asked = sizes(shape)
        require(broadcast(x.shape, asked) == asked, f"{x} does not broadcast to {list(asked)}")
        return asked

    def reference(self, node: Operation) -> Computation:
        shape = node.output.shape
        return lambda x, _: np.broadcast_to(x, shape)

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        return define(node.output.shape, x.dtype, lambda at: broadcast_load(x, at))


@register("FILL", "FillOptions")
class Fill(Op):
    arity = (2, 2)

    def infer(self, shape: Operand, value: Operand) -> Shape:
        require_rank(shape, 1)
        require(value.size == 1, f"{value} must be one value")
        return sizes(shape)

    def result_dtype(self, shape: Operand, value: Operand) -> np.dtype:
        return value.dtype

    def reference(self, node: Operation) -> Computation:
        shape = node.output.shape
        return lambda _, value: np.full(shape, value.reshape(()), value.dtype)

    def lower(self, node: Operation, _: Tensor, value: Tensor) -> Tensor:
        return define(node.output.shape, value.dtype, lambda at: value[(0,) * value.rank])


@register("RANGE", "RangeOptions")
class Range(Op):
    arity = (3, 3)

    def infer(self, *bounds: Operand) -> Shape:
        require_type(bounds[0], REALS)
        require_same_type(*bounds)
        require(all(bound.size == 1 for bound in bounds), "its inputs must be single values")
        start, limit, delta = (known(bound).ravel()[0] for bound in bounds)
        reaches = np.isfinite([start, limit, delta]).all() and (start <= limit if delta > 0 else start >= limit)
        require(delta != 0 and reaches, f"steps of {delta} do not lead from {start} to {limit}")
        if bounds[0].dtype.kind == "f":
            return (int(min(float(np.ceil(abs((limit - start) / delta))), 2.0**62)),)
        return (-((int(start) - int(limit)) // int(delta)),)

    def reference(self, node: Operation) -> Computation:
        out = node.output
        return lambda start, _, delta: start.ravel() + np.arange(out.size).astype(out.dtype) * delta.ravel()

    def lower(self, node: Operation, *bounds: Tensor) -> Tensor:
        out, (start, _, delta) = node.output, (bound[(0,) * bound.rank] for bound in bounds)
        return define(out.shape, out.dtype, lambda at: cast(index_value(at[0]), start.dtype) * delta + start)
