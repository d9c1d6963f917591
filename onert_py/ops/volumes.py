"""Convolutions in three dimensions. Generated code runs them in two, with the taps in depth as more channels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    At,
    Expr,
    Tensor,
    Window,
    define,
    guard,
    load_or,
    nonnegative,
    reshape,
    transpose,
)
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import FLOATS, require, require_rank, require_same_type, require_type, sizes
from onert_py.ops.products import Products, Weighted
from onert_py.ops.slicing import strided
from onert_py.ops.transposed import scatter_taps
from onert_py.ops.windows import Sliding


@dataclass(frozen=True)
class Volumetric(Weighted):
    padding: str = "SAME"
    stride_d: int = 1
    stride_w: int = 1
    stride_h: int = 1
    fused_activation_function: str = "NONE"
    dilation_d_factor: int = 1
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1

    def sliding(self, volume: Shape, weights: Any) -> Sliding:
        dilation = self.dilation_d_factor, self.dilation_h_factor, self.dilation_w_factor
        return Sliding(self.padding, volume, weights.shape[:3], (self.stride_d, self.stride_h, self.stride_w), dilation)

    @staticmethod
    def require_operands(x: Operand, weights: Operand, source_axis: int) -> None:
        require_rank(x, 5)
        require_rank(weights, 5)
        require_type(x, FLOATS)
        require_same_type(x, weights)
        require(weights.shape[source_axis] == x.shape[4], f"the channels of {weights} do not fit {x}")

    def planar(self, node: Operation, source: Tensor, weights: Tensor, bias: Tensor | None, window: Window) -> Tensor:
        """The source is (batch, output depth, y, x, tap, channel); the weights (channel, y, x, tap, source channel)."""
        (batch, depth, *image, taps, channels), shape = source.shape, node.output.shape
        source = reshape(source, (batch * depth, *image, taps * channels))
        weights = reshape(weights, (1, *weights.shape[:3], taps * channels))
        return reshape(self.products(node).lower(source, weights, bias, window, (batch * depth, *shape[2:])), shape)


@register("CONV_3D", "Conv3DOptions")
class Conv3D(Volumetric):
    """Weights are (depth, height, width, source channel, channel)."""

    arity = (2, 3)

    def products(self, node: Operation) -> Products:
        x, weights, bias = node.operands
        return Products(x, weights, bias, node.output, self.fused_activation_function, 4)

    def infer(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        self.require_operands(x, weights, 3)
        return (x.shape[0], *self.sliding(x.shape[1:4], weights).shape, weights.shape[4])

    def reference(self, node: Operation) -> Computation:
        sliding = self.sliding(node.operands[0].shape[1:4], node.operands[1])
        return self.products(node).reference(
            lambda weights: weights, lambda x, weights: np.tensordot(sliding.patches(sliding.padded(x)), weights, 4)
        )

    def lower(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        sliding = self.sliding(x.shape[1:4], weights)

        def element(at: At) -> Expr:
            depth = at[1] * self.stride_d + at[4] * self.dilation_d_factor - sliding.before[0]
            return load_or(x, (at[0], depth, at[2], at[3], at[5]), 0)

        source = define((*node.output.shape[:2], *x.shape[2:4], weights.shape[0], x.shape[4]), x.dtype, element)
        return self.planar(node, source, transpose(weights, (4, 1, 2, 0, 3)), bias, sliding.window)


@register("CONV_3D_TRANSPOSE", "Conv3DOptions")
class Conv3DTranspose(Volumetric):
    """Weights are (depth, height, width, channel, source channel)."""

    arity = (3, 4)

    def products(self, node: Operation) -> Products:
        _, weights, x, bias = node.operands
        return Products(x, weights, bias, node.output, self.fused_activation_function, 3)

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[2].dtype

    def infer(self, size: Operand, weights: Operand, x: Operand, bias: Operand | None) -> Shape:
        self.require_operands(x, weights, 4)
        volume, channels = sizes(size, 5)[1:4], sizes(size)[4]
        require(channels == weights.shape[3], f"{weights} does not make {channels} channels")
        require(self.sliding(volume, weights).shape == x.shape[1:4], f"{x} does not lead to a volume of {list(volume)}")
        return (x.shape[0], *volume, channels)

    def reference(self, node: Operation) -> Computation:
        sliding = self.sliding(node.output.shape[1:4], node.operands[1])
        compute = self.products(node).reference(
            lambda weights: weights.reshape(math.prod(sliding.size), *weights.shape[3:]).mT,
            lambda x, weights: scatter_taps(sliding, x, weights),
        )
        return lambda _, weights, x, bias: compute(x, weights, bias)

    def lower(self, node: Operation, _: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
        """A convolution with mirrored weights, over the source with zeros between its elements."""
        shape = node.output.shape
        sliding = self.sliding(shape[1:4], weights)
        befores = [(n - 1) * step - before for n, step, before in zip(sliding.size, sliding.dilation, sliding.before)]

        def element(at: At) -> Expr:
            spread = (at[1] + at[4] * self.dilation_d_factor - befores[0], at[2], at[3])
            between = sum((index % step for index, step in zip(spread, sliding.stride)), at[0] * 0)
            inner = (index // step for index, step in zip(spread, sliding.stride))
            return guard(nonnegative(between - 1), 0, load_or(x, (at[0], *inner, at[5]), 0))

        image = [extent * step for extent, step in zip(x.shape[2:4], sliding.stride[1:])]
        source = define((*shape[:2], *image, weights.shape[0], x.shape[4]), x.dtype, element)
        mirrored = strided(weights, [range(n)[:: -1 if axis < 3 else 1] for axis, n in enumerate(weights.shape)])
        window = sliding.window._replace(stride=(1, 1), before=(befores[1], befores[2]))
        return self.planar(node, source, transpose(mirrored, (3, 1, 2, 0, 4)), bias, window)
