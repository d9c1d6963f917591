"""Each operation becomes a call of its NumPy computation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from onert_cpu.tensor_builder import CpuContext, CpuTensorBuilder
from onert_py.backend.contract import Function, FunctionSequence, KernelGenerator, Partition
from onert_py.errors import OnertError
from onert_py.ir.graph import Operation
from onert_py.ir.inference import blame
from onert_py.ir.operand import Operand
from onert_py.passes.folding import results


class NumPyFunction(Function[CpuContext]):
    def __init__(self, operation: Operation, tensors: CpuTensorBuilder, last_used: Sequence[Operand]) -> None:
        self.name, self.operations = type(operation.op).__name__, (operation.index,)
        self.operation = operation
        self.inputs, self.outputs, self.spent = (
            [tensors.slots[operand] for operand in operands]
            for operands in (operation.inputs, operation.outputs, last_used)
        )
        # On small tensors a step takes as long as its computation, so it has short ways for the usual cases.
        first = self.inputs[0] if self.inputs else 0
        self._arguments = (
            itemgetter(*self.inputs) if len(self.inputs) > 1 else itemgetter(slice(first, first + len(self.inputs)))
        )
        self._only = (operation.output.shape, operation.output.dtype) if len(self.outputs) == 1 else None
        try:
            with np.errstate(all="ignore"):
                self.compute = operation.op.reference(operation)
        except OnertError as error:
            raise blame(operation, error) from None

    def step(self, values: list) -> None:
        try:
            computed = self.compute(*self._arguments(values))
        except OnertError as error:
            raise blame(self.operation, error) from error.__cause__
        if type(computed) is np.ndarray and (computed.shape, computed.dtype) == self._only:
            values[self.outputs[0]] = computed
        else:
            for slot, array in zip(self.outputs, results(self.operation, computed)):
                values[slot] = array
        for slot in self.spent:
            values[slot] = None

    def run(self, context: CpuContext) -> None:
        with np.errstate(all="ignore"):
            self.step(context.values)


class NumPySequence(FunctionSequence[CpuContext]):
    functions: Sequence[NumPyFunction]

    def run(self, context: CpuContext) -> None:
        with np.errstate(all="ignore"):  # once, since it costs as much as a small operation
            for function in self.functions:
                function.step(context.values)


class CpuKernelGenerator(KernelGenerator):
    def why_unsupported(self, operation: Operation) -> str | None:
        return None

    def generate(self, partition: Partition) -> FunctionSequence:
        graph = partition.graph
        tensors, kept = CpuTensorBuilder(graph), set(graph.outputs)
        last_user = {x: operation for operation in graph.operations for x in (*operation.inputs, *operation.outputs)}
        last_used = defaultdict(list)
        for operand, operation in last_user.items():
            if operand and operand.data is None and operand not in kept:
                last_used[operation].append(operand)
        functions = [NumPyFunction(operation, tensors, last_used[operation]) for operation in graph.operations]
        return NumPySequence(functions, tensors)
