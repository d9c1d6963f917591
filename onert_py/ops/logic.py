"""Comparisons, logic and selection."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import BOOL, Expr, Tensor, apply, broadcast_load, define, reshape, select
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.binary import Binary, IntegerRule
from onert_py.ops.checks import BOOLS, REALS, broadcast, require, require_same_type, require_type
from onert_py.ops.fixed_point import Ints
from onert_py.ops.scaling import Multiplier


class Comparison(Binary):
    onert_family = ("Comparison",)
    swapped: ClassVar[bool] = False  # whether `primitive` takes the operands the other way round

    def infer(self, a: Operand, b: Operand) -> Shape:
        if self.primitive not in ("eq", "ne"):
            require_type(a, REALS)
        require_same_type(a, b)
        return broadcast(a.shape, b.shape)

    def result_dtype(self, *inputs: Any) -> np.dtype:
        return BOOL

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return apply(self.primitive, *((b, a) if self.swapped else (a, b)))

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        first, second = Multiplier(a.scale), Multiplier(b.scale)

        def rule(x: Ints, y: Ints) -> Ints:
            compare: IntegerRule = self.scalar if isinstance(x, Expr) else self.compute
            return compare(first((x - a.zero_point) << 8), second((y - b.zero_point) << 8))

        return rule


@register("EQUAL", "EqualOptions")
class Equal(Comparison):
    function, primitive = np.equal, "eq"


@register("NOT_EQUAL", "NotEqualOptions")
class NotEqual(Comparison):
    function, primitive = np.not_equal, "ne"


@register("LESS", "LessOptions")
class Less(Comparison):
    function, primitive = np.less, "lt"


@register("LESS_EQUAL", "LessEqualOptions")
class LessEqual(Comparison):
    function, primitive = np.less_equal, "le"


@register("GREATER", "GreaterOptions")
class Greater(Comparison):
    function, primitive, swapped = np.greater, "lt", True


@register("GREATER_EQUAL", "GreaterEqualOptions")
class GreaterEqual(Comparison):
    function, primitive, swapped = np.greater_equal, "le", True


@register("LOGICAL_AND", "LogicalAndOptions")
class LogicalAnd(Binary):
    types, function, primitive = BOOLS, np.logical_and, "and"


@register("LOGICAL_OR", "LogicalOrOptions")
class LogicalOr(Binary):
    types, function, primitive = BOOLS, np.logical_or, "or"


@register("SELECT_V2", "SelectV2Options", onert=["Select"])
class SelectV2(Op):
    partwise = True
    arity = (3, 3)

    def aligned(self, condition: Operand, a: Operand, b: Operand) -> Shape:
        """The shape in which the condition broadcasts."""
        return condition.shape

    def infer(self, condition: Operand, a: Operand, b: Operand) -> Shape:
        require_type(condition, BOOLS)
        require_same_type(a, b)
        return broadcast(self.aligned(condition, a, b), a.shape, b.shape)

    def result_dtype(self, condition: Operand, a: Operand, b: Operand) -> np.dtype:
        return a.dtype

    def reference(self, node: Operation) -> Computation:
        shape = self.aligned(*node.operands)
        return lambda condition, a, b: np.where(condition.reshape(shape), a, b)

    def lower(self, node: Operation, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        parts = (reshape(condition, self.aligned(*node.operands)), a, b)
        return define(node.output.shape, a.dtype, lambda at: select(*(broadcast_load(part, at) for part in parts)))


@register("SELECT", "SelectOptions")
class Select(SelectV2):
    def aligned(self, condition: Operand, a: Operand, b: Operand) -> Shape:
        """A condition of rank 1 picks along the first axis."""
        if condition.size == a.size == b.size == 1:
            return ()
        require(
            a.shape == b.shape and condition.shape in ((), a.shape[:1], a.shape),
            f"{condition} does not fit {a} and {b}",
        )
        return condition.shape + (1,) * (a.rank - condition.rank)
