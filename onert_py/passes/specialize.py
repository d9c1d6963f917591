"""Copies a graph for given input shapes: checks it, infers shapes and folds constants, all in one forward pass.

The three depend on each other, since a folded constant may decide a later shape. Shapes in the file are not used.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from onert_py.errors import ModelError, OnertError
from onert_py.ir.graph import Graph, Operation, free_operands
from onert_py.ir.inference import blame, infer, padded_inputs
from onert_py.ir.operand import Operand, Shape, fresh
from onert_py.ops.checks import DataDependentShape
from onert_py.ops.control import Calling, Span
from onert_py.ops.recurrent_base import Recurrent
from onert_py.passes.control_flow import check_subgraphs, inline
from onert_py.passes.dead_code import live_operations
from onert_py.passes.folding import fold
from onert_py.passes.loops import looped_sequence
from onert_py.passes.weights import with_stored_weights

MOST_WAITING, SPAN = 512, 64  # operations


@dataclass
class Specialized:
    """Where a shape depends on data, `graph` is only the first stage of a run.

    The `blocked` operations then run on the host, and `rest`, which is not yet specialized, gives the outputs.
    """

    graph: Graph
    blocked: list[Operation] = field(default_factory=list)
    rest: Graph | None = None


class Tracer:
    """Collects the operations that are left to run."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.blocked: list[Operation] = []  # their inputs' shapes are known, but not their outputs'
        self.waiting: list[Operation] = []  # they follow a blocked one
        self.unsized: set[Operand | None] = set()
        self.added = 0  # folded operations included
        self.unrolled = 0  # operations that loops have added

    def call(self, graph: Graph, arguments: Sequence[Operand], index: int | None = None) -> list[Operand]:
        """Adds a copy of the graph's operations and returns its outputs. A subgraph's take their caller's index."""
        values = dict(zip(graph.inputs, arguments))

        def value(operand: Operand) -> Operand:
            if operand in values:
                return values[operand]
            if operand.data is None:
                raise ModelError(f"{operand} is used, but has no data and no earlier operator computes it")
            return operand

        for operation in with_stored_weights(graph):
            try:
                inputs = [operand and value(operand) for operand in operation.inputs]
                outputs = [fresh(output) for output in operation.outputs]
                position = operation.index if index is None else index
                copy = Operation(operation.op, inputs, outputs, position, operation.intermediates)
                values.update(zip(operation.outputs, self.add(copy)))
            except OnertError as error:
                raise error if isinstance(operation.op, Span) else blame(operation, error) from error.__cause__
        return [value(output) for output in graph.outputs]

    def add(self, operation: Operation) -> list[Operand]:
        """Takes over an operation whose outputs are fresh, and returns the operands that hold its results."""
        operation.inputs = padded_inputs(operation.op, operation.inputs)
        self.added += 1
        if not self.unsized.isdisjoint(operation.inputs):
            self.waiting.append(operation)
            self.unsized.update(operation.outputs)
            return operation.outputs
        if isinstance(operation.op, Calling):
            check_subgraphs(operation)
            if (results := inline(self, operation)) is not None:
                return results
        if isinstance(operation.op, Recurrent) and (results := looped_sequence(self, operation)):
            return results
        try:
            infer(operation)
        except DataDependentShape:
            self.blocked.append(operation)
            self.unsized.update(operation.outputs)
            return operation.outputs
        if not fold(operation):
            self.operations.append(operation)
        return operation.outputs


def _in_spans(operations: list[Operation], outputs: Sequence[Operand]) -> list[Operation]:
    """Each stage goes through all that waits for a later one. It passes a span of operations in one step."""
    if len(operations) <= MOST_WAITING:
        return operations
    spans, needed = [], set(outputs)
    for start in reversed(range(0, len(operations), SPAN)):
        own = operations[start : start + SPAN]
        inputs, results = free_operands(own, []), [x for operation in own for x in operation.outputs if x in needed]
        spans.append(Operation(Span(Graph(inputs, results, own)), list(inputs), results, own[0].index))
        needed.update(inputs)
    return spans[::-1]


def specialize(graph: Graph, shapes: Sequence[Shape]) -> Specialized:
    tracer = Tracer()
    inputs = [fresh(operand, shape) for operand, shape in zip(graph.inputs, shapes, strict=True)]
    outputs = tracer.call(graph, inputs)
    later = live_operations([*tracer.blocked, *tracer.waiting], outputs)
    if not later:
        return Specialized(Graph(inputs, outputs, live_operations(tracer.operations, outputs), graph.name))
    handed_on, is_blocked = free_operands(later, outputs), set(tracer.blocked)
    first = Graph(inputs, handed_on, live_operations(tracer.operations, handed_on), graph.name)
    waiting = [operation for operation in later if operation not in is_blocked]
    rest = Graph(free_operands(waiting, outputs), outputs, _in_spans(waiting, outputs), graph.name)
    return Specialized(first, [operation for operation in later if operation in is_blocked], rest)
