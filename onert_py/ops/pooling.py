"""Pooling over windows."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, At, Expr, Tensor, apply, broadcast_load, constant, define, load_or, reduce
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, QUANTIZED, require_rank, require_type
from onert_py.ops.fixed_point import clip, divide_rounding
from onert_py.ops.scaling import activate, bounds_of, limits, quantized_bounds, require_quantized
from onert_py.ops.windows import Sliding


@dataclass(frozen=True)
class Pool(Op):
    """Padding takes no part, not even in the count. Quantized levels are pooled as they are."""

    onert_family: ClassVar[tuple[str, ...]] = ("Pool2D",)
    types: ClassVar[frozenset[np.dtype]] = FLOATS | QUANTIZED
    kind: ClassVar[str] = "add"
    padding: str = "SAME"
    stride_w: int = 1
    stride_h: int = 1
    filter_width: int = 1
    filter_height: int = 1
    fused_activation_function: str = "NONE"

    def term(self, x: Any) -> Any:
        return x

    def finish(self, total: Any, count: Any) -> Any:
        return total

    def sliding(self, x: Any) -> Sliding:
        return Sliding(
            self.padding, x.shape[1:3], (self.filter_height, self.filter_width), (self.stride_h, self.stride_w)
        )

    def infer(self, x: Operand) -> Shape:
        require_rank(x, 4)
        require_type(x, self.types)
        return (x.shape[0], *self.sliding(x).shape, x.shape[3])

    def check(self, node: Operation) -> None:
        bounds_of(self.fused_activation_function)
        if node.output.dtype in QUANTIZED and self.fused_activation_function != "NONE":
            require_quantized(node.output)

    def _fill(self, dtype: np.dtype) -> float:
        return 0 if self.kind == "add" else -math.inf if dtype in FLOATS else limits(dtype)[0]

    def _result(self, out: Operand, total: Any, count: Any) -> Any:
        value, activation = self.finish(total, count), self.fused_activation_function
        if out.dtype in FLOATS or activation == "NONE":
            return activate(value, activation)
        return clip(value, *quantized_bounds(out, bounds_of(activation)))

    def reference(self, node: Operation) -> Computation:
        out, sliding = node.output, self.sliding(node.inputs[0])
        join, fill = np.add if self.kind == "add" else np.fmax, self._fill(out.dtype)
        work = np.float32 if out.dtype in FLOATS else np.int64 if self.kind == "add" else out.dtype
        counts = sliding.counts().astype(work)

        def compute(x: np.ndarray) -> np.ndarray:
            padded = sliding.padded(self.term(x.astype(work, copy=False)), fill)
            if math.prod(sliding.size) <= 25:
                total = functools.reduce(join, sliding.taps(padded))
            else:
                total = join.reduce(sliding.patches(padded), axis=(3, 4))
            return self._result(out, total, counts).astype(out.dtype, copy=False)

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        sliding, fill = self.sliding(x), self._fill(x.dtype)
        counts = constant(sliding.counts().astype(FLOAT32 if x.dtype == FLOAT32 else np.int32))

        def element(at: At) -> Expr:
            total = reduce(self.kind, sliding.size, lambda tap: self.term(load_or(x, sliding.source(at, tap), fill)))
            return self._result(node.output, total, broadcast_load(counts, at))

        return define(node.output.shape, x.dtype, element)


@register("MAX_POOL_2D", "Pool2DOptions")
class MaxPool2D(Pool):
    kind = "max"


@register("AVERAGE_POOL_2D", "Pool2DOptions")
class AvgPool2D(Pool):
    def finish(self, total: Any, count: Any) -> Any:
        return total / count if total.dtype == FLOAT32 else divide_rounding(total, count)


@register("L2_POOL_2D", "Pool2DOptions")
class L2Pool2D(Pool):
    types = FLOATS

    def term(self, x: Any) -> Any:
        return x * x

    def finish(self, total: Any, count: Any) -> Any:
        return apply("sqrt", total / count) if isinstance(total, Expr) else np.sqrt(total / count)
