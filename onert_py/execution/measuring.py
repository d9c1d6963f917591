"""Profiling: a graph's first run times it on every backend, and it is then placed by what was measured."""

from __future__ import annotations

import functools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from onert_py.backend.contract import FunctionSequence, Repetition
from onert_py.backend.discovery import Backend
from onert_py.errors import BackendError
from onert_py.execution.executor import Call, Executor, to_host
from onert_py.execution.loops import LoopBackend
from onert_py.ir.graph import Graph, Operation
from onert_py.locks import new_lock
from onert_py.scheduling.costs import estimate
from onert_py.scheduling.work import work_of

if TYPE_CHECKING:
    from onert_py.execution.compiler import Compiler

Sample = TypeVar("Sample")
FEWEST_SAMPLES, MOST_SAMPLES, SECONDS = 3, 200, 0.1


def sampled(sample: Callable[[], Sample]) -> list[Sample]:
    samples: list[Sample] = []
    end = time.perf_counter() + SECONDS
    while len(samples) < FEWEST_SAMPLES or (len(samples) < MOST_SAMPLES and time.perf_counter() < end):
        samples.append(sample())
    return samples


def _time(sequence: FunctionSequence, inputs: Sequence[Any]) -> tuple[list[Any], float, list[float]]:
    """A partition's outputs, and the least seconds of a whole run and of each kernel: noise only adds."""
    context, call = sequence.tensors.new_context(), sequence.bind(sequence.tensors.new_context())

    def whole() -> float:
        start = time.perf_counter()
        call(inputs)
        return time.perf_counter() - start

    def kernels() -> list[float]:
        context.copy_in(inputs)
        times = [function.run_sync(context) for function in sequence.functions]
        context.copy_out()
        return times

    return call(inputs), min(sampled(whole)), np.min(sampled(kernels), axis=0).tolist()


def _shares(
    backend: Backend, graph: Graph, sequence: FunctionSequence, whole: float, kernels: Sequence[float]
) -> dict[Operation, float]:
    """A fused kernel's time is divided by estimate. With the call and the transfers, the shares add up to `whole`."""
    speed, made = backend.config.speed(), {x for operation in graph.operations for x in operation.outputs}
    weights, by_index = {}, defaultdict(list)
    for x in graph.operations:
        weights[x] = (
            estimate(work_of(x), speed, backend.config.supports_sub_tensors, not made.isdisjoint(x.inputs))[0] + 1e-12
        )
        by_index[x.index].append(x)
    totals = {index: sum(map(weights.__getitem__, members)) for index, members in by_index.items()}
    of_index: dict[int, float] = defaultdict(float)
    for function, seconds in zip(sequence.functions, kernels):
        indices = totals.keys() & set(function.operations) or totals.keys()
        weight = sum(map(totals.__getitem__, indices))
        for index in indices:
            of_index[index] += seconds * totals[index] / weight
    fixed = speed.call + sum(x.nbytes for x in (*graph.inputs, *graph.outputs)) / speed.transfer_rate
    if speed.transfer_rate == math.inf:  # on a busy host no whole run may go undisturbed, though each kernel does
        whole = min(whole, fixed + sum(kernels))
    scale = max(whole - fixed, whole / 10) / (sum(kernels) or 1)
    return {x: scale * of_index[x.index] * weight / totals[x.index] for x, weight in weights.items()}


def measure(graph: Graph, key: str, compiler: Compiler, backend: Backend, inputs: Sequence[Any]) -> None:
    """Runs the graph with all that it can on this backend, and records the times of those operations."""
    scheduler, times = compiler.scheduler, dict[Operation, float]()

    def executor_of(graph: Graph, key: str) -> tuple[Executor, list[Graph]]:
        places = scheduler.place(graph, key, compiler.origins, backend)
        loops = LoopBackend(lambda body, key: executor_of(body, key)[0])
        parts = [
            (owner, part.graph, sequence) for owner, part, sequence in compiler.generate(graph, key, places, loops)
        ]
        return Executor(graph, parts), [part for _, part, _ in parts]

    def timed(owner: Backend, part: Graph, sequence: FunctionSequence, inputs: Sequence[Any]) -> list[Any]:
        outputs, whole, kernels = _time(sequence, inputs)
        if owner is backend:
            times.update(_shares(backend, part, sequence, whole, kernels))
        return outputs

    executor, parts = executor_of(graph, key)
    executor.chain(
        [functools.partial(timed, s.backend, part, s.sequence) for s, part in zip(executor.steps, parts)], inputs
    )
    scheduler.record(backend, times)


class MeasuringExecutor(Executor):
    """It compiles nothing until it has a run's inputs, since made-up ones may be invalid or loop for ever."""

    def __init__(self, graph: Graph, key: str, compiler: Compiler) -> None:
        super().__init__(graph, [])
        self._graph, self._key, self._compiler, self._lock = graph, key, compiler, new_lock()
        compiler.place(graph, key)

    def _measure(self, inputs: Sequence[Any]) -> None:
        scheduler = self._compiler.scheduler
        with self._lock:
            if self._successor:
                return
            for backend in scheduler.candidates():
                try:
                    measure(self._graph, self._key, self._compiler, backend, list(map(to_host, inputs)))
                except BackendError as error:
                    if not scheduler.retire(error):
                        raise
            successor = self._compiler.compile_as_placed(self._graph, self._key)
            successor.replacement = self.replacement
            self.hand_over(successor)

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        self._measure(inputs)
        return super().run(inputs)

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        self._measure(inputs)
        return super().run_with_device_arrays(inputs, on_device)

    def bind_loop(self, repetition: Repetition) -> Call:
        return functools.partial(repetition.drive, self.run)
