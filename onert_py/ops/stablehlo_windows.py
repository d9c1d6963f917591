"""StableHLO's sliding windows, in any number of dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    At,
    Expr,
    Index,
    Tensor,
    Window,
    apply,
    cast,
    const,
    contract,
    define,
    reduce,
    reshape,
    transpose,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, integers, require, require_same_type, require_type
from onert_py.ops.reduction import JOINS
from onert_py.ops.stablehlo import Spread, join_kind, require_fill


class Sweep(NamedTuple):
    """A window that moves over a spread tensor. Each field has an entry per axis."""

    spread: Spread
    size: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]

    @staticmethod
    def of(size: Sequence[int], strides: Any, dilations: Any, padding: Any = (), steps: Any = ()) -> Sweep:
        """Empty options stand for the plain case."""
        ones, padding = [1] * len(size), padding or [0, 0] * len(size)
        return Sweep(Spread(padding[::2], padding[1::2], steps or ones), size, strides or ones, dilations or ones)

    def shape(self, x: Operand | Tensor | np.ndarray) -> Shape:
        settings = self.size, self.strides, self.dilations
        fits = all(len(own) == len(x.shape) and all(0 < n < 2**24 for n in own) for own in settings)
        require(fits, "its window needs a positive size, stride and dilation for each axis")
        axes = zip(self.spread.shape(x), *settings)
        return tuple(max((extent - (n - 1) * dilation - 1) // stride + 1, 0) for extent, n, stride, dilation in axes)

    def patches(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """A view with the axes (*position, *tap)."""
        spread = self.spread.array(x, fill)
        moves = [step * n for factors in (self.strides, self.dilations) for step, n in zip(spread.strides, factors)]
        return np.lib.stride_tricks.as_strided(spread, (*self.shape(x), *self.size), moves)

    def element(self, x: Tensor, at: Sequence[Index], tap: Sequence[Index], fill: Expr) -> Expr:
        axes = zip(at, tap, self.strides, self.dilations)
        return self.spread.element(x, [i * stride + k * dilation for i, k, stride, dilation in axes], fill)


class WindowReduction(Op):
    """The second input is where each result starts, and what the padding holds."""

    def plan(self, *inputs: Operand) -> tuple[Sweep, Any]:
        """With what joins two values."""
        raise NotImplementedError

    def infer(self, *inputs: Operand) -> Shape:
        require_fill(*inputs[:2])
        sweep, body = self.plan(*inputs)
        require(join_kind(body, inputs[0]) != "set", "its computation must use both values")
        return sweep.shape(inputs[0])

    def reference(self, node: Operation) -> Computation:
        sweep, body = self.plan(*node.operands)
        join, rank = JOINS[join_kind(body, node.output)], node.output.rank

        def compute(x: np.ndarray, start: np.ndarray, *_: np.ndarray) -> np.ndarray:
            return join.reduce(sweep.patches(x, start), tuple(range(rank, 2 * rank)), x.dtype, initial=start.item())

        return compute

    def lower(self, node: Operation, x: Tensor, first: Tensor, *_: Tensor) -> Tensor:
        sweep, body = self.plan(*node.operands)
        kind, start = join_kind(body, node.output), first[(0,) * first.rank]

        def element(at: At) -> Expr:
            total = reduce(kind, sweep.size, lambda tap: sweep.element(x, at, tap, start))
            return cast(apply(kind, start, total), x.dtype)

        return define(node.output.shape, x.dtype, element)


@register("REDUCE_WINDOW", "ReduceWindowOptions")
@dataclass(frozen=True)
class ReduceWindow(WindowReduction):
    arity = (5, 5)
    reduce_function: str = "ADD"

    def plan(self, *inputs: Operand) -> tuple[Sweep, Any]:
        return Sweep.of(*(integers(operand, inputs[0].rank) for operand in inputs[2:])), self.reduce_function


@register("STABLEHLO_REDUCE_WINDOW", "StablehloReduceWindowOptions")
@dataclass(frozen=True)
class StablehloReduceWindow(WindowReduction):
    arity = (2, 2)
    window_dimensions: tuple[int, ...] = ()
    window_strides: tuple[int, ...] = ()
    base_dilations: tuple[int, ...] = ()
    window_dilations: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    body_subgraph: Any = None

    def plan(self, *inputs: Operand) -> tuple[Sweep, Any]:
        window = self.window_dimensions, self.window_strides, self.window_dilations
        return Sweep.of(*window, self.padding, self.base_dilations), self.body_subgraph


@register("STABLEHLO_CONVOLUTION", "StablehloConvolutionOptions")
@dataclass(frozen=True)
class StablehloConvolution(Op):
    """Converters leave it for what has no builtin. It is one matrix product per group, over all the patches."""

    arity = (2, 2)
    window_strides: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    lhs_dilation: tuple[int, ...] = ()
    rhs_dilation: tuple[int, ...] = ()
    window_reversal: tuple[bool, ...] = ()
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: tuple[int, ...] = ()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: tuple[int, ...] = ()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: tuple[int, ...] = ()
    feature_group_count: int = 1
    batch_group_count: int = 1

    @property
    def _orders(self) -> tuple[Shape, Shape, Shape]:
        """The axes of the input, the weights and the output, with those of the image last."""
        return (
            (self.input_batch_dimension, self.input_feature_dimension, *self.input_spatial_dimensions),
            (
                self.kernel_output_feature_dimension,
                self.kernel_input_feature_dimension,
                *self.kernel_spatial_dimensions,
            ),
            (self.output_batch_dimension, self.output_feature_dimension, *self.output_spatial_dimensions),
        )

    def _sweep(self, weights: Sequence[int]) -> Sweep:
        """Over the input in that order, for weights of this shape in theirs. It steps from group to group."""
        plain = Sweep.of(weights[2:], self.window_strides, self.rhs_dilation, self.padding, self.lhs_dilation)
        spread = Spread([0, 0, *plain.spread.lows], [0, 0, *plain.spread.highs], [1, 1, *plain.spread.steps])
        return Sweep(spread, [1, *weights[1:]], [1, weights[1], *plain.strides], [1, 1, *plain.dilations])

    def infer(self, x: Operand, weights: Operand) -> Shape:
        if self.batch_group_count != 1 or any(self.window_reversal):
            raise UnsupportedError("it cannot have batch groups or reversed windows")
        require_type(x, FLOATS)
        require_same_type(x, weights)
        fits = weights.rank == x.rank and all(sorted(order) == list(range(x.rank)) for order in self._orders)
        require(fits, f"its axes do not fit {x} and {weights}")
        source, kernel = (tuple(own.shape[k] for k in order) for own, order in zip((x, weights), self._orders))
        groups = self.feature_group_count
        fits = groups > 0 and source[1] == groups * kernel[1] and kernel[0] % groups == 0
        require(fits, f"the channels of {weights} do not fit {x}")
        shape = (source[0], kernel[0], *self._sweep(kernel).shape(Tensor(source, x.dtype))[2:])
        return tuple(shape[k] for k in np.argsort(self._orders[2]))

    def reference(self, node: Operation) -> Computation:
        (source, kernel, result), groups = self._orders, self.feature_group_count

        def compute(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
            weights = weights.transpose(kernel)
            patches = self._sweep(weights.shape).patches(x.transpose(source), np.zeros(1))
            columns = patches.reshape(len(patches), groups, -1, weights[0].size)
            sums = weights.reshape(groups, -1, weights[0].size) @ columns.mT
            return sums.reshape([node.output.shape[k] for k in result]).transpose(np.argsort(result))

        return compute

    def lower(self, node: Operation, x: Tensor, weights: Tensor) -> Tensor:
        (source, kernel, result), groups = self._orders, self.feature_group_count
        x, weights = transpose(x, source), transpose(weights, kernel)
        sweep, depth, channels = (
            self._sweep(weights.shape),
            weights.size // weights.shape[0],
            weights.shape[0] // groups,
        )
        grid, rank = sweep.shape(x), x.rank
        patches = define(
            (*grid, *sweep.size), x.dtype, lambda at: sweep.element(x, at[:rank], at[rank:], const(0, x.dtype))
        )
        rows = (grid[0] * groups, 1, math.prod(grid[2:]))
        operands = reshape(patches, (*rows, depth)), reshape(weights, (groups, channels, 1, 1, depth))
        sums = transpose(
            contract(*operands, Window(), (*rows, channels), x.dtype, lambda total, at: total), (0, 1, 3, 2)
        )
        return transpose(reshape(sums, [node.output.shape[k] for k in result]), np.argsort(result).tolist())
