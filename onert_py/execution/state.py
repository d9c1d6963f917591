"""The values of a model's variables, which all entry points of a session share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onert_py.errors import ModelError
from onert_py.execution.executor import to_host
from onert_py.ir.graph import Graph
from onert_py.passes.state import Stateless, StateRemover, Variable, blank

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
        self._lock = threading.Lock()
        self.remover = StateRemover(constants)

    def reset(self) -> None:
        with self._lock:
            self._values[:] = self._start

    def shapes(self, graph: Stateless) -> list[tuple[int, ...]]:
        return [self._values[self._slots[variable]].shape for variable in graph.reads]

    def carry(self, graph: Stateless, run: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        """`run`, with the state added to its inputs and taken from its outputs. A run that fails changes nothing."""
        if not graph.reads and not graph.writes:
            return run
        reads, writes = ([self._slots[variable] for variable in side] for side in (graph.reads, graph.writes))
        values, lock, count = self._values, self._lock, len(graph.graph.outputs) - len(writes)

        def run_with_state(inputs: Sequence[Any], *arguments: Any) -> list[Any]:
            with lock:
                outputs = run([*inputs, *[values[slot] for slot in reads]], *arguments)
                for slot, array in zip(writes, map(to_host, outputs[count:]) if arguments else outputs[count:]):
                    values[slot] = array
            return outputs[:count]

        return run_with_state
