"""Elementwise operations that all stem from one 8-bit tensor, as `x * logistic(x)` does, become a single table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from onert_py.errors import OnertError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, fresh
from onert_py.lowering import Table, Tensor, define
from onert_py.ops.base import Op
from onert_py.ops.binary import Binary
from onert_py.ops.unary import Unary
from onert_py.passes.folding import evaluate

FEWEST_ELEMENTS = 1024


@dataclass(frozen=True)
class _Lookup(Op):
    name = "table"
    table: Table

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        return define(x.shape, node.output.dtype, lambda at: self.table.of(x[at]))


def _is_bytes(operand: Operand) -> bool:
    return operand.dtype.kind in "iu" and operand.dtype.itemsize == 1


def _applied(operation: Operation, arrays: list[np.ndarray]) -> np.ndarray | None:
    """None if the operation refuses some value, which is for a run to report."""
    inputs = [
        replace(x, shape=array.shape, data=x.data if x.data is None else array)
        for x, array in zip(operation.operands, arrays)
    ]
    try:
        return evaluate(replace(operation, inputs=[*inputs], outputs=[fresh(operation.output, (256,))]), arrays)[0]
    except OnertError:
        return None


def with_tables(graph: Graph) -> Graph:
    """What is no longer used stays in the graph, for lowering to drop."""
    known: dict[Operand, tuple[Operand, np.ndarray]] = {}  # its 8-bit source, and its value for each of that one's

    def origin(x: Operand) -> tuple[Operand, np.ndarray] | None:
        return known.get(x) or ((x, (np.arange(256) + np.iinfo(x.dtype).min).astype(x.dtype)) if _is_bytes(x) else None)

    def tabulated(operation: Operation) -> Operation:
        op = operation.op
        if not isinstance(op, Unary | Binary) and op.name not in ("QUANTIZE", "DEQUANTIZE", "CAST"):
            return operation
        result, origins = operation.output, {x: origin(x) for x in operation.operands if x.data is None or x.size > 1}
        found = {x: own for x, own in origins.items() if own and x.data is None and x.shape == result.shape}
        sources = {source for source, _ in found.values()}
        if len(found) < len(origins) or len(sources) != 1 or result.size < FEWEST_ELEMENTS:
            return operation
        values = _applied(operation, [found[x][1] if x in found else x.data.reshape(1) for x in operation.operands])
        if values is None:
            return operation
        [source] = sources
        known[result] = source, values
        if not _is_bytes(result) or found.keys() == sources:  # a single operation is best left as it is
            return operation
        return replace(operation, op=_Lookup(Table(values, np.iinfo(source.dtype).min)), inputs=[source])

    return replace(graph, operations=list(map(tabulated, graph.operations)))
