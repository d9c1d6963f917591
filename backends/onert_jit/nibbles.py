"""Dense layers with blockwise 4-bit weights, as language models have them, on the byte dot product.

Each row of the input is rounded to 16 bits, where LiteRT rounds it to 8, and multiplied as two digits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onert_jit.target import Target
from onert_py.ir.graph import Graph, Operation
from onert_py.lowering import (
    FLOAT32,
    INT32,
    At,
    Expr,
    Tensor,
    cast,
    const,
    constant,
    define,
    reduce,
    reshape,
)
from onert_py.lowering.expr import node as new_node
from onert_py.ops.digits import row_levels
from onert_py.ops.matmul import FEWEST_NARROW_WEIGHTS, FullyConnected

MOST_ROWS = 32  # more repay widening the weights
GROUP = 32  # terms that share a scale. Word j of a group's input holds terms j, j + 8, j + 16 and j + 24.
WIDTH = 32  # channels that lie side by side
_OFFSET = 8  # makes the weights unsigned


def _dot(nibbles: Expr, digits: Expr, total: Expr) -> Expr:
    return new_node("nibble_dot", INT32, (nibbles & 0x0F0F0F0F, digits, total), True)


@dataclass(frozen=True)
class NibbleProduct(FullyConnected):
    def lower(self, node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        quantization, (units, depth) = node.operands[1].quantization, weights.shape
        assert quantization and weights.data is not None
        rows, groups, per_block = x.size // depth, depth // GROUP, quantization.block // GROUP

        def in_blocks(array: np.ndarray) -> Tensor:
            """(block of channels, the other axes, channel)."""
            array = np.pad(array, [(0, -units % WIDTH), (0, 0)])
            return constant(np.ascontiguousarray(array.reshape(-1, WIDTH, array.shape[1]).swapaxes(1, 2)))

        terms = (weights.data + _OFFSET).astype(np.uint8).reshape(units, groups, 4, 4, 2).swapaxes(2, 3)
        words = in_blocks(np.ascontiguousarray(terms[..., 0] | terms[..., 1] << 4).view(INT32).reshape(units, -1))
        scales = in_blocks(quantization.scales.astype(FLOAT32).reshape(units, -1))
        steps, level = row_levels(reshape(x, (rows, depth)))
        levels = define((rows, depth), INT32, level)

        def digit_word(shift: int, at: At) -> Expr:
            row, group, j = at
            word = const(0, INT32)
            for k in range(4):
                level = levels[row, group * GROUP + k * 8 + j]
                word |= ((level + 128 if shift else level) >> shift & 255) << 8 * k
            return word

        high, low = (define((rows, groups, 8), INT32, partial(digit_word, shift)) for shift in (8, 0))
        starts = define(
            (rows, groups),
            INT32,
            lambda at: reduce("add", [GROUP], lambda k: levels[at[0], at[1] * GROUP + k[0]]) * -_OFFSET,
        )

        def element(at: At) -> Expr:
            block, row, channel = at

            def term(where: At) -> Expr:
                [group] = where
                sums = [const(0, INT32), starts[row, group]]
                for j in range(8):
                    nibbles = words[block, group * 4 + j // 2, channel] >> j % 2 * 4
                    sums = [_dot(nibbles, digits[row, group, j], total) for digits, total in zip((high, low), sums)]
                return cast((sums[0] << 8) + sums[1], FLOAT32) * scales[block, group // per_block, channel]

            return reduce("add", [groups], term) * steps[row]

        sums = define((words.shape[0], rows, WIDTH), FLOAT32, element)
        ordered = define((rows, units), FLOAT32, lambda at: sums[at[1] // WIDTH, at[0], at[1] % WIDTH])
        return reshape(self._finished(ordered, bias), node.output.shape)


def _fits(operation: Operation) -> bool:
    if not isinstance(operation.op, FullyConnected) or operation.op.dequantizes:
        return False
    x, weights, _ = operation.operands
    quantization, data = weights.quantization, weights.data
    if not quantization or not quantization.block or quantization.block % GROUP or quantization.zero_points.any():
        return False
    is_sized = weights.size >= FEWEST_NARROW_WEIGHTS and x.size <= MOST_ROWS * weights.shape[1]
    return is_sized and data is not None and data.min() >= -_OFFSET and data.max() < _OFFSET


def with_nibble_products(graph: Graph, target: Target) -> Graph:
    if not target.byte_dot and not target.has_byte_pairs:
        return graph
    operations = [replace(x, op=NibbleProduct(**vars(x.op))) if _fits(x) else x for x in graph.operations]
    return replace(graph, operations=operations)
