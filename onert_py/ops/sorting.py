"""Sorting and searching."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import STRING, Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    INT32,
    INT64,
    At,
    Expr,
    Index,
    Tensor,
    as_index,
    bitcast,
    cast,
    constant,
    define,
    index_value,
    load_or,
    minimum,
    reduce,
    reshape,
    select,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import (
    BOOLS,
    INDICES,
    REALS,
    dtypes,
    known,
    require,
    require_rank,
    require_same_type,
    require_type,
    sizes,
)

LARGEST_LOWERED_K = 2048  # the work grows with its square
_LOWEST_INT32, _LOWEST_INT64 = -(2**31), -(2**63)


def _key(value: Expr, position: Index) -> Expr:
    """A distinct int64 for each element of a row, larger for the one that comes first."""
    if value.dtype == FLOAT32:
        bits = bitcast(value, INT32)
        value = select(value.eq(value), select(bits < 0, _LOWEST_INT32 - bits, bits), _LOWEST_INT32)
    return (cast(value, INT64) << 32) + (2**32 - 1 - cast(index_value(position), INT64))


def _largest(keys: Tensor, count: int) -> Tensor:
    """For each row of distinct keys, where its `count` largest are, in order."""
    rows, length = keys.shape
    block = math.isqrt(length // count)
    if block < 2 or length <= 64:
        ranks = define(
            keys.shape, INT32, lambda at: reduce("add", [length], lambda j: cast(keys[at[0], j[0]] > keys[at], INT32))
        )

        def place(at: At) -> Expr:
            wanted = index_value(at[1])
            return reduce("max", [length], lambda j: select(ranks[at[0], j[0]].eq(wanted), index_value(j[0]), 0))

        return define((rows, count), INT32, place)

    # The largest keys all lie in the `count` blocks that have the largest peaks. A block is every `blocks`-th key.
    blocks = -(-length // block)

    def member(row: Index, which: Index, step: Index) -> Expr:
        return load_or(keys, (row, step * blocks + which), _LOWEST_INT64)

    peaks = define((rows, blocks), INT64, lambda at: reduce("max", [block], lambda j: member(at[0], at[1], j[0])))
    chosen = _largest(peaks, count)
    candidates = define((rows, block, count), INT64, lambda at: member(at[0], as_index(chosen[at[::2]], blocks), at[1]))
    found = _largest(reshape(candidates, (rows, block * count)), count)

    def position(at: At) -> Expr:
        candidate = as_index(found[at], block * count)
        return index_value(candidate // count * blocks) + chosen[at[0], candidate % count]

    return define((rows, count), INT32, position)


@register("TOPK_V2", "TopKV2Options")
class TopKV2(Op):
    """The first of equals comes first, and NaN last."""

    arity = (2, 2)

    def infer(self, x: Operand, k: Operand) -> list[Shape]:
        require_type(x, REALS)
        [count] = sizes(k, 1)
        require(x.rank > 0 and count <= x.shape[-1], f"{x} does not have {count} values along its last axis")
        return [(*x.shape[:-1], count)] * 2

    def result_dtype(self, x: Operand, k: Operand) -> list[np.dtype | None]:
        return [x.dtype, None]

    def check(self, node: Operation) -> None:
        require_type(node.outputs[1], INDICES)

    def reference(self, node: Operation) -> Computation:
        count, dtype = node.output.shape[-1], node.outputs[1].dtype

        def compute(x: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
            order = np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[..., :count]
            return [np.take_along_axis(x, order, -1), order.astype(dtype)]

        return compute

    def lower(self, node: Operation, x: Tensor, _: Tensor) -> list[Tensor]:
        (values, positions), length = node.outputs, x.shape[-1]
        if x.dtype == INT64 or values.shape[-1] > LARGEST_LOWERED_K:
            raise UnsupportedError(f"generated code finds at most {LARGEST_LOWERED_K} values of up to 32 bits")
        rows = reshape(x, (x.size // length, length))
        found = _largest(define(rows.shape, INT64, lambda at: _key(rows[at], at[1])), values.shape[-1])
        found = reshape(found, values.shape)
        return [
            define(values.shape, x.dtype, lambda at: x[*at[:-1], as_index(found[at], length)]),
            define(values.shape, positions.dtype, lambda at: cast(found[at], positions.dtype)),
        ]


@register("UNIQUE", "UniqueOptions")
@dataclass(frozen=True)
class Unique(Op):
    """The values in the order of their first appearance, and where each element is among them."""

    idx_out_type: str = "INT32"  # as in LiteRT, the tensor decides

    def infer(self, x: Operand) -> list[Shape]:
        require_rank(x, 1)
        return [np.unique(known(x)).shape, x.shape]

    def result_dtype(self, x: Operand) -> list[np.dtype | None]:
        return [x.dtype, None]

    def check(self, node: Operation) -> None:
        require_type(node.outputs[1], INDICES)

    def reference(self, node: Operation) -> Computation:
        def compute(x: np.ndarray) -> list[np.ndarray]:
            _, firsts, inverse = np.unique(x, return_index=True, return_inverse=True)
            return [x[np.sort(firsts)], firsts.argsort().argsort()[inverse].astype(node.outputs[1].dtype)]

        return compute


@register("WHERE", "WhereOptions")
class Where(Op):
    def infer(self, x: Operand) -> Shape:
        require_type(x, REALS | BOOLS)
        return (int(np.count_nonzero(known(x))), x.rank)

    def result_dtype(self, x: Operand) -> np.dtype:
        return INT64

    def reference(self, node: Operation) -> Computation:
        return lambda x: np.argwhere(x).astype(INT64, copy=False)


def _count_up_to(entries: Tensor, value: Expr) -> Expr:
    """How many of the ascending entries are not above the value, by bisection."""
    count = index_value(0)
    for bit in reversed(range(entries.size.bit_length())):
        tried = minimum(count + (1 << bit), entries.size)
        count = select(value < entries[as_index(tried - 1, entries.size)], count, tried)
    return count


@register("BUCKETIZE", "BucketizeOptions")
@dataclass(frozen=True)
class Bucketize(Op):
    boundaries: tuple[float, ...] = ()

    def infer(self, x: Operand) -> Shape:
        require_type(x, REALS)
        require(all(a <= b for a, b in zip(self.boundaries, self.boundaries[1:])), "its boundaries must ascend")
        return x.shape

    def result_dtype(self, x: Operand) -> np.dtype:
        return INT32

    def reference(self, node: Operation) -> Computation:
        boundaries, source = np.array(self.boundaries, FLOAT32), node.operands[0].dtype
        work = source if source == np.float64 else FLOAT32
        return lambda x: np.searchsorted(boundaries, x.astype(work), "right").astype(INT32)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        boundaries = constant(np.array(self.boundaries, FLOAT32))
        return define(x.shape, INT32, lambda at: _count_up_to(boundaries, cast(x[at], FLOAT32)))


@register("HASHTABLE_LOOKUP")
class HashtableLookup(Op):
    """The rows for the queries that are among the ascending keys, zeros for the others, and which were found."""

    arity = (3, 3)

    def infer(self, queries: Operand, keys: Operand, rows: Operand) -> list[Shape]:
        require_type(queries, dtypes("int32"))
        require_same_type(queries, keys)
        require_rank(queries, 1)
        require(keys.size > 0 and keys.rank == 1 and rows.shape[:1] == keys.shape, f"{rows} must have a row per key")
        return [queries.shape + rows.shape[1:], queries.shape]

    def result_dtype(self, queries: Operand, keys: Operand, rows: Operand) -> list[np.dtype | None]:
        return [rows.dtype, np.dtype(np.uint8)]

    def reference(self, node: Operation) -> Computation:
        def compute(queries: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
            places = np.maximum(np.searchsorted(keys, queries, "right") - 1, 0)
            found, hits = rows[places], keys[places] == queries
            found[~hits] = b"" if rows.dtype == STRING else 0
            return [found, hits.astype(np.uint8)]

        return compute

    def lower(self, node: Operation, queries: Tensor, keys: Tensor, rows: Tensor) -> list[Tensor]:
        counts = define(queries.shape, INT32, lambda at: _count_up_to(keys, queries[at]))

        def place(at: At) -> Index:
            return as_index(counts[at[0]] - cast(counts[at[0]] > 0, INT32), keys.size)

        hits = define(queries.shape, np.dtype(np.uint8), lambda at: cast(keys[place(at)].eq(queries[at]), INT32))
        found = define(node.output.shape, rows.dtype, lambda at: select(hits[at[0]] > 0, rows[place(at), *at[1:]], 0))
        return [found, hits]
