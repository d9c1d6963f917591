"""Turns specialized graphs into executors: it places, partitions and generates."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from onert_py.backend.contract import FunctionSequence, Partition
from onert_py.backend.discovery import Backend
from onert_py.errors import BackendError, UnsupportedError
from onert_py.execution.executor import Executor
from onert_py.execution.loops import LoopBackend
from onert_py.ir.graph import Graph, Operation
from onert_py.ops import Op
from onert_py.ops.control import Loop
from onert_py.ops.external import External
from onert_py.scheduling.automatic import Scheduler
from onert_py.scheduling.partitions import derive_key, partition

Dump = Callable[[Graph, dict[Operation, Backend]], None]  # sees each graph once it is placed
_log = logging.getLogger("onert_py")


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes millions of objects that live until its end, and the collector would keep visiting them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class Compiler:
    """It records where the operations of one entry point went."""

    scheduler: Scheduler
    origins: dict[int, Op]  # the file's operators, by index
    dump: Dump | None = None
    placement: dict[int, str] = field(default_factory=dict)

    def compile(self, graph: Graph, key: str, provisional: bool) -> Executor:
        """A provisional executor runs on cpu, to save compiling."""
        # The user's shape functions and kernel texts are no part of the model, but they decide what is compiled.
        for operation in graph.operations:
            if isinstance(operation.op, External):
                key = derive_key(key, [x.shape for x in operation.outputs], operation.op.texts(operation))
        if self.scheduler.settings.is_profiling and not provisional:
            from onert_py.execution.measuring import MeasuringExecutor

            return MeasuringExecutor(graph, key, self)
        return self.compile_as_placed(graph, key, provisional)

    def compile_as_placed(self, graph: Graph, key: str, provisional: bool = False) -> Executor:
        while True:
            try:
                with _without_collections():
                    return self._compile(graph, key, provisional)
            except BackendError as error:
                if not self.scheduler.retire(error):
                    raise

    def _compile(self, graph: Graph, key: str, provisional: bool) -> Executor:
        scheduler, settings = self.scheduler, self.scheduler.settings
        if provisional:
            places = {x: scheduler.backend("cpu") for x in graph.operations if not isinstance(x.op, Loop)}
        else:
            places = self.place(graph, key)
            if self.dump:
                self.dump(graph, places)
        parts = []
        loops = LoopBackend(functools.partial(self.compile, provisional=provisional))
        for backend, part, sequence in self.generate(graph, key, places, loops):
            for observe in settings.observers if backend.config is not loops else ():
                sequence = observe(backend, part, sequence)
            parts.append((backend, part.graph, sequence))
        return Executor(graph, parts, overlaps=settings.executor == "Parallel")

    def place(self, graph: Graph, key: str) -> dict[Operation, Backend]:
        places = self.scheduler.place(graph, key, self.origins)
        self.placement.update({x.index: backend.id for x, backend in places.items() if x.index in self.origins})
        return places

    def generate(
        self, graph: Graph, key: str, places: dict[Operation, Backend], loops: LoopBackend
    ) -> Iterator[tuple[Backend, Partition, FunctionSequence]]:
        """The partitions in running order. Each loop is one."""
        backends = [places.get(operation) or Backend(loops.id, loops) for operation in graph.operations]
        groups = self.scheduler.groups(graph, backends)
        for positions, part in zip(groups, partition(graph, groups, key, self.scheduler.settings.planner)):
            backend, start = backends[positions[0]], time.perf_counter()
            with backend.blamed():
                sequence = backend.generator.generate(part)
            facts = len(positions), len(sequence.functions), sequence.tensors.arena_bytes, time.perf_counter() - start
            _log.debug("%s: %d operations in %d kernels, with an arena of %d bytes, in %.3f s", backend.id, *facts)
            yield backend, part, sequence

    def place_on_host(self, operation: Operation) -> None:
        settings = self.scheduler.settings
        if not settings.fallback and "cpu" not in (settings.backends or ["cpu"]):
            raise UnsupportedError(f"no chosen backend runs {operation}: its output shape depends on data")
        self.placement[operation.index] = "cpu"
