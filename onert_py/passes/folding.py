"""Computes operations whose inputs are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onert_py.errors import OnertError
from onert_py.ir.graph import Operation

# A fold may make constants this much larger than those it reads, or this many bytes. More is left to run time.
GROWTH = 8
ALWAYS_FOLDED = 1 << 20


def results(operation: Operation, computed: Any) -> list[np.ndarray]:
    """What a NumPy computation returned, as one array per output."""
    arrays = [np.asarray(x) for x in computed] if isinstance(computed, list | tuple) else [np.asarray(computed)]
    for array, output in zip(arrays, operation.outputs, strict=True):
        assert (array.shape, array.dtype) == (output.shape, output.dtype), (
            f"{operation} gave {array.dtype}{array.shape}"
        )
    return arrays


def evaluate(operation: Operation, inputs: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        computed = operation.op.reference(operation)(*inputs)
    return [np.asarray(array, order="C") for array in results(operation, computed)]


def fold(operation: Operation) -> bool:
    """Makes the outputs constants and returns True, or leaves the operation as it is."""
    op, present = operation.op, [operand for operand in operation.inputs if operand is not None]
    if operation.outputs and all(output.size == 0 for output in operation.outputs):
        for output in operation.outputs:
            output.data = np.zeros(output.shape, output.dtype)
        return True
    if op.reads_only_shapes:
        inputs = [x and np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in operation.inputs]
    elif op.foldable and all(operand.data is not None for operand in present):
        inputs = [operand and operand.data for operand in operation.inputs]
    else:
        return False
    read = sum(operand.nbytes for operand in present if operand.data is not None)
    if sum(output.nbytes for output in operation.outputs) > max(ALWAYS_FOLDED, GROWTH * read):
        return False
    try:
        arrays = evaluate(operation, inputs)  # type: ignore[arg-type]
    except OnertError:  # a run reports it, unless the operation is dead
        return False
    for output, array in zip(operation.outputs, arrays):
        output.data = array
    return True
