"""Quantized arithmetic in the forms that are cheapest on vectors of 32-bit lanes."""

from __future__ import annotations

import numpy as np

from onert_py.lowering.expr import INT32, Expr, Rewriter, clamp, node
from onert_py.lowering.forms import constant
from onert_py.lowering.linear import quantized_add_plane
from onert_py.lowering.quantized import COMPOUND_OPS


def _requantized(expr: Expr) -> Expr | None:
    (x, channel), rule = expr.args, expr.attr
    rescale = rule.rescale
    if not rescale.rounds_twice or rescale.shifts.max() >= 0:
        return None
    multiplier, shift = (
        constant(column.astype(np.int32))[channel.attr] for column in (rescale.multipliers, -1 - rescale.shifts)
    )
    high = node("doubling_high", INT32, (x, multiplier), True)
    if rule.low < rule.zero_point:  # halves go away from zero, which shows only if results can be negative
        high += x >> 31
    level = ((high >> shift) + 1) >> 1
    return clamp(level, rule.low - rule.zero_point, rule.high - rule.zero_point) + rule.zero_point


def _added(expr: Expr) -> Expr | None:
    plane, result = quantized_add_plane(expr.attr), expr.attr.result
    if plane is None:
        return None
    a, b = (x - zero for x, zero in zip(expr.args, expr.attr.zero_points))
    level = (a * plane.first + b * plane.second + plane.offset) >> plane.shift
    return clamp(level + result.zero_point, result.low, result.high)


def expanded(value: Expr) -> Expr:
    """`value` without compound nodes."""

    def expand(expr: Expr) -> Expr:
        if expr.op not in COMPOUND_OPS:
            return expr
        short = _requantized(expr) if expr.op == "requantize" else _added(expr) if expr.op == "quantized_add" else None
        return expr.attr.expand(*expr.args) if short is None else short

    return Rewriter({}, expand)(value)
