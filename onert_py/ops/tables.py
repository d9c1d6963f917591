"""Functions of quantized values, tabulated as LiteRT does it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onert_py.ir.operand import Operand
from onert_py.lowering import Expr, Table
from onert_py.ops.fixed_point import Ints, look_up
from onert_py.ops.scaling import dequantize, limits, round_away, scale32

Function = Callable[[np.ndarray], np.ndarray]


def levels(dtype: np.dtype) -> np.ndarray:
    low, high = limits(dtype)
    return np.arange(low, high + 1)


def through(table: np.ndarray, x: Ints, dtype: np.dtype) -> Ints:
    """`x`, of type `dtype`, through a table with an entry for each of `levels(dtype)`."""
    first = limits(dtype)[0]
    if isinstance(x, Expr):
        return Table(table, first).of(x) if dtype.itemsize == 1 else look_up(table, x - first)
    return table.take(x.astype(np.intp) - first)


def rounded_once(function: Function) -> Function:
    """The float32 function as a C library computes it, whatever NumPy's vector code would do on this machine."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


def knots(function: Function, start: np.floating, stop: np.floating, gain: np.floating) -> np.ndarray:
    """513 samples, each moved so that it shares the error of linear interpolation with the next midpoint."""
    step = (stop - start) / 512
    points = start + np.arange(513, dtype=start.dtype) * step
    values, middles = function(points) * gain, round_away(function(points[:-1] + step / 2) * gain)
    samples = round_away(values[:-1])
    shifted = samples - round_away((round_away((values[1:] + samples) / 2) - middles) / 2)
    last = round_away(function(np.array([stop])) * gain)
    table = np.where(np.isnan(shifted), samples, shifted)
    return np.clip(np.concatenate([table, last]), -32768, 32767).astype(np.int32)


def interpolate(table: np.ndarray, x: Ints) -> Ints:
    """A 16-bit value through 513 knots."""
    slopes = np.diff(table).astype(np.int16).astype(np.int32)
    index = (x >> 7) + 256
    return look_up(table, index) + ((look_up(slopes, index) * (x & 127) + 64) >> 7)


def tabulate(function: Function, x: Operand, out: Operand) -> np.ndarray:
    """A float32 function at each level of `x`, in levels of `out`."""
    if x.dtype.itemsize == 1:
        return round_away(function(dequantize(x, levels(x.dtype))) * (1 / scale32(out))) + out.zero_point
    (start, stop), (low, high) = (dequantize(operand, np.array([-32768, 32767])) for operand in (x, out))
    return interpolate(knots(function, start, stop, 65536 / (high - low)), levels(x.dtype))


def sigmoid16(x: Operand, doubled: bool) -> np.ndarray:
    """The logistic function at each 16-bit level, in steps of 2**-15; with `doubled`, tanh."""
    exponent = np.log2(x.scale)
    if abs(exponent - round(exponent)) < 1e-3 and 0 <= round(exponent) + 12 <= doubled:
        scaled = levels(x.dtype) * 3 << round(exponent) + 12
    else:
        factor, shift = x.scale * 4096 * 3, 0
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
        scaled = (levels(x.dtype) * int(factor) + (1 << shift >> 1)) >> shift
    # 256 knots, 1/24 apart, each raised by half the sag of the chord to the next.
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    table = np.rint(curve[:-1:2] + (curve[1::2] - (curve[:-1:2] + curve[2::2]) / 2) / 2).astype(np.int64)
    table[255] = 65535
    bits = 9 - doubled
    index, part = np.divmod(abs(scaled), 1 << bits)
    below, above = table.take(index, mode="clip"), table.take(index + 1, mode="clip")
    value = np.where(index < 255, (below << bits) + part * (above - below), 0xFFFF << 8 if doubled else 0x7FFF << 10)
    if doubled:
        return np.where(scaled >= 0, value - (1 << 23) + 128, (1 << 23) - value + 127) >> 8
    return np.where(scaled >= 0, value + 512, (1 << 25) - value + 511) >> 10
