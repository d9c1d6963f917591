"""Joins the models of a package into one graph, so that they are placed, fused and kept on a device as one."""

from __future__ import annotations

import graphlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from onert_py.errors import ModelError, UnsupportedError
from onert_py.formats.metadata import borrowed
from onert_py.ir.graph import NO_OPERATOR, Graph, Model, Operation
from onert_py.ir.operand import Operand, fresh, integers
from onert_py.ops import REGISTRY, control
from onert_py.ops.scaling import is_quantized

_TABLES_PER_MODEL = 1 << 20


def link(
    models: Sequence[Model], inputs: Sequence[str], outputs: Sequence[str], connections: Sequence[tuple[str, str]]
) -> Model:
    """Inputs, outputs and the ends of each connection are given as "model:subgraph:position"."""
    graphs = [_with_own_resources(model.graphs[0], number, {}) for number, model in enumerate(models)]
    if not outputs:
        raise ModelError('the package connects models, but lists no "pkg-outputs"')
    given = [_end(graphs, text, "inputs") for text in inputs]
    edges = [(_end(graphs, source, "outputs"), _end(graphs, target, "inputs")) for source, target in connections]
    feeds = Counter(operand for _, operand in [*given, *(target for _, target in edges)])
    for number, graph in enumerate(graphs):
        for position, operand in enumerate(graph.inputs):
            if feeds[operand] != 1:
                raise ModelError(
                    f'input {number}:0:{position} must be in "pkg-inputs" or "model-connect" once, '
                    f"not {feeds[operand]} times"
                )
    order = graphlib.TopologicalSorter[int](dict.fromkeys(range(len(graphs)), ()))
    for (producer, _), (consumer, _) in edges:
        order.add(consumer, producer)
    try:
        numbers = list(order.static_order())
    except graphlib.CycleError as error:
        raise ModelError(f"the models are connected in a circle: {' -> '.join(map(str, error.args[1]))}") from None

    operations: list[Operation] = []
    for number in numbers:
        for (_, source), (consumer, target) in edges:
            operations += _bridge(source, target) if consumer == number else []
        first = sum(len(graph.operations) for graph in graphs[:number])
        operations += [replace(x, index=first + x.index) for x in graphs[number].operations]
    results = [_end(graphs, text, "outputs") for text in outputs]
    ends = {operand for _, operand in [*given, *results]}
    joined = Graph(_named_apart(given), _named_apart(results), operations)
    return Model([joined], metadata=borrowed(models, ends))


def _end(graphs: Sequence[Graph], text: str, side: str) -> tuple[int, Operand]:
    """The model's number, and its input or output."""
    if not (match := re.fullmatch(r"(\d{1,9}):(\d{1,9}):(\d{1,9})", text.replace(" ", ""))):
        raise ModelError(f'{text!r} is not of the form "model:subgraph:position", as in "0:0:0"')
    number, subgraph, position = map(int, match.groups())
    if number >= len(graphs):
        raise ModelError(f"{text!r} names model {number}, but the package has {len(graphs)}")
    if subgraph:
        raise UnsupportedError(f"{text!r} names subgraph {subgraph}; only a model's main graph can be connected")
    operands = getattr(graphs[number], side)
    if position >= len(operands):
        raise ModelError(f"{text!r} names position {position}, but the model has {len(operands)} {side}")
    return number, operands[position]


def _bridge(source: Operand, target: Operand) -> list[Operation]:
    """Operations that give one model's input the real values of another's output. Plain copies fuse away."""
    steps: list[tuple[str, list[Operand]]] = []
    if source.shape and source.shape != target.shape and source.size == target.size and not target.shape_signature:
        steps.append(("RESHAPE", [integers(target.shape)]))
    is_alike = (source.dtype, source.scale, source.zero_point) == (target.dtype, target.scale, target.zero_point)
    if not is_alike and is_quantized(target) and (is_quantized(source) or source.dtype == "float32"):
        steps.append(("QUANTIZE", []))
    elif is_quantized(source) and target.dtype == "float32":
        steps.append(("DEQUANTIZE", []))
    elif source.dtype == target.dtype:
        steps.append(("CAST", []))
    else:
        raise ModelError(f"output {source} cannot feed input {target}")
    tensors = [source, *(fresh(source) for _ in steps[1:]), target]
    return [
        Operation(REGISTRY[name](), [before, *arguments], [after], NO_OPERATOR)
        for (name, arguments), before, after in zip(steps, tensors, tensors[1:])
    ]


def _named_apart(ends: Sequence[tuple[int, Operand]]) -> list[Operand]:
    """Converters give many models the same names. Those that clash get their model's number in front."""
    counts = Counter(operand.name for _, operand in set(ends))
    for number, operand in set(ends):
        operand.name = f"{number}:{operand.name}" if counts[operand.name] > 1 else operand.name
    return [operand for _, operand in ends]


def _with_own_resources(graph: Graph, number: int, done: dict[Graph, Graph]) -> Graph:
    """Variables and tables are found by name, and those of different models must stay apart."""

    def visit(operation: Operation) -> Operation:
        op = operation.op
        if isinstance(op, control.VarHandle):
            op = replace(op, container=f"{number}:{op.container}")
        elif isinstance(op, control.Hashtable):
            op = replace(op, table_id=op.table_id + number * _TABLES_PER_MODEL)
        elif isinstance(op, control.Calling):
            op = replace(op, **{name: _with_own_resources(x, number, done) for name, x in op.subgraphs().items()})
        return replace(operation, op=op)

    if graph not in done:
        done[graph] = replace(graph, operations=list(map(visit, graph.operations)))
    return done[graph]
