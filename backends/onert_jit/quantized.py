"""Rewrites a kernel's quantized nodes into the cheapest exact arithmetic."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onert_jit.functions import fma
from onert_jit.target import Target
from onert_py.lowering.expr import FLOAT32, INT32, Expr, Rewriter, apply, cast, clamp, const, node, select
from onert_py.lowering.forms import Kernel, Template, constant
from onert_py.lowering.linear import quantized_add_plane, requantize_line

# Fewer elements than this do not repay the search for a line, nor a change of rounding mode.
FEWEST_ELEMENTS = 64


def whole(x: Expr) -> Expr:
    """A float that is known to be an integer, as an int32. `as_float` gets it back for nothing."""
    return node("whole", INT32, (x,), True)


def as_float(x: Expr) -> Expr:
    """An int32 as a float, without a detour through integers where it was made from floats."""
    match x.op:
        case "whole":
            return x.args[0]
        case "rounded":
            return apply("floor", x.args[0])
        case "min" | "max" if x.args[1].op == "const" and _is_from_float(x):
            return apply(x.op, as_float(x.args[0]), x.args[1].attr)
        case "cast" if x.args[0].dtype == FLOAT32:
            return apply("trunc", x.args[0])
    return cast(x, FLOAT32)


def _is_from_float(x: Expr) -> bool:
    while x.op in ("min", "max"):
        x = x.args[0]
    return x.op in ("whole", "cast", "rounded") and x.args[0].dtype == FLOAT32


def addend_of(x: Expr) -> tuple[Expr, int]:
    """(the rest, the constant that `x` ends by adding)."""
    if x.op in ("add", "sub") and x.args[1].op == "const":
        return x.args[0], x.args[1].attr * (1 if x.op == "add" else -1)
    return x, 0


def plus(x: Expr, amount: int) -> Expr:
    """x + amount, folded with a constant that `x` ends by adding, so that zero points cancel."""
    x, own = addend_of(x)
    return x + (own + amount)


def sum_range(kernel: Template) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest sum of each channel of an 8-bit template."""
    weights = kernel.weights.data
    if weights is None or kernel.source.dtype.kind == "f":
        return None
    centred = weights.astype(np.int16) - kernel.weights_zero
    by_channel = (
        centred.reshape(-1, kernel.shape[3]).T if centred.ndim == 3 else centred.reshape(*centred.shape[:2], -1)
    )
    total, size = by_channel.sum(-1, np.int64), np.abs(by_channel).sum(-1, np.int64)
    limits = np.iinfo(kernel.source.dtype)
    middle, half = (limits.min + limits.max) / 2 - kernel.source_zero, (limits.max - limits.min) / 2
    centre = kernel.bias + total * middle
    return (centre - size * half).ravel(), (centre + size * half).ravel()


def with_linear_forms(kernel: Kernel, target: Target) -> tuple[Kernel, bool]:
    """(the kernel, whether it must now run with floats rounding down)."""
    if kernel.size < FEWEST_ELEMENTS or not any(expr.op in ("requantize", "quantized_add") for expr in kernel.nodes):
        return kernel, False
    # The rounding mode would change any float arithmetic that the kernel has of its own.
    may_round_down = target.has_fma and all(expr.dtype != FLOAT32 for expr in kernel.nodes)
    lines = []

    def requantized(expr: Expr) -> Expr:
        (x, channel), rule = expr.args, expr.attr
        channels = len(rule.rescale.multipliers)
        least, most = np.full(channels, -(2.0**31)), np.full(channels, 2.0**31 - 1)
        reach = sum_range(kernel) if x.op == "sum" and isinstance(kernel, Template) else None
        if reach and max(-reach[0].min(), reach[1].max()) < 2**31:
            is_own = channels == len(reach[0]) and channel.attr == kernel.axes[3].index
            least, most = reach if is_own else (np.full(channels, reach[0].min()), np.full(channels, reach[1].max()))
        line = requantize_line(rule, least, most)
        if line is None:
            return expr
        lines.append(line)
        slope, offset = constant(line.slopes)[channel.attr], constant(line.offsets)[channel.attr]
        x, low = cast(x, FLOAT32), rule.low - rule.zero_point
        if line.offsets_below_zero is not None:
            offset = select(x < 0.0, constant(line.offsets_below_zero)[channel.attr], offset)
        if line.fine_slopes is not None:
            offset = fma(x, constant(line.fine_slopes)[channel.attr], offset)
        real = fma(x, slope, offset)
        level = cast(real, INT32) if low >= 0 else node("rounded", INT32, (real,), True)
        return clamp(level, low, rule.high - rule.zero_point) + rule.zero_point

    def added(expr: Expr) -> Expr:
        plane, result = quantized_add_plane(expr.attr), expr.attr.result
        if plane is None:
            return expr
        a, b = (plus(x, -zero) for x, zero in zip(expr.args, expr.attr.zero_points))
        level = (a * plane.first + b * plane.second + const(plane.offset, INT32)) >> plane.shift
        return clamp(level, result.low - result.zero_point, result.high - result.zero_point) + result.zero_point

    def linear(expr: Expr) -> Expr:
        if expr.op == "requantize" and may_round_down:
            return requantized(expr)
        return added(expr) if expr.op == "quantized_add" else expr

    return replace(kernel, value=Rewriter({}, linear)(kernel.value)), bool(lines)
