"""Presents a Loop as a partition of its own, whose body is placed and compiled like any other graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onert_py.backend.contract import (
    Config,
    Context,
    Function,
    FunctionSequence,
    KernelGenerator,
    Options,
    Partition,
    TensorBuilder,
)
from onert_py.execution.executor import Call, Executor
from onert_py.ir.graph import Graph, Operation
from onert_py.ops.control import Loop


class LoopContext(Context):
    def __init__(self, call: Call) -> None:
        self.call = call
        self.values: list[Any] = []

    def copy_in(self, inputs: Sequence[Any]) -> None:
        self.values = list(inputs)

    def copy_out(self) -> list[Any]:
        return self.values


class LoopFunction(Function[LoopContext], TensorBuilder[LoopContext]):
    name = "Loop"

    def __init__(self, graph: Graph, body: Executor) -> None:
        [operation] = graph.operations
        assert isinstance(operation.op, Loop)
        self.operations, self.body, self._repetition = (operation.index,), body, operation.op.repetition
        self._count = len(operation.op.body.inputs)
        constants = [x for x in operation.operands if x.data is not None]
        self._constants = [x.data for x in constants]
        self._sources = list(map([*graph.inputs, *constants].index, operation.operands))
        self._results = list(map(operation.outputs.index, graph.outputs))

    def new_context(self) -> LoopContext:
        loop, count, is_counted = self.body.bind_loop(self._repetition), self._count, self._repetition.trips

        def call(inputs: Sequence[Any]) -> list[Any]:
            known = [*inputs, *self._constants]
            values = [known[k] for k in self._sources]
            if is_counted or values[count]:
                outputs = loop(values[:count])
                return [outputs[k] for k in self._results]
            return [values[count + 1 + k].copy() for k in self._results]

        return LoopContext(call)

    def run(self, context: LoopContext) -> None:
        context.values = context.call(context.values)


class LoopSequence(FunctionSequence[LoopContext]):
    def bind(self, context: LoopContext) -> Call:
        return context.call


class LoopBackend(Config, KernelGenerator):
    id = "loop"

    def __init__(self, compile: Callable[[Graph, str], Executor]) -> None:
        super().__init__(Options())
        self._compile = compile

    def initialize(self) -> None:
        return None

    def kernel_generator(self) -> KernelGenerator:
        return self

    def why_unsupported(self, operation: Operation) -> str | None:
        return None if isinstance(operation.op, Loop) else "it is no loop"

    def generate(self, partition: Partition) -> LoopSequence:
        op: Any = partition.graph.operations[0].op
        function = LoopFunction(partition.graph, self._compile(op.body, partition.key))
        return LoopSequence([function], function)
