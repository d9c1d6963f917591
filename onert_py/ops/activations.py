"""Activation functions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from onert_py.ir.operand import Operand
from onert_py.lowering import Expr, apply, clamp, select
from onert_py.ops.base import register
from onert_py.ops.checks import FLOATS, dtypes
from onert_py.ops.fixed_point import multiply, shift_right
from onert_py.ops.scaling import Bounds, Multiplier, Requantizer, scale32
from onert_py.ops.tables import rounded_once, sigmoid16, tabulate
from onert_py.ops.unary import Unary, centred, erfc

_TANH_GAIN, _CUBE_GAIN = math.sqrt(2 / math.pi), 0.044715  # of GELU's approximation


class Activation(Unary):
    onert_family = ("ElementwiseActivation",)


class Clamp(Activation):
    types = FLOATS | dtypes("int32 int64")
    bounds: ClassVar[Bounds]

    def compute(self, x: np.ndarray) -> np.ndarray:
        low, high = self.bounds
        return np.maximum(x, low) if high == math.inf else np.clip(x, low, high)

    def scalar(self, x: Expr) -> Expr:
        return clamp(x, *self.bounds)

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        return Requantizer(x.scale / out.scale, out, self.bounds)(centred(x))


@register("RELU")
class ReLU(Clamp):
    bounds = (0, math.inf)


@register("RELU6")
class ReLU6(Clamp):
    bounds = (0, 6)


@register("RELU_N1_TO_1")
class ReLU1(Clamp):
    bounds = (-1, 1)


@register("RELU_0_TO_1")
class ReLU0To1(Clamp):
    bounds = (0, 1)


@register("LEAKY_RELU", "LeakyReluOptions")
@dataclass(frozen=True)
class LeakyRelu(Activation):
    alpha: float = 0.0

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > 0, x, x * self.alpha)

    def scalar(self, x: Expr) -> Expr:
        return select(x > 0, x, x * self.alpha)

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        gains = (1, abs(float(np.float32(self.alpha))))
        above, below = (Multiplier(x.scale * gain / out.scale)(centred(x)) for gain in gains)
        return np.where(centred(x) >= 0, above, -below if self.alpha < 0 else below) + out.zero_point


@register("ELU")
class Elu(Activation):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < 0, np.expm1(np.minimum(x, 0)), x)

    def scalar(self, x: Expr) -> Expr:
        # Near zero, exp(x) - 1 would lose its digits.
        below = select(x > -1 / 32, x * (1 + x * (1 / 2 + x * (1 / 6))), apply("exp", x) - 1)
        return select(x < 0, below, x)


@register("LOGISTIC")
class Logistic(Activation):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-x))

    def scalar(self, x: Expr) -> Expr:
        return 1 / (1 + apply("exp", -x))

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        if x.dtype.itemsize == 2 and out.scale == 2**-15:
            return sigmoid16(x, doubled=False)
        return tabulate(lambda real: 1 / (1 + rounded_once(np.exp)(-real)), x, out)


@register("TANH")
class Tanh(Activation):
    function, primitive = np.tanh, "tanh"

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        is_q15 = x.dtype.itemsize == 2 and math.isclose(out.scale, 2**-15, rel_tol=7e-4)
        return sigmoid16(x, doubled=True) if is_q15 else super().table(x, out)


@register("HARD_SWISH", "HardSwishOptions")
class HardSwish(Activation):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return x * np.clip(x + 3, 0, 6) / 6

    def scalar(self, x: Expr) -> Expr:
        return x * clamp(x * (1 / 6) + 0.5, 0, 1)

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        """In 16-bit fixed point: the input on the output's scale, times a gate that goes from 0 to 1."""
        step = scale32(x) / 128
        gains = Multiplier([step / scale32(out), step / np.float32(3 / 32768)])
        (gain, gate_gain), (shift, gate_shift) = np.minimum((gains.multipliers + 2**15) >> 16, 32767), gains.shifts
        if x.dtype.itemsize == 2 or shift > 0:
            return super().table(x, out)
        value = centred(x) << 7
        if gate_shift > 0:
            gate = multiply((value << (gate_shift - 1)).clip(-32768, 32767), gate_gain, 15) * 2
        else:
            gate = shift_right(multiply(value, gate_gain, 15), -gate_shift)
        product = ((gate.clip(-32768, 32767) + 32768) >> 1) * multiply(value, gain, 15)
        return shift_right(np.sign(product) * (abs(product) >> 15), -shift) + out.zero_point


@register("GELU", "GeluOptions")
@dataclass(frozen=True)
class Gelu(Activation):
    approximate: bool = False

    def compute(self, x: np.ndarray) -> np.ndarray:
        if self.approximate:
            return 0.5 * x * (1 + np.tanh(_TANH_GAIN * (x + _CUBE_GAIN * x * x * x)))
        return 0.5 * x * erfc(x * -math.sqrt(0.5))

    def scalar(self, x: Expr) -> Expr:
        if self.approximate:  # (1 + tanh(u)) / 2 is the logistic function of 2u
            return x / (1 + apply("exp", x * (x * x * (-2 * _TANH_GAIN * _CUBE_GAIN) - 2 * _TANH_GAIN)))
        return x * (0.5 + 0.5 * apply("erf", x * math.sqrt(0.5)))

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        def function(real: np.ndarray) -> np.ndarray:
            if self.approximate:
                return 0.5 * real * (1 + rounded_once(np.tanh)(_TANH_GAIN * (real + _CUBE_GAIN * real * real * real)))
            return 0.5 * real * rounded_once(np.vectorize(math.erfc))(real * -math.sqrt(0.5))

        return tabulate(function, x, out)
