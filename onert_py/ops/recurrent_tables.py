"""The sigmoid and tanh of integer LSTMs, which work in 16-bit fixed point throughout, as tables of all inputs."""

from __future__ import annotations

import functools
import math

import numpy as np

from onert_py.ops.fixed_point import fixed, multiply, shift_right

ONE = 32767
_LEVELS = np.arange(-32768, 32768)


def _constant(value: float, integer_bits: int = 0) -> int:
    return int(shift_right(fixed(value, integer_bits), 16))


def _times(a: np.ndarray, b: np.ndarray | int) -> np.ndarray:
    return multiply(a, b, 15)


def _saturate(x: np.ndarray) -> np.ndarray:
    return np.clip(x, -ONE - 1, ONE)


def _exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """A Taylor series around -1/8 for the last quarter, times a factor for each bit of the rest."""
    quarter, middle = 1 << (13 - integer_bits), _constant(math.exp(-1 / 8))
    last = (x & (quarter - 1)) - quarter
    t = _saturate(last << integer_bits) + (1 << 12)
    square = _times(t, t)
    higher = _times(shift_right(_times(square, square), 2) + _times(square, t), _constant(1 / 3))
    result = _saturate(middle + _times(t + shift_right(higher + square, 1), middle))
    for bit in range(min(7, integer_bits + 2)):
        result = np.where((last - x) & (quarter << bit), _times(result, _constant(math.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, ONE, np.where(x < -128 * quarter, 0, result))


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """With 2 integer bits, by three Newton steps."""
    half = (x + ONE + 1) >> 1
    estimate = _times(half, _constant(-32 / 17, 2)) + _constant(48 / 17, 2)
    for _ in range(3):
        estimate = estimate + _saturate(_times(estimate, (1 << 13) - _times(half, estimate)) << 2)
    return estimate


@functools.cache
def sigmoid_table() -> np.ndarray:
    """For inputs with 3 integer bits."""
    upper = _saturate(_two_over_one_plus(_exp_of_negative(-abs(_LEVELS), 3)) << 1)
    return np.select([_LEVELS > 0, _LEVELS < 0], [upper, ONE - upper], 1 << 14).astype(np.int16)


@functools.cache
def tanh_table(integer_bits: int) -> np.ndarray:
    size = _saturate((_two_over_one_plus(_exp_of_negative(-abs(_LEVELS), integer_bits + 1)) - (1 << 13)) << 2)
    return (size * np.sign(_LEVELS)).astype(np.int16)
