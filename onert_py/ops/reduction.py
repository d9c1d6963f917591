"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    At,
    Expr,
    Index,
    Tensor,
    cast,
    define,
    index_value,
    nonnegative,
    pad,
    reduce,
    reshape,
    select,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import BOOLS, FLOATS, REALS, axis_of, index_type, integers, require, require_type
from onert_py.ops.scaling import Requantizer, WideRequantizer, is_quantized, limits, require_quantized
from onert_py.ops.slicing import strided

JOINS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.fmax,
    "min": np.fmin,
    "or": np.logical_or,
    "and": np.logical_and,
}


def join_for(kind: str, dtype: np.dtype) -> str:
    """Arithmetic on bools is logic."""
    return {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(kind, kind) if dtype == BOOL else kind


def replaced(at: At, axes: Sequence[int], parts: Sequence[Index | int]) -> At:
    """`at` with these axes set to `parts`."""
    changes = dict(zip(axes, parts))
    return tuple(Index.of(changes.get(axis, index)) for axis, index in enumerate(at))


def collapsed(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


@dataclass(frozen=True)
class Reduction(Op):
    """The least and the greatest pass NaN over, as in LiteRT."""

    arity = (2, 2)
    onert_family = ("Reduce",)
    types: ClassVar[frozenset[np.dtype]] = REALS | BOOLS
    kind: ClassVar[str]
    keep_dims: bool = False

    @staticmethod
    def axes(x: Operand, axes: Operand) -> tuple[int, ...]:
        return tuple(sorted({axis_of(axis, x.rank) for axis in integers(axes)})) if x.rank else ()

    def infer(self, x: Operand, axes: Operand) -> Shape:
        require_type(x, self.types)
        chosen = self.axes(x, axes)
        if self.keep_dims:
            return collapsed(x.shape, chosen)
        return tuple(extent for axis, extent in enumerate(x.shape) if axis not in chosen)

    def check(self, node: Operation) -> None:
        if self.kind in ("add", "mul") and is_quantized(node.operands[0]):
            require_quantized(node.operands[0], node.output)

    def sum_type(self, x: Operand) -> np.dtype:
        return FLOAT32 if x.dtype == np.float16 else x.dtype

    def finish(self, x: Operand, out: Operand, total: Any, count: int) -> Any:
        """The result from the joined elements, as an array or an expression."""
        return cast(total, out.dtype) if isinstance(total, Expr) and self.kind in ("add", "mul") else total

    def reference(self, node: Operation) -> Computation:
        source, out, axes = node.operands[0], node.output, self.axes(*node.operands)
        count = math.prod(source.shape[axis] for axis in axes)
        start: dict[str, Any] = {}
        kind = join_for(self.kind, out.dtype)
        if kind in ("min", "max"):
            start["initial"] = ((-math.inf, math.inf) if out.dtype in FLOATS else limits(out.dtype))[self.kind == "min"]

        def compute(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            total = np.reshape(JOINS[kind].reduce(x, axes, self.sum_type(source), **start), -1)
            return self.finish(source, out, total, count).astype(out.dtype, copy=False).reshape(out.shape)

        return compute

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        source, out, axes = node.operands[0], node.output, self.axes(*node.operands)
        extents = [x.shape[axis] for axis in axes]

        def element(at: At) -> Expr:
            def term(inner: At) -> Expr:
                value = x[replaced(at, axes, inner)]
                return cast(value, INT64) if self.sum_type(source) == INT64 else value

            return self.finish(source, out, reduce(join_for(self.kind, x.dtype), extents, term), math.prod(extents))

        return reshape(define(collapsed(x.shape, axes), out.dtype, element), out.shape)


@register("SUM", "ReducerOptions")
class ReduceSum(Reduction):
    kind = "add"

    def sum_type(self, x: Operand) -> np.dtype:
        return INT32 if is_quantized(x) else super().sum_type(x)

    def check(self, node: Operation) -> None:
        super().check(node)
        if is_quantized(node.operands[0]):
            self.requantizer(node.operands[0], node.output, 1)

    def requantizer(self, x: Operand, out: Operand, count: int) -> Requantizer:
        return Requantizer(x.scale / out.scale, out)

    def finish(self, x: Operand, out: Operand, total: Any, count: int) -> Any:
        if is_quantized(x):
            return self.requantizer(x, out, count)(total - np.int64(x.zero_point * count))
        return super().finish(x, out, total, count)


@register("MEAN", "ReducerOptions", onert=["ReduceMean"])
class Mean(ReduceSum):
    types = REALS

    def sum_type(self, x: Operand) -> np.dtype:
        return INT64 if x.dtype.kind in "iu" and not is_quantized(x) else super().sum_type(x)

    def requantizer(self, x: Operand, out: Operand, count: int) -> Requantizer:
        result = super().requantizer(x, out, count)
        result.multiplier.divide(max(count, 1))
        return result

    def finish(self, x: Operand, out: Operand, total: Any, count: int) -> Any:
        if x.dtype in FLOATS:
            total = total / count
        elif not is_quantized(x):
            count = max(count, 1)
            total = total / count if isinstance(total, Expr) else (total - np.fmod(total, count)) // count
        return super().finish(x, out, total, count)


@register("REDUCE_PROD", "ReducerOptions")
class ReduceProd(Reduction):
    kind = "mul"

    def reference(self, node: Operation) -> Computation:
        source, out, axes = node.operands[0], node.output, self.axes(*node.operands)
        if not is_quantized(source):
            return super().reference(node)
        count = math.prod(source.shape[axis] for axis in axes)
        step = WideRequantizer(source.scale / out.scale ** (1 / max(count, 1)), out)

        def compute(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            # Each partial product takes an equal share of the rescaling.
            factors = (
                np.moveaxis(x, axes, range(len(axes))).reshape(count, out.size).astype(np.int64) - source.zero_point
            )
            product = factors[0] if count else np.ones(out.size, np.int64)
            for factor in factors[1:]:
                product = step.scaled(product * factor, 0)
            return step(product).astype(out.dtype).reshape(out.shape)

        return compute

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        if is_quantized(node.operands[0]):
            raise UnsupportedError("a quantized product is taken one factor after another")
        return super().lower(node, x, _)


@register("REDUCE_MAX", "ReducerOptions")
class ReduceMax(Reduction):
    kind = "max"


@register("REDUCE_MIN", "ReducerOptions")
class ReduceMin(Reduction):
    kind = "min"


@register("REDUCE_ANY", "ReducerOptions")
class ReduceAny(Reduction):
    types, kind = BOOLS, "or"


@register("REDUCE_ALL", "ReducerOptions")
class ReduceAll(Reduction):
    types, kind = BOOLS, "and"


@register("ARG_MAX", "ArgMaxOptions")
@dataclass(frozen=True)
class ArgMax(Op):
    """The first of equals wins, and NaN never does."""

    arity = (2, 2)
    onert_family = ("ArgMinMax",)
    kind: ClassVar[str] = "max"
    output_type: str = "INT32"

    @staticmethod
    def axis(x: Operand, axis: Operand) -> int:
        return axis_of(integers(axis, 1)[0], x.rank)

    def infer(self, x: Operand, axis: Operand) -> Shape:
        require_type(x, REALS | BOOLS)
        chosen = self.axis(x, axis)
        require(x.shape[chosen] > 0, f"{x} is empty along axis {chosen}")
        return x.shape[:chosen] + x.shape[chosen + 1 :]

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return index_type(self.output_type)

    def reference(self, node: Operation) -> Computation:
        axis, dtype, join = self.axis(*node.operands), node.output.dtype, JOINS[self.kind]
        return lambda x, _: np.asarray((x == join.reduce(x, axis, keepdims=True)).argmax(axis), dtype)

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        axis, out = self.axis(*node.operands), node.output
        extent = x.shape[axis]

        def element(at: At) -> Expr:
            def value(inner: At) -> Expr:
                found = x[replaced(at, [axis], inner)]
                return cast(found, INT32) if x.dtype == BOOL else found

            best = reduce(self.kind, [extent], value)
            first = reduce("min", [extent], lambda i: select(value(i).eq(best), index_value(i[0]), extent))
            return cast(select(first < extent, first, 0), out.dtype)

        return reshape(define(collapsed(x.shape, [axis]), out.dtype, element), out.shape)


@register("ARG_MIN", "ArgMinOptions")
class ArgMin(ArgMax):
    kind = "min"


SCAN_BLOCK = 32  # a scan as one sum per element is quadratic, so a long one goes by blocks


def _scanned(x: Tensor, exclusive: bool) -> Tensor:
    """Running sums along the middle one of three axes."""
    outer, length, inner = x.shape

    def summed(at: At) -> Expr:
        def term(i: At) -> Expr:
            return select(nonnegative(at[1] - i[0] - int(exclusive)), x[at[0], i[0], at[2]], 0)

        return cast(reduce("add", [length], term), x.dtype)

    if length <= 2 * SCAN_BLOCK:
        return define(x.shape, x.dtype, summed)
    count = -(-length // SCAN_BLOCK)
    blocks = reshape(pad(x, [(0, 0), (0, -length % SCAN_BLOCK), (0, 0)], 0), (outer * count, SCAN_BLOCK, inner))

    def total(at: At) -> Expr:
        return cast(reduce("add", [SCAN_BLOCK], lambda i: blocks[at[0] * count + at[1], i[0], at[2]]), x.dtype)

    within, before = _scanned(blocks, exclusive), _scanned(define((outer, count, inner), x.dtype, total), True)

    def element(at: At) -> Expr:
        block, step = at[1] // SCAN_BLOCK, at[1] % SCAN_BLOCK
        return cast(before[at[0], block, at[2]] + within[at[0] * count + block, step, at[2]], x.dtype)

    return define(x.shape, x.dtype, element)


@register("CUMSUM", "CumsumOptions")
@dataclass(frozen=True)
class Cumsum(Op):
    arity = (2, 2)
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: Operand, axis: Operand) -> Shape:
        require_type(x, REALS)
        ArgMax.axis(x, axis)
        return x.shape

    def reference(self, node: Operation) -> Computation:
        axis, order = ArgMax.axis(*node.operands), slice(None, None, -1 if self.reverse else 1)

        def compute(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            rows = np.moveaxis(x, axis, 0)[order]
            if self.exclusive:
                rows = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])
            return np.moveaxis(rows.cumsum(0, x.dtype)[order], 0, axis)

        return compute

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        axis = ArgMax.axis(*node.operands)
        shape = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        order = [range(n)[:: -1 if self.reverse and k == 1 else 1] for k, n in enumerate(shape)]
        return reshape(strided(_scanned(strided(reshape(x, shape), order), self.exclusive), order), x.shape)
