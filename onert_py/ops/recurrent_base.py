"""What recurrent layers share: their state, and the loop over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from onert_py.errors import ModelError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT32, Tensor
from onert_py.ops.base import Computation, Op
from onert_py.ops.checks import REALS, require, require_shape, require_type
from onert_py.ops.recurrent_algebra import Algebra, Arrays, Forms, Value
from onert_py.ops.scaling import dequantize

# Generated code has a copy of the cell for each step, so a longer sequence that cannot be cut up stays on cpu.
MOST_UNROLLED_STEPS = 256

# Takes one value per input of the operation; gives its outputs, then its new states.
Layer = Callable[[Sequence[Value]], list[Value]]


class Cell(NamedTuple):
    """The inputs' share of a step is one product for the whole sequence: `inputs @ weights.T + bias`."""

    weights: np.ndarray
    bias: np.ndarray
    step: Callable[..., Sequence[Value]]  # (share, *states) -> new states, of which the first is the output


@dataclass(frozen=True)
class Recurrent(Op):
    """Its state inputs are variable tensors. The state pass sets `returns_state`, and adds an output for each."""

    state_inputs: ClassVar[tuple[int, ...]] = ()
    data_inputs: ClassVar[tuple[int, ...]] = (0,)  # all but these and the states are weights

    fused_activation_function: str = "TANH"
    returns_state: bool = False

    def shapes(self, *inputs: Any) -> list[Shape]:
        """Of the outputs, without the states."""
        raise NotImplementedError

    def layer(self, on: Algebra, node: Operation) -> Layer:
        """The node's weights must be constants."""
        raise NotImplementedError

    @property
    def carried_inputs(self) -> tuple[int, ...]:
        """What one step hands to the next."""
        return self.state_inputs

    def time_axis(self, *inputs: Any) -> int | None:
        """Of input 0, if the layer can take its sequence piece by piece."""
        return None

    def result_dtype(self, *inputs: Any) -> np.dtype | None:
        return None if self.returns_state else inputs[0].dtype

    def infer(self, *inputs: Any) -> Shape | list[Shape]:
        states = [given(inputs[k], f"state input {k}").shape for k in self.carried_inputs]
        shapes = self.shapes(*inputs) + (states if self.returns_state else [])
        return shapes[0] if len(shapes) == 1 else shapes

    def check(self, node: Operation) -> None:
        dtype = node.inputs[0].dtype  # type: ignore[union-attr]
        for out in node.outputs[: len(self.shapes(*node.inputs))]:
            require(out.dtype == dtype, f"its output {out} must be of type {dtype}")
        for operand in filter(None, node.inputs):
            require_type(operand, REALS)

    def _has_constant_weights(self, node: Operation) -> bool:
        changing = (*self.data_inputs, *self.state_inputs)
        return all(x is None or x.data is not None or k in changing for k, x in enumerate(node.inputs))

    def _results(self, node: Operation, on: Algebra, values: Sequence[Value]) -> list[Value]:
        return [on.reshape(value, output.shape) for value, output in zip(values, node.outputs)]

    def reference(self, node: Operation) -> Computation:
        prepared = self.layer(Arrays(), node) if self._has_constant_weights(node) else None

        def compute(*arrays: np.ndarray | None) -> list[np.ndarray]:
            layer = prepared
            if layer is None:
                known = [x and replace(x, data=array) for x, array in zip(node.inputs, arrays)]
                layer = self.layer(Arrays(), replace(node, inputs=known))
            return self._results(node, Arrays(), layer(arrays))

        return compute

    def lower(self, node: Operation, *inputs: Any) -> list[Tensor]:
        if not self._has_constant_weights(node):
            raise UnsupportedError("its weights are not constant")
        return self._results(node, Forms(), self.layer(Forms(), node)(inputs))


def given(operand: Operand | None, what: str) -> Operand:
    if operand is None:
        raise ModelError(f"its {what} is missing")
    return operand


def require_shapes(shape: Shape, *operands: Operand | None) -> None:
    for operand in filter(None, operands):
        require_shape(operand, shape)


def require_state(state: Operand, batch: int, width: int) -> None:
    require(state.size == batch * width, f"its state {state} does not hold a batch of {batch}, each of {width} values")


def stacked(operands: Sequence[Any], real: bool = True) -> np.ndarray:
    """The constants that are present, joined along their first axis. Quantized ones become real if asked."""
    return np.concatenate([dequantize(x, x.data) if real else x.data for x in operands if x is not None])


def bias_for(weights: np.ndarray, biases: Sequence[Operand | None] = (), zero_point: int = 0) -> np.ndarray:
    """Where the sums start. For integer weights this makes up for the zero point of the inputs."""
    real = weights.dtype.kind == "f"
    bias = stacked(biases, real) if any(biases) else np.zeros(len(weights), FLOAT32 if real else INT32)
    return bias if real else (bias - zero_point * weights.sum(1, np.int64)).astype(INT32)


def scan(on: Algebra, cell: Cell, time_axis: int, backward: bool = False) -> Callable[..., list[Value]]:
    """A function from (sequence, *states) to (outputs, *last states). A sequence of rank 2 is a single step."""
    matrix = on.matrix(cell.weights)

    def run(x: Value, *states: Value) -> list[Value]:
        leading = x.shape[:2] if len(x.shape) == 3 else (x.shape[0], 1) if time_axis else (1, x.shape[0])
        steps, batch, width = leading[time_axis], leading[1 - time_axis], len(cell.bias)
        if isinstance(on, Forms) and steps > MOST_UNROLLED_STEPS:
            raise UnsupportedError(f"its sequence has more than {MOST_UNROLLED_STEPS} steps")
        shares = on.multiply(on.reshape(x, (steps * batch, x.shape[-1])), matrix, cell.bias)
        shares, outputs = on.reshape(shares, (*leading, width)), []
        current: Sequence[Value] = [on.reshape(state, (batch, state.size // batch)) for state in states]
        for time in reversed(range(steps)) if backward else range(steps):
            current = cell.step(on.reshape(on.part(shares, time_axis, time, time + 1), (batch, width)), *current)
            outputs.append(on.reshape(current[0], (*((batch, 1) if time_axis else (1, batch)), current[0].shape[1])))
        return [on.join(outputs[::-1] if backward else outputs, time_axis), *current]

    return run


def batch_of(x: Operand, time_major: bool) -> int:
    require(x.rank in (2, 3) and x.size > 0, f"{x} must have rank 2 or 3, and not be empty")
    return x.shape[int(x.rank == 3 and time_major)]


def both_ways(on: Algebra, cells: Sequence[Cell], time_major: bool, merged: bool) -> Callable[..., list[Value]]:
    """A function from (sequence, auxiliary sequence, states, states) to the outputs and last states of both cells.

    Cells with weights for the auxiliary sequence read it beside the other. Otherwise it is the backward cell's input.
    """
    forward, backward = (scan(on, cell, int(not time_major), bool(k)) for k, cell in enumerate(cells))

    def run(x: Value, auxiliary: Value, first: Sequence[Value], second: Sequence[Value]) -> list[Value]:
        if cells[0].weights.shape[1] > x.shape[2]:
            x, auxiliary = on.join([x, auxiliary], 2), None
        (ahead, *first), (behind, *second) = (
            forward(x, *first),
            backward(x if auxiliary is None else auxiliary, *second),
        )
        return [*([on.join([ahead, behind], 2)] if merged else [ahead, behind]), *first, *second]

    return run


def both_shapes(forward: Shape, backward: Shape, merged: bool) -> list[Shape]:
    require(len(forward) == 3 and forward[:2] == backward[:2], "its sequences must have rank 3 and the same length")
    return [(*forward[:2], forward[2] + backward[2])] if merged else [forward, backward]
