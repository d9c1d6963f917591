"""Replaces calls, branches and loops by the operations inside them, where that can be done ahead of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from onert_py.errors import ModelError, OnertError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, fresh, integers
from onert_py.ops import REGISTRY, control
from onert_py.ops.binary import Binary
from onert_py.ops.unary import Unary
from onert_py.passes.loops import steady_while

if TYPE_CHECKING:
    from onert_py.passes.specialize import Tracer

GLADLY_UNROLLED = 300  # operations. Beyond that a loop stays one, unless its shapes change.
MOST_UNROLLED = 2000  # folded operations included
# Computing both sides of a branch beats a return to the host, up to this many elements in all.
MOST_SPECULATED = 1 << 14


def check_subgraphs(operation: Operation) -> None:
    op = operation.op
    assert isinstance(op, control.Calling)
    arguments: list[Any] = operation.inputs[isinstance(op, control.If) :]
    pairs = [(arguments, operation.outputs, "outputs")] if isinstance(op, control.While) else []
    for name, graph in op.subgraphs().items():
        pairs.append((arguments, graph.inputs, f"{name}'s inputs"))
        if name != "cond_subgraph":
            pairs.append((operation.outputs, graph.outputs, f"{name}'s outputs"))
        elif len(graph.outputs) != 1:
            raise ModelError("its condition must have one output")
    for own, other, what in pairs:
        if [operand.dtype for operand in own] != [operand.dtype for operand in other]:
            raise ModelError(f"its {what} {other} do not match {own}")


def as_branches(operation: Operation) -> list[Operation]:
    """A STABLEHLO_CASE as an IF between its first half of branches and its second. Any other operation as it is."""
    op = operation.op
    if not isinstance(op, control.Case):
        return [operation]
    if not op.branch_subgraphs or not operation.inputs or None in operation.inputs:
        raise ModelError(f"{operation} needs an index and a branch")

    def choose(first: int, stop: int, inputs: list[Any], outputs: list[Operand]) -> list[Operation]:
        index, *arguments = inputs
        if stop - first == 1:
            return [Operation(control.Composite(op.branch_subgraphs[first]), arguments, outputs, operation.index)]
        middle, sides = (first + stop) // 2, []
        for span in ((first, middle), (middle, stop)):
            own, results = list(map(fresh, inputs)), list(map(fresh, outputs))
            sides.append(Graph(own, results, choose(*span, own, results)))
        above, below, flag = (Operand("branch", np.dtype(bool), index.shape) for _ in range(3))
        steps = [
            (REGISTRY["GREATER_EQUAL"](), [index, integers([first], index.dtype)], [above]),
            (REGISTRY["LESS"](), [index, integers([middle], index.dtype)], [below]),
            (REGISTRY["LOGICAL_AND"](), [above, below], [flag]),
            (control.If(*sides), [flag, *inputs], outputs),
        ]
        return [Operation(*step, operation.index) for step in steps]

    return choose(0, len(op.branch_subgraphs), operation.inputs, operation.outputs)


def inline(tracer: Tracer, operation: Operation) -> list[Operand] | None:
    """The operation's results, after adding what computes them to the tracer. None if the host must drive it."""
    op, index = operation.op, operation.index
    inputs = operation.operands
    if isinstance(op, control.Composite):
        return tracer.call(op.decomposition_subgraph, inputs, None if isinstance(op, control.Span) else index)
    if isinstance(op, control.If) and inputs[0].data is not None:
        return tracer.call(op.then_subgraph if control.truth(inputs[0].data) else op.else_subgraph, inputs[1:], index)
    trial = type(tracer)()
    if isinstance(op, control.While):
        trial.unrolled = tracer.unrolled
        results = _unroll(trial, op, inputs, index)
        # Failed attempts count too, so that nested loops cannot multiply the work.
        tracer.unrolled = trial.unrolled + trial.added
        is_short = results is not None and not trial.blocked and len(trial.operations) <= GLADLY_UNROLLED
        if not is_short and (looped := steady_while(tracer, operation)) is not None:
            return looped
    else:
        assert isinstance(op, control.If)
        results = _speculate(trial, op, inputs, index)
    if results is None or trial.blocked:
        return None
    tracer.operations += trial.operations
    return results


def _unroll(trial: Tracer, op: control.While, values: list[Operand], index: int) -> list[Operand] | None:
    while trial.added + trial.unrolled < MOST_UNROLLED and not trial.blocked:
        [condition] = trial.call(op.cond_subgraph, values, index)
        if condition.data is None:
            return None
        if not control.truth(condition.data):
            return values
        values = trial.call(op.body_subgraph, values, index)
        trial.added += 1  # even an empty body must use up the budget
    return None


def _speculate(trial: Tracer, op: control.If, inputs: list[Operand], index: int) -> list[Operand] | None:
    """Both sides and a choice between their results, if they are small, and float arithmetic that cannot fail."""
    condition, *arguments = inputs
    try:
        sides = [trial.call(graph, arguments, index) for graph in (op.then_subgraph, op.else_subgraph)]
    except OnertError:  # the side at fault may never be taken
        return None
    harmless = all(isinstance(x.op, Unary | Binary) and x.output.dtype.kind == "f" for x in trial.operations)
    work = sum(x.output.size for x in trial.operations) + sum(result.size for result in sides[0])
    alike = all(a.shape == b.shape and not a.quantization and a.rank >= condition.rank for a, b in zip(*sides))
    if trial.blocked or not (harmless and alike) or work > MOST_SPECULATED or condition.size != 1:
        return None
    choices = [
        Operation(REGISTRY["SELECT_V2"](), [condition, a, b], [Operand(a.name, a.dtype, ())], index)
        for a, b in zip(*sides)
    ]
    return [trial.add(choice)[0] for choice in choices]
