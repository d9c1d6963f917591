"""Turns state into extra inputs and outputs, so that nothing after this pass knows of it.

State is resource variables, the keys and values of tables, and the variable tensors of recurrent operators.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onert_py.errors import ModelError, OnertError, UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.inference import blame, padded_inputs
from onert_py.ir.operand import RESOURCE, STRING, Operand
from onert_py.ops import control
from onert_py.ops.random import Random
from onert_py.ops.recurrent_base import Recurrent
from onert_py.ops.scaling import zero_of

Variable = Hashable  # a handle's operator, a variable tensor, or (a table's operator, 0 for keys or 1 for values)


@dataclass(frozen=True)
class Stateless:
    """The graph's last inputs are the variables in `reads`, and its last outputs those in `writes`."""

    graph: Graph
    reads: list[Variable]
    writes: list[Variable]


def blank(operand: Operand) -> np.ndarray:
    """The value of a variable that has never been written."""
    return np.full(operand.shape, b"" if operand.dtype == STRING else zero_of(operand), operand.dtype)


def is_stateful(graph: Graph) -> bool:
    return any(
        isinstance(operation.op, control.Handle | control.Access | control.CallOnce)
        or (isinstance(operation.op, Random) and operation.op.is_seeded)
        or any(operand and operand.is_variable for operand in operation.inputs)
        or (isinstance(operation.op, control.Calling) and any(map(is_stateful, operation.op.subgraphs().values())))
        for operation in graph.operations
    )


class StateRemover:
    """Rewrites the graphs of one model, and collects the variables and initializers that they share."""

    def __init__(self, constants: Mapping[Variable, np.ndarray] | None = None) -> None:
        self.constants = constants or {}  # variables that keep these values
        self.variables: dict[Variable, Operand] = {}  # a tensor like each
        self.initializers: dict[Graph, None] = {}
        self.writers: dict[Variable, Operation] = {}

    def remove(self, graph: Graph) -> Stateless:
        if not is_stateful(graph):
            return Stateless(graph, [], [])
        if _data(graph.inputs) != graph.inputs:
            raise UnsupportedError("a resource cannot be an input of the model")
        body = _Body(self, graph, graph.inputs, {})
        reads, writes = list(body.entering), list(body.written)
        return Stateless(body.finish(reads, writes), reads, writes)


def _data(operands: Sequence[Any]) -> list[Any]:
    return [operand for operand in operands if operand is None or operand.dtype != RESOURCE]


class _Body:
    """One graph being rewritten, for a caller whose handles are known."""

    def __init__(
        self, model: StateRemover, graph: Graph, arguments: Sequence[Any], handles: Mapping[Operand, Variable]
    ) -> None:
        self.model, self.graph = model, graph
        self.handles = {own: handles[given] for own, given in zip(graph.inputs, arguments) if given in handles}
        self.entering: dict[Variable, Operand] = {}  # the values that the graph starts from
        self.written: dict[Variable, Operand] = {}
        self.aliases: dict[Operand, Operand] = {operand: operand for operand in graph.inputs}
        self.operations: list[Operation] = []
        for operation in graph.operations:
            try:
                self._rewrite(operation)
            except OnertError as error:
                raise blame(operation, error) from None

    def finish(self, reads: Sequence[Variable], writes: Sequence[Variable]) -> Graph:
        outputs = [*map(self._value, _data(self.graph.outputs)), *map(self._read, writes)]
        inputs = [*_data(self.graph.inputs), *map(self._entering, reads)]
        return Graph(inputs, outputs, self.operations, self.graph.name)

    def _like(self, variable: Variable) -> Operand:
        return replace(self.model.variables[variable], data=None, is_variable=False)

    def _entering(self, variable: Variable) -> Operand:
        if variable not in self.entering:
            self.entering[variable] = self._like(variable)
        return self.entering[variable]

    def _declare(self, variable: Variable, like: Operand) -> None:
        known = self.model.variables.setdefault(variable, like)
        if known.dtype != like.dtype:
            raise ModelError(f"one variable is used both as {known} and as {like}")

    def _read(self, variable: Variable, like: Operand | None = None) -> Operand:
        if like:
            self._declare(variable, like)
        if variable in self.model.constants:
            data = self.model.constants[variable]
            return replace(self._like(variable), shape=data.shape, data=data)
        return self.written.get(variable) or self._entering(variable)

    def _write(self, variable: Variable, value: Operand, writer: Operation) -> None:
        self._declare(variable, value)
        self.written[variable] = value
        self.model.writers.setdefault(variable, writer)

    def _value(self, operand: Any) -> Any:
        if operand in self.aliases:
            return self.aliases[operand]
        return self._read(operand, operand) if operand and operand.is_variable else operand

    def _resource(self, handle: Any, kind: type) -> Any:
        if not isinstance(self.handles.get(handle), kind):
            raise UnsupportedError(f"it cannot be told which resource {handle} names")
        return self.handles[handle]

    def _rewrite(self, operation: Operation) -> None:
        op, outputs = operation.op, operation.outputs
        inputs = [self._value(operand) for operand in padded_inputs(op, operation.inputs)]
        self.aliases.update({output: output for output in outputs})
        if isinstance(op, control.Handle):
            self.handles.update(dict.fromkeys(outputs, op))
        elif isinstance(op, control.CallOnce):
            self.model.initializers[op.init_subgraph] = None
        elif isinstance(op, control.ReadVariable):
            variable = self._resource(inputs[0], control.VarHandle)
            self.aliases.update({output: self._read(variable, output) for output in outputs})
        elif isinstance(op, control.AssignVariable):
            self._write(self._resource(inputs[0], control.VarHandle), inputs[1], operation)
        elif isinstance(op, control.Access):
            self._use_table(operation, inputs)
        elif isinstance(op, control.Calling):
            self._call(operation, op, inputs)
        elif isinstance(op, Random) and op.is_seeded:
            position = Operand("position", np.dtype(np.int64), ())
            inputs[-1] = self._read(operation, position)
            self.operations.append(replace(operation, inputs=inputs, outputs=[*outputs, position]))
            self._write(operation, position, operation)
        elif (
            isinstance(op, Recurrent)
            and op.state_inputs
            and not op.returns_state
            and all(inputs[k] for k in op.state_inputs)
        ):
            updated = [replace(inputs[k], data=None, is_variable=False) for k in op.state_inputs]
            self.operations.append(
                replace(operation, op=replace(op, returns_state=True), inputs=inputs, outputs=outputs + updated)
            )
            for k, value in zip(op.state_inputs, updated):
                if (state := operation.inputs[k]) and state.is_variable:
                    self._write(state, value, operation)
        else:
            self.operations.append(replace(operation, inputs=inputs))

    def _use_table(self, operation: Operation, inputs: list[Any]) -> None:
        table = self._resource(inputs[0], control.Hashtable)
        if isinstance(operation.op, control.HashtableImport):
            for part in (0, 1):
                self._write((table, part), inputs[1 + part], operation)
            return
        keys, values = (
            self._read((table, part), Operand("table", control.table_type(name), (0,)))
            for part, name in enumerate((table.key_dtype, table.value_dtype))
        )
        finds = isinstance(operation.op, control.HashtableFind)
        self.operations.append(replace(operation, inputs=[keys, *inputs[1:3], values] if finds else [keys]))

    def _call(self, operation: Operation, op: control.Calling, inputs: list[Any]) -> None:
        """Every variable that one of the subgraphs touches goes into and comes out of each of them."""
        arguments = inputs[isinstance(op, control.If) :]
        bodies = {name: _Body(self.model, graph, arguments, self.handles) for name, graph in op.subgraphs().items()}
        touched = list(dict.fromkeys(v for body in bodies.values() for v in (*body.entering, *body.written)))
        condition = bodies.get("cond_subgraph")
        if condition and condition.written:
            raise UnsupportedError("its condition writes to a variable")
        graphs = {name: body.finish(touched, [] if body is condition else touched) for name, body in bodies.items()}
        if condition:  # a loop hands its handles on unchanged
            self.handles.update(
                {out: self.handles[x] for x, out in zip(inputs, operation.outputs) if x in self.handles}
            )
        inputs, updated = [*_data(inputs), *map(self._read, touched)], [self._like(variable) for variable in touched]
        outputs = [*_data(operation.outputs), *updated]
        self.operations.append(replace(operation, op=replace(op, **graphs), inputs=inputs, outputs=outputs))
        for variable, value in zip(touched, updated):
            if any(variable in body.written for body in bodies.values()):
                self.written[variable] = value
