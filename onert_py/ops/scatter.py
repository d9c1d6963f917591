"""Writing at positions that are data. Generated code turns this round: each result looks for its updates."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.errors import InputError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    INT32,
    At,
    Expr,
    Index,
    Tensor,
    apply,
    as_index,
    cast,
    check,
    const,
    define,
    index_value,
    maximum,
    ravel,
    reduce,
    reshape,
    select,
)
from onert_py.lowering.expr import identity
from onert_py.ops.base import Computation, register
from onert_py.ops.checks import (
    BOOLS,
    FLOATS,
    INDICES,
    REALS,
    known,
    require,
    require_rank,
    require_same_type,
    require_shape,
    require_type,
    sizes,
)
from onert_py.ops.gather import Indexing
from onert_py.ops.reduction import JOINS, join_for
from onert_py.ops.scaling import limits

# The work is the product of both counts, so many updates to many results are quicker on the host.
FEW_UPDATES, SMALL_SEARCH = 16, 1 << 21
Update = Callable[[At, Index], tuple[Expr, Expr]]  # whether that update reaches that result, and its value there


def scattered(out: Operand, count: int, kind: str, start: Callable[[At], Expr], update: Update) -> Tensor:
    """`kind` joins a result's start and its updates; with "set", the last update wins."""
    if count > FEW_UPDATES and count * out.size > SMALL_SEARCH:
        raise UnsupportedError("it has too many updates for generated code")
    if kind == "set":
        lasts = define(
            out.shape,
            INT32,
            lambda at: reduce("max", [count], lambda u: select(update(at, u[0])[0], index_value(u[0]), -1)),
        )

        def latest(at: At) -> Expr:
            return select(lasts[at] >= 0, update(at, as_index(maximum(lasts[at], 0), count))[1], start(at))

        return define(out.shape, out.dtype, latest)

    def element(at: At) -> Expr:
        neutral = identity(kind, start(at).dtype)
        total = reduce(kind, [count], lambda u: select(*update(at, u[0]), neutral))
        return cast(apply(kind, start(at), total), out.dtype)

    return define(out.shape, out.dtype, element)


class Scatter(Indexing):
    """Each row of the updates goes to one row of the result."""

    kind: ClassVar[str] = "add"

    def compute(self, out: Operand, start: Any, targets: np.ndarray, updates: np.ndarray, depth: int) -> np.ndarray:
        """`targets` count through the first `depth` axes."""
        result = np.full((math.prod(out.shape[:depth]), *out.shape[depth:]), start, out.dtype)
        rows = updates.reshape(targets.size, *out.shape[depth:])
        if self.kind == "set":
            result[targets.ravel()] = rows
        else:
            JOINS[join_for(self.kind, out.dtype)].at(result, targets.ravel(), rows)
        return result.reshape(out.shape)

    def lowered(self, out: Operand, start: Expr, targets: Tensor, updates: Tensor, depth: int) -> Tensor:
        rows = reshape(updates, (targets.size, *out.shape[depth:]))

        def update(at: At, row: Index) -> tuple[Expr, Expr]:
            return targets[row].eq(index_value(ravel(at[:depth], out.shape[:depth]))), rows[row, *at[depth:]]

        return scattered(out, targets.size, join_for(self.kind, out.dtype), lambda at: start, update)

    def targets(self, ids: np.ndarray, extents: Shape) -> np.ndarray:
        """From one position per row of `ids`."""
        return self.verified(ids, extents) @ np.array([math.prod(extents[k + 1 :]) for k in range(len(extents))], int)

    def lowered_targets(self, ids: Tensor, count: int, extents: Shape) -> Tensor:
        ids = reshape(ids, (count, len(extents)))

        def target(at: At) -> Expr:
            return index_value(ravel([self.index(ids[at[0], k], n) for k, n in enumerate(extents)], extents))

        return define((count,), INT32, target)


@register("SCATTER_ND", "ScatterNdOptions")
class ScatterNd(Scatter):
    arity = (3, 3)

    def infer(self, ids: Operand, updates: Operand, shape: Operand) -> Shape:
        require_type(ids, INDICES)
        require_type(updates, REALS | BOOLS)
        asked = sizes(shape)
        require(ids.rank > 0 and ids.shape[-1] <= len(asked), f"{ids} does not hold positions in {list(asked)}")
        require_shape(updates, ids.shape[:-1] + asked[ids.shape[-1] :])
        return asked

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[1].dtype

    def reference(self, node: Operation) -> Computation:
        out, depth = node.output, node.operands[0].shape[-1]
        return lambda ids, updates, _: self.compute(out, 0, self.targets(ids, out.shape[:depth]), updates, depth)

    def lower(self, node: Operation, ids: Tensor, updates: Tensor, _: Tensor) -> Tensor:
        out, depth = node.output, ids.shape[-1]
        targets = self.lowered_targets(ids, math.prod(ids.shape[:-1]), out.shape[:depth])
        return self.lowered(out, const(0, out.dtype), targets, updates, depth)


@register("SPARSE_TO_DENSE", "SparseToDenseOptions")
@dataclass(frozen=True)
class SparseToDense(Scatter):
    arity, kind = (4, 4), "set"
    validate_indices: bool = False  # they always are

    @staticmethod
    def _count(ids: Operand | Tensor) -> int:
        return ids.shape[0] if ids.rank else 1

    def infer(self, ids: Operand, shape: Operand, values: Operand, default: Operand) -> Shape:
        require_type(ids, INDICES)
        require_rank(ids, 0, 2)
        require_same_type(values, default)
        require(default.size == 1, f"{default} must be one value")
        require(values.shape in ((), (self._count(ids),)), f"{values} must be one value, or one per position")
        return sizes(shape, ids.shape[1] if ids.rank == 2 else 1)

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[2].dtype

    def reference(self, node: Operation) -> Computation:
        out, count = node.output, self._count(node.operands[0])

        def compute(ids: np.ndarray, _: np.ndarray, values: np.ndarray, default: np.ndarray) -> np.ndarray:
            targets = self.targets(ids.reshape(count, out.rank), out.shape)
            return self.compute(out, default.reshape(()), targets, np.broadcast_to(values, count), out.rank)

        return compute

    def lower(self, node: Operation, ids: Tensor, _: Tensor, values: Tensor, default: Tensor) -> Tensor:
        out, count = node.output, self._count(ids)
        updates = define((count,), values.dtype, lambda at: values[at[: values.rank]])
        return self.lowered(
            out, default[(0,) * default.rank], self.lowered_targets(ids, count, out.shape), updates, out.rank
        )


@register("UNSORTED_SEGMENT_SUM", "UnsortedSegmentSumOptions")
class UnsortedSegmentSum(Scatter):
    """Rows with a negative id are left out."""

    arity: ClassVar[tuple[int, int | None]] = (3, 3)

    def segments(self, *inputs: Operand) -> int:
        return sizes(inputs[2], 1)[0]

    def infer(self, x: Operand, ids: Operand, *rest: Operand) -> Shape:
        require_type(x, REALS)
        require_type(ids, INDICES)
        require(x.shape[: ids.rank] == ids.shape, f"{ids} must have an entry per row of {x}")
        return (self.segments(x, ids, *rest), *x.shape[ids.rank :])

    def _start(self, dtype: np.dtype) -> Any:
        low, high = (np.finfo(dtype).min, np.finfo(dtype).max) if dtype in FLOATS else limits(dtype)
        return {"add": 0, "mul": 1, "max": low, "min": high}[self.kind]

    def reference(self, node: Operation) -> Computation:
        out = node.output

        def compute(x: np.ndarray, ids: np.ndarray, *_: np.ndarray) -> np.ndarray:
            kept = ids >= 0
            return self.compute(out, self._start(out.dtype), self.verified(ids[kept], out.shape[0]), x[kept], 1)

        return compute

    def lower(self, node: Operation, x: Tensor, ids: Tensor, *_: Tensor) -> Tensor:
        out, flat = node.output, reshape(ids, (ids.size,))

        def target(at: At) -> Expr:
            return cast(check(flat[at] < out.shape[0], maximum(flat[at], -1), -1, self.fault), INT32)

        return self.lowered(out, const(self._start(out.dtype), out.dtype), define(flat.shape, INT32, target), x, 1)


@register("UNSORTED_SEGMENT_PROD", "UnsortedSegmentProdOptions")
class UnsortedSegmentProd(UnsortedSegmentSum):
    kind = "mul"


@register("UNSORTED_SEGMENT_MAX", "UnsortedSegmentMaxOptions")
class UnsortedSegmentMax(UnsortedSegmentSum):
    kind = "max"


@register("UNSORTED_SEGMENT_MIN", "UnsortedSegmentMinOptions")
class UnsortedSegmentMin(UnsortedSegmentSum):
    kind = "min"


@register("SEGMENT_SUM", "SegmentSumOptions")
class SegmentSum(UnsortedSegmentSum):
    arity = (2, 2)

    def segments(self, *inputs: Operand) -> int:
        require_rank(inputs[1], 1)
        ids = known(inputs[1])
        if (np.diff(ids.astype(np.int64), prepend=0) < 0).any():
            raise InputError("its segment ids must ascend, and not be negative")
        return int(ids.max(initial=-1)) + 1


@register("EMBEDDING_LOOKUP_SPARSE", "EmbeddingLookupSparseOptions")
@dataclass(frozen=True)
class EmbeddingLookupSparse(Scatter):
    """The ids and their weights are sparse tensors, whose last axis is combined."""

    arity = (5, 5)
    combiner: str = "SUM"

    def infer(self, ids: Operand, places: Operand, shape: Operand, weights: Operand, table: Operand) -> Shape:
        require(self.combiner in ("SUM", "MEAN", "SQRTN"), f"it has no combiner {self.combiner!r}")
        require_rank(ids, 1)
        require_type(ids, INDICES)
        require_type(places, INDICES)
        require_shape(places, (ids.size, max(shape.size, 1)))
        require_shape(weights, ids.shape)
        require_type(table, FLOATS)
        require_same_type(table, weights)
        require(table.rank > 1, f"{table} must have rows")
        return sizes(shape, places.shape[1])[:-1] + table.shape[1:]

    def result_dtype(self, *inputs: Operand) -> np.dtype:
        return inputs[4].dtype

    def reference(self, node: Operation) -> Computation:
        out, depth = node.output, node.operands[2].size - 1

        def compute(ids: Any, places: Any, _: Any, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
            targets = self.targets(places[:, :depth], out.shape[:depth])
            if self.combiner != "SUM":
                power = 1 if self.combiner == "MEAN" else 2
                weights = weights / np.bincount(targets, weights**power)[targets] ** (1 / power)
            rows = (table[self.verified(ids, len(table))].T * weights).T
            return self.compute(out, 0, targets, rows.astype(out.dtype), depth)

        return compute
