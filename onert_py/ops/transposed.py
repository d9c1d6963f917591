"""Transposed convolutions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import Tensor, Window, define, pad, reshape, transpose
from onert_py.lowering.forms import constant
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import require, require_rank, sizes
from onert_py.ops.custom import StructOptions
from onert_py.ops.padding import padded
from onert_py.ops.products import Products, Weighted, convolution_products
from onert_py.ops.slicing import strided
from onert_py.ops.windows import Sliding


def scatter_taps(sliding: Sliding, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The transpose of the convolution that `sliding` describes. Weights are (tap, source channel, channel)."""
    rows, channels = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weights.shape[2]
    result = sliding.padded(np.zeros((len(x), *sliding.image, channels), x.dtype))
    for place, tap in zip(sliding.taps(result), weights):
        place += (rows @ tap).reshape(place.shape)
    return sliding.unpadded(result)


@dataclass(frozen=True)
class Transposed(Weighted):
    padding: str = "SAME"
    stride_w: int = 1
    stride_h: int = 1

    def sliding(self, image: Shape, weights: Any) -> Sliding:
        """The convolution that leads from the output back to the input."""
        return Sliding(self.padding, image, weights.shape[1:3], (self.stride_h, self.stride_w))

    def shape(self, x: Operand, weights: Operand, image: Shape) -> Shape:
        require(weights.shape[3] == x.shape[3], f"the channels of {weights} do not fit {x}")
        require(self.sliding(image, weights).shape == x.shape[1:3], f"{x} does not lead to an image of {list(image)}")
        return (x.shape[0], *image, weights.shape[0])

    def computation(self, node: Operation) -> Computation:
        products = self.products(node)
        sliding, (channels, *_, depth) = self.sliding(node.output.shape[1:3], products.weights), products.weights.shape
        return products.reference(
            lambda weights: weights.reshape(channels, math.prod(sliding.size), depth).transpose(1, 2, 0),
            lambda x, weights: scatter_taps(sliding, x, weights),
        )

    def lowered(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        """An ordinary convolution makes one stride-sized block of pixels, as channels, at each position."""
        products, shape = self.products(node), node.output.shape
        sliding, (channels, *_, depth) = self.sliding(shape[1:3], weights), weights.shape
        (step_y, step_x), (top, left) = sliding.stride, sliding.before
        taps_y, taps_x = (-(-size // step) for size, step in zip(sliding.size, sliding.stride))

        weights, zero = products.operand(weights), products.zero_points[1]
        widths = [(0, 0), (0, taps_y * step_y - sliding.size[0]), (0, taps_x * step_x - sliding.size[1]), (0, 0)]
        split = (channels, taps_y, step_y, taps_x, step_x, depth)
        if weights.data is not None:
            weights = constant(padded(weights.data, widths, zero).reshape(split)[:, ::-1, :, ::-1])
        else:
            flipped = [range(extent)[:: -1 if axis in (1, 3) else 1] for axis, extent in enumerate(split)]
            weights = strided(reshape(pad(weights, widths, zero), split), flipped)
        weights = reshape(
            transpose(weights, (2, 4, 0, 1, 3, 5)), (1, step_y * step_x * channels, taps_y, taps_x, depth)
        )

        window = Window((taps_y, taps_x), before=(taps_y - 1 - top // step_y, taps_x - 1 - left // step_x))
        top, left = top % step_y, left % step_x
        grid = (shape[0], -(-(shape[1] + top) // step_y), -(-(shape[2] + left) // step_x), weights.shape[1])
        blocks = products.lower(x, weights, bias, window, grid)

        def element(at: Any) -> Any:
            y, x = at[1] + top, at[2] + left
            return blocks[at[0], y // step_y, x // step_x, (y % step_y * step_x + x % step_x) * channels + at[3]]

        return define(shape, blocks.dtype, element)


@register("TRANSPOSE_CONV", "TransposeConvOptions")
@dataclass(frozen=True)
class TransposeConv(Transposed):
    arity = (3, 4)
    fused_activation_function: str = "NONE"
    quantized_bias_type: str = "FLOAT32"

    def products(self, node: Operation) -> Products:
        _, weights, x, bias = node.operands
        return convolution_products(node, x, weights, bias)

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[2].dtype

    def infer(self, size: Operand, weights: Operand, x: Operand, bias: Operand | None) -> Shape:
        require_rank(x, 4)
        require_rank(weights, 4)
        # The batch is the input's, so that a model exported for one image takes several.
        _, height, width, channels = sizes(size, 4)
        require(channels == weights.shape[0], f"{weights} does not make {channels} channels")
        return self.shape(x, weights, (height, width))

    def reference(self, node: Operation) -> Computation:
        compute = self.computation(node)
        return lambda _, weights, x, bias: compute(x, weights, bias)

    def lower(self, node: Operation, _: Tensor, weights: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
        return self.lowered(node, x, weights, bias)


@register("Convolution2DTransposeBias", custom=True)
class TransposeConvBias(StructOptions, Transposed):
    """MediaPipe's."""

    arity, members = (3, 3), ("padding", "stride_w", "stride_h")

    def products(self, node: Operation) -> Products:
        return convolution_products(node, *node.operands)

    def infer(self, x: Operand, weights: Operand, bias: Operand) -> Shape:
        require_rank(x, 4)
        require_rank(weights, 4)
        image = []
        for extent, size, step in zip(x.shape[1:3], weights.shape[1:3], (self.stride_h, self.stride_w)):
            require(step > 0, "its strides must be positive")
            cut = max(size - (extent - 1) % step - 1, 0) if self.padding == "SAME" else 0
            image.append((extent - 1) * step + size - cut)
        return self.shape(x, weights, tuple(image))

    reference = Transposed.computation
    lower = Transposed.lowered
