"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    At,
    Expr,
    Tensor,
    Window,
    broadcast_load,
    cast,
    constant,
    define,
    reshape,
    transpose,
)
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import broadcast, require, require_rank
from onert_py.ops.digits import INT8, MOST_TERMS, float_rows_times
from onert_py.ops.products import INT16, Products, Weighted
from onert_py.ops.scaling import RealRequantizer, Requantizer, WideRequantizer, activate
from onert_py.ops.stored import Stored

FEW_ROWS = 4  # for these, each weight is widened as it is used
FEWEST_NARROW_WEIGHTS = 1 << 16  # fewer stay in the cache as floats, and need only one kernel


@register("FULLY_CONNECTED", "FullyConnectedOptions")
@dataclass(frozen=True)
class FullyConnected(Weighted):
    arity = (2, 3)
    fused_activation_function: str = "NONE"
    weights_format: str = "DEFAULT"
    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False
    quantized_bias_type: str = "FLOAT32"
    dequantizes: bool = False  # no option of the schema: passes/weights.py sets it, and the input then stays float32

    def products(self, node: Operation) -> Products:
        x, weights, bias = node.operands
        return Products(x, weights, bias, node.output, self.fused_activation_function, rounding=RealRequantizer)

    def infer(self, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
        if self.weights_format != "DEFAULT":
            raise UnsupportedError(f"weights in the format {self.weights_format} are not supported")
        require_rank(weights, 2)
        units, depth = weights.shape
        fits = x.shape[-1:] == (depth,) or (not self.keep_num_dims and depth > 0 and x.size % depth == 0)
        require(fits, f"{x} does not split into rows that fit {weights}")
        if self.keep_num_dims:
            return (*x.shape[:-1], units)
        return (x.size // depth if depth else math.prod(x.shape[:-1]), units)

    def reference(self, node: Operation) -> Computation:
        products, shape = self.products(node), node.output.shape
        rows = (math.prod(shape[:-1]), products.weights.shape[1])
        return products.reference(
            lambda weights: weights, lambda x, weights: (x.reshape(rows) @ weights.T).reshape(shape)
        )

    def lower(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        products, (units, depth) = self.products(node), weights.shape
        rows = x.size // depth
        if products.has_stored_weights and weights.size >= FEWEST_NARROW_WEIGHTS:
            narrow = _narrow_product(products.weights, reshape(x, (rows, depth)), weights, self.dequantizes)
            if narrow is not None:
                return reshape(self._finished(narrow, bias), node.output.shape)
        weights = reshape(products.operand(weights), (1, units, 1, 1, depth))
        sums = products.lower(reshape(x, (1, 1, rows, depth)), weights, bias, Window(), (1, 1, rows, units))
        return reshape(sums, node.output.shape)

    def _finished(self, sums: Tensor, bias: Tensor | None) -> Tensor:
        offsets = bias and reshape(bias, (bias.size,))

        def element(at: At) -> Expr:
            total = sums[at] + cast(offsets[at[1]], FLOAT32) if offsets else sums[at]
            return activate(total, self.fused_activation_function)

        return define(sums.shape, FLOAT32, element)


def _narrow_product(operand: Operand, x: Tensor, weights: Tensor, keeps_floats: bool) -> Tensor | None:
    """The product of float rows with quantized weights, if there is a quicker way than to widen all of those first."""
    quantization, (units, depth), zero = operand.quantization, weights.shape, operand.zero_point
    assert quantization is not None
    if quantization.per_channel and quantization.axis and not quantization.block:
        return None
    is_plain = weights.dtype == INT8 and abs(zero) < 128 and (quantization.zero_points == zero).all()
    if is_plain and depth <= MOST_TERMS and not (quantization.block or keeps_floats):
        sums, scales = float_rows_times(x, weights, zero), constant(quantization.scales)
        return define(sums.shape, FLOAT32, lambda at: sums[at] * broadcast_load(scales, at))
    if x.shape[0] > FEW_ROWS:
        return None
    stored = Stored(operand, weights)
    return transpose(define((units, x.shape[0]), FLOAT32, lambda at: stored.dot(at[0], lambda k: x[at[1], k])), (1, 0))


def _swapped(tensor: Tensor) -> Tensor:
    return transpose(tensor, (*range(tensor.rank - 2), tensor.rank - 1, tensor.rank - 2))


def _stretched(tensor: Tensor, batch: Shape) -> Tensor:
    shape = batch + tensor.shape[-2:]
    if tensor.size == math.prod(shape):
        return tensor
    return define(shape, tensor.dtype, lambda at: broadcast_load(tensor, at))


@register("BATCH_MATMUL", "BatchMatMulOptions")
@dataclass(frozen=True)
class BatchMatMul(Weighted):
    arity = (2, 2)
    adj_x: bool = False
    adj_y: bool = False
    asymmetric_quantize_inputs: bool = False

    def products(self, node: Operation) -> Products:
        x, y = node.operands
        rounding = WideRequantizer if x.dtype == INT16 else Requantizer
        return Products(x, y, None, node.output, "NONE", y.rank - 1 - self.adj_y, rounding)

    def infer(self, x: Operand, y: Operand) -> Shape:
        require_rank(x, 2, 8)
        require_rank(y, 2, 8)
        rows, depth = x.shape[:-3:-1] if self.adj_x else x.shape[-2:]
        other, columns = y.shape[:-3:-1] if self.adj_y else y.shape[-2:]
        require(depth == other, f"the inner sizes of {x} and {y} differ")
        return (*broadcast(x.shape[:-2], y.shape[:-2]), rows, columns)

    def reference(self, node: Operation) -> Computation:
        return self.products(node).reference(
            lambda y: y.mT if self.adj_y else y, lambda x, y: (x.mT if self.adj_x else x) @ y
        )

    def lower(self, node: Operation, x: Tensor, y: Tensor) -> Tensor:
        products, batch = self.products(node), node.output.shape[:-2]
        y = products.operand(y)
        x, y = _stretched(_swapped(x) if self.adj_x else x, batch), y if self.adj_y else _swapped(y)
        columns, depth = y.shape[-2:]
        if y.size > columns * depth:
            y = _stretched(y, batch)
        groups = y.size // (columns * depth)  # with one right side for all, the batch is just more rows
        rows = x.size // (groups * depth)
        source, weights = reshape(x, (groups, 1, rows, depth)), reshape(y, (groups, columns, 1, 1, depth))
        return reshape(products.lower(source, weights, None, Window(), (groups, 1, rows, columns)), node.output.shape)
