"""Fixed-point arithmetic with LiteRT's roundings. It works alike on integer arrays and on expressions.

Qn is a 32-bit number with n integer bits, held here in 64 bits so that products need no care.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onert_py.lowering import INT32, INT64, Expr, apply, as_index, cast, clamp, const, constant, select

Ints = Any  # an integer array or an Expr
ONE = 2**31 - 1  # in Q0


def wide(x: Ints) -> Ints:
    return cast(x, INT64) if isinstance(x, Expr) else np.asarray(x, np.int64)


def narrow(x: Ints) -> Ints:
    return cast(x, INT32) if isinstance(x, Expr) else np.asarray(x).astype(np.int32)


def where(condition: Ints, then: Ints, otherwise: Ints) -> Ints:
    return (select if isinstance(condition, Expr) else np.where)(condition, then, otherwise)


def clip(x: Ints, low: int, high: int) -> Ints:
    return clamp(x, low, high) if isinstance(x, Expr) else np.clip(x, low, high)


def look_up(table: np.ndarray, index: Ints) -> Ints:
    """`index` must be inside the table."""
    return constant(table)[as_index(index, len(table))] if isinstance(index, Expr) else table.take(index)


def divide_rounding(x: Ints, divisor: Ints) -> Ints:
    """By a positive divisor; halves go away from zero."""
    raised = abs(x) + (divisor >> 1)
    quotient = raised / divisor if isinstance(x, Expr) else raised // divisor
    return where(x < 0, -quotient, quotient)


def leading_zeros(x: Ints) -> Ints:
    """Of a value in [0, 2**31), as 32 bits."""
    return wide(apply("clz", narrow(x)) if isinstance(x, Expr) else 32 - np.frexp(x)[1])


def power_of_two(exponent: Ints) -> Ints:
    return (const(1, exponent.dtype) if isinstance(exponent, Expr) else 1) << exponent


def fixed(value: float, integer_bits: int = 0) -> int:
    return round(value * 2 ** (31 - integer_bits))


def multiply(a: Ints, b: Ints, bits: int = 31) -> Ints:
    """Qm times Qn gives Q(m + n); halves go up."""
    return (a * b + (1 << (bits - 1))) >> bits


def shift_right(x: Ints, count: Ints) -> Ints:
    """Halves go away from zero."""
    half = power_of_two(count) >> 1
    rounded = (abs(x) + half) >> count
    return where(x < 0, -rounded, rounded)


def shift_left(x: Ints, count: Ints) -> Ints:
    """Saturates."""
    return clip(x << count, -ONE - 1, ONE)


def exp_of_negative(x: np.ndarray) -> np.ndarray:
    """Q5 to Q0: a Taylor series around -1/8 for the last quarter, times a factor for each bit of the rest."""
    quarter = 1 << 24
    last = (x & (quarter - 1)) - quarter
    t = (last << 5) + (1 << 28)
    square = multiply(t, t)
    cube, fourth = multiply(square, t), multiply(square, square)
    series = t + shift_right(multiply(shift_right(fourth, 2) + cube, fixed(1 / 3)) + square, 1)
    result = fixed(math.exp(-1 / 8)) + multiply(fixed(math.exp(-1 / 8)), series)
    for bit in range(7):
        result = np.where((last - x) & (quarter << bit), multiply(result, fixed(math.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, ONE, result)


def one_over_one_plus(x: Ints) -> Ints:
    """Q0 to Q0, for x in [0, 1), by three Newton steps."""
    half = (x + (1 << 31)) >> 1
    estimate = multiply(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        estimate = estimate + (multiply(estimate, fixed(1, 2) - multiply(half, estimate)) << 2)
    return shift_left(estimate, 1)


def reciprocal(x: Ints) -> tuple[Ints, Ints]:
    """(r, z) with 1 / x = r * 2**(z - 62), for a positive x."""
    zeros = leading_zeros(x)
    return one_over_one_plus((x << zeros) - (1 << 31)), zeros


def inverse_sqrt(x: Ints) -> tuple[Ints, Ints]:
    """(r, s) with 1 / sqrt(x) = r * 2**(-31 - s), by five Newton steps; 1 for an x of 0."""
    large = wide(x >= 1 << 29)
    scaled = clip(x >> (large * 2), 2, ONE)
    pairs = ((leading_zeros(scaled) - 1) >> 1) - 1
    half = shift_right((scaled << (pairs * 2)) >> 1, 1)
    estimate: Ints = half * 0 + fixed(1, 3)
    for _ in range(5):
        cube = shift_left(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left(multiply(estimate, fixed(1.5, 3)) - multiply(half, cube), 3)
    shift = large + 11 - pairs
    result = multiply(estimate, fixed(math.sqrt(0.5))) << clip(-shift, 0, 31)
    return where(x > 1, result, ONE), where(x > 1, clip(shift, 0, 31), 0)


def logarithm(x: Ints) -> Ints:
    """Q12 to Q5, for x of at least 1: a power of sqrt(2) is split off, and a rational function takes the rest."""
    root, fourth_root = fixed(math.sqrt(0.5)), 2**0.25
    zeros, other_zeros = leading_zeros(x), leading_zeros(multiply(x, root)) - 1
    first, second = shift_left(multiply(x << (zeros - 1), root), 1), shift_left(x, other_zeros)
    r = where(first < second, first, second)
    first, second = ((12 - zeros) << 25) + (1 << 23), ((12 - other_zeros) << 25) - (1 << 23)
    exponent = where(first > second, first, second)
    p, q = (r + fixed(1 / fourth_root) + 1) >> 1, (r - fixed(1 / fourth_root)) * 2
    square = multiply(q, q)
    above = multiply(q, r) + multiply(multiply(q, square), fixed(11 / 240 * fourth_root))
    factor = q + multiply(square, fixed(fourth_root / 20)) + fixed(2 / fourth_root - fourth_root)
    below = multiply(p, factor) + multiply(q, fixed(fourth_root / 4))
    return shift_left(
        multiply(exponent, fixed(math.log(2))) + multiply(shift_right(above, 6), one_over_one_plus(below)), 1
    )
