"""The StableHLO operators that converters leave in a model: elementwise ones, padding, gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    BOOL,
    INT32,
    At,
    Expr,
    Index,
    Tensor,
    apply,
    as_index,
    cast,
    clamp,
    const,
    define,
    guard,
    index_value,
    load_or,
    nonnegative,
    select,
    unravel,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.binary import Add, Binary, Maximum, Minimum, Mul
from onert_py.ops.checks import BOOLS, COMPLEX, INTEGERS, REALS, require, require_same_type, require_type
from onert_py.ops.reduction import JOINS, join_for
from onert_py.ops.scatter import scattered

_KINDS = {
    **dict.fromkeys(["ADD", "STABLEHLO_ADD"], "add"),
    **dict.fromkeys(["MUL", "STABLEHLO_MULTIPLY"], "mul"),
    **dict.fromkeys(["MAXIMUM", "STABLEHLO_MAXIMUM"], "max"),
    **dict.fromkeys(["MINIMUM", "STABLEHLO_MINIMUM"], "min"),
    **dict.fromkeys(["ALL", "LOGICAL_AND", "STABLEHLO_AND"], "and"),
    **dict.fromkeys(["ANY", "LOGICAL_OR", "STABLEHLO_OR"], "or"),
}


def join_kind(body: Graph | str | None, x: Operand) -> str:
    """How a subgraph, or the operator with this name, joins two values. One that gives the second is "set"."""
    name = body if isinstance(body, str) else None
    if isinstance(body, Graph) and len(body.inputs) == 2:
        if body.outputs == body.inputs[1:]:
            return "set"
        for only in body.operations if len(body.operations) == 1 else ():
            if set(only.inputs) == set(body.inputs) and only.outputs == body.outputs:
                name = only.op.name if getattr(only.op, "activation", "") == "NONE" else None
    if name not in _KINDS:
        raise UnsupportedError("its computation must be one sum, product, maximum, minimum or logical operator")
    kind = _KINDS[name]
    require_type(x, BOOLS if kind in ("and", "or") else REALS | BOOLS)
    return join_for(kind, x.dtype)


class AlsoLogical(Binary):
    types = REALS | COMPLEX | BOOLS

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return apply(join_for(_KINDS[self.name], BOOL), a, b) if a.dtype == BOOL else super().scalar(a, b)


@register("STABLEHLO_ADD")
class StablehloAdd(AlsoLogical, Add):
    pass


@register("STABLEHLO_MULTIPLY")
class StablehloMultiply(AlsoLogical, Mul):
    pass


@register("STABLEHLO_MAXIMUM")
class StablehloMaximum(AlsoLogical, Maximum):
    types = REALS | BOOLS


@register("STABLEHLO_MINIMUM")
class StablehloMinimum(AlsoLogical, Minimum):
    types = REALS | BOOLS


@register("STABLEHLO_AND")
class StablehloAnd(Binary):
    types, function, primitive = INTEGERS | BOOLS, np.bitwise_and, "and"


@register("STABLEHLO_OR")
class StablehloOr(Binary):
    types, function, primitive = INTEGERS | BOOLS, np.bitwise_or, "or"


@register("STABLEHLO_SHIFT_LEFT", "StablehloShiftLeftOptions")
class StablehloShiftLeft(Binary):
    """A count that is negative, or not below the width, gives 0."""

    types, function = INTEGERS, np.left_shift

    def scalar(self, a: Expr, b: Expr) -> Expr:
        count = clamp(b, 0, 8 * a.dtype.itemsize - 1)
        return select(count.eq(b), a << count, 0)


@dataclass(frozen=True)
class Spread:
    """Along each axis, the elements stand `steps` apart, with `lows` places before and `highs` after. Those may cut."""

    lows: Sequence[int]
    highs: Sequence[int]
    steps: Sequence[int]

    def shape(self, x: Operand | Tensor | np.ndarray) -> Shape:
        fits = len(self.lows) == len(self.highs) == len(self.steps) == len(x.shape) and min(self.steps, default=1) > 0
        require(
            fits and all(abs(n) < 2**24 for n in (*self.lows, *self.highs, *self.steps)), "its padding is not valid"
        )
        axes = zip(x.shape, self.lows, self.highs, self.steps)
        return tuple(max(max((n - 1) * step + 1, 0) + low + high, 0) for n, low, high, step in axes)

    def array(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        result = np.full(self.shape(x), fill.reshape(()), x.dtype)
        taken: list[Any] = []
        placed: list[Any] = []
        for extent, room, low, step in zip(x.shape, result.shape, self.lows, self.steps):
            kept = range(max(-(low // step), 0), min(-((low - room) // step), extent))
            taken.append(slice(kept.start, kept.start + len(kept)))
            placed.append(slice(low + kept.start * step, low + (kept.start + len(kept)) * step, step))
        result[*placed, ...] = x[*taken, ...]
        return result

    def element(self, x: Tensor, at: Sequence[Index], fill: Expr) -> Expr:
        inner = list(map(Index.__sub__, at, self.lows))
        between = sum(map(Index.__mod__, inner, self.steps), Index.of(0))
        return guard(
            nonnegative(between - 1), fill, load_or(x, tuple(map(Index.__floordiv__, inner, self.steps)), fill)
        )


def require_fill(x: Operand, fill: Operand) -> None:
    require_same_type(x, fill)
    require(fill.size == 1, f"{fill} must be one value")


@register("STABLEHLO_PAD", "StablehloPadOptions")
@dataclass(frozen=True)
class StablehloPad(Op):
    arity = (2, 2)
    edge_padding_low: tuple[int, ...] = ()
    edge_padding_high: tuple[int, ...] = ()
    interior_padding: tuple[int, ...] = ()

    @property
    def _spread(self) -> Spread:
        return Spread(self.edge_padding_low, self.edge_padding_high, [gap + 1 for gap in self.interior_padding])

    def infer(self, x: Operand, fill: Operand) -> Shape:
        require_fill(x, fill)
        return self._spread.shape(x)

    def reference(self, node: Operation) -> Computation:
        return self._spread.array

    def lower(self, node: Operation, x: Tensor, fill: Tensor) -> Tensor:
        return define(node.output.shape, x.dtype, lambda at: self._spread.element(x, at, fill[(0,) * fill.rank]))


class Windows:
    """A tensor that holds a window of `x` for each vector in `ids`. Gathering makes one, and scattering takes one."""

    def __init__(
        self, x: Operand, ids: Operand, inner: Sequence[int], dropped: Sequence[int], starts: Sequence[int], vector: int
    ) -> None:
        require_type(ids, INTEGERS)
        require(0 <= vector <= ids.rank, f"{ids} has no axis {vector}")
        self.inner, self.starts, self.vector = inner, starts, vector
        self.kept = [axis for axis in range(x.rank) if axis not in dropped]  # of x, in the order of `inner`
        self.grid = ids.shape[:vector] + ids.shape[vector + 1 :]
        self.outer = [axis for axis in range(len(self.grid) + len(inner)) if axis not in inner]
        fits = len(self.kept) == len(inner) == x.rank - len(dropped) and len(self.outer) == len(self.grid)
        fits &= len(set(starts) & set(range(x.rank))) == len(starts) == (*ids.shape, 1)[vector]
        require(fits and list(inner) == sorted(inner), f"its axes do not fit {x} and {ids}")

    def shape(self, extents: Sequence[int]) -> Shape:
        """For windows with these extents in `x`."""
        return self.joined(self.grid, [extents[axis] for axis in self.kept])

    def joined(self, outer: Sequence[Any], inner: Sequence[Any]) -> tuple:
        parts = dict(zip([*self.outer, *self.inner], [*outer, *inner]))
        return tuple(parts[axis] for axis in range(len(parts)))

    def corner(self, ids: Any, at: Sequence[Any]) -> dict[int, Any]:
        """Where the window at this place of the grid starts, by axis of `x`. For arrays and tensors alike."""
        implicit = self.vector == len(ids.shape)
        return {
            axis: ids[tuple(at) if implicit else (*at[: self.vector], k, *at[self.vector :])]
            for k, axis in enumerate(self.starts)
        }

    def split(self, ids: Any, at: Sequence[Any]) -> tuple[dict[int, Any], dict[int, Any]]:
        """An element's window's corner, and its place in that window."""
        return self.corner(ids, [at[k] for k in self.outer]), dict(zip(self.kept, (at[k] for k in self.inner)))


@register("STABLEHLO_GATHER", "StablehloGatherOptions")
@dataclass(frozen=True)
class StablehloGather(Op):
    """A window that would leave the tensor is moved back in."""

    arity = (2, 2)
    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0
    slice_sizes: tuple[int, ...] = ()
    indices_are_sorted: bool = False

    def _windows(self, x: Operand, ids: Operand) -> Windows:
        return Windows(x, ids, self.offset_dims, self.collapsed_slice_dims, self.start_index_map, self.index_vector_dim)

    def infer(self, x: Operand, ids: Operand) -> Shape:
        windows, extents = self._windows(x, ids), self.slice_sizes
        fits = len(extents) == x.rank and all(0 <= n <= extent for n, extent in zip(extents, x.shape))
        require(fits and all(extents[k] == 1 for k in self.collapsed_slice_dims), f"its slices do not fit {x}")
        return windows.shape(extents)

    def reference(self, node: Operation) -> Computation:
        windows, shape = self._windows(*node.operands), node.output.shape
        rooms = np.subtract(node.operands[0].shape, self.slice_sizes)

        def compute(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
            corner, place = windows.split(ids.astype(np.int64), np.indices(shape, sparse=True))
            positions = (np.clip(corner.get(k, 0), 0, room) + place.get(k, 0) for k, room in enumerate(rooms))
            return np.broadcast_to(x[*positions, ...], shape)

        return compute

    def lower(self, node: Operation, x: Tensor, ids: Tensor) -> Tensor:
        windows, rooms = self._windows(*node.operands), list(map(int.__sub__, x.shape, self.slice_sizes))

        def element(at: At) -> Expr:
            corner, place = windows.split(ids, at)
            firsts = {k: as_index(clamp(start, 0, rooms[k]), rooms[k] + 1) for k, start in corner.items()}
            return x[tuple(firsts.get(k, 0) + place.get(k, 0) for k in range(x.rank))]

        return define(node.output.shape, x.dtype, element)


@register("STABLEHLO_SCATTER", "StablehloScatterOptions")
@dataclass(frozen=True)
class StablehloScatter(Op):
    """Updates that fall outside the tensor are dropped."""

    arity = (3, 3)
    indices_are_sorted: bool = False
    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0
    unique_indices: bool = False
    update_computation_subgraph: Any = None

    def _windows(self, x: Operand, ids: Operand, updates: Operand) -> tuple[Windows, list[int]]:
        """With the windows' extents in `x`."""
        axes = self.update_window_dims, self.inserted_window_dims, self.scatter_dims_to_operand_dims
        windows = Windows(x, ids, *axes, self.index_vector_dim)
        require(updates.rank == len(windows.inner) + len(windows.outer), f"{updates} does not fit {ids}")
        inner = dict(zip(windows.kept, (updates.shape[k] for k in windows.inner)))
        return windows, [inner.get(axis, 1) for axis in range(x.rank)]

    def infer(self, x: Operand, ids: Operand, updates: Operand) -> Shape:
        require_same_type(x, updates)
        join_kind(self.update_computation_subgraph, x)
        windows, extents = self._windows(x, ids, updates)
        fits = windows.shape(extents) == updates.shape and all(map(int.__le__, extents, x.shape))
        require(fits, f"{updates} does not fit {x} and {ids}")
        return x.shape

    def reference(self, node: Operation) -> Computation:
        windows, _ = self._windows(*node.operands)
        kind = join_kind(self.update_computation_subgraph, node.output)

        def compute(x: np.ndarray, ids: np.ndarray, updates: np.ndarray) -> np.ndarray:
            corner, place = windows.split(ids.astype(np.int64), np.indices(updates.shape, sparse=True))
            targets, inside = np.zeros(updates.shape, np.int64), np.ones(updates.shape, bool)
            for axis, extent in enumerate(x.shape):
                position = corner.get(axis, 0) + place.get(axis, 0)
                targets, inside = targets * extent + position, inside & (position >= 0) & (position < extent)
            result = x.flatten()
            if kind == "set":
                result[targets[inside]] = updates[inside]
            else:
                JOINS[kind].at(result, targets[inside], updates[inside])
            return result.reshape(x.shape)

        return compute

    def lower(self, node: Operation, x: Tensor, ids: Tensor, updates: Tensor) -> Tensor:
        windows, extents = self._windows(*node.operands)

        def update(at: At, number: Index) -> tuple[Expr, Expr]:
            outer, reaches, place = unravel(number, windows.grid), const(True, BOOL), list(at)
            corner = windows.corner(ids, outer)
            for axis, extent in enumerate(extents):
                if axis in corner or extent < x.shape[axis]:
                    start = clamp(corner.get(axis, const(0, INT32)), -extent, x.shape[axis])
                    offset = index_value(at[axis]) - cast(start, INT32)
                    reaches &= (offset >= 0) & (offset < extent)
                    place[axis] = as_index(clamp(offset, 0, extent - 1), extent) if extent > 1 else Index.of(0)
            return reaches, updates[windows.joined(outer, [place[axis] for axis in windows.kept])]

        kind = join_kind(self.update_computation_subgraph, node.output)
        return scattered(node.output, math.prod(windows.grid), kind, x.__getitem__, update)
