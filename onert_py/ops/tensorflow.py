"""TensorFlow operators that onert runs under their own names, as custom operators."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    INT64,
    At,
    Expr,
    Tensor,
    Window,
    cast,
    contract,
    define,
    index_value,
    reduce,
    reshape,
    select,
)
from onert_py.ops.base import Computation, register
from onert_py.ops.binary import Add
from onert_py.ops.checks import FLOATS, INDICES, require, require_same_type, require_type
from onert_py.ops.custom import FlexOptions
from onert_py.ops.matmul import BatchMatMul
from onert_py.ops.reduction import ReduceAll
from onert_py.ops.shapes import BroadcastTo


@register("AddV2", custom=True)
class AddV2(FlexOptions, Add):
    pass


@register("All", custom=True)
class All(FlexOptions, ReduceAll):
    pass


@register("BatchMatMulV2", custom=True, onert=["BatchMatMul"])
class BatchMatMulV2(FlexOptions, BatchMatMul):
    pass


@register("BroadcastTo", custom=True, onert=["BroadcastTo"])
class CustomBroadcastTo(FlexOptions, BroadcastTo):
    pass


@register("MatrixBandPart", custom=True)
class MatrixBandPart(FlexOptions):
    """Keeps that many diagonals below and above the main one; all of them for a negative count."""

    arity = (3, 3)

    def infer(self, x: Operand, *counts: Operand) -> Shape:
        require(x.rank > 1, f"{x} must have two axes")
        for count in counts:
            require_type(count, INDICES)
            require(count.size == 1, f"{count} must be one value")
        return x.shape

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
            below, (lower, upper) = np.subtract.outer(*map(np.arange, x.shape[-2:])), (lower.ravel(), upper.ravel())
            return np.where(((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper)), x, x.dtype.type(0))

        return compute

    def lower(self, node: Operation, x: Tensor, *counts: Tensor) -> Tensor:
        lower, upper = (cast(count[(0,) * count.rank], INT64) for count in counts)

        def element(at: At) -> Expr:
            below = cast(index_value(at[-2] - at[-1]), INT64)
            return select(((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper)), x[at], 0)

        return define(x.shape, x.dtype, element)


@register("Einsum", custom=True)
@dataclass(frozen=True)
class Einsum(FlexOptions):
    arity = (2, 2)
    equation: str = ""

    def _labels(self, a: Operand, b: Operand) -> tuple[list[str], dict[str, int]]:
        """The axes of both inputs and the output, with digits in place of an ellipsis; and each label's size."""
        term = r"([a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*)"
        match = re.fullmatch(f"{term},{term}->{term}", self.equation.replace(" ", "")[:200])
        if match is None:
            raise UnsupportedError(f"the equation {self.equation!r} is not of the form 'ab,bc->ac'")
        spare = [x.rank - len(own) + 3 if "." in own else 0 for x, own in zip((a, b), match.groups())]
        terms = [own.replace("...", "9876543210"[10 - n :]) for own, n in zip(match.groups(), [*spare, max(spare)])]
        pairs = [*zip(terms[0], a.shape), *zip(terms[1], b.shape)]
        extents = dict(sorted(pairs, key=lambda pair: pair[1] != 1))
        fits = (len(terms[0]), len(terms[1])) == (a.rank, b.rank) and len(set(terms[2]) & set(extents)) == len(terms[2])
        fits &= all(n == extents[label] or (n == 1 and label.isdigit()) for label, n in pairs)
        fits &= all(label in terms[2] for label in extents if label.isdigit())
        require(fits, f"the equation {self.equation!r} does not fit {a} and {b}")
        return terms, extents

    def infer(self, a: Operand, b: Operand) -> Shape:
        require_type(a, FLOATS)
        require_same_type(a, b)
        terms, extents = self._labels(a, b)
        return tuple(extents[label] for label in terms[2])

    def reference(self, node: Operation) -> Computation:
        return lambda a, b: np.einsum(self.equation, a, b, optimize=True)

    def lower(self, node: Operation, a: Tensor, b: Tensor) -> Tensor:
        """A batch of matrix products, whose operands have been summed along the labels that only they have."""
        (left, right, result), extents = self._labels(*node.operands)
        batch, rows, columns = (
            [label for label in result if (label in left, label in right) == sides]
            for sides in ((True, True), (True, False), (False, True))
        )
        inner = [label for label in extents if label in left and label in right and label not in result]

        def shape(labels: list[str]) -> list[int]:
            return [extents[label] for label in labels]

        def arranged(x: Tensor, own: str, kept: list[str]) -> Tensor:
            summed = sorted(set(own) - set(kept))

            def term(at: At) -> Expr:
                place = dict(zip(kept + summed, at))
                return x[tuple(place[label] if n > 1 else 0 for label, n in zip(own, x.shape))]

            return define(shape(kept), x.dtype, lambda at: reduce("add", shape(summed), lambda i: term(at + i)))

        groups, height, width, depth = (math.prod(shape(labels)) for labels in (batch, rows, columns, inner))
        source = reshape(arranged(a, left, batch + rows + inner), (groups, 1, height, depth))
        weights = reshape(arranged(b, right, batch + columns + inner), (groups, width, 1, 1, depth))
        order = batch + rows + columns
        sums = contract(source, weights, Window(), (groups, 1, height, width), a.dtype, lambda total, at: total)
        sums = reshape(sums, shape(order))
        return define(node.output.shape, a.dtype, lambda at: sums[tuple(at[result.index(label)] for label in order)])
