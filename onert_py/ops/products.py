"""The arithmetic that all layers with weights share: number types, bias, activation and requantization."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    INT32,
    INT64,
    At,
    Expr,
    Index,
    Tensor,
    Window,
    cast,
    constant,
    contract,
    define,
    depthwise,
    load_or,
    reduce,
    reshape,
)
from onert_py.ops.base import Op
from onert_py.ops.checks import FLOATS, QUANTIZED, dtypes, require, require_type
from onert_py.ops.digits import INT8, MOST_TERMS, contract_int16
from onert_py.ops.scaling import (
    Requantizer,
    WideRequantizer,
    activate,
    bounds_of,
    dequantize,
    require_quantized,
    require_scales,
)
from onert_py.ops.stored import Stored, dequantized

# Quantized weights of a float layer are widened in advance if they are fewer than this, and else in each run.
FEWEST_STORED_WEIGHTS = 1 << 18
INT16 = np.dtype("int16")
_WEIGHT_TYPES = {"uint8": dtypes("uint8"), "int8": dtypes("int8"), "int16": dtypes("int8 int16")}
Arrange = Callable[[np.ndarray], np.ndarray]


def times_matrix(x: Tensor, matrix: np.ndarray) -> Tensor:
    """`x @ matrix`, in float32."""
    (depth, columns), rows = matrix.shape, x.size // x.shape[-1]
    weights = constant(matrix.T.astype(FLOAT32).reshape(1, columns, 1, 1, depth))
    sums = contract(reshape(x, (1, 1, rows, depth)), weights, Window(), (1, 1, rows, columns), FLOAT32, lambda s, _: s)
    return reshape(sums, (*x.shape[:-1], columns))


@dataclass(frozen=True)
class Products:
    """A node's sums of products. With a float input, quantized weights stand for their real values."""

    x: Operand
    weights: Operand
    bias: Operand | None
    out: Operand
    activation: str = "NONE"
    channel_axis: int = 0  # of the weights
    rounding: type[Requantizer] = Requantizer

    @property
    def is_float(self) -> bool:
        return self.x.dtype in FLOATS

    @property
    def has_stored_weights(self) -> bool:
        """Whether quantized constants stand for real weights."""
        return self.is_float and self.weights.quantization is not None and self.weights.data is not None

    @property
    def zero_points(self) -> tuple[int, int]:
        return (0, 0) if self.is_float or self.out.dtype == INT32 else (self.x.zero_point, self.weights.zero_point)

    def check(self) -> None:
        x, weights, bias, out = self.x, self.weights, self.bias, self.out
        bounds_of(self.activation)
        require_type(x, FLOATS | QUANTIZED)
        if bias is not None:
            require(bias.size == weights.shape[self.channel_axis], f"{bias} must have one entry per output channel")
            require_type(bias, FLOATS if self.is_float else dtypes("int32 int64" if x.dtype == INT16 else "int32"))
        require_type(weights, FLOATS | QUANTIZED if self.is_float else _WEIGHT_TYPES[x.dtype.name])
        require_type(out, FLOATS if self.is_float else QUANTIZED | {INT32})
        if weights.dtype in FLOATS or out.dtype == INT32:
            return
        quantization = require_scales(weights)
        if self.is_float:
            return
        require(not quantization.block, f"{weights} is quantized in blocks, which needs a float input")
        if quantization.per_channel:
            zero_points = quantization.zero_points
            require(quantization.axis == self.channel_axis, f"{weights} must be quantized along its output channels")
            require((zero_points == zero_points[0]).all(), f"{weights} must have one zero point for all channels")
        require_quantized(x, out)
        self._requantizer()

    def _requantizer(self, channels: int | None = None) -> Requantizer:
        assert self.weights.quantization is not None
        scales = self.weights.quantization.scales
        if channels and len(scales) > 1:
            scales = np.resize(scales, channels)
        factors = scales.astype(np.float64) * self.x.scale / self.out.scale
        return self.rounding(factors, self.out, bounds_of(self.activation))

    @cached_property
    def _work_type(self) -> np.dtype:
        """BLAS does integer sums too, in a float type that holds each of them exactly."""
        weights = self.weights
        if self.is_float:
            return FLOAT32
        if self.x.dtype == INT16:
            return np.dtype("float64")
        largest = 255 * weights.size // max(weights.shape[self.channel_axis], 1)
        if weights.data is not None and largest * 255 >= 2**24:
            others = tuple(axis for axis in range(weights.rank) if axis != self.channel_axis)
            largest = np.abs(weights.data.astype(np.int16) - self.zero_points[1]).sum(others).max()
        return FLOAT32 if largest * 255 < 2**24 else np.dtype("float64")

    def reference(
        self, arrange: Arrange, multiply: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> Callable[..., np.ndarray]:
        """A function of (x, weights, bias). `multiply(x, arrange(weights))` gives fresh sums, channels last."""
        work, (x_zero, weights_zero), dtype = self._work_type, self.zero_points, self.out.dtype
        requantize = None if self.is_float or dtype == INT32 else self._requantizer()

        def prepare(weights: np.ndarray) -> np.ndarray:
            return arrange(dequantize(self.weights, weights) if self.is_float else weights.astype(work) - weights_zero)

        prepared = None if self.weights.data is None else np.ascontiguousarray(prepare(self.weights.data))

        def in_floats(x: np.ndarray, weights: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
            sums = multiply(x, prepare(weights) if prepared is None else prepared)
            if bias is not None:
                sums += bias.ravel()
            return sums if self.activation == "NONE" else activate(sums, self.activation)

        def compute(x: np.ndarray, weights: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
            x = x.astype(work) - x_zero if x_zero else x.astype(work, copy=False)
            sums = multiply(x, prepare(weights) if prepared is None else prepared)
            if not self.is_float:
                sums = sums.astype(np.int32 if work == FLOAT32 else np.int64)
            if bias is not None:
                sums += bias.reshape(-1)
            if self.x.dtype.itemsize == 1:  # these sums wrap
                sums = sums.astype(np.int32, copy=False)
            return (requantize(sums) if requantize else activate(sums, self.activation)).astype(dtype, copy=False)

        return in_floats if self.x.dtype == dtype == FLOAT32 else compute

    def operand(self, weights: Tensor) -> Tensor:
        """The weights as `lower` takes them, but for their arrangement."""
        if not self.is_float:
            return weights
        if self.has_stored_weights and weights.size >= FEWEST_STORED_WEIGHTS:
            return define(weights.shape, FLOAT32, Stored(self.weights, weights, self.channel_axis == 0).__getitem__)
        return dequantized(self.weights, weights)

    def lower(
        self, source: Tensor, weights: Tensor, bias: Tensor | None, window: Window, shape: Shape, groups: int = 1
    ) -> Tensor:
        """A Depthwise for weights of rank 3, else a Contract. Channels beyond the node's own repeat them.

        With `groups`, each batch item has one of that many equal shares of the node's channels.
        """
        (source_zero, weights_zero), dtype = self.zero_points, self.out.dtype
        requantize = None if self.is_float or dtype == INT32 else self._requantizer(shape[3] * groups)
        template = source.dtype != INT16 and (weights.rank == 5 or weights.data is not None)
        start = None
        if bias is not None and bias.data is not None:
            values = np.resize(bias.data, shape[3] * groups).astype(FLOAT32 if self.is_float else bias.dtype)
            start, bias = (values, None) if template and groups == 1 else (None, constant(values))
        late = bias and reshape(bias, (bias.size,))

        def finish(total: Expr, at: At) -> Expr:
            channel: Index = at[0] % groups * shape[3] + at[3]
            if late is not None:
                total += cast(late[channel % late.size], total.dtype)
            if requantize is None:
                return activate(total, self.activation)
            return requantize(total if type(requantize) is not Requantizer else cast(total, INT32), channel)

        if template:
            form = contract if weights.rank == 5 else depthwise
            zeros = {"source_zero": source_zero, "weights_zero": weights_zero}
            return form(source, weights, window, shape, dtype, finish, bias=start, **zeros)
        if weights.rank == 5 and weights.dtype == INT8 and math.prod(weights.shape[2:]) <= MOST_TERMS:
            return contract_int16(source, weights, window, shape, dtype, finish, self.zero_points)

        def element(at: At) -> Expr:
            def product(tap: At) -> Expr:
                y, x = (at[k + 1] * window.stride[k] + tap[k] * window.dilation[k] - window.before[k] for k in (0, 1))
                weight = (
                    weights[tap[0], tap[1], at[3]] if len(tap) == 2 else weights[at[0] % weights.shape[0], at[3], *tap]
                )
                value = load_or(source, (at[0], y, x, at[3] if len(tap) == 2 else tap[2]), source_zero)
                value = (value - source_zero) * (weight - weights_zero)
                return cast(value, INT64) if source.dtype == INT16 else value

            return finish(reduce("add", weights.shape[:2] if weights.rank == 3 else weights.shape[2:], product), at)

        return define(shape, dtype, element)


class Weighted(Op):
    """An operator whose number types `Products` checks."""

    def products(self, node: Operation) -> Products:
        raise NotImplementedError

    def result_dtype(self, *inputs: Operand) -> np.dtype | None:
        return None

    def check(self, node: Operation) -> None:
        self.products(node).check()


def convolution_products(
    node: Operation, x: Operand, weights: Operand, bias: Operand | None, axis: int = 0
) -> Products:
    """Every convolution rounds in this way."""
    op = node.op
    wide_sums = x.dtype == INT16 and (
        bias.dtype == INT64 if bias else getattr(op, "quantized_bias_type", "") != "INT32"
    )
    activation = getattr(op, "fused_activation_function", "NONE")
    rounding = WideRequantizer if wide_sums else Requantizer
    return Products(x, weights, bias, node.output, activation, axis, rounding)
