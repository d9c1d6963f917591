"""Makes loops whose shapes stay the same from trip to trip, so that one compiled body serves all the trips."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onert_py.backend.contract import Repetition
from onert_py.errors import OnertError
from onert_py.ir.graph import Graph, Operation, free_operands
from onert_py.ir.inference import infer, padded_inputs
from onert_py.ir.operand import Operand, fresh, integers
from onert_py.ops import REGISTRY, control
from onert_py.ops.recurrent_base import Recurrent
from onert_py.passes.dead_code import live_operations

if TYPE_CHECKING:
    from onert_py.passes.specialize import Tracer

# A recurrent layer's code has a copy of the cell for each step. A longer sequence loops over a few steps at a time.
LONGEST_UNROLLED_SEQUENCE = 32
STEPS_PER_TRIP = 8


def _body(inner: Tracer, results: Sequence[Operand], index: int) -> Graph:
    """A graph that reads all its inputs, and in which an operation of its own makes each output."""
    operations = live_operations(inner.operations, results)
    unused, outputs = {output for operation in operations for output in operation.outputs}, []
    for result in results:
        if result in unused:
            unused.remove(result)
            outputs.append(result)
        else:
            op = REGISTRY["RESHAPE"]()
            operations.append(
                Operation(op, padded_inputs(op, [result, integers(result.shape)]), [fresh(result)], index)
            )
            outputs.append(operations[-1].output)
    return Graph(free_operands(operations, []), outputs, operations)


def steady_while(tracer: Tracer, operation: Operation) -> list[Operand] | None:
    """The results of a WHILE, after adding it to the tracer as a Loop. None if a shape in it changes."""
    op: Any = operation.op
    given, index = operation.operands, operation.index
    # What the body hands on unchanged is no part of the loop's state. So weights stay constants.
    carried = [k for k, (a, b) in enumerate(zip(op.body_subgraph.inputs, op.body_subgraph.outputs)) if a is not b]
    arguments = [fresh(x) if k in carried else x for k, x in enumerate(given)]
    inner, entry = type(tracer)(), type(tracer)()
    inner.unrolled = entry.unrolled = tracer.unrolled
    try:
        results = inner.call(op.body_subgraph, arguments, index)
        [enters], [again] = entry.call(op.cond_subgraph, given, index), inner.call(op.cond_subgraph, results, index)
    except OnertError:  # the body may never run
        return None
    if inner.blocked or entry.blocked or (again.size, again.dtype) != (1, bool):
        return None
    if any(a.shape != b.shape for a, b in zip(arguments, results)):
        return None
    body = _body(inner, [*(results[k] for k in carried), again], index)
    feeds = [(body.inputs.index(arguments[k]), n) for n, k in enumerate(carried) if arguments[k] in body.inputs]
    first = dict(zip(arguments, given))
    inputs = [*(first.get(x, x) for x in body.inputs), enters, *(given[k] for k in carried)]
    last = {k: fresh(operation.outputs[k], given[k].shape) for k in carried}
    loop = Operation(control.Loop(body, Repetition(feeds)), inputs, list(last.values()), index)
    tracer.operations += [*entry.operations, loop]
    return [last.get(k, x) for k, x in enumerate(given)]


def looped_sequence(tracer: Tracer, operation: Operation) -> list[Operand] | None:
    """The results of a recurrent layer with a long sequence, after adding it to the tracer as a Loop."""
    op, inputs, index = operation.op, operation.operands, operation.index
    assert isinstance(op, Recurrent)
    infer(operation)
    axis, x, out = op.time_axis(*inputs), inputs[0], operation.output
    if axis is None or x.rank != 3 or x.shape[axis] <= LONGEST_UNROLLED_SEQUENCE:
        return None

    def add(name: str, like: Operand, *operands: Operand, **options: Any) -> Operand:
        return tracer.add(Operation(REGISTRY[name](**options), list(operands), [fresh(like)], index))[0]

    def turned(sequence: Operand) -> Operand:
        return add("TRANSPOSE", sequence, sequence, integers([1, 0, 2])) if axis else sequence

    def layer(on: Tracer, sequence: Operand, states: Sequence[Operand]) -> list[Operand]:
        changed = {0: sequence, **dict(zip(op.carried_inputs, states))}
        operands = [changed.get(k, operand) for k, operand in enumerate(inputs)]
        part = replace(op, time_major=True, returns_state=True)  # type: ignore[call-arg]
        return on.add(replace(operation, op=part, inputs=operands, outputs=list(map(fresh, [out, *states]))))

    sequence, (trips, extra) = turned(x), divmod(x.shape[axis], STEPS_PER_TRIP)
    states, step_shape = [inputs[k] for k in op.carried_inputs], sequence.shape[1:]
    if extra:
        head = add("SLICE", x, sequence, integers([0, 0, 0]), integers([extra, *step_shape]))
        sequence = add("SLICE", x, sequence, integers([extra, 0, 0]), integers([trips * STEPS_PER_TRIP, *step_shape]))
        first, *states = layer(tracer, head, states)

    inner, piece, carried = type(tracer)(), fresh(x, (STEPS_PER_TRIP, *step_shape)), list(map(fresh, states))
    body = _body(inner, layer(inner, piece, carried), index)
    others = [operand for operand in body.inputs if operand not in (piece, *carried)]
    body.inputs = [piece, *carried, *others]
    steps, *shape = body.outputs[0].shape
    stacked, last = fresh(out, (trips * steps, *shape)), list(map(fresh, states))
    repetition = Repetition([(k, k) for k in range(1, len(states) + 1)], trips)
    tracer.operations.append(
        Operation(control.Loop(body, repetition), [sequence, *states, *others], [stacked, *last], index)
    )
    if out.shape[axis] == 1:  # only the last step is wanted
        return [add("RESHAPE", out, last[0], integers(out.shape))]
    whole = add("CONCATENATION", out, first, stacked, axis=0) if extra else stacked
    return [turned(whole), *last][: len(operation.outputs)]
