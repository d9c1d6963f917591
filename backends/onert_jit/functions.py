"""The float functions as plain arithmetic, which vectorizes. Polynomials are minimax fits, lowest power first."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onert_py.lowering.expr import FLOAT32, INT32, Expr, apply, bitcast, cast, clamp, const, select

# Adding this leaves a float's nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23
_LN2_HIGH = 355 / 512  # few bits, so that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_PARTS = (201 / 64, 2029 / 2**21, math.pi - 201 / 64 - 2029 / 2**21)
LARGEST_ANGLE = 4000.0  # beyond it the parts of pi are too few, and the C library takes over

_EXP = (1.0, 1.0, 0.499999981, 0.16666506, 0.0416671362, 0.00836909594, 0.00138889322)
_LOG = (
    -0.499999976,
    0.333333254,
    -0.250007787,
    0.200016363,
    -0.166270932,
    0.141961453,
    -0.131140397,
    0.12777339,
    -0.077780379,
)
_SIN = (-0.166666667, 0.00833333261, -0.00019841051, 2.75339019e-06, -2.40233868e-08)
_TANH = (
    (1.0, 0.133810268, 0.00349558944, 2.06091003e-05, 1.33546797e-08),
    (1.0, 0.467143424, 0.0258769874, 0.000328563681, 7.77656717e-07),
)
_ERF = (
    (1.12837914, 0.193547524, 0.0531020231, 0.00388343087, 0.000284564898, 1.98672929e-06),
    (1.0, 0.504859583, 0.115350972, 0.0152074344, 0.00118558622, 3.74195615e-05),
)


def fma(a: Expr, b: Expr | float, c: Expr | float) -> Expr:
    """a * b + c, rounded once on a target that has the instruction."""
    return apply("fma", a, b, c)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = const(coefficients[-1], FLOAT32)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _exp(x: Expr) -> Expr:
    x = clamp(x, -87.4, 89.0)
    rounded = fma(x, math.log2(math.e), _ROUNDER + 126)
    n = rounded - (_ROUNDER + 126)
    rest = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    # The low bits hold the exponent of 2**(n - 1), which unlike 2**n is never infinite. At the lowest n it is zero.
    return _polynomial(rest, [2 * term for term in _EXP]) * bitcast(bitcast(rounded, INT32) << 23, FLOAT32)


def _log(x: Expr) -> Expr:
    tiny = x < 2.0**-126
    bits = bitcast(select(tiny, x * 2.0**24, x), INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # leaves a mantissa between the roots of 1/2 and 2
    m = bitcast(bits - (exponent << 23), FLOAT32) - 1.0
    n = cast(select(tiny, exponent - 24, exponent), FLOAT32)
    result = fma(n, _LN2_HIGH, fma(n, _LN2_LOW, fma(m * m, _polynomial(m, _LOG), m)))
    special = select(x.eq(0.0), const(-math.inf, FLOAT32), select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, special)


def _saturating(x: Expr, limit: float, fit: tuple[Sequence[float], Sequence[float]]) -> Expr:
    """An odd function that is 1 in float32 from `limit` on."""
    square = x * x
    ratio = x * _polynomial(square, fit[0]) / _polynomial(square, fit[1])
    return clamp(select(abs(x) >= limit, x, ratio), -1.0, 1.0)


def _wave(x: Expr, phase: float) -> Expr:
    """sin(x + phase * pi), for angles up to LARGEST_ANGLE."""
    rounded = fma(x, 1 / math.pi, phase) + _ROUNDER
    turns = rounded - _ROUNDER - phase
    for part in _PI_PARTS:
        x = fma(turns, -part, x)
    square = x * x
    sine = x * fma(square, _polynomial(square, _SIN), 1.0)
    return bitcast(bitcast(sine, INT32) ^ (bitcast(rounded, INT32) << 31), FLOAT32)


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "log": _log,
    "tanh": lambda x: _saturating(x, 9.0, _TANH),
    "erf": lambda x: _saturating(x, 4.0, _ERF),
    "sin": lambda x: _wave(x, 0.0),
    "cos": lambda x: _wave(x, 0.5),
}
