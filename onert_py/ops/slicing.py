"""Slices, and writing into one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.errors import InputError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    Index,
    Tensor,
    as_index,
    checked_index,
    clamp,
    define,
    load_or,
    reshape,
    select,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import INDICES, axis_of, integers, require, require_same_type, require_shape, require_type

OUTSIDE = "a slice starts or ends outside its tensor"


def strided(x: Tensor, ranges: Sequence[range]) -> Tensor:
    if all(span == range(extent) for span, extent in zip(ranges, x.shape)):
        return x
    shape = [len(span) for span in ranges]
    return define(shape, x.dtype, lambda at: x[tuple(i * span.step + span.start for i, span in zip(at, ranges))])


@register("SLICE", "SliceOptions")
class Slice(Op):
    """The start may be run-time data."""

    partwise = True
    arity = (3, 3)

    def infer(self, x: Operand, begin: Operand, size: Operand) -> Shape:
        require_type(begin, INDICES)
        require_shape(begin, [x.rank])
        asked = integers(size, x.rank)
        starts = integers(begin) if -1 in asked or begin.data is not None else [0] * x.rank
        shape = tuple(extent - start if n == -1 else n for extent, start, n in zip(x.shape, starts, asked))
        fits = all(0 <= start <= start + n <= extent for extent, start, n in zip(x.shape, starts, shape))
        require(fits, f"a slice of {asked} at {starts} does not fit {x}")
        return shape

    def reference(self, node: Operation) -> Computation:
        shape = node.output.shape

        def compute(x: Any, begin: np.ndarray, _: np.ndarray) -> np.ndarray:
            starts = begin.tolist()
            if not all(0 <= start <= extent - n for extent, start, n in zip(x.shape, starts, shape)):
                raise InputError(OUTSIDE)
            return x[*(slice(start, start + n) for start, n in zip(starts, shape)), ...]

        return compute

    def lower(self, node: Operation, x: Tensor, begin: Tensor, _: Tensor) -> Tensor:
        shape = node.output.shape
        starts = [checked_index(begin[k], x.shape[k] - n + 1, OUTSIDE) for k, n in enumerate(shape)]
        return define(shape, x.dtype, lambda at: x[tuple(index + start for index, start in zip(at, starts))])


@register("STRIDED_SLICE", "StridedSliceOptions")
@dataclass(frozen=True)
class StridedSlice(Op):
    """NumPy's basic indexing. A single position, whose axis is dropped, may be run-time data."""

    partwise = True
    arity = (4, 4)
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False  # whether `end` counts from `begin`

    def picks(self, x: Operand, begin: Operand, end: Operand, strides: Operand) -> list[range | int | None]:
        """A range for an axis that stays, None for a new axis, or the entry of `begin` that holds a position."""
        steps = integers(strides)
        for bound in (begin, end):
            require_type(bound, INDICES)
            require_shape(bound, [len(steps)])
        named = [k for k in range(len(steps)) if not (self.ellipsis_mask | self.new_axis_mask) >> k & 1]
        ellipses = [k for k in range(len(steps)) if self.ellipsis_mask >> k & 1]
        require(len(named) <= x.rank and len(ellipses) <= 1, f"it has too many indices for {x}")
        extents = iter(x.shape)
        picks: list[range | int | None] = []
        for k, step in enumerate(steps):
            if k in ellipses:
                picks += [range(next(extents)) for _ in range(x.rank - len(named))]
            elif k not in named:
                picks.append(None)
            elif self.shrink_axis_mask >> k & 1:
                extent = next(extents)
                position = 0 if begin.data is None or self.begin_mask >> k & 1 else begin.data[k]
                require(-extent <= position < extent, f"position {position} is outside {x}")
                picks.append(k)
            else:
                require(step != 0, "a stride must not be 0")
                whole = range(next(extents))
                start = None if self.begin_mask >> k & 1 else integers(begin)[k]
                stop = None if self.end_mask >> k & 1 else integers(end)[k]
                if self.offset and stop is not None:
                    stop += whole[start::step].start
                picks.append(whole[start:stop:step])
        return picks + [range(extent) for extent in extents]

    def infer(self, *inputs: Operand) -> Shape:
        return tuple(1 if pick is None else len(pick) for pick in self.picks(*inputs) if not isinstance(pick, int))

    def reference(self, node: Operation) -> Computation:
        def as_slice(span: range) -> slice:
            return slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0)

        picks = [as_slice(pick) if isinstance(pick, range) else pick for pick in self.picks(*node.operands)]

        def compute(x: np.ndarray, begin: np.ndarray, *_: np.ndarray) -> np.ndarray:
            index: list[Any] = [self._position(begin, pick) if isinstance(pick, int) else pick for pick in picks]
            try:
                return x[*index, ...]
            except IndexError:
                raise InputError(OUTSIDE) from None

        return compute

    def _position(self, begin: Any, entry: int) -> Any:
        return 0 if self.begin_mask >> entry & 1 else begin[entry]

    def lower(self, node: Operation, x: Tensor, begin: Tensor, *_: Tensor) -> Tensor:
        picks = [pick for pick in self.picks(*node.operands) if pick is not None]

        def index(i: Index, pick: range | int, extent: int) -> Index | int:
            if isinstance(pick, range):
                return i * pick.step + pick.start
            position = self._position(begin, pick)
            if isinstance(position, int):
                return position
            return checked_index(select(position < 0, position + extent, position), extent, OUTSIDE)

        shape = [len(pick) if isinstance(pick, range) else 1 for pick in picks]
        return reshape(define(shape, x.dtype, lambda at: x[tuple(map(index, at, picks, x.shape))]), node.output.shape)


@register("REVERSE_V2", "ReverseV2Options")
class Reverse(Op):
    partwise = True
    arity = (2, 2)

    @staticmethod
    def axes(x: Operand, axes: Operand) -> tuple[int, ...]:
        return tuple({axis_of(axis, x.rank) for axis in integers(axes)})

    def infer(self, x: Operand, axes: Operand) -> Shape:
        self.axes(x, axes)
        return x.shape

    def reference(self, node: Operation) -> Computation:
        axes = self.axes(*node.operands)
        return lambda x, _: np.flip(x, axes) if axes else x

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        axes = self.axes(*node.operands)
        return strided(x, [range(extent)[:: -1 if axis in axes else 1] for axis, extent in enumerate(x.shape)])


@register("DYNAMIC_UPDATE_SLICE", "DynamicUpdateSliceOptions")
class DynamicUpdateSlice(Op):
    """The start is moved, if need be, so that the update fits."""

    arity = (3, 3)

    def infer(self, x: Operand, update: Operand, start: Operand) -> Shape:
        require_same_type(x, update)
        require_type(start, INDICES)
        require_shape(start, [x.rank])
        require(update.rank == x.rank and all(map(int.__le__, update.shape, x.shape)), f"{update} does not fit in {x}")
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, update: np.ndarray, start: np.ndarray) -> np.ndarray:
            result, firsts = x.copy(), np.clip(start, 0, np.subtract(x.shape, update.shape))
            result[tuple(map(slice, firsts, firsts + update.shape))] = update
            return result

        return compute

    def lower(self, node: Operation, x: Tensor, update: Tensor, start: Tensor) -> Tensor:
        rooms = [extent - n for extent, n in zip(x.shape, update.shape)]
        firsts = [as_index(clamp(start[k], 0, room), room + 1) if room else 0 for k, room in enumerate(rooms)]

        return define(x.shape, x.dtype, lambda at: load_or(update, tuple(map(Index.__sub__, at, firsts)), x[at]))
