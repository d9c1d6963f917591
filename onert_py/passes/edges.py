"""Rewrites that a session's arguments ask for: float inputs and outputs, and the user's own kernels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onert_py.errors import ConfigError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.ops import REGISTRY, control
from onert_py.ops.external import CustomOp, External, refuse
from onert_py.ops.scaling import is_quantized
from onert_py.passes.control_flow import as_branches

NO_OPERATOR = -1  # the index of an operation that the file does not have


def with_float_io(graph: Graph) -> Graph:
    def real(operand: Operand) -> Operand:
        if not is_quantized(operand):
            return operand
        return replace(operand, dtype=np.dtype(np.float32), quantization=None, data=None)

    def conversions(name: str, sources: list[Operand], targets: list[Operand]) -> list[Operation]:
        return [Operation(REGISTRY[name](), [a], [b], NO_OPERATOR) for a, b in zip(sources, targets) if a is not b]

    inputs, outputs = list(map(real, graph.inputs)), list(map(real, graph.outputs))
    before, after = conversions("QUANTIZE", inputs, graph.inputs), conversions("DEQUANTIZE", graph.outputs, outputs)
    return Graph(inputs, outputs, [*before, *graph.operations, *after], graph.name)


def with_kernels(graphs: list[Graph], kernels: Mapping[str, Any]) -> dict[Graph, Graph]:
    """Each graph with the user's kernels in its custom operations. Raises if one is left without."""
    if not isinstance(kernels, Mapping) or not all(callable(k) or isinstance(k, CustomOp) for k in kernels.values()):
        raise ConfigError("custom_ops must be a dict from an operator's name to a function or a CustomOp")
    done: dict[Graph, Graph] = {}
    missing: list[str] = []

    def bind(operation: Operation) -> Operation:
        op = operation.op
        if isinstance(op, control.Calling):
            return replace(operation, op=replace(op, **{name: visit(graph) for name, graph in op.subgraphs().items()}))
        if op.custom and op.name in kernels:
            kernel, shapes = kernels[op.name], tuple(output.shape for output in operation.outputs)
            implementation = kernel if isinstance(kernel, CustomOp) else CustomOp(kernel)
            return replace(operation, op=External(op.name, op.custom_options(), implementation, shapes))
        if isinstance(op, External):
            missing.append(op.name)
        return operation

    def visit(graph: Graph) -> Graph:
        if graph not in done:
            done[graph] = replace(graph, operations=[bind(x) for y in graph.operations for x in as_branches(y)])
        return done[graph]

    for graph in graphs:
        visit(graph)
    if missing:
        refuse(missing)
    return done
