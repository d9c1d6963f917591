"""Between real numbers and quantized ones: ranges, multipliers, and the ways in which LiteRT rounds."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from onert_py.errors import ModelError, UnsupportedError
from onert_py.ir.operand import Operand, Quantization
from onert_py.lowering import (
    INT32,
    INT64,
    Expr,
    Index,
    Requantize,
    Rescale,
    apply,
    cast,
    clamp,
    constant,
    maximum,
    select,
)
from onert_py.ops.checks import QUANTIZED, require
from onert_py.ops.fixed_point import Ints, clip, narrow, power_of_two, wide

ACTIVATIONS = {"NONE": (-math.inf, math.inf), "RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
Bounds = tuple[float, float]
Channel = Index | int


def bounds_of(activation: str) -> Bounds:
    if activation not in ACTIVATIONS:
        raise UnsupportedError(f"it cannot fuse the activation {activation!r}")
    return ACTIVATIONS[activation]


def activate(x: Any, activation: str) -> Any:
    """The fused activation of an array or an expression that is not quantized."""
    low, high = bounds_of(activation)
    if isinstance(x, Expr):
        return clamp(x, low, high)
    if activation == "NONE":
        return x
    return np.maximum(x, low) if high == math.inf else np.clip(x, max(low, 0) if x.dtype.kind == "u" else low, high)


def is_quantized(operand: Operand) -> bool:
    return operand.quantization is not None and operand.dtype in QUANTIZED


def zero_of(operand: Operand) -> int:
    """How the operand stores a real zero."""
    return int(require_scales(operand).zero_points[0]) if is_quantized(operand) else 0


def limits(dtype: np.dtype) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def require_quantized(*operands: Operand) -> None:
    """Each must have one positive scale, and a zero point that its type can hold."""
    for operand in operands:
        if operand.quantization is None or operand.quantization.per_channel or operand.dtype.kind not in "iu":
            raise ModelError(f"{operand} must be quantized, with one scale")
        low, high = limits(operand.dtype)
        if not (0 < operand.scale < math.inf and low <= operand.zero_point <= high):
            raise ModelError(f"{operand} cannot have scale {operand.scale} and zero point {operand.zero_point}")


def require_scales(operand: Operand) -> Quantization:
    """It must have one scale, or one for each slice along its quantized axis, or for each block."""
    quantization = operand.quantization
    if quantization is None:
        raise ModelError(f"{operand} must be quantized")
    axis, count = quantization.axis, len(quantization.scales)
    if quantization.block:
        fits = count * quantization.block == operand.size
    else:
        fits = count == 1 or (0 <= axis < operand.rank and operand.shape[axis] == count)
    if not fits:
        raise ModelError(f"{operand} cannot have {count} scales along axis {axis}")
    low, high = limits(operand.dtype)
    if not low <= quantization.zero_points.min() <= quantization.zero_points.max() <= high:
        raise ModelError(f"{operand} has a zero point that its type cannot hold")
    return quantization


def scale32(operand: Operand) -> np.float32:
    """For the factors that LiteRT works out in single precision."""
    return np.float32(operand.scale)


def round_away(x: np.ndarray) -> np.ndarray:
    """Halves go away from zero."""
    return np.trunc(x + np.copysign(np.nextafter(x.dtype.type(0.5), 0), x))


def parameters(operand: Operand) -> tuple[np.ndarray, np.ndarray]:
    """Scales and zero points, shaped to broadcast against the operand, or against a row per block."""
    quantization = require_scales(operand)
    if quantization.block:
        return quantization.scales[:, None], quantization.zero_points.astype(np.int32)[:, None]
    shape = [-1 if axis == quantization.axis else 1 for axis in range(operand.rank)] if quantization.per_channel else []
    return quantization.scales.reshape(shape), quantization.zero_points.astype(np.int32).reshape(shape)


def dequantize(operand: Operand, values: np.ndarray) -> np.ndarray:
    if operand.quantization is None:
        return values.astype(np.float32, copy=False)
    return real_values(values, *parameters(operand), operand.quantization.block)


def without_blocks(operand: Operand) -> Operand:
    """A blockwise constant as float32. Any other operand as it is."""
    if not (operand.quantization and operand.quantization.block and operand.data is not None):
        return operand
    with np.errstate(all="ignore"):
        return Operand(operand.name, np.dtype(np.float32), operand.shape, data=dequantize(operand, operand.data))


def real_values(values: np.ndarray, scales: np.ndarray, zero_points: np.ndarray, block: int = 0) -> np.ndarray:
    real = (values.reshape(-1, block) if block else values).astype(np.float32)
    if zero_points.any():
        real -= zero_points
    real *= scales
    return real.reshape(values.shape)


def quantized_bounds(out: Operand, bounds: Bounds) -> tuple[int, int]:
    with np.errstate(over="ignore"):
        levels = round_away(np.array(bounds, np.float32) / scale32(out)) + out.zero_point
    low, high = np.clip(levels.astype(np.float64), *limits(out.dtype))
    return int(low), int(high)


def _column(values: np.ndarray, like: Ints, channel: Channel) -> Ints:
    """One entry per channel, which for an array is its last axis."""
    if len(values) == 1:
        return int(values[0])
    return constant(values)[channel] if isinstance(like, Expr) else values


class Multiplier:
    """Multiplication of int32 values by a real factor, or one per channel, held as a 31-bit fraction and a shift."""

    def __init__(self, factors: Any) -> None:
        self.factors = np.array(factors, np.float64, ndmin=1)
        require(((self.factors >= 0) & (self.factors < 2**30 - 1)).all(), "its scales are negative or too far apart")
        fractions, shifts = np.frexp(self.factors)
        multipliers = np.floor(fractions * 2**31 + 0.5).astype(np.int64)
        carry = multipliers >> 31
        flushed = shifts + carry < -31
        self.multipliers, self.shifts = np.where(flushed, 0, multipliers >> carry), np.where(flushed, 0, shifts + carry)

    def divide(self, count: int) -> None:
        """Folds a division in, as MEAN does."""
        spare = np.minimum(min(count.bit_length() - 1, 32), 31 + self.shifts)
        self.multipliers, self.shifts = (self.multipliers << spare) // count, self.shifts - spare

    @cached_property
    def rescale(self) -> Rescale:
        return Rescale(self.multipliers.astype(np.int32), self.shifts.astype(np.int32))

    def __call__(self, x: Ints, channel: Channel = 0) -> Ints:
        """Rounds twice: the high half of the product, then the shift."""
        if isinstance(x, Expr):
            return self.rescale.expand(x, channel)
        multiplier, shift = _column(self.multipliers, x, channel), _column(self.shifts, x, channel)
        right = np.maximum(-shift, 0)
        if self.shifts.max() > 0:
            x = narrow(wide(x) << (shift + right))
        high = wide(x) * multiplier
        high += 1 << 30
        high >>= 31
        high -= (high < 0) & (right > 0)
        high += (1 << right) >> 1
        high >>= right
        return high


class Requantizer:
    """Takes int32 values to the levels of `out`: times the factor, plus the zero point, clamped to the bounds."""

    def __init__(self, factors: Any, out: Operand, bounds: Bounds = ACTIVATIONS["NONE"]) -> None:
        self.multiplier, self.zero_point = Multiplier(factors), out.zero_point
        self.low, self.high = quantized_bounds(out, bounds)

    @cached_property
    def node(self) -> Requantize | None:
        """The same as one node of the expression language, where there is one."""
        return Requantize(self.multiplier.rescale, self.zero_point, self.low, self.high)

    def scaled(self, x: Ints, channel: Channel) -> Ints:
        return self.multiplier(x, channel)

    def __call__(self, x: Ints, channel: Channel = 0) -> Ints:
        if isinstance(x, Expr) and x.dtype == INT32 and self.node:
            return self.node.of(x, channel)
        steps = clip(self.scaled(x, channel), self.low - self.zero_point, self.high - self.zero_point)
        return narrow(steps) + self.zero_point


class WideRequantizer(Requantizer):
    """For the int64 sums of 16-bit layers: the fraction is cut to 15 bits, and there is one rounding."""

    node = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        require(self.multiplier.shifts.max() < 15, "its scales are too far apart")

    def scaled(self, x: Ints, channel: Channel) -> Ints:
        shifts = 15 - self.multiplier.shifts
        fraction = _column(np.minimum((self.multiplier.multipliers + (1 << 15)) >> 16, 0x7FFF), x, channel)
        shift = _column(shifts, x, channel)
        return narrow((wide(x) * fraction + power_of_two(shift - 1)) >> shift)


class RealRequantizer(Requantizer):
    """FULLY_CONNECTED's way: a product in double precision, whose halves go away from zero."""

    @cached_property
    def node(self) -> Requantize | None:
        """One 31-bit multiplier does the same, if it steps from level to level at the same sums."""
        if self.high - self.low > 255:
            return None
        factors, shifts = self.multiplier.factors[:, None], self.multiplier.shifts[:, None]
        levels = np.arange(self.low, self.high) - self.zero_point + 0.5
        with np.errstate(divide="ignore"):
            nearest = np.clip(np.rint(levels / factors), -(2**31) + 1, 2**31 - 2).astype(np.int64)
        sums = np.concatenate([nearest - 1, nearest, nearest + 1], axis=1)
        wanted = round_away(sums * factors)
        chosen = self.multiplier.multipliers.copy()
        open_ = np.arange(len(chosen))
        for nudge in (0, 1, -1):  # a slightly larger one sends exact halves away from zero
            tried, right = np.clip(self.multiplier.multipliers[open_] + nudge, 0, 2**31 - 1), 30 - shifts[open_]
            chosen[open_] = tried
            open_ = open_[((((sums[open_] * tried[:, None] >> right) + 1) >> 1) != wanted[open_]).any(axis=1)]
        if len(open_) or shifts.max() > 0:
            return None
        rescale = Rescale(chosen.astype(np.int32), shifts[:, 0].astype(np.int32), rounds_twice=False)
        return Requantize(rescale, self.zero_point, self.low, self.high)

    def scaled(self, x: Ints, channel: Channel) -> Ints:
        factors = self.multiplier.factors
        if not isinstance(x, Expr):
            return round_away(x * (factors if len(factors) > 1 else factors[0]))
        # The product with the 53-bit mantissa, in two parts. Devices need not have doubles.
        fractions, exponents = np.frexp(np.clip(factors, 2.0**-36, 2.0**24))
        mantissas = (fractions * 2**53).astype(np.int64)
        upper, lower, right = (
            _column(values, x, channel)
            for values in (mantissas >> 27, mantissas % 2**27, 26 - exponents.astype(np.int64))
        )
        size = clamp(abs(cast(x, INT64)), 0, 2**35 - 1)
        top = size * upper + (size * lower >> 27)
        half_ulp = power_of_two(maximum(37 - apply("clz", top), 0)) * cast(size > 1, INT64)
        top = size * upper + ((size * lower + half_ulp) >> 27)
        rounded = ((top >> (right - 1)) + 1) >> 1
        return select(x < 0, -rounded, rounded)
