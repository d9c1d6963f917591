"""Reading at positions that are data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from onert_py.errors import InputError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    At,
    Expr,
    Index,
    Tensor,
    as_index,
    cast,
    checked_index,
    define,
    index_value,
    select,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import (
    FLOATS,
    INDICES,
    axis_of,
    require,
    require_rank,
    require_same_type,
    require_shape,
    require_type,
    sizes,
)
from onert_py.ops.reduction import replaced
from onert_py.ops.scaling import parameters, real_values, require_scales
from onert_py.ops.stored import Stored, dequantized


class Indexing(Op):
    """An operator that takes positions as data. One out of range is an InputError on every backend."""

    arity: ClassVar[tuple[int, int | None]] = (2, 2)

    @property
    def fault(self) -> str:
        return f"{self.name} was given an index out of range"

    def verified(self, positions: np.ndarray, extents: int | Shape) -> np.ndarray:
        if ((positions < 0) | (positions >= np.asarray(extents, np.int64))).any():
            raise InputError(self.fault)
        return positions

    def index(self, position: Expr, extent: int) -> Index:
        if extent == 0:
            raise UnsupportedError("generated code has no empty tensors")
        known = position.attr.tensor.data if position.op == "load" else None
        if known is not None and known.min() >= 0 and known.max() < extent:
            return as_index(position, extent)
        return checked_index(position, extent, self.fault)


def _rows(operand: Operand, table: np.ndarray, ids: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """For a float type, only the rows that are asked for are dequantized."""
    if operand.quantization is None or dtype == operand.dtype:
        return table[ids].astype(dtype, copy=False)
    block, columns = operand.quantization.block, parameters(operand)
    if block:
        scales, zero_points = (column.reshape(len(table), -1)[ids].reshape(-1, 1) for column in columns)
    else:
        scales, zero_points = (column[ids] if column.shape[:1] > (1,) else column for column in columns)
    return real_values(table[ids], scales, zero_points, block).astype(dtype, copy=False)


def _readable(operand: Operand, table: Tensor, dtype: np.dtype) -> Tensor | Stored:
    """What gives the table's values in this type."""
    if dtype == operand.dtype or table.size == 0:
        return table
    return dequantized(operand, table) if operand.dtype in FLOATS else Stored(operand, table)


@register("GATHER", "GatherOptions")
@dataclass(frozen=True)
class Gather(Indexing):
    partwise = True
    axis: int = 0
    batch_dims: int = 0
    dequantizes: bool = False  # no option of the schema: passes/weights.py sets it

    def result_dtype(self, x: Operand, ids: Operand) -> np.dtype:
        return FLOAT32 if self.dequantizes or (x.quantization and x.quantization.block) else x.dtype

    def check(self, node: Operation) -> None:
        if node.output.dtype != node.operands[0].dtype:
            require_scales(node.operands[0])

    def _axes(self, x: Operand, ids: Operand) -> tuple[int, int]:
        axis, batch = axis_of(self.axis, x.rank), self.batch_dims + ids.rank * (self.batch_dims < 0)
        fits = 0 <= batch <= min(axis, ids.rank) and x.shape[:batch] == ids.shape[:batch]
        require(fits, f"{x} and {ids} do not share {self.batch_dims} batch axes before axis {axis}")
        return axis, batch

    def infer(self, x: Operand, ids: Operand) -> Shape:
        require_type(ids, INDICES)
        axis, batch = self._axes(x, ids)
        return x.shape[:axis] + ids.shape[batch:] + x.shape[axis + 1 :]

    def reference(self, node: Operation) -> Computation:
        (axis, batch), shape = self._axes(*node.operands), node.output.shape

        def compute(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
            self.verified(ids, x.shape[axis])
            if node.output.dtype != x.dtype:
                return _rows(node.operands[0], x, ids.ravel(), FLOAT32).reshape(shape)
            if batch == 0:
                return x.take(ids.ravel(), axis).reshape(shape)
            parts = (x.shape[:batch], x.shape[batch:axis], x.shape[axis : axis + 1], x.shape[axis + 1 :])
            table = x.reshape([math.prod(part) for part in parts])
            return np.take_along_axis(table, ids.reshape(len(table), 1, math.prod(ids.shape[batch:]), 1), 2).reshape(
                shape
            )

        return compute

    def lower(self, node: Operation, x: Tensor, ids: Tensor) -> Tensor:
        axis, batch = self._axes(*node.operands)
        stop, table = axis + ids.rank - batch, _readable(node.operands[0], x, node.output.dtype)

        def element(at: At) -> Expr:
            return table[*at[:axis], self.index(ids[at[:batch] + at[axis:stop]], x.shape[axis]), *at[stop:]]

        return define(node.output.shape, node.output.dtype, element)


@register("GATHER_ND", "GatherNdOptions")
class GatherNd(Indexing):
    partwise = True

    def infer(self, x: Operand, ids: Operand) -> Shape:
        require_type(ids, INDICES)
        require(x.rank and ids.rank and ids.shape[-1] <= x.rank, f"{ids} does not hold positions in {x}")
        return ids.shape[:-1] + x.shape[ids.shape[-1] :]

    def reference(self, node: Operation) -> Computation:
        shape = node.output.shape

        def compute(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
            positions = np.moveaxis(self.verified(ids, x.shape[: ids.shape[-1]]), -1, 0)
            return np.broadcast_to(x[*positions, ...], shape)

        return compute

    def lower(self, node: Operation, x: Tensor, ids: Tensor) -> Tensor:
        outer = ids.rank - 1

        def element(at: At) -> Expr:
            return x[*(self.index(ids[*at[:outer], k], x.shape[k]) for k in range(ids.shape[-1])), *at[outer:]]

        return define(node.output.shape, x.dtype, element)


@register("EMBEDDING_LOOKUP")
class EmbeddingLookup(Indexing):
    def infer(self, ids: Operand, table: Operand) -> Shape:
        require_rank(ids, 1)
        require_type(ids, INDICES)
        require(table.rank > 1, f"{table} must have rows")
        return ids.shape + table.shape[1:]

    def result_dtype(self, ids: Operand, table: Operand) -> np.dtype | None:
        return None

    def check(self, node: Operation) -> None:
        table, out = node.operands[1], node.output
        if out.dtype not in FLOATS or (table.quantization is None and table.dtype not in FLOATS):
            require_same_type(table, out)
        elif table.quantization:
            require_scales(table)

    def reference(self, node: Operation) -> Computation:
        source, dtype = node.operands[1], node.output.dtype
        return lambda ids, table: _rows(source, table, self.verified(ids, len(table)), dtype)

    def lower(self, node: Operation, ids: Tensor, table: Tensor) -> Tensor:
        rows, out = _readable(node.operands[1], table, node.output.dtype), node.output
        return define(out.shape, out.dtype, lambda at: rows[self.index(ids[at[0]], table.shape[0]), *at[1:]])


@register("REVERSE_SEQUENCE", "ReverseSequenceOptions")
@dataclass(frozen=True)
class ReverseSequence(Indexing):
    seq_dim: int = 0
    batch_dim: int = 0

    def infer(self, x: Operand, lengths: Operand) -> Shape:
        axes = {self.seq_dim, self.batch_dim}
        require(len(axes) == 2 and axes <= set(range(x.rank)), f"its axes must be two different ones of {x}")
        require_type(lengths, INDICES)
        require_shape(lengths, [x.shape[self.batch_dim]])
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            result = x.copy()
            rows = np.moveaxis(result, (self.batch_dim, self.seq_dim), (0, 1))
            for row, length in zip(rows, self.verified(lengths, x.shape[self.seq_dim] + 1)):
                row[:length] = row[:length][::-1]
            return result

        return compute

    def lower(self, node: Operation, x: Tensor, lengths: Tensor) -> Tensor:
        extent = x.shape[self.seq_dim]

        def element(at: At) -> Expr:
            length, step = (
                index_value(self.index(lengths[at[self.batch_dim]], extent + 1)),
                index_value(at[self.seq_dim]),
            )
            return x[replaced(at, [self.seq_dim], [as_index(select(step < length, length - 1 - step, step), extent)])]

        return define(x.shape, x.dtype, element)


@register("ONE_HOT", "OneHotOptions")
@dataclass(frozen=True)
class OneHot(Op):
    arity = (4, 4)
    axis: int = -1

    def infer(self, ids: Operand, depth: Operand, on: Operand, off: Operand) -> Shape:
        require_type(ids, INDICES)
        require_same_type(on, off)
        require(on.size == off.size == 1, f"{on} and {off} must be single values")
        axis = axis_of(self.axis, ids.rank + 1)
        return ids.shape[:axis] + sizes(depth, 1) + ids.shape[axis:]

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[2].dtype

    def reference(self, node: Operation) -> Computation:
        def compute(ids: np.ndarray, depth: np.ndarray, on: np.ndarray, off: np.ndarray) -> np.ndarray:
            hot = np.moveaxis(ids[..., None] == np.arange(depth.item()), -1, self.axis)
            return np.where(hot, on.reshape(()), off.reshape(()))

        return compute

    def lower(self, node: Operation, ids: Tensor, _: Tensor, *choices: Tensor) -> Tensor:
        axis, (on, off) = self.axis % node.output.rank, (choice[(0,) * choice.rank] for choice in choices)

        def element(at: At) -> Expr:
            wanted = ids[at[:axis] + at[axis + 1 :]]
            return select(wanted.eq(cast(index_value(at[axis]), wanted.dtype)), on, off)

        return define(node.output.shape, node.output.dtype, element)
