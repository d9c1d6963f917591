"""Quantized arithmetic as single nodes, so that each target can choose its instructions for them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onert_py.lowering.expr import (
    INT32,
    INT64,
    Expr,
    Rewriter,
    as_index,
    cast,
    clamp,
    const,
    index_value,
    node,
    value_type,
)
from onert_py.lowering.forms import Tensor, constant
from onert_py.lowering.index import IndexLike


@dataclass(frozen=True, eq=False)
class Rescale:
    """Multiplication of an int32 by multiplier * 2**(shift - 31), rounded as LiteRT's reference kernels do.

    Rounding twice is a doubling high multiply (halves go up), then a shift (halves go away from zero).
    Rounding once sends halves up.
    """

    multipliers: np.ndarray  # int32, not negative: one, or one per channel
    shifts: np.ndarray  # in [-31, 30]
    rounds_twice: bool = True

    @cached_property
    def _columns(self) -> list[Tensor]:
        shifts = self.shifts.astype(np.int64)
        left = np.maximum(shifts, 0) * self.rounds_twice
        right = 31 - shifts + left
        # Both roundings are one addition to the 64-bit product, less 2**31 below zero for the second.
        second = self.rounds_twice & (right > 31)
        columns = [self.multipliers, left, right, second]
        return [constant(np.asarray(c[:1] if (c == c[0]).all() else c, np.int32)) for c in columns]

    def expand(self, x: Expr, channel: IndexLike = 0) -> Expr:
        multiplier, left, right, second = (column[channel if column.size > 1 else 0] for column in self._columns)
        x = x << left
        first_nudge = second * (((x >> 31) << 31) + (1 << 30))  # 2**30, or -2**30 below zero
        product = cast(x, INT64) * cast(multiplier, INT64) + cast(first_nudge, INT64)
        if self._columns[2].data.min() > 32:  # type: ignore[union-attr]
            # The usual case: the rest concerns only the high word.
            high = cast(product >> 32, INT32)
            return ((high >> (right - 33)) + 1) >> 1
        return cast(((product >> cast(right - 1, INT64)) + 1) >> 1, INT32)


@dataclass(frozen=True, eq=False)
class Requantize:
    """clamp(rescale(x) + zero_point, low, high). The node's arguments are x and the channel."""

    rescale: Rescale
    zero_point: int
    low: int
    high: int

    def of(self, x: Expr, channel: IndexLike = 0) -> Expr:
        per_channel = len(self.rescale.multipliers) > 1
        return node("requantize", INT32, (x, index_value(channel if per_channel else 0)), self)

    def expand(self, x: Expr, channel: Expr) -> Expr:
        return clamp(self.rescale.expand(x, channel.attr) + self.zero_point, self.low, self.high)


@dataclass(frozen=True, eq=False)
class QuantizedAdd:
    """LiteRT's quantized sum or difference: both operands are brought to one fine scale, joined and requantized."""

    operand_type: np.dtype
    zero_points: tuple[int, int]
    left_shift: int
    rescales: tuple[Rescale, Rescale]
    subtracts: bool
    result: Requantize

    def of(self, a: Expr, b: Expr) -> Expr:
        return node("quantized_add", INT32, (a, b), self)

    def expand(self, *operands: Expr) -> Expr:
        a, b = (
            rescale.expand((x - zero) << self.left_shift)
            for x, zero, rescale in zip(operands, self.zero_points, self.rescales)
        )
        return self.result.expand(a - b if self.subtracts else a + b, const(0, INT32))


@dataclass(frozen=True, eq=False)
class Table:
    """A function of an 8-bit value: `values[x - first]`."""

    values: np.ndarray  # 256 entries
    first: int  # -128 or 0

    def of(self, x: Expr) -> Expr:
        if x.op == "lookup":  # a chain of tables is one table
            inner = np.clip(x.attr.values.astype(np.int64) - self.first, 0, 255)
            return Table(self.values[inner], x.attr.first).of(x.args[0])
        if (
            self.values.dtype.kind in "iu"
            and self.values.itemsize <= 4
            and (np.diff(self.values.astype(int)) == 1).all()
        ):
            return x + (int(self.values[0]) - self.first)  # as between uint8 and int8
        return node("lookup", value_type(self.values.dtype), (x,), self)

    @cached_property
    def _tensor(self) -> Tensor:
        return constant(self.values)

    def expand(self, x: Expr) -> Expr:
        return self._tensor[as_index(x - self.first, 256)]


COMPOUND_OPS = frozenset(["requantize", "quantized_add", "lookup"])


def expander() -> Rewriter:
    """Rewrites all of the nodes above into plain arithmetic."""
    return Rewriter({}, lambda expr: expr.attr.expand(*expr.args) if expr.op in COMPOUND_OPS else expr)
