"""Runs a large batch a few items at a time, so that what lies between its layers stays in the cache."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from onert_jit.schedule import Stage
from onert_jit.target import Target
from onert_jit.tasks import Task
from onert_py.errors import OnertError
from onert_py.ir.graph import Graph
from onert_py.ir.inference import infer
from onert_py.ir.operand import Operand, fresh, integers
from onert_py.lowering.forms import Tensor
from onert_py.ops import REGISTRY
from onert_py.passes.batching import batch

_SHAPE_POSITIONS = {"TRANSPOSE_CONV": 0, "SLICE": 2}  # of the input that holds the result's shape


def _part(graph: Graph, parts: int) -> Graph | None:
    """The graph for one part of its inputs, if stacking the results of all parts provably gives its own."""

    def shrunk(operand: Operand) -> Operand:
        return fresh(operand, (operand.shape[0] // parts, *operand.shape[1:]))

    computed = [*graph.inputs, *(x for operation in graph.operations for x in operation.outputs)]
    if not all(x.rank and x.shape[0] % parts == 0 for x in computed):
        return None
    own, operations = {x: shrunk(x) for x in computed}, []
    for operation in graph.operations:
        op, inputs = operation.op, [x and own.get(x, x) for x in operation.inputs]
        outputs = [own[x] for x in operation.outputs]
        shapes = [x.shape for x in outputs]
        if op.name in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS"):
            op, inputs = REGISTRY["RESHAPE"](), [inputs[0], integers(shapes[0])]
        elif (position := _SHAPE_POSITIONS.get(op.name)) is not None:
            inputs[position] = integers(shapes[0], operation.operands[position].dtype)
        operations.append(replace(operation, op=op, inputs=inputs, outputs=outputs))
        try:
            infer(operations[-1])
        except OnertError:
            return None
        if [x.shape for x in outputs] != shapes:
            return None
    part = Graph([own[x] for x in graph.inputs], [own[x] for x in graph.outputs], operations, graph.name)
    return part if batch(part, range(len(part.inputs)), parts) else None


def in_parts(graph: Graph, target: Target) -> tuple[Graph, int]:
    """(the graph for a part, the number of parts). A part fills some of the cache and repays reading the weights."""
    items = math.gcd(*(x.shape[0] if x.rank else 1 for x in (*graph.inputs, *graph.outputs)))
    if items < 2:
        return graph, 1
    sizes = [x.nbytes for operation in graph.operations for x in operation.outputs]
    weights = {x for operation in graph.operations for x in operation.inputs if x and x.data is not None}
    most = min(max(sizes) // (target.level2_bytes // 8), 4 * sum(sizes) // max(sum(x.nbytes for x in weights), 1))
    parts = next((k for k in range(min(most, items), 1, -1) if items % k == 0), 1)
    part = _part(graph, parts) if parts > 1 else None
    return (part, parts) if part else (graph, 1)


def repeated(
    stages: list[Stage], parts: int, threads: int, edges: list[Tensor], arenas: Mapping[Tensor, int]
) -> list[Stage]:
    """The stages for all parts. With several `threads`, each takes whole parts, and moves on in the `arenas` by so many
    bytes to have tensors of its own."""
    sizes = {tensor: tensor.size * tensor.dtype.itemsize for tensor in edges}

    def moved(task: Task, part: int) -> Task:
        def shift(tensor: Tensor) -> int:
            return part * sizes.get(tensor, 0) + part % threads * arenas.get(tensor, 0)

        return [call._replace(tensors=[(x, offset + shift(x)) for x, offset in call.tensors]) for call in task]

    if threads == 1:
        return [Stage(steps, [moved(task, part) for task in tasks]) for part in range(parts) for steps, tasks in stages]
    steps = [step for stage in stages for step in stage.steps]
    calls = [call for stage in stages for task in stage.tasks for call in task]
    rounds = [range(first, min(first + threads, parts)) for first in range(0, parts, threads)]
    return [Stage(steps * len(own), [moved(calls, part) for part in own]) for own in rounds]
