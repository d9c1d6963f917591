"""Rewrites that a session's arguments ask for: float and NCHW inputs and outputs, and the user's own kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onert_py.errors import ConfigError
from onert_py.ir.graph import NO_OPERATOR, Graph, Model, Operation
from onert_py.ir.operand import Operand, Shape, integers
from onert_py.ops import REGISTRY, control
from onert_py.ops.external import CustomOp, External, refuse
from onert_py.ops.scaling import is_quantized
from onert_py.passes.control_flow import as_branches

# All that qualify, none, or some: by name, or by position among the inputs followed by the outputs.
Selection = bool | Collection[str | int]
_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def entry_graph(model: Model, name: str | None) -> tuple[Graph, list[str], list[str]]:
    """The graph of a signature, or the main one, with the names of its inputs and outputs."""
    if name is None:
        graph = model.graphs[0]
        return graph, [operand.name for operand in graph.inputs], [operand.name for operand in graph.outputs]
    if not isinstance(name, str) or not (signature := model.signatures.get(name)):
        known = ", ".join(map(repr, model.signatures)) or "none"
        raise ConfigError(f"unknown signature {name!r}; the model has {known}")
    inputs, outputs = signature.inputs, signature.outputs
    return replace(signature.graph, inputs=[*inputs.values()], outputs=[*outputs.values()]), list(inputs), list(outputs)


@dataclass(frozen=True)
class Edges:
    """How the caller's arrays differ from the model's inputs and outputs."""

    float_io: Selection = False
    nchw: Selection = False

    def apply(self, graph: Graph, names: Sequence[str]) -> Graph:
        """`names` are those of the inputs and outputs. The conversions are operations, which backends fuse."""
        if not self.float_io and not self.nchw:
            return graph
        ends = [*graph.inputs, *graph.outputs]
        real, turned = _positions(self.float_io, names, "float_io"), _positions(self.nchw, names, "nchw")
        before: list[Operation] = []
        after: list[Operation] = []

        def convert(position: int, outer: Operand, entering: str, leaving: str, *permutations: Shape) -> None:
            inner, ends[position] = ends[position], outer
            orders = list(map(integers, permutations))
            if position < len(graph.inputs):
                before.insert(0, Operation(REGISTRY[entering](), [outer, *orders[:1]], [inner], NO_OPERATOR))
            else:
                after.append(Operation(REGISTRY[leaving](), [inner, *orders[1:]], [outer], NO_OPERATOR))

        for position, end in enumerate(ends):
            if position in real and is_quantized(end):
                outer = replace(end, dtype=np.dtype(np.float32), quantization=None, data=None, is_variable=False)
                convert(position, outer, "QUANTIZE", "DEQUANTIZE")
            if position in turned and end.rank == 4:
                shape, signature = (x and tuple(x[k] for k in _TO_NCHW) for x in (end.shape, end.shape_signature))
                outer = replace(ends[position], shape=shape or (), shape_signature=signature, data=None)
                convert(position, outer, "TRANSPOSE", "TRANSPOSE", _TO_NHWC, _TO_NCHW)
            elif position in turned and isinstance(self.nchw, Collection):
                raise ConfigError(f"nchw: {end} does not have 4 dimensions")
        count = len(graph.inputs)
        return Graph(ends[:count], ends[count:], [*before, *graph.operations, *after], graph.name)


def _positions(selection: Selection, names: Sequence[str], argument: str) -> Collection[int]:
    if not isinstance(selection, Collection):
        return range(len(names) if selection else 0)
    keys = [selection] if isinstance(selection, str) else selection
    for key in keys:
        if key not in names and key not in range(len(names)):
            raise ConfigError(f"{argument}: unknown input or output {key!r}; there are {', '.join(map(repr, names))}")
    return [position for position, name in enumerate(names) if position in keys or name in keys]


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
