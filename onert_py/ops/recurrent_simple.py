"""Recurrent layers with one state: RNN, GRU and SVDF."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT32
from onert_py.ops.base import register
from onert_py.ops.checks import dtypes, require, require_rank, require_shape, require_type
from onert_py.ops.fixed_point import clip, narrow
from onert_py.ops.recurrent_algebra import Algebra, Value, activation, sigmoid, split
from onert_py.ops.recurrent_base import (
    Cell,
    Layer,
    Recurrent,
    batch_of,
    bias_for,
    both_shapes,
    both_ways,
    given,
    require_shapes,
    require_state,
    scan,
    stacked,
)
from onert_py.ops.scaling import Multiplier, Requantizer, require_quantized, scale32


def _rnn_shape(
    x: Operand, time_major: bool, weights: Operand, recurrent: Operand, bias: Operand, state: Operand
) -> Shape:
    batch, units = batch_of(x, time_major), bias.size
    for operand in (x, bias, state):
        require_type(operand, {FLOAT32})
    require_shape(weights, (units, x.shape[-1]))
    require_shape(recurrent, (units, units))
    require_shape(bias, (units,))
    require_state(state, batch, units)
    return (*x.shape[:-1], units)


def _rnn_cell(on: Algebra, name: str, weights: Any, recurrent: Any, bias: Any, auxiliary: Any = None) -> Cell:
    inputs, own = np.hstack([stacked([part]) for part in (weights, auxiliary) if part]), stacked([recurrent])
    matrix, zeros = on.matrix(own), bias_for(own)

    def step(share: Value, state: Value) -> list[Value]:
        return [on.map(lambda a, b: activation(a + b, name), FLOAT32, share, on.multiply(state, matrix, zeros))]

    return Cell(inputs, bias_for(inputs, [bias]), step)


@register("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNNOptions")
@dataclass(frozen=True)
class SequenceRnn(Recurrent):
    arity, state_inputs = (5, 5), (4,)
    time_major: bool = False

    def time_axis(self, *inputs: Any) -> int:
        return int(not self.time_major)

    def shapes(self, x: Operand, *others: Operand) -> list[Shape]:
        return [_rnn_shape(x, self.time_major, *others)]

    def layer(self, on: Algebra, node: Operation) -> Layer:
        run = scan(on, _rnn_cell(on, self.fused_activation_function, *node.inputs[1:4]), int(not self.time_major))
        return lambda values: run(values[0], values[4])


@register("RNN", "RNNOptions")
class RNN(SequenceRnn):
    """A single step."""


@register("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNNOptions")
@dataclass(frozen=True)
class BidirectionalRnn(Recurrent):
    arity, state_inputs, data_inputs = (9, 12), (4, 8), (0, 9)
    time_major: bool = False
    merge_outputs: bool = False

    def shapes(self, *inputs: Any) -> list[Shape]:
        x, auxiliary = inputs[0], inputs[9]
        forward = _rnn_shape(x, self.time_major, *inputs[1:5])
        backward = _rnn_shape(x if inputs[10] else auxiliary or x, self.time_major, *inputs[5:9])
        if inputs[10] or inputs[11]:
            depth = given(auxiliary, "auxiliary input").shape[-1]
            require_shape(auxiliary, (*x.shape[:2], depth))
            for weights, shape in zip(inputs[10:], (forward, backward)):
                require_shape(given(weights, "auxiliary weights"), (shape[-1], depth))
        return both_shapes(forward, backward, self.merge_outputs)

    def layer(self, on: Algebra, node: Operation) -> Layer:
        name, inputs = self.fused_activation_function, node.inputs
        cells = [_rnn_cell(on, name, inputs[k], inputs[k + 1], inputs[k + 2], inputs[j]) for k, j in ((1, 10), (5, 11))]
        run = both_ways(on, cells, self.time_major, self.merge_outputs)
        return lambda values: run(values[0], values[9], [values[4]], [values[8]])


@register("GRU", "GRUOptions")
@dataclass(frozen=True)
class GRU(Recurrent):
    """As in onert-micro: input 1 multiplies the sequence and input 3 the state, which is a start value and not kept."""

    arity, data_inputs = (2, 6), (0, 5)
    return_sequences: bool = False
    time_major: bool = False

    @property
    def carried_inputs(self) -> tuple[int, ...]:
        return (5,)

    def time_axis(self, *inputs: Any) -> int:
        """Converters write sequences of shape (steps, 1, depth) without setting the option."""
        return int(not self.time_major and inputs[0].shape[0] * inputs[3].shape[1] == inputs[5].size)

    def shapes(self, x: Operand, weights: Operand, bias: Any, recurrent: Any, own_bias: Any, state: Any) -> list[Shape]:
        require_rank(x, 3)
        require_rank(given(recurrent, "recurrent weights"), 2)
        units = recurrent.shape[1]
        axis = self.time_axis(x, weights, bias, recurrent, own_bias, state)
        for operand in (x, state):
            require_type(operand, {FLOAT32})
        require_shape(weights, (3 * units, x.shape[2]))
        require_shape(recurrent, (3 * units, units))
        require_shapes((3 * units,), bias, own_bias)
        require_state(state, batch_of(x, axis == 0), units)
        return [(*(1 if k == axis and not self.return_sequences else x.shape[k] for k in (0, 1)), units)]

    def layer(self, on: Algebra, node: Operation) -> Layer:
        inputs = node.operands
        weights, own = stacked(inputs[1:2]), stacked(inputs[3:4])
        matrix, own_bias = on.matrix(own), bias_for(own, inputs[4:5])

        def updated(state: Any, a0: Any, a1: Any, a2: Any, b0: Any, b1: Any, b2: Any) -> Any:
            keep, reset = sigmoid(a0 + b0), sigmoid(a1 + b1)
            return keep * state + (1 - keep) * activation(reset * a2 + b2, "TANH")

        def step(share: Value, state: Value) -> list[Value]:
            parts = [*split(on, on.multiply(state, matrix, own_bias), 3), *split(on, share, 3)]
            return [on.map(updated, FLOAT32, state, *parts)]

        run = scan(on, Cell(weights, bias_for(weights, inputs[2:3]), step), self.time_axis(*inputs))

        def outputs(values: Sequence[Value]) -> list[Value]:
            sequence, last = run(values[0], values[5])
            return [sequence if self.return_sequences else last, last]

        return outputs


@register("SVDF", "SVDFOptions")
@dataclass(frozen=True)
class Svdf(Recurrent):
    """Each filter's feature joins a queue of its latest values, which the time weights sum."""

    arity, state_inputs = (3, 5), (4,)
    fused_activation_function: str = "NONE"
    rank: int = 1

    def shapes(self, x: Operand, feature: Operand, time: Operand, bias: Operand | None, state: Operand) -> list[Shape]:
        require_rank(x, 2)
        require_rank(time, 2)
        filters, memory = time.shape
        require(self.rank > 0 and filters % self.rank == 0, f"its rank {self.rank} does not divide {filters} filters")
        require_shape(feature, (filters, x.shape[1]))
        require_shapes((filters // self.rank,), bias)
        require_state(state, batch_of(x, False), filters * memory)
        return [(x.shape[0], filters // self.rank)]

    def check(self, node: Operation) -> None:
        super().check(node)
        inputs = node.operands
        x, feature, time, bias, state = inputs
        require_type(x, dtypes("float32 int8"))
        if x.dtype == FLOAT32:
            require_type(state, {FLOAT32})
            return
        require_quantized(x, feature, time, state, node.output)
        for operand, name in ((feature, "int8"), (time, "int16"), (state, "int16"), (bias, "int32")):
            if operand:
                require_type(operand, dtypes(name))

    def layer(self, on: Algebra, node: Operation) -> Layer:
        inputs = node.operands
        (x, feature, time, bias, state), out = inputs, node.output
        real, (filters, memory) = x.dtype == FLOAT32, time.shape
        weights, sums_type = stacked([feature], real), FLOAT32 if real else INT32
        matrix, start = on.matrix(weights), bias_for(weights, zero_point=x.zero_point)
        time_weights = on.constant(stacked([time], real))
        offsets = on.constant(bias_for(weights[:: self.rank], [bias])[:, None])
        if not real:
            to_state = Multiplier(scale32(x) * scale32(feature) / scale32(state))
            to_output = Requantizer(scale32(state) * scale32(time) / scale32(out), out)  # LiteRT fuses no activation

        def queued(total: Any) -> Any:
            return total if real else narrow(clip(to_state(total), -32768, 32767))

        def finish(total: Any, offset: Any) -> Any:
            return activation(total + offset, self.fused_activation_function) if real else to_output(total + offset)

        def run(values: Sequence[Value]) -> list[Value]:
            batch = x.shape[0]
            newest = on.map(queued, state.dtype, on.multiply(values[0], matrix, start))
            older = on.part(on.reshape(values[4], (batch, filters, memory)), 2, 1, memory)
            queue = on.join([older, on.reshape(newest, (batch, filters, 1))], 2)
            products = on.map(operator.mul, sums_type, queue, time_weights)
            sums = on.sum(on.reshape(products, (*out.shape, self.rank * memory)))
            return [on.map(finish, out.dtype, sums, offsets), queue]

        return run
