"""What other shapes than the declared ones mean for an entry point: dynamic sizes, a batch, or a mistake."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onert_py.backend import deadline
from onert_py.errors import InputError, ModelError
from onert_py.execution.compiler import Compiler
from onert_py.execution.inputs import TensorInfo
from onert_py.execution.runner import Plan, Runner, Shapes
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Shape
from onert_py.passes.batching import batch
from onert_py.passes.specialize import Specialized, specialize


class ItemByItemPlan(Plan):
    """Runs a plan for one item on each item of a batch."""

    def __init__(self, single: Plan, batched: Sequence[int], count: int) -> None:
        self._single, self._batched, self._count = single, batched, count
        self.executor, self.provisional = single.executor, single.provisional

    def run(self, inputs: Sequence[np.ndarray]) -> list[Any]:
        results = []
        for item in range(self._count):
            deadline.check()
            own = [x[item : item + 1] if k in self._batched else x for k, x in enumerate(inputs)]
            results.append(self._single.run(own))
        if any(part.shape[1:] != parts[0].shape[1:] for parts in zip(*results) for part in parts):
            raise InputError("the items of this batch give results of different shapes: run them one at a time")
        return [np.concatenate(parts) if parts[0].ndim else np.stack(parts) for parts in zip(*results)]


class EntryRunner(Runner):
    """The graph's first inputs are the caller's; any others are state, which `writer` changes."""

    def __init__(
        self, graph: Graph, compiler: Compiler, key: str, inputs: Sequence[TensorInfo], writer: Operation | None
    ) -> None:
        super().__init__(graph, compiler, key)
        self.inputs, self.writer = inputs, writer

    def prepare(self, shapes: Shapes, provisional: bool) -> Plan:
        changed = [(k, info) for k, info in enumerate(self.inputs) if shapes[k] != info.shape]
        if not changed:
            return super().prepare(shapes, provisional)
        given = "; ".join(f"input {info} was given shape {list(shapes[k])}" for k, info in changed)
        # A shape that is missing from the file reads as rank 0, so that may stand for any.
        if any(info.shape and len(shapes[k]) != len(info.shape) for k, info in changed):
            raise InputError(given)
        batched = [k for k, info in changed if info.shape[:1] == (1,) and shapes[k][0] > 1]
        try:
            if not batched or any(self.inputs[k].shape_signature[0] < 0 for k in batched):
                try:
                    return self.compile(self._specialize(shapes), shapes, provisional)
                except ModelError:  # converters leave constant reshapes in models whose batch they call dynamic
                    if not batched:
                        raise
            return self._prepare_batch(shapes, batched, provisional)
        except ModelError as error:
            raise InputError(f"{given}, but {error}") from error

    def _specialize(self, shapes: Shapes) -> Specialized:
        """A fixed size may change only if the outputs follow it. Else it is a mistake that pooling would hide."""
        stages = specialize(self.graph, shapes)
        if any(_changes_fixed_size(info, shape) for info, shape in zip(self.inputs, shapes)):
            outputs = zip((stages.rest or stages.graph).outputs, self.graph.outputs)
            if all(new.shape[1:] == old.shape[1:] for new, old in outputs):
                raise ModelError("the model is made for the declared size")
        return stages

    def _prepare_batch(self, shapes: Shapes, batched: list[int], provisional: bool) -> Plan:
        count = shapes[batched[0]][0]
        if any(shapes[k][0] != count for k in batched):
            raise ModelError("all inputs of a batch must hold the same number of items")
        if self.writer:
            raise ModelError(f"{self.writer} keeps state for a single item")
        single = tuple((1, *shape[1:]) if k in batched else shape for k, shape in enumerate(shapes))
        stages = self._specialize(single)
        if not stages.rest and (graph := batch(stages.graph, batched, count)):
            return self.compile(Specialized(graph), shapes, provisional)
        return ItemByItemPlan(self._plans.get(single) or self.compile(stages, single, provisional), batched, count)


def _changes_fixed_size(info: TensorInfo, shape: Shape) -> bool:
    return any(declared not in (-1, size) for declared, size in zip(info.shape_signature[1:], shape[1:]))
