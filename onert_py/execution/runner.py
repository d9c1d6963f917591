"""Runs a graph on inputs of any shape, with a plan for each shape that it has met lately."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onert_py.errors import OnertError
from onert_py.execution.executor import LinearExecutor, to_host
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.inference import blame, infer
from onert_py.ir.operand import Operand, Shape
from onert_py.ops import Op
from onert_py.passes.folding import evaluate
from onert_py.passes.specialize import Specialized, fresh, specialize
from onert_py.scheduling.manual import ManualScheduler
from onert_py.scheduling.partitions import derive_key, partition

Shapes = tuple[Shape, ...]
KEPT_PLANS = 16
# The first shapes are compiled at once. Later ones run on cpu until they come back, since they may never do so.
EAGER_SHAPES = 4
RUNS_BEFORE_COMPILING = 3


@dataclass
class Compiler:
    """Turns specialized graphs into executors, and records where the operations of one entry point went."""

    scheduler: ManualScheduler
    origins: dict[int, Op]  # the file's operators, by index
    placement: dict[int, str] = field(default_factory=dict)

    def compile(self, graph: Graph, key: str, provisional: bool) -> LinearExecutor:
        if provisional:
            places = dict.fromkeys(graph.operations, self.scheduler.backend("cpu"))
        else:
            places = self.scheduler.place(graph.operations, key, self.origins)
            self.placement.update({op.index: places[op].id for op in graph.operations if op.index in self.origins})
        return LinearExecutor(graph, partition(graph, places, key))


class Plan:
    """A graph compiled for one set of input shapes."""

    def __init__(self, stages: Specialized, compiler: Compiler, key: str, provisional: bool) -> None:
        self.provisional, self.runs = provisional, 0
        self.executor = compiler.compile(stages.graph, key, provisional)
        self.output_shapes = [output.shape for output in (stages.rest or stages.graph).outputs]
        self.rest = stages.rest and Runner(stages.rest, compiler, derive_key(key, "rest"), provisional)
        if self.rest:
            self._handed_on, self._blocked = stages.graph.outputs, stages.blocked
            compiler.placement.update({operation.index: "cpu" for operation in stages.blocked})
        else:
            self.run = self.executor.run  # type: ignore[method-assign]

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        assert self.rest
        values = dict(zip(self._handed_on, self.executor.run(inputs)))
        for operation in self._blocked:
            try:
                arrays = [x and values.get(x, x.data) for x in operation.inputs]
                values.update(zip(operation.outputs, _run_on_host(operation, arrays)))
            except OnertError as error:
                raise blame(operation, error) from error.__cause__
        return self.rest.run([values[operand] for operand in self.rest.graph.inputs])

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        if self.rest:
            return self.run([to_host(array) for array in inputs])
        return self.executor.run_with_device_arrays(inputs, on_device)


def _run_on_host(operation: Operation, arrays: Sequence[Any]) -> list[np.ndarray]:
    """With its inputs as constants, any operation's shapes can be inferred."""
    inputs = [
        x and Operand(x.name, x.dtype, array.shape, x.quantization, array) for x, array in zip(operation.inputs, arrays)
    ]
    known = replace(operation, inputs=inputs, outputs=[fresh(output) for output in operation.outputs])
    infer(known)
    return evaluate(known, arrays)


class Runner:
    def __init__(self, graph: Graph, compiler: Compiler, key: str, provisional: bool = False) -> None:
        """`key` identifies the graph with its weights. A provisional runner never compiles."""
        self.graph, self.compiler, self.key, self.provisional = graph, compiler, key, provisional
        self._plans: dict[Shapes, Plan] = {}  # the least recently used first
        self._compiled = 0
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        return self.plan(tuple([array.shape for array in inputs])).run(inputs)

    def specialize(self, shapes: Shapes) -> Specialized:
        return specialize(self.graph, shapes)

    def plan(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan = self._plans.pop(shapes, None)
            if plan is None:
                settings = self.compiler.scheduler.settings
                may_wait = settings.fallback and not settings.pins and self._compiled >= EAGER_SHAPES
                plan = self._prepare(shapes, self.provisional or may_wait)
            elif plan.provisional and not self.provisional and plan.runs + 1 >= RUNS_BEFORE_COMPILING:
                plan = self._prepare(shapes, False)
            plan.runs += 1
            self._plans[shapes] = plan
            if len(self._plans) > KEPT_PLANS:
                # Shapes that pass by once must not push out the compiled ones.
                passing = [old for old, kept in self._plans.items() if kept.provisional]
                del self._plans[passing[0] if len(passing) > KEPT_PLANS // 2 else next(iter(self._plans))]
            return plan

    def _prepare(self, shapes: Shapes, provisional: bool) -> Plan:
        plan = Plan(self.specialize(shapes), self.compiler, derive_key(self.key, shapes), provisional)
        self._compiled += not provisional
        return plan
