"""MediaPipe's pooling that remembers where each maximum was, and its inverse. Places count through the window."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    At,
    Expr,
    Tensor,
    apply,
    cast,
    define,
    index_value,
    load_or,
    ravel,
    reduce,
    select,
)
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import FLOATS, require, require_rank, require_same_type, require_shape, require_type
from onert_py.ops.custom import StructOptions
from onert_py.ops.pooling import MaxPool2D, Pool

_MEMBERS = ("padding", "stride_w", "stride_h", "filter_width", "filter_height", "fused_activation_function")
_PLACE_MARGIN = 0.1  # places are floats, which unpooling truncates


@register("MaxPoolingWithArgmax2D", custom=True)
class MaxPoolingWithArgmax2D(StructOptions, MaxPool2D):
    members, types, onert_family = _MEMBERS, FLOATS, ()

    def infer(self, x: Operand) -> list[Shape]:  # type: ignore[override]
        return [super().infer(x)] * 2

    def reference(self, node: Operation) -> Computation:
        pool, sliding = super().reference(node), self.sliding(node.operands[0])

        def compute(x: np.ndarray) -> list[np.ndarray]:
            taps = list(sliding.taps(sliding.padded(x, -math.inf)))
            peaks, places = functools.reduce(np.fmax, taps), np.zeros(taps[0].shape, x.dtype)
            for place in reversed(range(len(taps))):
                places = np.where(taps[place] == peaks, place, places)
            return [np.asarray(pool(x)), places + _PLACE_MARGIN]

        return compute

    def lower(self, node: Operation, x: Tensor) -> list[Tensor]:  # type: ignore[override]
        sliding = self.sliding(x)
        count = math.prod(sliding.size)

        def place(at: At) -> Expr:
            def value(tap: At) -> Expr:
                return load_or(x, sliding.source(at, tap), -math.inf)

            def own(tap: At) -> Expr:
                return select(value(tap).eq(peak), index_value(ravel(tap, sliding.size)), count)

            peak = reduce("max", sliding.size, value)
            first = reduce("min", sliding.size, own)
            return cast(select(first < count, first, 0), FLOAT32) + _PLACE_MARGIN

        return [super().lower(node, x), define(node.output.shape, FLOAT32, place)]


@register("MaxUnpooling2D", custom=True)
@dataclass(frozen=True)
class MaxUnpooling2D(StructOptions, Pool):
    """The image grows by the window's size. A value whose place is outside its window is dropped."""

    arity, members, onert_family = (2, 2), _MEMBERS, ()

    def infer(self, x: Operand, places: Operand) -> Shape:  # type: ignore[override]
        require_rank(x, 4)
        require_type(x, FLOATS)
        require_same_type(x, places)
        require_shape(places, x.shape)
        require(min(self.filter_height, self.filter_width) > 0, "its window must not be empty")
        if (self.stride_h, self.stride_w) != (self.filter_height, self.filter_width):
            raise UnsupportedError("its strides must be the size of its window")
        return (x.shape[0], x.shape[1] * self.filter_height, x.shape[2] * self.filter_width, x.shape[3])

    def reference(self, node: Operation) -> Computation:
        size, shape = (self.filter_height, self.filter_width), node.output.shape

        def compute(x: np.ndarray, places: np.ndarray) -> np.ndarray:
            own = np.arange(math.prod(size)).reshape(size[0], 1, size[1], 1)
            return np.where(np.trunc(places)[:, :, None, :, None] == own, x[:, :, None, :, None], 0).reshape(shape)

        return compute

    def lower(self, node: Operation, x: Tensor, places: Tensor) -> Tensor:  # type: ignore[override]
        height, width = self.filter_height, self.filter_width

        def element(at: At) -> Expr:
            source, own = (at[0], at[1] // height, at[2] // width, at[3]), at[1] % height * width + at[2] % width
            return select(apply("trunc", places[source]).eq(cast(index_value(own), FLOAT32)), x[source], 0)

        return define(node.output.shape, x.dtype, element)
