"""Rearranging and repeating elements."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import Index, Tensor, define, nonnegative, pad, reshape, select, transpose
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import axis_of, integers, require, require_rank, require_same_type, require_shape, sizes
from onert_py.ops.padding import padded, widths_of
from onert_py.ops.scaling import zero_of
from onert_py.ops.slicing import strided


class Shuffle(Op):
    """The input is seen in some shape, transposed, and seen in the output's shape."""

    partwise = True

    def plan(self, *inputs: Any) -> tuple[Shape, Shape, Shape]:
        """The first shape, the order of its axes, and the last shape."""
        raise NotImplementedError

    def infer(self, *inputs: Operand) -> Shape:
        return self.plan(*inputs)[2]

    def reference(self, node: Operation) -> Computation:
        seen, order, shape = self.plan(*node.inputs)
        return lambda x, *_: x.reshape(seen).transpose(order).reshape(shape)

    def lower(self, node: Operation, x: Tensor, *_: Tensor) -> Tensor:
        seen, order, shape = self.plan(*node.inputs)
        return reshape(transpose(reshape(x, seen), order), shape)


@register("TRANSPOSE", "TransposeOptions")
class Transpose(Shuffle):
    arity = (2, 2)

    def plan(self, x: Operand, permutation: Operand) -> tuple[Shape, Shape, Shape]:
        order = tuple(axis_of(axis, x.rank) for axis in integers(permutation, x.rank))
        require(len(set(order)) == x.rank, f"{list(order)} is not a permutation")
        return x.shape, order, tuple(x.shape[axis] for axis in order)


@register("SPACE_TO_DEPTH", "SpaceToDepthOptions")
@dataclass(frozen=True)
class SpaceToDepth(Shuffle):
    block_size: int = 1

    def plan(self, x: Operand) -> tuple[Shape, Shape, Shape]:
        require_rank(x, 4)
        (n, height, width, depth), block = x.shape, self.block_size
        require(block > 0 and height % block == width % block == 0, f"{x} does not split into blocks of {block}")
        rows, columns = height // block, width // block
        return (n, rows, block, columns, block, depth), (0, 1, 3, 2, 4, 5), (n, rows, columns, depth * block**2)


@register("DEPTH_TO_SPACE", "DepthToSpaceOptions")
@dataclass(frozen=True)
class DepthToSpace(Shuffle):
    block_size: int = 1

    def plan(self, x: Operand) -> tuple[Shape, Shape, Shape]:
        require_rank(x, 4)
        (n, height, width, channels), block = x.shape, self.block_size
        require(block > 0 and channels % block**2 == 0, f"{x} does not split into blocks of {block}")
        depth = channels // block**2
        return (n, height, width, block, block, depth), (0, 1, 3, 2, 4, 5), (n, height * block, width * block, depth)


def _blocks(x: Operand, blocks: Operand, widths: Operand) -> tuple[Shape, list[tuple[int, int]]]:
    """The block's shape, and widths for every axis."""
    block = sizes(blocks)
    require(0 < len(block) < x.rank and min(block) > 0, f"blocks of {list(block)} do not fit {x}")
    return block, [(0, 0), *widths_of(widths, len(block)), *[(0, 0)] * (x.rank - len(block) - 1)]


@register("SPACE_TO_BATCH_ND", "SpaceToBatchNDOptions")
class SpaceToBatchND(Shuffle):
    arity = (3, 3)

    def plan(self, x: Operand, blocks: Operand, paddings: Operand) -> tuple[Shape, Shape, Shape]:
        block, widths = _blocks(x, blocks, paddings)
        count, (batch, *extents) = len(block), (extent + sum(width) for extent, width in zip(x.shape, widths))
        require(not any(map(int.__mod__, extents, block)), f"{x}, padded, does not split into blocks of {list(block)}")
        grid, rest = tuple(map(int.__floordiv__, extents, block)), extents[count:]
        seen = (batch, *(n for pair in zip(grid, block) for n in pair), math.prod(rest))
        order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
        return seen, order, (batch * math.prod(block), *grid, *rest)

    def reference(self, node: Operation) -> Computation:
        shuffle, (_, widths), zero = super().reference(node), _blocks(*node.operands), zero_of(node.output)
        return lambda x, *_: shuffle(padded(x, widths, zero))

    def lower(self, node: Operation, x: Tensor, *_: Tensor) -> Tensor:
        return super().lower(node, pad(x, _blocks(*node.operands)[1], zero_of(node.output)))


@register("BATCH_TO_SPACE_ND", "BatchToSpaceNDOptions")
class BatchToSpaceND(Shuffle):
    arity = (3, 3)

    def plan(self, x: Operand, blocks: Operand, crops: Operand) -> tuple[Shape, Shape, Shape]:
        block, _ = _blocks(x, blocks, crops)
        count, (batch, left) = len(block), divmod(x.shape[0], math.prod(block))
        require(left == 0, f"the batch of {x} does not split into blocks of {list(block)}")
        grid, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
        order = (count, *(axis for k in range(count) for axis in (count + 1 + k, k)), 2 * count + 1)
        return (*block, batch, *grid, math.prod(rest)), order, (batch, *map(int.__mul__, grid, block), *rest)

    def _kept(self, *inputs: Operand) -> list[range]:
        return [range(before, n - after) for n, (before, after) in zip(self.plan(*inputs)[2], _blocks(*inputs)[1])]

    def infer(self, *inputs: Operand) -> Shape:
        require(all(span.start <= span.stop for span in self._kept(*inputs)), "it crops more than there is")
        return tuple(map(len, self._kept(*inputs)))

    def reference(self, node: Operation) -> Computation:
        shuffle, kept = super().reference(node), tuple(slice(s.start, s.stop) for s in self._kept(*node.operands))
        return lambda x, *_: np.asarray(shuffle(x))[kept]

    def lower(self, node: Operation, x: Tensor, *_: Tensor) -> Tensor:
        return strided(super().lower(node, x), self._kept(*node.operands))


@register("TILE", "TileOptions")
class Tile(Op):
    partwise = True
    arity = (2, 2)

    def infer(self, x: Operand, multiples: Operand) -> Shape:
        return tuple(map(int.__mul__, x.shape, sizes(multiples, x.rank)))

    def reference(self, node: Operation) -> Computation:
        return lambda x, multiples: np.tile(x, multiples.ravel())

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        return define(node.output.shape, x.dtype, lambda at: x[tuple(map(Index.__mod__, at, x.shape))])


def _on_diagonal(at: tuple[Index, ...]) -> Any:
    return nonnegative(at[-1] - at[-2]) & nonnegative(at[-2] - at[-1])


@register("MATRIX_DIAG", "MatrixDiagOptions")
class MatrixDiag(Op):
    def infer(self, x: Operand) -> Shape:
        require(x.rank > 0, f"{x} must have an axis")
        return (*x.shape, x.shape[-1])

    def reference(self, node: Operation) -> Computation:
        zero = np.array(zero_of(node.output), node.output.dtype)
        return lambda x: np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], zero)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        return define(node.output.shape, x.dtype, lambda at: select(_on_diagonal(at), x[at[:-1]], zero_of(node.output)))


@register("MATRIX_SET_DIAG", "MatrixSetDiagOptions")
class MatrixSetDiag(Op):
    arity = (2, 2)

    def infer(self, x: Operand, diagonal: Operand) -> Shape:
        require(x.rank > 1, f"{x} must have two axes")
        require_same_type(x, diagonal)
        require_shape(diagonal, (*x.shape[:-2], min(x.shape[-2:])))
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
            result, places = x.copy(), np.arange(diagonal.shape[-1])
            result[..., places, places] = diagonal
            return result

        return compute

    def lower(self, node: Operation, x: Tensor, diagonal: Tensor) -> Tensor:
        shorter = -2 if x.shape[-2] <= x.shape[-1] else -1
        return define(x.shape, x.dtype, lambda at: select(_on_diagonal(at), diagonal[*at[:-2], at[shorter]], x[at]))
