"""Tensors are NumPy arrays in numbered slots. NumPy allocates them, so there is no arena."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onert_py.backend.contract import Context, TensorBuilder
from onert_py.ir.graph import Graph
from onert_py.ir.operand import Operand


class CpuContext(Context):
    def __init__(self, tensors: CpuTensorBuilder) -> None:
        self.tensors = tensors
        self.values = list(tensors.constants)

    def copy_in(self, inputs: Sequence[Any]) -> None:
        self.values[: len(inputs)] = inputs

    def copy_out(self) -> list[Any]:
        # A result may be a view of an input, a constant or another result.
        outputs = [np.array(self.values[slot], order="C") for slot in self.tensors.outputs]
        self.values = list(self.tensors.constants)
        return outputs


class CpuTensorBuilder(TensorBuilder[CpuContext]):
    def __init__(self, graph: Graph) -> None:
        # The inputs come first. None, for inputs that are left out, has a slot like any constant.
        touched = (x for operation in graph.operations for x in (*operation.inputs, *operation.outputs))
        operands: dict[Operand | None, None] = dict.fromkeys([*graph.inputs, *touched])
        self.slots = {operand: slot for slot, operand in enumerate(operands)}
        self.constants: list[Any] = [operand and operand.data for operand in operands]
        self.outputs = [self.slots[operand] for operand in graph.outputs]

    def new_context(self) -> CpuContext:
        return CpuContext(self)
