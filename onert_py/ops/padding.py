"""Padding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import At, Expr, Index, Tensor, concatenate, define, guard, load_or, nonnegative, pad
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import integers, require, require_same_type, require_shape, sizes
from onert_py.ops.scaling import zero_of
from onert_py.ops.slicing import strided

Widths = list[tuple[int, int]]


def widths_of(operand: Operand, count: int) -> Widths:
    require_shape(operand, [count, 2])
    values = sizes(operand)
    return list(zip(values[::2], values[1::2]))


def padded(x: np.ndarray, widths: Widths, fill: object) -> np.ndarray:
    """Quicker than np.pad."""
    result = np.full([extent + sum(width) for extent, width in zip(x.shape, widths)], fill, x.dtype)
    result[tuple(slice(before, before + extent) for extent, (before, _) in zip(x.shape, widths))] = x
    return result


@register("PAD", "PadOptions")
class Pad(Op):
    partwise = True
    arity = (2, 3)

    def infer(self, x: Operand, widths: Operand, fill: Operand | None = None) -> Shape:
        require_same_type(x, fill)
        require(fill is None or fill.size == 1, f"{fill} must be one value")
        return tuple(extent + sum(width) for extent, width in zip(x.shape, widths_of(widths, x.rank)))

    def reference(self, node: Operation) -> Computation:
        widths, zero = widths_of(node.operands[1], node.output.rank), zero_of(node.output)
        return lambda x, _, fill: padded(x, widths, zero if fill is None else fill.reshape(()))

    def lower(self, node: Operation, x: Tensor, _: Tensor, fill: Tensor | None) -> Tensor:
        widths = widths_of(node.operands[1], x.rank)
        if fill is None or fill.data is not None:
            return pad(x, widths, zero_of(node.output) if fill is None else fill[(0,) * fill.rank].attr)
        value, befores = fill[(0,) * fill.rank], [before for before, _ in widths]
        return define(node.output.shape, x.dtype, lambda at: load_or(x, tuple(map(Index.__sub__, at, befores)), value))


@register("PADV2", "PadV2Options", onert=["Pad"])
class PadV2(Pad):
    pass


@register("MIRROR_PAD", "MirrorPadOptions")
@dataclass(frozen=True)
class MirrorPad(Op):
    arity = (2, 2)
    mode: str = "REFLECT"

    @property
    def skip(self) -> int:
        """REFLECT does not repeat the edge."""
        return int(self.mode == "REFLECT")

    def infer(self, x: Operand, widths: Operand) -> Shape:
        require(self.mode in ("REFLECT", "SYMMETRIC"), f"it has no mode {self.mode!r}")
        pairs = list(zip(x.shape, widths_of(widths, x.rank)))
        require(
            all(max(width) <= max(extent - self.skip, 0) for extent, width in pairs), f"it pads more than {x} holds"
        )
        return tuple(extent + sum(width) for extent, width in pairs)

    def reference(self, node: Operation) -> Computation:
        widths = widths_of(node.operands[1], node.output.rank)
        return lambda x, _: np.pad(x, widths, "reflect" if self.skip else "symmetric") if widths else x

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> Tensor:
        for axis, (before, after) in enumerate(widths_of(node.operands[1], x.rank)):
            whole = [range(extent) for extent in x.shape]
            forward, backward = whole[axis], whole[axis][::-1]
            spans = [forward[self.skip :][:before][::-1], forward, backward[self.skip :][:after]]
            pieces = [strided(x, [*whole[:axis], span, *whole[axis + 1 :]]) for span in spans if span]
            x = concatenate(pieces, axis) if len(pieces) > 1 else x
        return x


@register("DILATE", "DilateOptions")
class Dilate(Op):
    arity = (3, 3)

    def infer(self, x: Operand, steps: Operand, fill: Operand) -> Shape:
        require_same_type(x, fill)
        require(fill.size == 1, f"{fill} must be one value")
        require(min(integers(steps, x.rank), default=1) > 0, "its dilations must be positive")
        return tuple(max((extent - 1) * step + 1, 0) for extent, step in zip(x.shape, integers(steps)))

    def reference(self, node: Operation) -> Computation:
        shape, places = node.output.shape, tuple(slice(None, None, step) for step in integers(node.operands[1]))

        def compute(x: np.ndarray, _: np.ndarray, fill: np.ndarray) -> np.ndarray:
            result = np.full(shape, fill.reshape(()), x.dtype)
            result[places] = x
            return result

        return compute

    def lower(self, node: Operation, x: Tensor, _: Tensor, fill: Tensor) -> Tensor:
        steps = integers(node.operands[1])

        def element(at: At) -> Expr:
            between = sum(map(Index.__mod__, at, steps), Index.of(0))
            return guard(nonnegative(between - 1), fill[(0,) * fill.rank], x[tuple(map(Index.__floordiv__, at, steps))])

        return define(node.output.shape, x.dtype, element)
