"""A model with all that its entry points share: the backends, the state and the key of its compiled code."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from onert_py.execution.compiler import Compiler, Dump
from onert_py.execution.runner import Runner
from onert_py.execution.state import State
from onert_py.formats import Source, read_source
from onert_py.ir.graph import Graph, Model
from onert_py.ir.operand import Operand
from onert_py.passes.edges import Edges, entry_graph, with_kernels
from onert_py.scheduling.automatic import Scheduler
from onert_py.scheduling.partitions import derive_key
from onert_py.scheduling.settings import Settings

if TYPE_CHECKING:
    from onert_py.execution.workers import Requests

# One run copies in while another computes and a third copies out.
IN_FLIGHT = 3


class Runtime:
    def __init__(
        self, source: Model | Source, settings: Settings, custom_ops: Mapping[str, Any] | None, edges: Edges | None
    ) -> None:
        self.loaded = read_source(source)
        self.model, self.edges = self.loaded.model, edges or Edges()
        self.trace = None
        self.dump: Dump | None = None
        if settings.trace_paths:
            from onert_py.execution.tracing import trace_files

            self.trace = trace_files(*settings.trace_paths)
            settings = replace(settings, observers=(*settings.observers, self.trace.observe))
        if settings.dot_level:
            from onert_py.execution.dot import DotDump

            self.dump = DotDump(self.model, settings)
        self.scheduler = Scheduler(settings)
        digest = hashlib.sha256()
        pickle.dump(self.loaded.files or self.model, SimpleNamespace(write=digest.update), protocol=5)
        entry_graphs = list(dict.fromkeys([self.model.graphs[0], *(s.graph for s in self.model.signatures.values())]))
        self._graphs = with_kernels(entry_graphs, custom_ops or {})
        self.key = derive_key(digest.hexdigest(), self.edges, sorted(map(str, custom_ops or ())))
        self.state = State([self._graphs[graph] for graph in entry_graphs], self._run_once)
        self._requests: dict[None, Requests] = {}

    def requests(self) -> Requests:
        """The queue of `run_async`, which all entry points share, as they do the state."""
        if not self._requests:
            from onert_py.execution.workers import Requests

            self._requests.setdefault(None, Requests(1 if self.state.writers else IN_FLIGHT))  # threads may race here
        return self._requests[None]

    def finish_requests(self) -> None:
        if self._requests:
            self.requests().finish()

    def _run_once(self, graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return Runner(graph, Compiler(self.scheduler, {}), self.key, provisional=True).run(inputs)

    def entry(self, name: str | None) -> tuple[Graph, list[str], list[str]]:
        """The graph of a signature, or the main one, with the names of its inputs and outputs."""
        graph, inputs, outputs = entry_graph(self.model, name)
        whole = self.model.graphs[0] if name is None else self.model.signatures[name].graph
        graph = replace(graph, operations=self._graphs[whole].operations)
        return self.edges.apply(graph, [*inputs, *outputs]), inputs, outputs

    def signature_names(self) -> Iterator[tuple[list[str], list[str]]]:
        """What signatures call the main graph's inputs and outputs, in the graph's order."""
        graph = self.model.graphs[0]

        def in_order(operands: list[Operand], named: dict[str, Operand]) -> list[str]:
            names = {operand: name for name, operand in named.items()}
            return [names.get(operand, operand.name) for operand in operands]

        for signature in self.model.signatures.values():
            if signature.graph is graph:
                yield in_order(graph.inputs, signature.inputs), in_order(graph.outputs, signature.outputs)
