"""One step of an LSTM, in float32 and in LiteRT's integer form with 16-bit gates."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT64, Expr
from onert_py.ops.checks import dtypes, require, require_rank, require_shape, require_type
from onert_py.ops.fixed_point import Ints, clip, inverse_sqrt, multiply, narrow, shift_right, where, wide
from onert_py.ops.recurrent_algebra import Algebra, Value, activation, primitive, sigmoid, split
from onert_py.ops.recurrent_base import Cell, batch_of, bias_for, given, require_shapes, require_state, stacked
from onert_py.ops.recurrent_tables import ONE, sigmoid_table, tanh_table
from onert_py.ops.scaling import Multiplier, require_quantized, scale32
from onert_py.ops.tables import through

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
INT8, INT16 = np.dtype("int8"), np.dtype("int16")
Gates = Sequence[Any]  # an operand or None for each of the four gates


class LstmOperands(NamedTuple):
    """Without weights for the input gate, that gate is one minus the forget gate."""

    weights: Gates
    recurrent: Gates
    peepholes: Gates
    biases: Gates
    projection: Any
    projection_bias: Any
    output_state: Operand
    cell_state: Operand
    norms: Gates
    auxiliary: Gates

    @classmethod
    def of(cls, run: Sequence[Any], states: Sequence[Any], norms: Gates = (), auxiliary: Gates = ()) -> LstmOperands:
        """`run` is the 17 inputs from the first weights to the projection's bias."""
        peepholes, none = [run[8], run[9], None, run[10]], [None] * 4
        return cls(
            run[:4],
            run[4:8],
            peepholes,
            run[11:15],
            run[15],
            run[16],
            states[0],
            states[1],
            norms or none,
            auxiliary or none,
        )

    @property
    def gates(self) -> range:
        return range(INPUT if self.weights[INPUT] else FORGET, 4)

    def output_shape(self, x: Operand, time_major: bool, diagonal: bool = False) -> Shape:
        for gate in self.gates:
            for operands, what in (
                (self.weights, "weights"),
                (self.recurrent, "recurrent weights"),
                (self.biases, "bias"),
            ):
                given(operands[gate], f"{what} of gate {gate}")
        require_rank(self.recurrent[OUTPUT], 1 if diagonal else 2)
        batch, cells, width = batch_of(x, time_major), self.biases[OUTPUT].size, self.recurrent[OUTPUT].shape[-1]
        require(cells and width, "it must have cells and outputs")
        require_shapes((cells, x.shape[-1]), *self.weights)
        require_shapes((cells,) if diagonal else (cells, width), *self.recurrent)
        require_shapes((cells,), *self.peepholes, *self.biases, *self.norms)
        require(self.projection or cells == width, "without a projection, it must have as many outputs as cells")
        require_shapes((width, cells), self.projection)
        require_shapes((width,), self.projection_bias)
        require_state(self.output_state, batch, width)
        require_state(self.cell_state, batch, cells)
        require_type(x, {FLOAT32, INT8})
        require_type(self.output_state, {x.dtype})
        require_type(self.cell_state, {FLOAT32 if x.dtype == FLOAT32 else INT16})
        return (*x.shape[:-1], width)

    def check_auxiliary(self, x: Operand, auxiliary: Operand | None) -> None:
        sequence = given(auxiliary, "auxiliary input")
        require_shape(sequence, (*x.shape[:2], *sequence.shape[-1:]))
        for gate in self.gates:
            require_shape(
                given(self.auxiliary[gate], "auxiliary weights"), (self.biases[gate].size, sequence.shape[-1])
            )


def _limit(x: Any, bound: float) -> Any:
    return clip(x, -bound, bound) if bound > 0 else x  # type: ignore[arg-type]


class FloatCell:
    """The steps that the two number types share, and their float32 arithmetic."""

    real, gate_type, state_type = True, FLOAT32, FLOAT32

    def __init__(self, on: Algebra, operands: LstmOperands, op: Any) -> None:
        self.on, self.operands, self.op = on, operands, op
        self.peepholes, self.norms, self.biases = (
            [x and on.constant(stacked([x], self.real)) for x in gates]
            for gates in (operands.peepholes, operands.norms, operands.biases)
        )
        own = stacked([operands.recurrent[gate] for gate in operands.gates], self.real)
        if own.ndim == 1:  # diagonal
            own = np.concatenate([np.diag(part) for part in np.split(own, len(operands.gates))])
        self.recurrent = on.matrix(own), bias_for(own, zero_point=operands.output_state.zero_point)
        if operands.projection:
            weights = stacked([operands.projection], self.real)
            self.projection = on.matrix(weights), bias_for(weights, [operands.projection_bias], self.hidden_zero_point)

    hidden_zero_point = 0

    def cell(self, x: Operand) -> Cell:
        operands = self.operands
        sources = [gates for gates in (operands.weights, operands.auxiliary) if gates[FORGET]]
        weights = np.hstack([stacked([gates[gate] for gate in operands.gates], self.real) for gates in sources])
        biases = [] if operands.norms[FORGET] else [operands.biases[gate] for gate in operands.gates]
        return Cell(weights, bias_for(weights, biases, x.zero_point), self.step)

    def step(self, share: Value, output: Value, cell: Value) -> list[Value]:
        on, gates = self.on, self.operands.gates
        sums = split(on, share, len(gates)), split(on, on.multiply(output, *self.recurrent), len(gates))

        def gate(k: int, cell: Value) -> Value:
            total = on.map(functools.partial(self.join, k), self.gate_type, *(parts[k - gates[0]] for parts in sums))
            if self.operands.peepholes[k]:
                total = on.map(functools.partial(self.peep, k), self.gate_type, total, cell, self.peepholes[k])
            if self.operands.norms[FORGET]:
                total = self.normalize(k, total, given(self.operands.norms[k], f"layer norm of gate {k}"))
            return on.map(functools.partial(self.activate, k), self.gate_type, total)

        entry = [gate(INPUT, cell)] if INPUT in gates else []
        cell = on.map(self.remember, self.gate_type, cell, gate(FORGET, cell), gate(CANDIDATE, cell), *entry)
        hidden = on.map(self.reveal, self.state_type, cell, gate(OUTPUT, cell))
        if self.operands.projection:
            hidden = on.map(self.project, self.state_type, on.multiply(hidden, *self.projection))
        return [hidden, cell]

    def join(self, gate: int, share: Any, recurrent: Any) -> Any:
        return share + recurrent

    def peep(self, gate: int, total: Any, cell: Any, weight: Any) -> Any:
        return total + cell * weight

    def normalize(self, gate: int, total: Value, norm: Operand) -> Value:
        on, count = self.on, total.shape[1]
        centred = on.map(lambda x, whole: x - whole / count, FLOAT32, total, on.sum(total))
        squares = on.sum(on.map(lambda x: x * x, FLOAT32, centred))
        scale = on.map(lambda whole: 1 / primitive("sqrt", whole / count + 1e-8), FLOAT32, squares)
        return on.map(lambda x, s, w, b: x * s * w + b, FLOAT32, centred, scale, self.norms[gate], self.biases[gate])

    def activate(self, gate: int, total: Any) -> Any:
        return activation(total, self.op.fused_activation_function) if gate == CANDIDATE else sigmoid(total)

    def remember(self, cell: Any, forget: Any, candidate: Any, entry: Any = None) -> Any:
        return _limit(cell * forget + candidate * (1 - forget if entry is None else entry), self.op.cell_clip)

    def reveal(self, cell: Any, gate: Any) -> Any:
        return gate * activation(cell, self.op.fused_activation_function)

    def project(self, total: Any) -> Any:
        return _limit(total, self.op.proj_clip)


def short(x: Ints) -> Ints:
    return narrow(clip(x, -ONE - 1, ONE))


def _level(bound: float, operand: Operand, highest: int) -> int:
    return int(min(np.fmax(np.float32(bound) / scale32(operand), 0), highest))


def _divide(x: Ints, divisor: int) -> Ints:
    """Toward zero."""
    return x / divisor if isinstance(x, Expr) else np.sign(x) * (abs(x) // divisor)


class IntegerCell(FloatCell):
    """Gates have 3 integer bits before their activation and none after it. LiteRT works out its factors in float32."""

    real, gate_type, state_type = False, INT16, INT8

    def __init__(self, on: Algebra, operands: LstmOperands, op: Any, x: Operand, intermediates: list[Operand]) -> None:
        if len(intermediates) != 5:
            raise UnsupportedError("an integer LSTM must have 16-bit gates, described by 5 intermediate tensors")
        hidden, output, cell, projection = (
            intermediates[4],
            operands.output_state,
            operands.cell_state,
            operands.projection,
        )
        self._check(operands, x, hidden)
        self.cell_shift = round(math.log2(cell.scale))
        require(-15 <= self.cell_shift <= -9, f"the scale of {cell} must be a power of two from 2**-15 to 2**-9")
        self.hidden_zero_point = -hidden.zero_point if projection else hidden.zero_point
        super().__init__(on, operands, op)

        normalized = [intermediates[gate] for gate in operands.gates if operands.norms[FORGET]]
        require_quantized(*normalized)
        units = [scale32(intermediates[gate]) if normalized else np.float32(2**-12) for gate in range(4)]

        def multipliers(weights: Gates, source: np.float32) -> list[Any]:
            return [w and Multiplier(scale32(w) * source / unit) for w, unit in zip(weights, units)]

        self.from_input = multipliers(operands.weights, scale32(x))
        self.from_output = multipliers(operands.recurrent, scale32(output))
        self.from_cell = multipliers(operands.peepholes, np.float32(2.0**self.cell_shift))
        self.to_hidden = Multiplier(np.float32(2**-30 / hidden.scale))
        self.to_output = projection and Multiplier(scale32(projection) * scale32(hidden) / scale32(output))
        self.cell_limit, self.output_limit = _level(op.cell_clip, cell, ONE), _level(op.proj_clip, output, 127)

    @staticmethod
    def _check(operands: LstmOperands, x: Operand, hidden: Operand) -> None:
        matrices = [*operands.weights, *operands.recurrent, operands.projection]
        vectors, biases = [*operands.peepholes, *operands.norms], [*operands.biases, operands.projection_bias]
        for group, name in ((matrices, "int8"), (vectors, "int16"), (biases, "int32")):
            for operand in filter(None, group):
                require_type(operand, dtypes(name))
        require_quantized(x, hidden, operands.output_state, operands.cell_state, *filter(None, matrices + vectors))

    def join(self, gate: int, share: Ints, recurrent: Ints) -> Ints:
        return short(short(self.from_input[gate](share)) + self.from_output[gate](recurrent))

    def peep(self, gate: int, total: Ints, cell: Ints, weight: Ints) -> Ints:
        return short(total + self.from_cell[gate](cell * weight))

    def normalize(self, gate: int, total: Value, norm: Operand) -> Value:
        on, count, to_gate = self.on, total.shape[1], Multiplier(norm.scale * 2**12)
        mean = on.map(lambda whole: _divide(whole * 1024, count), INT64, on.sum(on.map(wide, INT64, total)))
        squares = on.sum(on.map(lambda x: wide(x * x), INT64, total))

        def inverse_deviation(part: int, mean: Ints, squares: Ints) -> Ints:
            variance = _divide(squares * (2**20 // count) - mean * mean, 2**20)
            least = max(1, int(10000 * scale32(norm)))
            return inverse_sqrt(where(variance < 1, least, variance))[part]

        def scaled(x: Ints, mean: Ints, factor: Ints, shift: Ints, weight: Ints, bias: Ints) -> Ints:
            standard = narrow(shift_right(multiply(wide(x) * 1024 - mean, factor), shift))
            return short(to_gate(narrow(shift_right(wide(standard * weight + bias), 10))))

        inverse = [on.map(functools.partial(inverse_deviation, part), INT64, mean, squares) for part in (0, 1)]
        return on.map(scaled, INT16, total, mean, *inverse, self.norms[gate], self.biases[gate])

    def activate(self, gate: int, total: Ints) -> Ints:
        return through(tanh_table(3) if gate == CANDIDATE else sigmoid_table(), total, INT16)

    def remember(self, cell: Ints, forget: Ints, candidate: Ints, entry: Ints = None) -> Ints:
        added = shift_right((ONE - forget if entry is None else entry) * candidate, 30 + self.cell_shift)
        return _limit(short(shift_right(cell * forget, 15) + added), self.cell_limit)

    def reveal(self, cell: Ints, gate: Ints) -> Ints:
        product = gate * through(tanh_table(15 + self.cell_shift), cell, INT16)
        return narrow(clip(self.to_hidden(product) + self.hidden_zero_point, -128, 127))

    def project(self, total: Ints) -> Ints:
        level = clip(self.to_output(total) + self.operands.output_state.zero_point, -128, 127)
        return narrow(_limit(level, self.output_limit))
