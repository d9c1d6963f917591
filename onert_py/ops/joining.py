"""Joining tensors and taking them apart."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import Tensor, concatenate, define, reshape
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import axis_of, integers, require, require_same_type
from onert_py.ops.scaling import is_quantized, limits, require_quantized, round_away, scale32
from onert_py.ops.slicing import strided
from onert_py.ops.tables import levels, through

MOST_PARTS = 2**16


@register("CONCATENATION", "ConcatenationOptions")
@dataclass(frozen=True)
class Concat(Op):
    partwise = True
    arity = (1, None)
    axis: int = 0
    fused_activation_function: str = "NONE"

    def part_shape(self, shape: Shape) -> Shape:
        return shape or (1,)

    def infer(self, *parts: Operand) -> Shape:
        require(self.fused_activation_function == "NONE", "it cannot have an activation")
        require_same_type(*parts)
        shapes = [self.part_shape(part.shape) for part in parts]
        axis = axis_of(self.axis, len(shapes[0]))
        others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
        require(len(others) == 1, f"shapes {[list(part.shape) for part in parts]} do not join along axis {axis}")
        return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])

    def check(self, node: Operation) -> None:
        self._tables(node)

    @staticmethod
    def _tables(node: Operation) -> list[np.ndarray | None]:
        """For each part with a scale of its own, the output's level for each of its levels."""

        def table(part: Operand, out: Operand) -> np.ndarray | None:
            if not (is_quantized(part) and is_quantized(out)) or (part.scale, part.zero_point) == (
                out.scale,
                out.zero_point,
            ):
                return None
            require_quantized(part, out)
            gain = scale32(part) * (1 / scale32(out))
            steps = round_away(levels(part.dtype).astype(np.float32) * gain - part.zero_point * gain)
            return np.clip(steps + out.zero_point, *limits(out.dtype)).astype(out.dtype)

        return [table(part, node.output) for part in node.operands]

    def reference(self, node: Operation) -> Computation:
        plan = list(zip(self._tables(node), (self.part_shape(part.shape) for part in node.operands)))

        def compute(*parts: np.ndarray) -> np.ndarray:
            ready = [
                (x if table is None else through(table, x, x.dtype)).reshape(shape)
                for x, (table, shape) in zip(parts, plan)
            ]
            return np.concatenate(ready, self.axis)

        return compute

    def lower(self, node: Operation, *parts: Tensor) -> Tensor:
        def ready(x: Tensor, table: np.ndarray | None) -> Tensor:
            scaled = x if table is None else define(x.shape, x.dtype, lambda at: through(table, x[at], x.dtype))
            return reshape(scaled, self.part_shape(x.shape))

        pieces = [ready(x, table) for x, table in zip(parts, self._tables(node)) if x.size]
        return concatenate(pieces, self.axis % node.output.rank) if len(pieces) > 1 else pieces[0]


@register("PACK", "PackOptions")
@dataclass(frozen=True)
class Pack(Op):
    partwise = True
    arity = (1, None)
    values_count: int = 0
    axis: int = 0

    def infer(self, *parts: Operand) -> Shape:
        require(
            self.values_count == len(parts), f"it has {len(parts)} inputs and a values_count of {self.values_count}"
        )
        require_same_type(*parts)
        require(len({part.shape for part in parts}) == 1, "its inputs must have one shape")
        shape, axis = parts[0].shape, axis_of(self.axis, parts[0].rank + 1)
        return (*shape[:axis], len(parts), *shape[axis:])

    def reference(self, node: Operation) -> Computation:
        axis = self.axis % node.output.rank
        spread = (*[slice(None)] * axis, None)
        return lambda *parts: np.concatenate([part[spread] for part in parts], axis)

    def lower(self, node: Operation, *parts: Tensor) -> Tensor:
        shape, axis = parts[0].shape, self.axis % node.output.rank
        pieces = [reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts]
        return concatenate(pieces, axis) if len(pieces) > 1 else pieces[0]


class Splitting(Op):
    partwise = True

    def cuts(self, *inputs: Operand) -> tuple[int, int, list[int]]:
        """Which input is split, along which axis, into which sizes."""
        raise NotImplementedError

    def infer(self, *inputs: Operand) -> list[Shape]:
        which, axis, extents = self.cuts(*inputs)
        shape = inputs[which].shape
        return [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in extents]

    def _spans(self, node: Operation) -> tuple[int, int, list[tuple[int, int, Shape]]]:
        which, axis, extents = self.cuts(*node.operands)
        ends = itertools.pairwise(itertools.accumulate(extents, initial=0))
        return which, axis, [(start, stop, out.shape) for (start, stop), out in zip(ends, node.outputs)]

    def reference(self, node: Operation) -> Computation:
        which, axis, spans = self._spans(node)
        pieces = [((*[slice(None)] * axis, slice(start, stop)), shape) for start, stop, shape in spans]
        return lambda *inputs: [inputs[which][piece].reshape(shape) for piece, shape in pieces]

    def lower(self, node: Operation, *inputs: Tensor) -> list[Tensor]:
        which, axis, spans = self._spans(node)
        x = inputs[which]
        return [
            reshape(strided(x, [range(start, stop) if k == axis else range(n) for k, n in enumerate(x.shape)]), shape)
            for start, stop, shape in spans
        ]


@register("SPLIT", "SplitOptions")
@dataclass(frozen=True)
class Split(Splitting):
    arity = (2, 2)
    num_splits: int = 1

    def cuts(self, *inputs: Operand) -> tuple[int, int, list[int]]:
        x, count = inputs[1], self.num_splits
        axis = axis_of(integers(inputs[0], 1)[0], x.rank)
        require(
            0 < count <= MOST_PARTS and x.shape[axis] % count == 0, f"{x} does not split in {count} along axis {axis}"
        )
        return 1, axis, [x.shape[axis] // count] * count

    def result_dtype(self, axis: Operand, x: Operand) -> np.dtype:
        return x.dtype


@register("SPLIT_V", "SplitVOptions")
@dataclass(frozen=True)
class SplitV(Splitting):
    arity = (3, 3)
    num_splits: int = 1

    def cuts(self, *inputs: Operand) -> tuple[int, int, list[int]]:
        x, asked = inputs[0], integers(inputs[1])
        axis = axis_of(integers(inputs[2], 1)[0], x.rank)
        extents = [x.shape[axis] - sum(asked) - 1 if extent == -1 else extent for extent in asked]
        fits = asked.count(-1) <= 1 and min(extents, default=-1) >= 0 and sum(extents) == x.shape[axis]
        require(fits, f"{x} does not split into {asked} along axis {axis}")
        return 0, axis, extents


@register("UNPACK", "UnpackOptions")
@dataclass(frozen=True)
class Unpack(Splitting):
    num: int = 0
    axis: int = 0

    def cuts(self, *inputs: Operand) -> tuple[int, int, list[int]]:
        x, axis = inputs[0], axis_of(self.axis, inputs[0].rank)
        require(self.num == x.shape[axis] <= MOST_PARTS, f"{x} does not have {self.num} slices along axis {axis}")
        return 0, axis, [1] * self.num

    def infer(self, *inputs: Operand) -> list[Shape]:
        axis = self.cuts(*inputs)[1]
        return [shape[:axis] + shape[axis + 1 :] for shape in super().infer(*inputs)]
