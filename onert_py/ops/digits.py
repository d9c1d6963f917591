"""Products of wide values with 8-bit weights. Each value is split into two 8-bit digits, which templates multiply."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onert_py.ir.operand import Shape
from onert_py.lowering import (
    FLOAT32,
    INT32,
    INT64,
    At,
    Expr,
    Tensor,
    Window,
    apply,
    cast,
    contract,
    define,
    maximum,
    minimum,
    nonnegative,
    reduce,
    reshape,
    select,
)

INT8 = np.dtype(np.int8)
MOST_TERMS = 2**31 // (255 * 255)  # so that a digit's sum fits in 32 bits
_FULL_SCALE = 127 << 8


def contract_int16(
    source: Tensor,
    weights: Tensor,
    window: Window,
    shape: Shape,
    dtype: np.dtype,
    finish: Callable[[Expr, At], Expr],
    zero_points: tuple[int, int],
) -> Tensor:
    """As `contract`, with an exact sum of 64 bits."""

    def sums(digit: Callable, result: np.dtype, element: Callable[[Expr, At], Expr]) -> Tensor:
        digits = define(source.shape, INT8, lambda at: digit(source[at]))
        zeros = {"source_zero": digit(zero_points[0]), "weights_zero": zero_points[1]}
        return contract(digits, weights, window, shape, result, element, **zeros)

    high = sums(lambda x: x >> 8, INT32, lambda total, at: total)
    return sums(
        lambda x: (x & 255) - 128, dtype, lambda low, at: finish((cast(high[at], INT64) << 8) + cast(low, INT64), at)
    )


def row_levels(x: Tensor) -> tuple[Tensor, Callable[[At], Expr]]:
    """(each row's step, an element as a 16-bit number of steps). A row that is not finite has a step of NaN."""
    rows, depth = x.shape

    def step(at: At) -> Expr:
        peak = reduce("max", [depth], lambda k: abs(x[at + k]))
        return maximum(peak * (1 / _FULL_SCALE), 2.0**-126) + reduce("add", [depth], lambda k: x[at + k] - x[at + k])

    def level(at: At) -> Expr:
        return cast(minimum(maximum(-_FULL_SCALE, apply("rint", x[at] * (1 / steps[at[0]]))), _FULL_SCALE), INT32)

    steps = define((rows,), FLOAT32, step)
    return steps, level


def float_rows_times(x: Tensor, weights: Tensor, weights_zero: int) -> Tensor:
    """`x @ (weights - weights_zero).T`, with each row of `x` rounded to 16 bits where LiteRT rounds it to 8.

    A row that is not finite gives NaN.
    """
    (rows, depth), units = x.shape, weights.shape[0]
    steps, level_at = row_levels(x)

    def digit(at: At) -> Expr:
        level = level_at(at[::2])
        return select(nonnegative(at[1] - 1), cast(level, INT8), (level + 128) >> 8)

    digits = reshape(define((rows, 2, depth), INT8, digit), (1, 1, 2 * rows, depth))
    weights, shape = reshape(weights, (1, units, 1, 1, depth)), (1, 1, 2 * rows, units)
    sums = contract(digits, weights, Window(), shape, INT32, lambda total, at: total, weights_zero=weights_zero)

    def element(at: At) -> Expr:
        high, low = (cast(sums[0, 0, at[0] * 2 + k, at[1]], FLOAT32) for k in (0, 1))
        return (high * 256 + low) * steps[at[0]]

    return define((rows, units), FLOAT32, element)
