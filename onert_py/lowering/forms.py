"""Tensors, and the forms of kernel that compute them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from onert_py.ir.operand import Shape
from onert_py.lowering.expr import FLOAT32, INT32, Access, Expr, Rewriter, load, node, substitute, walk
from onert_py.lowering.index import Axis, Index, IndexLike, indices, ravel


@dataclass(eq=False, repr=False)
class Tensor:
    """An array that kernels read and write: a constant, a partition's input, or the result of a form."""

    shape: Shape
    dtype: np.dtype
    data: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, at: IndexLike | tuple[IndexLike, ...]) -> Expr:
        return load(self, at if isinstance(at, tuple) else (at,))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def constant(data: np.ndarray) -> Tensor:
    return Tensor(data.shape, data.dtype, data)


@dataclass(frozen=True, eq=False)
class View:
    """A template's operand as a function of its index: the load hook."""

    axes: tuple[Axis, ...]
    value: Expr
    dtype: np.dtype  # the storage type, whose range the values are in

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    def __getitem__(self, at: tuple[IndexLike, ...]) -> Expr:
        return substitute(self.value, dict(zip(self.axes, at, strict=True)))

    @cached_property
    def tensor(self) -> Tensor | None:
        """The tensor that this is, if it is one whole and in its own order, whatever its shape."""
        return self.value.attr.tensor if reads_in_order(self.value, self.axes) else None

    def is_contiguous(self, width: int) -> bool:
        """Whether each aligned `width` steps along the last axis load neighbouring elements."""
        last = self.axes[-1]
        if last.extent % width:
            return False
        block, lane = Axis(last.extent // width), Axis(width)
        value = substitute(self.value, {last: block.index * width + lane.index})
        return all(expr.attr.offset.step(lane) in (0, 1) for expr in walk(value) if expr.op == "load")

    @property
    def data(self) -> np.ndarray | None:
        """The values, if they are constant."""
        if self.value.op == "const":
            return np.full(self.shape, self.value.attr, self.dtype)
        return None if self.tensor is None or self.tensor.data is None else self.tensor.data.reshape(self.shape)


def position(axes: tuple[Axis, ...]) -> Index:
    return ravel(indices(axes), [axis.extent for axis in axes])


def reads_in_order(expr: Expr, axes: tuple[Axis, ...]) -> bool:
    """Whether `expr` loads element k of a whole tensor at step k of these axes."""
    if expr.op != "load" or expr.attr.tensor.size != math.prod(axis.extent for axis in axes):
        return False
    return expr.attr.offset == position(axes)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Stores `value` at `out`, for every point of `axes`. Several kernels may each fill a part of one tensor."""

    axes: tuple[Axis, ...]
    value: Expr
    out: Access
    operations: tuple[int, ...]  # the file's operator indices that it works for

    @property
    def shape(self) -> Shape:
        return tuple(axis.extent for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def views(self) -> tuple[View, ...]:
        return ()

    @property
    def roots(self) -> list[Expr]:
        """All its expressions."""
        return [*(view.value for view in self.views), self.value]

    @cached_property
    def nodes(self) -> list[Expr]:
        """Every node of `value`, operands first."""
        return list(walk(self.value))

    @cached_property
    def reads(self) -> list[Tensor]:
        """The tensors that it loads from, constants included."""
        return list(dict.fromkeys(expr.attr.tensor for expr in walk(*self.roots) if expr.op == "load"))

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(self, value=rewriter(self.value))


@dataclass(frozen=True, eq=False)
class Map(Kernel):
    """Each element by itself; `value` holds no reduction."""


@dataclass(frozen=True, eq=False)
class Reduce(Kernel):
    """`value` holds reductions, which depend on the first `row_rank` axes alone.

    So each is computed once per row, in the order of `reductions`, and then serves all the row's elements:
    one for a sum or a pool, many for a softmax or a norm.
    """

    @cached_property
    def reductions(self) -> list[Expr]:
        return [expr for expr in self.nodes if expr.op == "reduce"]

    @cached_property
    def row_rank(self) -> int:
        return leading_rank(self.axes, frozenset().union(*(expr.axes for expr in self.reductions)))


def leading_rank(axes: tuple[Axis, ...], used: frozenset[Axis]) -> int:
    """The length of the shortest prefix of `axes` that holds all those in `used`."""
    return max((k + 1 for k, axis in enumerate(axes) if axis in used), default=0)


class Window(NamedTuple):
    """Output pixel (y, x) reads source pixel (y, x) * stride + tap * dilation - before. Pairs are (height, width)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # may be negative


@dataclass(frozen=True, eq=False)
class Template(Kernel):
    """A windowed sum of products, over axes (n, y, x, channel). `value` is the epilogue, and reads `self.sum`.

    sum = bias[channel] + the total of (source - source_zero) * (weights - weights_zero) over the window. Taps
    outside the source add nothing. Operands are both float32, or both 8-bit with a sum that wraps in int32.
    """

    source: View  # (n, height, width, channel)
    weights: View
    window: Window
    bias: np.ndarray  # one per output channel, of the sum's type
    source_zero: int
    weights_zero: int

    @property
    def sum(self) -> Expr:
        return accumulator(self.source.dtype)

    @property
    def views(self) -> tuple[View, ...]:
        return self.source, self.weights

    def rewritten(self, rewriter: Rewriter) -> Self:
        source, weights = (replace(view, value=rewriter(view.value)) for view in self.views)
        return replace(self, value=rewriter(self.value), source=source, weights=weights)


def accumulator(operands: np.dtype) -> Expr:
    return node("sum", FLOAT32 if operands.kind == "f" else INT32)


@dataclass(frozen=True, eq=False)
class Contract(Template):
    """Convolution and matrix product. Weights are (group, channel, tap y, tap x, source channel).

    Batch item n uses group n % groups. The weights need not be constant.
    """


@dataclass(frozen=True, eq=False)
class Depthwise(Template):
    """Each channel by itself. Weights are constant: (tap y, tap x, channel), as many channels as the source."""
