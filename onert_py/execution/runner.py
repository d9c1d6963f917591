"""Runs a graph on inputs of any shape, with a plan for each shape that it has met lately."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from onert_py.backend import deadline
from onert_py.errors import BackendError, OnertError, enough_memory, out_of_memory
from onert_py.execution.compiler import Compiler
from onert_py.execution.executor import Call, Executor, to_host
from onert_py.execution.host import compute, driver, subgraphs_of
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.inference import blame
from onert_py.ir.operand import Shape
from onert_py.locks import new_lock
from onert_py.ops.control import Calling
from onert_py.passes.specialize import Specialized, specialize
from onert_py.scheduling.partitions import derive_key

Shapes = tuple[Shape, ...]
KEPT_PLANS = 16
# The first shapes are compiled at once. Later ones run on cpu until they come back, since they may never do so.
EAGER_SHAPES = 4
RUNS_BEFORE_COMPILING = 3


class Plan:
    """A way to run a graph on one set of input shapes."""

    run: Call
    output_shapes: list[Shape]  # as the file has them, where they depend on data
    executor: Executor  # of the first stage
    provisional = False  # it runs on cpu, to save compiling
    runs = 0

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        return self.run([to_host(array) for array in inputs])


class StaticPlan(Plan):
    def __init__(self, graph: Graph, compiler: Compiler, key: str, provisional: bool) -> None:
        self.executor, self.provisional = compiler.compile(graph, key, provisional), provisional
        self.run, self.output_shapes = self.executor.run, [output.shape for output in graph.outputs]

    def run_with_device_arrays(self, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        return self.executor.run_with_device_arrays(inputs, on_device)


class StagedPlan(Plan):
    """Compiled operations, then those whose shapes only a run tells, then the rest, which is prepared per shape."""

    def __init__(self, stages: Specialized, compiler: Compiler, key: str, provisional: bool) -> None:
        assert stages.rest
        self.executor, self.provisional = compiler.compile(stages.graph, key, provisional), provisional
        self.output_shapes = [output.shape for output in stages.rest.outputs]

        def runner(graph: Graph, *name: object) -> Runner:
            return Runner(graph, compiler, derive_key(key, *name), provisional)

        self._handed_on, self._rest = stages.graph.outputs, runner(stages.rest, "rest")
        self.blocked = stages.blocked
        self._blocked: list[tuple[Operation, Call]] = []
        for position, operation in enumerate(stages.blocked):
            if isinstance(operation.op, Calling):
                subgraphs = subgraphs_of(operation).items()
                call = driver(operation, {name: runner(graph, position, name).run for name, graph in subgraphs})
            else:
                compiler.place_on_host(operation)
                call = functools.partial(compute, operation)
            self._blocked.append((operation, call))

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        plan: Plan = self
        while isinstance(plan, StagedPlan):  # a model may have more stages than Python allows nested calls
            inputs = plan._run_stage(inputs)
            plan = plan._rest.plan_for(inputs)
        return plan.run(inputs)

    def _run_stage(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        """Gives the inputs of the rest."""
        deadline.check()
        values = dict(zip(self._handed_on, self.executor.run(inputs)))
        for operation, call in self._blocked:
            try:
                values.update(zip(operation.outputs, call([x and values.get(x, x.data) for x in operation.inputs])))
            except OnertError as error:
                raise blame(operation, error) from error.__cause__
            except MemoryError as error:
                raise blame(operation, out_of_memory(error)) from error
        return [values[operand] for operand in self._rest.graph.inputs]


class Runner:
    def __init__(self, graph: Graph, compiler: Compiler, key: str, provisional: bool = False) -> None:
        """`key` identifies the graph with its weights. A provisional runner never compiles."""
        self.graph, self.compiler, self.key, self.provisional = graph, compiler, key, provisional
        self._plans: dict[Shapes, Plan] = {}  # the least recently used first
        self._latest: tuple[Shapes | None, Plan] = None, Plan()
        self._compiled = 0
        self._lock = new_lock()

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        return self.plan_for(inputs).run(inputs)

    def plan_for(self, inputs: Sequence[np.ndarray]) -> Plan:
        shapes = tuple([array.shape for array in inputs])
        latest, plan = self._latest
        return plan if shapes == latest else self.plan(shapes)

    def plan(self, shapes: Shapes) -> Plan:
        with self._lock:
            plan = self._plans.pop(shapes, None)
            is_due = plan and plan.provisional and not self.provisional and plan.runs + 1 >= RUNS_BEFORE_COMPILING
            if plan is None or is_due:
                settings = self.compiler.scheduler.settings
                waits = not is_due and self._compiled >= EAGER_SHAPES and settings.fallback and not settings.pins
                with enough_memory():
                    plan = self.prepare(shapes, self.provisional or waits)
                self._compiled += not plan.provisional
            plan.runs += 1
            self._plans[shapes] = plan
            self._latest = None if plan.provisional else shapes, plan
            if len(self._plans) > KEPT_PLANS:
                # Shapes that pass by once must not push out the compiled ones.
                passing = [old for old, kept in self._plans.items() if kept.provisional]
                del self._plans[passing[0] if len(passing) > KEPT_PLANS // 2 else next(iter(self._plans))]
            return plan

    def prepare(self, shapes: Shapes, provisional: bool) -> Plan:
        return self.compile(specialize(self.graph, shapes), shapes, provisional)

    def compile(self, stages: Specialized, shapes: Shapes, provisional: bool) -> Plan:
        arguments = self.compiler, derive_key(self.key, shapes), provisional
        plan = StagedPlan(stages, *arguments) if stages.rest else StaticPlan(stages.graph, *arguments)
        # A weak reference, so that a session's memory goes with it and not at some later collection.
        plan.executor.replacement = functools.partial(_replacement, weakref.ref(self), shapes, provisional)
        return plan


def _replacement(
    reference: weakref.ref[Runner], shapes: Shapes, provisional: bool, error: BackendError
) -> Executor | None:
    """The graph is specialized anew, since keeping it would keep its folded weights."""
    runner = reference()
    if runner is None:
        return None
    with runner._lock:
        return runner.prepare(shapes, provisional).executor if runner.compiler.scheduler.retire(error) else None
