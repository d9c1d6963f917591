"""Checks on a model as a whole. Each operation is checked later, for the shapes that it is run with."""

from __future__ import annotations

from typing import NamedTuple

from onert_py.errors import ModelError
from onert_py.ir.graph import Graph, Model
from onert_py.ir.limits import require_few_operations, require_shallow, require_within_limits

_OPERANDS_PER_OPERATION = 16  # one with more counts as several
_CONDITION_COPIES = 3  # preparing a loop goes through its condition this often


class _Extent(NamedTuple):
    operations: int
    depth: int


def validate(model: Model) -> None:
    if not model.graphs:
        raise ModelError("the model has no graph")
    extents: dict[Graph, _Extent] = {}

    def measure(graph: Graph, depth: int) -> _Extent:
        require_shallow(depth)  # which also ends a graph that calls itself
        if graph not in extents:
            for operand in (*graph.inputs, *graph.outputs):
                require_within_limits(operand)
            count, deepest = len(graph.operations), 0
            for operation in graph.operations:
                count += (len(operation.inputs) + len(operation.outputs)) // _OPERANDS_PER_OPERATION
                for name, held in vars(operation.op).items():
                    if "_subgraph" in name and held is not None:
                        called = held if isinstance(held, tuple) else (held,)
                        levels = len(called).bit_length()  # a choice among many becomes a tree of IFs
                        for inner in (measure(subgraph, depth + levels) for subgraph in called):
                            count += (inner.operations + 1) * (_CONDITION_COPIES if name == "cond_subgraph" else 1)
                            deepest = max(deepest, inner.depth + levels)
            extents[graph] = _Extent(count, deepest)
        require_shallow(depth + extents[graph].depth)
        return extents[graph]

    entries = {model.graphs[0], *(signature.graph for signature in model.signatures.values())}
    require_few_operations(sum(measure(graph, 0).operations for graph in entries))
    for key, signature in model.signatures.items():
        graph = signature.graph
        if not ({*signature.inputs.values()} <= {*graph.inputs} and {*signature.outputs.values()} <= {*graph.outputs}):
            raise ModelError(f"signature {key!r} names tensors that are no inputs or outputs of its graph")
