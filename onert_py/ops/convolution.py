"""Convolutions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import Tensor, define, reshape
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import require, require_rank
from onert_py.ops.products import Products, Weighted, convolution_products
from onert_py.ops.windows import Sliding


@dataclass(frozen=True)
class Convolution(Weighted):
    arity = (2, 3)
    padding: str = "SAME"
    stride_w: int = 1
    stride_h: int = 1
    fused_activation_function: str = "NONE"
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1

    def sliding(self, x: Any, weights: Any) -> Sliding:
        stride, dilation = (self.stride_h, self.stride_w), (self.dilation_h_factor, self.dilation_w_factor)
        return Sliding(self.padding, x.shape[1:3], weights.shape[1:3], stride, dilation)


@register("CONV_2D", "Conv2DOptions")
@dataclass(frozen=True)
class Conv2D(Convolution):
    quantized_bias_type: str = "FLOAT32"  # the schema's way to say "not set"

    def products(self, node: Operation) -> Products:
        return convolution_products(node, *node.operands)

    def infer(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        require_rank(x, 4)
        require_rank(weights, 4)
        groups = x.shape[3] // max(weights.shape[3], 1)
        fits = groups > 0 and groups * weights.shape[3] == x.shape[3] and weights.shape[0] % groups == 0
        require(fits, f"the channels of {weights} do not fit {x}")
        return (x.shape[0], *self.sliding(x, weights).shape, weights.shape[0])

    def reference(self, node: Operation) -> Computation:
        products = self.products(node)
        sliding, shape = self.sliding(products.x, products.weights), node.output.shape
        channels, *_, depth = products.weights.shape
        groups, pixels, taps = products.x.shape[3] // depth, math.prod(shape[:3]), math.prod(sliding.size)

        def arrange(weights: np.ndarray) -> np.ndarray:
            return weights.reshape(groups, channels // groups, taps * depth).transpose(0, 2, 1)

        def multiply(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
            patches = sliding.patches(sliding.padded(x)).reshape(pixels, taps, groups, depth)
            columns = patches.transpose(2, 0, 1, 3).reshape(groups, pixels, taps * depth)
            return (columns @ weights).transpose(1, 0, 2).reshape(shape)

        return products.reference(arrange, multiply)

    def lower(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        products, window = self.products(node), self.sliding(x, weights).window
        batch, height, width, channels = node.output.shape
        depth = weights.shape[3]
        groups = x.shape[3] // depth
        share = channels // groups
        weights = reshape(products.operand(weights), (groups, share, *weights.shape[1:]))
        if groups == 1:
            return products.lower(x, weights, bias, window, node.output.shape)
        split = define(
            (batch * groups, *x.shape[1:3], depth),
            x.dtype,
            lambda at: x[at[0] // groups, at[1], at[2], at[0] % groups * depth + at[3]],
        )
        parts = products.lower(split, weights, bias, window, (batch * groups, height, width, share), groups)
        return define(
            node.output.shape,
            parts.dtype,
            lambda at: parts[at[0] * groups + at[3] // share, at[1], at[2], at[3] % share],
        )


@register("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions")
@dataclass(frozen=True)
class DepthwiseConv2D(Convolution):
    depth_multiplier: int = 1  # as in LiteRT, the shapes decide

    def products(self, node: Operation) -> Products:
        return convolution_products(node, *node.operands, axis=3)  # type: ignore[misc]

    def infer(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        require_rank(x, 4)
        require_rank(weights, 4)
        fits = weights.shape[0] == 1 and x.shape[3] > 0 and weights.shape[3] % x.shape[3] == 0
        require(fits, f"the channels of {weights} do not fit {x}")
        return (x.shape[0], *self.sliding(x, weights).shape, weights.shape[3])

    def reference(self, node: Operation) -> Computation:
        products = self.products(node)
        sliding, shape = self.sliding(products.x, products.weights), node.output.shape
        repeats = shape[3] // products.x.shape[3]

        def arrange(weights: np.ndarray) -> np.ndarray:
            # A whole row of weights per tap lets NumPy's inner loop run along the row.
            return np.tile(weights[0, :, :, None], (shape[2], 1))

        def multiply(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
            patches = sliding.patches(sliding.padded(x.repeat(repeats, 3) if repeats > 1 else x))
            if sliding.stride[1] > 1 or not patches.size:
                return np.ascontiguousarray(np.einsum("nyxijc,ijxc->nyxc", patches, weights))
            rows = patches.transpose(0, 1, 3, 4, 2, 5).reshape(*shape[:2], *sliding.size, -1)
            return np.einsum("nyijk,ijk->nyk", rows, weights.reshape(*sliding.size, -1)).reshape(shape)

        return products.reference(arrange, multiply)

    def lower(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        products, window = self.products(node), self.sliding(x, weights).window
        repeats, source = weights.shape[3] // x.shape[3], x
        if repeats > 1:
            source = define((*x.shape[:3], weights.shape[3]), x.dtype, lambda at: x[*at[:3], at[3] // repeats])
        weights = reshape(products.operand(weights), weights.shape[1:])
        return products.lower(source, weights, bias, window, node.output.shape)
