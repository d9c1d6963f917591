"""Normalizations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, At, Expr, Tensor, apply, broadcast_load, define, load_or, maximum, reduce
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, dtypes, require, require_rank, require_same_type, require_type
from onert_py.ops.custom import FlexOptions
from onert_py.ops.fixed_point import ONE, Ints, clip, inverse_sqrt, multiply, narrow, shift_right, wide
from onert_py.ops.reduction import collapsed, replaced
from onert_py.ops.scaling import activate, bounds_of, limits, require_quantized

_LEAST_NORM = 1e-6


def totals(x: Tensor, axes: Sequence[int], term: Callable[[At], Expr], dtype: np.dtype = FLOAT32) -> Tensor:
    """Sums along these axes, which stay with a size of 1."""
    extents = [x.shape[axis] for axis in axes]
    return define(
        collapsed(x.shape, axes), dtype, lambda at: reduce("add", extents, lambda i: term(replaced(at, axes, i)))
    )


def _require_channels(x: Operand, *parameters: Operand) -> None:
    require_type(x, FLOATS)
    require_same_type(x, *parameters)
    for parameter in parameters:
        fits = x.rank > 0 and parameter.shape in ((), (1,), x.shape[-1:])
        require(fits, f"{parameter} must have one entry per channel of {x}")


def _widened(function: Callable[..., np.ndarray]) -> Computation:
    """Half precision is too little for sums of squares."""

    def compute(x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return function(x.astype(np.promote_types(x.dtype, FLOAT32), copy=False), *others).astype(x.dtype, copy=False)

    return compute


@register("L2_NORMALIZATION", "L2NormOptions")
@dataclass(frozen=True)
class L2Normalization(Op):
    fused_activation_function: str = "NONE"

    def infer(self, x: Operand) -> Shape:
        require(self.fused_activation_function == "NONE", "it cannot have an activation")
        require(x.rank > 0, f"{x} must have an axis")
        require_type(x, FLOATS | dtypes("int8 uint8"))
        return x.shape

    def check(self, node: Operation) -> None:
        x, out = node.operands[0], node.output
        if x.dtype not in FLOATS:
            require_quantized(x, out)
            middle = limits(out.dtype)[0] + 128
            require((out.scale, out.zero_point) == (1 / 128, middle), f"{out} must span -1 to 1")

    @staticmethod
    def _level(x: Ints, total: Ints, out: Operand) -> Ints:
        fraction, shift = inverse_sqrt(clip(wide(total), 0, ONE))
        # LiteRT takes the output's factor of 128 before it rounds for uint8, and within the shift for int8.
        left = 7 if out.dtype == np.uint8 else clip(7 - shift, 0, 7)
        steps = shift_right(multiply(wide(x) << left, fraction), shift - 7 + left)
        return narrow(clip(steps + out.zero_point, *limits(out.dtype)))

    def reference(self, node: Operation) -> Computation:
        out, zero = node.output, node.operands[0].zero_point
        if out.dtype in FLOATS:
            return _widened(lambda x: x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), _LEAST_NORM))

        def compute(x: np.ndarray) -> np.ndarray:
            x = wide(x) - zero
            return self._level(x, (x * x).sum(-1, keepdims=True), out).astype(out.dtype)

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        zero = node.operands[0].zero_point
        sums = totals(x, [x.rank - 1], lambda at: (x[at] - zero) * (x[at] - zero), x[(0,) * x.rank].dtype)

        def element(at: At) -> Expr:
            if x.dtype == FLOAT32:
                return x[at] * (1 / maximum(apply("sqrt", broadcast_load(sums, at)), _LEAST_NORM))
            return self._level(x[at] - zero, broadcast_load(sums, at), node.output)

        return define(x.shape, x.dtype, element)


@register("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalizationOptions")
@dataclass(frozen=True)
class LocalResponseNormalization(Op):
    """The window has `radius` channels on each side. LiteRT's reference kernel leaves out the last one."""

    radius: int = 0
    bias: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0

    def infer(self, x: Operand) -> Shape:
        require_rank(x, 4)
        require_type(x, FLOATS)
        require(self.radius >= 0, "its radius must not be negative")
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray) -> np.ndarray:
            squares = x * x
            sums = squares.copy()
            for distance in range(1, min(self.radius + 1, x.shape[3])):
                sums[..., distance:] += squares[..., :-distance]
                sums[..., :-distance] += squares[..., distance:]
            return x * (self.bias + self.alpha * sums) ** -self.beta

        return _widened(compute)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        radius = min(self.radius, x.shape[3] - 1)

        def element(at: At) -> Expr:
            def square(tap: At) -> Expr:
                value = load_or(x, (*at[:3], at[3] + tap[0] - radius), 0)
                return value * value

            return x[at] * apply("pow", reduce("add", [2 * radius + 1], square) * self.alpha + self.bias, -self.beta)

        return define(x.shape, x.dtype, element)


@register("RMS_NORM", "RmsNormOptions")
@dataclass(frozen=True)
class RmsNorm(Op):
    arity = (2, 2)
    epsilon: float = 0.0  # 0 stands for 1e-6

    def infer(self, x: Operand, gamma: Operand) -> Shape:
        _require_channels(x, gamma)
        return x.shape

    def reference(self, node: Operation) -> Computation:
        epsilon = self.epsilon or 1e-6
        return _widened(lambda x, gamma: x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gamma)

    def lower(self, node: Operation, x: Tensor, gamma: Tensor) -> Tensor:
        sums, epsilon = totals(x, [x.rank - 1], lambda at: x[at] * x[at]), self.epsilon or 1e-6
        gains = define(sums.shape, x.dtype, lambda at: 1 / apply("sqrt", sums[at] / x.shape[-1] + epsilon))
        return define(x.shape, x.dtype, lambda at: x[at] * broadcast_load(gains, at) * broadcast_load(gamma, at))


def _standardized(x: np.ndarray, axes: tuple[int, ...], epsilon: float) -> np.ndarray:
    # Along leading axes NumPy adds one value after another, which loses digits in single precision.
    centred = x - x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
    return centred / np.sqrt((centred * centred).mean(axes, np.float64, keepdims=True).astype(x.dtype) + epsilon)


def _moments(x: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    """The means and the variances."""
    count = math.prod(x.shape[axis] for axis in axes)
    means = totals(x, axes, lambda at: x[at] * (1 / count))

    def square(at: At) -> Expr:
        centred = x[at] - broadcast_load(means, at)
        return centred * centred * (1 / count)

    return [means, totals(x, axes, square)]


def _normalized(x: Tensor, parameters: Sequence[Tensor], epsilon: float, activation: str = "NONE") -> Tensor:
    gamma, beta, means, variances = parameters
    gains = define(variances.shape, x.dtype, lambda at: 1 / apply("sqrt", variances[at] + epsilon))

    def element(at: At) -> Expr:
        mean, gain, scale, offset = (broadcast_load(part, at) for part in (means, gains, gamma, beta))
        return activate((x[at] - mean) * gain * scale + offset, activation)

    return define(x.shape, x.dtype, element)


@register("INSTANCE_NORM", "InstanceNormOptions")
@dataclass(frozen=True)
class InstanceNorm(Op):
    """Over the axes between the batch and the channels."""

    arity = (3, 3)
    epsilon: float = 0.0  # 0 stands for 1e-5
    fused_activation_function: str = "NONE"

    def infer(self, x: Operand, gamma: Operand, beta: Operand) -> Shape:
        require_rank(x, 4)
        _require_channels(x, gamma, beta)
        bounds_of(self.fused_activation_function)
        return x.shape

    def reference(self, node: Operation) -> Computation:
        epsilon, activation = self.epsilon or 1e-5, self.fused_activation_function
        return _widened(lambda x, gamma, beta: activate(_standardized(x, (1, 2), epsilon) * gamma + beta, activation))

    def lower(self, node: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
        return _normalized(x, [*parameters, *_moments(x, (1, 2))], self.epsilon or 1e-5, self.fused_activation_function)


@register("FusedBatchNormV3", custom=True)
@dataclass(frozen=True)
class FusedBatchNorm(FlexOptions):
    """In training it uses the batch's own statistics."""

    arity = (5, 5)
    epsilon: float = 1e-4
    is_training: bool = False
    data_format: str = "NHWC"

    def infer(self, x: Operand, *parameters: Operand) -> Shape:
        if self.data_format != "NHWC":
            raise UnsupportedError(f"the data format {self.data_format!r} is not supported")
        require_rank(x, 4)
        _require_channels(x, *parameters[: 2 if self.is_training else 4])
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, scale: Any, offset: Any, mean: Any, variance: Any) -> np.ndarray:
            if self.is_training:
                return _standardized(x, (0, 1, 2), self.epsilon) * scale + offset
            return (x - mean) / np.sqrt(variance + self.epsilon) * scale + offset

        return _widened(compute)

    def lower(self, node: Operation, x: Tensor, *parameters: Tensor) -> Tensor:
        statistics = _moments(x, (0, 1, 2)) if self.is_training else parameters[2:]
        return _normalized(x, [*parameters[:2], *statistics], self.epsilon)
