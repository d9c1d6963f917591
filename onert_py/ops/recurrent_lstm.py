"""The three LSTM operators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Shape
from onert_py.lowering import FLOAT32
from onert_py.ops.base import register
from onert_py.ops.checks import require_type
from onert_py.ops.recurrent_algebra import Algebra
from onert_py.ops.recurrent_base import Layer, Recurrent, both_shapes, both_ways, scan
from onert_py.ops.recurrent_basic import BasicLstm
from onert_py.ops.recurrent_cells import FloatCell, IntegerCell, LstmOperands


@register("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions", onert=["LSTM"])
@dataclass(frozen=True)
class SequenceLstm(Recurrent):
    arity, state_inputs = (1, 24), (18, 19)
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    time_major: bool = False
    diagonal_recurrent_tensors: bool = False

    def _operands(self, inputs: Any) -> LstmOperands:
        return LstmOperands.of(inputs[1:18], inputs[18:20], norms=inputs[20:])

    def time_axis(self, *inputs: Any) -> int:
        return int(not self.time_major)

    def shapes(self, *inputs: Any) -> list[Shape]:
        return [self._operands(inputs).output_shape(inputs[0], self.time_major, self.diagonal_recurrent_tensors)]

    def layer(self, on: Algebra, node: Operation) -> Layer:
        x, operands = node.inputs[0], self._operands(node.inputs)
        assert x is not None
        real = x.dtype == FLOAT32
        cell = FloatCell(on, operands, self) if real else IntegerCell(on, operands, self, x, node.intermediates)
        run = scan(on, cell.cell(x), int(not self.time_major))
        return lambda values: run(values[0], *values[18:20])


@register("LSTM", "LSTMOptions")
@dataclass(frozen=True)
class LSTM(SequenceLstm):
    """A single step."""

    kernel_type: str = "FULL"

    def __new__(cls, *, kernel_type: str = "FULL", **options: Any) -> Any:
        """The other kernel is another operator in all but its name."""
        return BasicLstm() if kernel_type == "BASIC" else super().__new__(cls)


@register("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTMOptions")
@dataclass(frozen=True)
class BidirectionalLstm(Recurrent):
    arity, state_inputs, data_inputs = (1, 48), (35, 36, 37, 38), (0, 39)
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    merge_outputs: bool = False
    time_major: bool = True

    def _directions(self, inputs: Any) -> list[LstmOperands]:
        return [
            LstmOperands.of(inputs[1:18], inputs[35:37], auxiliary=inputs[40:44]),
            LstmOperands.of(inputs[18:35], inputs[37:39], auxiliary=inputs[44:48]),
        ]

    def shapes(self, *inputs: Any) -> list[Shape]:
        (forward, backward), x, auxiliary = self._directions(inputs), inputs[0], inputs[39]
        require_type(x, {FLOAT32})
        behind = x if any(inputs[40:]) else auxiliary or x
        shapes = forward.output_shape(x, self.time_major), backward.output_shape(behind, self.time_major)
        for direction in (forward, backward) if any(inputs[40:]) else ():
            direction.check_auxiliary(x, auxiliary)
        return both_shapes(*shapes, self.merge_outputs)

    def layer(self, on: Algebra, node: Operation) -> Layer:
        x = node.inputs[0]
        assert x is not None
        cells = [FloatCell(on, operands, self).cell(x) for operands in self._directions(node.inputs)]
        run = both_ways(on, cells, self.time_major, self.merge_outputs)
        return lambda values: run(values[0], values[39], values[35:37], values[37:39])
