"""What the host does between compiled stages: it drives loops and branches, and computes shapes that depend on data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onert_py.backend import deadline
from onert_py.execution.executor import Call
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.inference import infer
from onert_py.ir.operand import fresh
from onert_py.ops.control import Calling, If, truth
from onert_py.passes.folding import evaluate


def compute(operation: Operation, arrays: Sequence[Any]) -> list[np.ndarray]:
    """With its inputs as constants, any operation's shapes can be inferred."""
    inputs = [x and replace(x, shape=array.shape, data=array) for x, array in zip(operation.inputs, arrays)]
    known = replace(operation, inputs=inputs, outputs=[fresh(output) for output in operation.outputs])
    infer(known)
    return evaluate(known, arrays)


def subgraphs_of(operation: Operation) -> dict[str, Graph]:
    """Their operations take the caller's index, so that they are pinned and reported with it."""
    assert isinstance(operation.op, Calling)
    return {
        name: replace(graph, operations=[replace(inner, index=operation.index) for inner in graph.operations])
        for name, graph in operation.op.subgraphs().items()
    }


def driver(operation: Operation, subgraphs: Mapping[str, Call]) -> Call:
    def branch(inputs: Sequence[Any]) -> list[Any]:
        return subgraphs["then_subgraph" if truth(inputs[0]) else "else_subgraph"](inputs[1:])

    def loop(values: Sequence[Any]) -> list[Any]:
        condition, body = subgraphs["cond_subgraph"], subgraphs["body_subgraph"]
        while truth(condition(values)[0]):
            deadline.check()
            values = body(values)
        return list(values)

    return branch if isinstance(operation.op, If) else loop
