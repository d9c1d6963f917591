"""Resizing images."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    as_index,
    cast,
    constant,
    define,
    maximum,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, QUANTIZED, require, require_rank, require_type, sizes
from onert_py.ops.fixed_point import narrow, shift_right
from onert_py.ops.scaling import round_away


def mapped(positions: np.ndarray, index: Index, extent: int) -> Index:
    """`positions[index]`, as plain arithmetic where the positions step evenly."""
    steps, repeats = np.arange(len(positions)), int((positions == positions[0]).sum())
    stride, first = int(positions[repeats % len(positions)] - positions[0]), int(positions[0])
    if (positions == steps // repeats * stride + first).all():
        return index // repeats * stride + first
    return as_index(constant(positions.astype(np.int32))[index], extent)


@dataclass(frozen=True)
class Resize(Op):
    arity = (2, 2)
    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, x: Operand, size: Operand) -> Shape:
        require_rank(x, 4)
        height, width = sizes(size, 2)
        require(min(height, width, *x.shape[1:3]) > 0, f"{x} cannot be resized to {height} by {width}")
        return (x.shape[0], height, width, x.shape[3])

    def spans(self, old: int, new: int) -> tuple[int, int]:
        """The lengths that are laid on each other."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def centres(self, old: int, new: int) -> np.ndarray:
        source, target = self.spans(old, new)
        return (np.arange(new, dtype=np.float32) + 0.5 * self.half_pixel_centers) * (np.float32(source) / target)


@register("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions")
class ResizeNearestNeighbor(Resize):
    def _positions(self, node: Operation, axis: int) -> np.ndarray:
        old = node.operands[0].shape[axis]
        centres = self.centres(old, node.output.shape[axis])
        return np.minimum((round_away if self.align_corners else np.floor)(centres).astype(np.intp), old - 1)

    def reference(self, node: Operation) -> Computation:
        rows, columns = self._positions(node, 1), self._positions(node, 2)
        return lambda x, _: x.take(columns, 2).take(rows, 1)

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        def element(at: At) -> Expr:
            return x[at[0], *(mapped(self._positions(node, k), at[k], x.shape[k]) for k in (1, 2)), at[3]]

        return define(node.output.shape, x.dtype, element)


class Tap(NamedTuple):
    """One of the two neighbours along an axis, for each output position."""

    positions: np.ndarray
    weights: np.ndarray


@register("RESIZE_BILINEAR", "ResizeBilinearOptions")
class ResizeBilinear(Resize):
    """As in LiteRT, signed integers have weights in steps of 1/1024, and uint8 is worked out in float."""

    def infer(self, x: Operand, size: Operand) -> Shape:
        require_type(x, FLOATS | QUANTIZED)
        require(not (self.align_corners and self.half_pixel_centers), "it cannot align corners and half-pixel centres")
        return super().infer(x, size)

    def _taps(self, node: Operation, axis: int) -> tuple[Tap, Tap]:
        old, new, dtype = node.operands[0].shape[axis], node.output.shape[axis], node.output.dtype
        if dtype.kind == "i":
            source, target = self.spans(old, new)
            unit, step = 1024, (1024 * source + target // 2) // target
            centres = np.arange(new, dtype=INT32 if dtype.itemsize == 1 else INT64) * step
            centres += (step // 2 - 512) * self.half_pixel_centers
        else:
            unit, centres = 1, self.centres(old, new) - 0.5 * self.half_pixel_centers
        below, above = np.clip(centres // unit, 0, old - 1), np.clip(-(-centres // unit), 0, old - 1)
        part = centres - below * unit
        return Tap(below.astype(np.intp), unit - part), Tap(above.astype(np.intp), part)

    @staticmethod
    def _finish(total: Any) -> Any:
        return narrow(shift_right(total, 20)) if total.dtype.kind == "i" else total

    def reference(self, node: Operation) -> Computation:
        rows, columns, dtype = self._taps(node, 1), self._taps(node, 2), node.output.dtype

        def corners(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            terms = (
                x.take(row.positions, 1).take(column.positions, 2)
                * row.weights[:, None, None]
                * column.weights[:, None]
                for column in columns
                for row in rows
            )
            return (functools.reduce(np.add, terms) + 0.5).astype(dtype)

        def passes(x: np.ndarray, _: np.ndarray) -> np.ndarray:
            x = np.add(*(x.take(tap.positions, 2) * tap.weights[:, None] for tap in columns))
            x = np.add(*(x.take(tap.positions, 1) * tap.weights[:, None, None] for tap in rows))
            return self._finish(x).astype(dtype, copy=False)

        return corners if dtype == np.uint8 else passes

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        rows, columns, shape = self._taps(node, 1), self._taps(node, 2), node.output.shape
        work = rows[0].weights.dtype

        def neighbours(taps: tuple[Tap, Tap], index: Index, axis: int) -> list[tuple[Index, Expr]]:
            return [(mapped(tap.positions, index, x.shape[axis]), constant(tap.weights)[index]) for tap in taps]

        def corners(at: At) -> Expr:
            # The maximum changes nothing. It keeps each product from fusing with the sum, which would round otherwise.
            terms = (
                maximum(cast(x[at[0], row, column, at[3]], FLOAT32) * down * across, -1024)
                for column, across in neighbours(columns, at[2], 2)
                for row, down in neighbours(rows, at[1], 1)
            )
            return cast(functools.reduce(Expr.__add__, terms) + 0.5, INT32)

        if x.dtype == np.uint8:
            return define(shape, x.dtype, corners)

        def across(at: At) -> Expr:
            a, b = (cast(x[at[0], at[1], k, at[3]], work) * weight for k, weight in neighbours(columns, at[2], 2))
            return a + b

        widened = define((*x.shape[:2], *shape[2:]), work, across)

        def down(at: At) -> Expr:
            a, b = (widened[at[0], k, at[2], at[3]] * weight for k, weight in neighbours(rows, at[1], 1))
            return self._finish(a + b)

        return define(shape, x.dtype, down)
