"""Checks one operation against its operator's rules and works out its output shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from onert_py.errors import ModelError, OnertError
from onert_py.ir.graph import Operation
from onert_py.ir.limits import require_within_limits
from onert_py.ir.operand import Operand, Shape

if TYPE_CHECKING:
    from onert_py.ops.base import Op


def blame(operation: Operation | str, error: OnertError) -> OnertError:
    """The same error, with the operation's name in front."""
    error.args = (f"{operation}: {error}",)
    return error


def padded_inputs(op: Op, inputs: Sequence[Operand | None]) -> list[Operand | None]:
    """The inputs, with None for each optional one that is left out."""
    least, most = op.arity
    if len(inputs) < least or (most is not None and len(inputs) > most):
        allowed = least if least == most else f"at least {least}" if most is None else f"{least} to {most}"
        raise ModelError(f"it has {len(inputs)} inputs, but takes {allowed}")
    required = len(inputs) if most is None and not op.custom else least
    if None in inputs[:required]:
        raise ModelError(f"its input {inputs.index(None)} is missing")
    return [*inputs, *[None] * ((most or 0) - len(inputs))]


@np.errstate(all="ignore")  # a model's scales and options can be any number
def infer(operation: Operation) -> None:
    """Sets the shapes of the outputs. The inputs must be padded."""
    op, inputs, outputs = operation.op, operation.inputs, operation.outputs
    inferred = op.output_shapes(operation)
    shapes: list[Shape] = inferred if isinstance(inferred, list) else [inferred]
    if len(shapes) != len(outputs):
        raise ModelError(f"it has {len(outputs)} outputs, but makes {len(shapes)}")
    dtypes = op.result_dtype(*inputs)
    for output, shape, dtype in zip(outputs, shapes, dtypes if isinstance(dtypes, list) else [dtypes] * len(shapes)):
        output.shape = tuple(map(int, shape))
        require_within_limits(output)
        if dtype is not None and output.dtype != dtype:
            raise ModelError(f"its output {output} must be of type {dtype}")
    op.check(operation)
