"""The values of a model's variables, which all entry points of a session share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onert_py.backend import deadline
from onert_py.errors import ModelError
from onert_py.execution.executor import Call, to_host
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Shape
from onert_py.locks import new_lock
from onert_py.passes.state import Stateless, StateRemover, Variable, blank

LARGE_VARIABLE = 256 << 10  # bytes
_PATIENCE = 0.02  # seconds
RunOnce = Callable[[Graph, Sequence[np.ndarray]], list[np.ndarray]]


class State:
    def __init__(self, entry_graphs: Sequence[Graph], run_once: RunOnce) -> None:
        """Runs the model's initializers. Variables that only they write become constants."""
        survey = StateRemover()
        for graph in entry_graphs:
            survey.remove(graph)
        self.writers = dict(survey.writers)
        self._initial: dict[Variable, np.ndarray] = {}

        def value(variable: Variable) -> np.ndarray:
            return self._initial[variable] if variable in self._initial else blank(survey.variables[variable])

        for graph in list(survey.initializers):
            if graph.inputs or graph.outputs:
                raise ModelError("the subgraph of a CALL_ONCE must have no inputs or outputs")
            initializer = survey.remove(graph)
            self._initial.update(
                zip(initializer.writes, run_once(initializer.graph, list(map(value, initializer.reads))))
            )
        constants = {variable: value(variable) for variable in survey.variables if variable not in self.writers}
        # Numbers are quicker to look up than the variables themselves.
        self._slots = {variable: slot for slot, variable in enumerate(self.writers)}
        self._start = list(map(value, self.writers))
        self._values = list(self._start)
        self._is_plain = True  # all values are on the host, in the shapes that they started with
        self._lock = new_lock()
        self.remover = StateRemover(constants)

    def reset(self) -> None:
        with self._lock:
            self._values[:], self._is_plain = self._start, True

    def read(self, variable: Variable) -> np.ndarray:
        """Raises KeyError for a variable that no run writes."""
        with self._lock:
            return to_host(self._values[self._slots[variable]])

    def write(self, variable: Variable, array: np.ndarray) -> None:
        """The array must have the variable's starting shape."""
        with self._lock:
            self._values[self._slots[variable]] = array

    def shapes(self, graph: Stateless) -> list[tuple[int, ...]]:
        """Of the variables that the graph reads, at the start."""
        return [self._start[self._slots[variable]].shape for variable in graph.reads]

    def is_large(self, graph: Stateless) -> bool:
        """Whether the state is worth keeping on a device, where each array costs calls of its own."""
        written = [self._start[self._slots[variable]] for variable in graph.writes]
        return sum(array.nbytes for array in written) > LARGE_VARIABLE * len(written)

    def carry(self, graph: Stateless, run: Callable[..., list[Any]], keeps_on_device: bool = False) -> Callable:
        """`run`, with the state added to its inputs and taken from its outputs. A run that fails changes nothing."""
        if not graph.reads and not graph.writes:
            return run
        reads, writes, count = self._ends(graph)
        values, adopt = self._values, (lambda array: array) if keeps_on_device else to_host

        def run_with_state(inputs: Sequence[Any], *arguments: Any) -> list[Any]:
            while not self._lock.acquire(timeout=_PATIENCE):  # another thread's run may never end
                deadline.check()
            try:
                outputs = run([*inputs, *[adopt(values[slot]) for slot in reads]], *arguments)
                for slot, array in zip(writes, map(adopt, outputs[count:])):
                    values[slot] = array
                    self._is_plain &= isinstance(array, np.ndarray) and array.shape == self._start[slot].shape
            finally:
                self._lock.release()
            return outputs[:count]

        return run_with_state

    def carry_plain(self, graph: Stateless, run: Call, output_shapes: Sequence[Shape], otherwise: Call) -> Call:
        """As `carry` with no checks, for a run that is compiled for the starting shapes and gives `output_shapes`."""
        if not graph.reads and not graph.writes:
            return run
        reads, writes, count = self._ends(graph)
        if list(output_shapes[count:]) != [self._start[slot].shape for slot in writes]:
            return otherwise
        values, lock, writes_backward = self._values, self._lock, writes[::-1]

        def run_with_state(inputs: Sequence[Any]) -> list[Any]:
            with lock:
                if self._is_plain:
                    outputs = run([*inputs, *map(values.__getitem__, reads)])
                    for slot in writes_backward:
                        values[slot] = outputs.pop()
                    return outputs
            return otherwise(inputs)

        return run_with_state

    def _ends(self, graph: Stateless) -> tuple[list[int], list[int], int]:
        """The slots that the graph reads and writes, and the number of its other outputs."""
        reads, writes = ([self._slots[variable] for variable in side] for side in (graph.reads, graph.writes))
        return reads, writes, len(graph.graph.outputs) - len(writes)
