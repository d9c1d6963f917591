"""What files mean without saying it: the habits of old converters, and what runtimes do with their tensors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Graph, Operation
from onert_py.ir.operand import Operand, fresh
from onert_py.ops.recurrent_base import Recurrent

_HYBRID = ("FULLY_CONNECTED", "CONV_2D", "EMBEDDING_LOOKUP")


def spell_out(graph: Graph, computed: set[Operand]) -> None:
    for operation in graph.operations:
        op = operation.op
        if op.name in _HYBRID or isinstance(op, Recurrent):
            if operation.outputs and operation.output.dtype == np.float32:
                operation.inputs = [x and _signed(x) for x in operation.inputs]
            if getattr(op, "kernel_type", None) == "BASIC":  # its state is older than variable tensors
                for x in filter(None, operation.inputs[1::3]):
                    x.is_variable |= x.data is None and x not in computed
            elif op.name == "ATTENTION":
                _hand_back_caches(graph, operation)


def _signed(weights: Operand) -> Operand:
    """Early dynamic-range models call their int8 weights uint8."""
    quantization = weights.quantization
    if weights.dtype != np.uint8 or weights.data is None or not quantization or quantization.zero_points.any():
        return weights
    return replace(weights, dtype=np.dtype(np.int8), data=weights.data.view(np.int8))


def _hand_back_caches(graph: Graph, operation: Operation) -> None:
    """onert writes into the caches. Inputs are never written to here, so the new caches become further outputs."""
    assert isinstance(operation.op, Recurrent)
    caches = list(filter(None, operation.inputs[8:10]))
    if all(cache.is_variable for cache in caches):
        return
    if not all(cache in graph.inputs for cache in caches):
        raise UnsupportedError(f"{operation}: its caches must be variable tensors, or inputs of the model")
    operation.op = replace(operation.op, returns_state=True)
    if len(operation.outputs) == 1:
        operation.outputs += map(fresh, caches)
        graph.outputs += operation.outputs[1:]
