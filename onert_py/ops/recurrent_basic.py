"""The LSTM of early converters: one matrix for all gates, in float32 or in uint8 with a 16-bit cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32
from onert_py.ops.checks import dtypes, require, require_rank, require_shape, require_type
from onert_py.ops.fixed_point import Ints, clip, multiply, narrow, shift_right, wide
from onert_py.ops.recurrent_algebra import Algebra, Value, primitive, sigmoid, split
from onert_py.ops.recurrent_base import Layer, Recurrent, stacked
from onert_py.ops.recurrent_cells import INT8, INT16, short
from onert_py.ops.recurrent_tables import sigmoid_table, tanh_table
from onert_py.ops.scaling import Multiplier, require_quantized
from onert_py.ops.tables import through

_MIDDLE = 128  # the zero point of its uint8 inputs and output


def _gated(gate: Ints, x: Ints) -> Ints:
    return narrow(multiply(wide(through(sigmoid_table(), gate, INT16)), wide(x), 15))


def _integer_cell(entry: Ints, candidate: Ints, forget: Ints, cell: Ints) -> Ints:
    """Gates have 3 integer bits, and the cell 4."""
    return short(shift_right(_gated(entry, through(tanh_table(3), candidate, INT16)), 4) + _gated(forget, cell))


def _integer_output(gate: Ints, cell: Ints) -> Ints:
    return clip(shift_right(_gated(gate, through(tanh_table(3), short(cell * 2), INT16)), 8), -128, 127) + _MIDDLE


def _float_cell(entry: Any, candidate: Any, forget: Any, cell: Any) -> Any:
    return sigmoid(entry) * primitive("tanh", candidate) + sigmoid(forget) * cell


def _float_output(gate: Any, cell: Any) -> Any:
    return sigmoid(gate) * primitive("tanh", cell)


@dataclass(frozen=True)
class BasicLstm(Recurrent):
    """It gives its output, its cell, and then its joined inputs and its gates."""

    name, options_table, custom, onert_names = "LSTM", "LSTMOptions", False, ("LSTM",)
    arity, state_inputs = (5, 5), (1, 4)
    kernel_type: str = "BASIC"

    def shapes(self, x: Operand, output: Operand, weights: Operand, bias: Operand, cell: Operand) -> list[Shape]:
        require_rank(x, 2)
        require_rank(output, 2)
        (batch, depth), units = x.shape, output.shape[1]
        require(x.size and units, f"{x} and {output} must not be empty")
        for operand, shape in ((output, (batch, units)), (cell, (batch, units)), (bias, (4 * units,))):
            require_shape(operand, shape)
        require_shape(weights, (4 * units, depth + units))
        return [output.shape, cell.shape, (batch, depth + units), (batch, 4 * units)]

    def result_dtype(self, x: Operand, *others: Operand) -> Any:
        return [x.dtype, others[3].dtype] * (2 + self.returns_state)

    def check(self, node: Operation) -> None:
        x, _, weights, bias, _ = node.operands
        require_type(x, dtypes("float32 uint8"))
        names = ["float32"] * 5 if x.dtype == FLOAT32 else ["uint8", "uint8", "uint8", "int32", "int16"]
        for operand, name in zip(node.operands, names):
            require_type(operand, dtypes(name))
        if x.dtype != FLOAT32:
            require_quantized(weights, bias)
            require(abs(node.outputs[1].scale * 2**11 - 1) < 1e-3, f"{node.outputs[1]} must have scale 2**-11")

    def layer(self, on: Algebra, node: Operation) -> Layer:
        x, _, weights, bias, state = node.operands
        real = x.dtype == FLOAT32
        # A row of ones gives the sum of the inputs, which makes up for the weights' zero point.
        rows = stacked([weights]) if real else np.vstack([weights.data ^ _MIDDLE, weights.data[:1] * 0 + 1]).view(INT8)
        matrix, start = on.matrix(rows), np.pad(bias.data, (0, int(not real)))
        to_gate, offset = Multiplier(1 if real else 4096 * bias.scale), _MIDDLE - weights.zero_point

        def gates_of(joined: Value) -> Value:
            if real:
                return on.multiply(joined, matrix, start)
            sums, width = on.multiply(on.map(lambda level: level - _MIDDLE, INT8, joined), matrix, start), bias.size
            parts = on.part(sums, 1, 0, width), on.part(sums, 1, width, width + 1)
            return on.map(lambda own, total: short(to_gate(own + total * offset)), INT16, *parts)

        def run(values: Sequence[Value]) -> list[Value]:
            joined = on.join(values[:2], 1)
            gates = gates_of(joined)
            *others, last = split(on, gates, 4)
            cell = on.map(_float_cell if real else _integer_cell, state.dtype, *others, values[4])
            output = on.map(_float_output if real else _integer_output, x.dtype, last, cell)
            return [output, cell, joined, gates, output, cell]

        return run
