"""Hands quantized constants straight to the operators that can read them as real values, so that they stay small."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand
from onert_py.ops.gather import Gather
from onert_py.ops.matmul import FullyConnected
from onert_py.ops.scaling import without_blocks

_WEIGHT_POSITIONS = {"FULLY_CONNECTED": 1, "CONV_2D": 1, "BATCH_MATMUL": 1, "EMBEDDING_LOOKUP": 1, "GATHER": 0}


def _reads_real_values(operation: Operation, position: int) -> bool:
    op = operation.op
    if _WEIGHT_POSITIONS.get(op.name) != position or [y.dtype for y in operation.outputs] != [np.float32]:
        return False
    return not isinstance(op, Gather) or (op.axis, op.batch_dims) == (0, 0)


def _quantized(operand: Operand | None) -> Operand | None:
    """The operand, if it is a quantized constant that has rows."""
    if operand is None or operand.rank < 2:
        return None
    return operand if operand.quantization and operand.data is not None and operand.dtype.itemsize == 1 else None


def with_stored_weights(graph: Graph) -> Sequence[Operation]:
    """The graph's operations. A DEQUANTIZE of weights is bypassed, and other readers get blocks expanded."""
    sources = {
        operation.output: _quantized(operation.inputs[0])
        for operation in graph.operations
        if operation.op.name == "DEQUANTIZE" and len(operation.inputs) == len(operation.outputs) == 1
    }
    operations, used = [], set(graph.outputs)
    for operation in reversed(graph.operations):
        if operation.outputs and sources.get(operation.output) and operation.output not in used:
            continue
        op, inputs = operation.op, list(operation.inputs)
        for position, x in enumerate(operation.operands):
            stored = x if x and x.quantization and x.quantization.block else sources.get(x)
            if stored and _reads_real_values(operation, position):
                inputs[position] = stored
                op = replace(op, dequantizes=True) if isinstance(op, Gather | FullyConnected) else op
            elif x:
                inputs[position] = without_blocks(x)
        used.update(filter(None, inputs))
        operations.append(operation if inputs == operation.inputs else replace(operation, op=op, inputs=inputs))
    return operations[::-1]
