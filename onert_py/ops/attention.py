"""Circle's attention for one token of a decoder."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, INT32, Expr, index_value
from onert_py.ops.base import register
from onert_py.ops.checks import INDICES, require, require_rank, require_shape, require_type
from onert_py.ops.fixed_point import where
from onert_py.ops.gather import Indexing
from onert_py.ops.recurrent_algebra import Algebra, Value, primitive, split
from onert_py.ops.recurrent_base import Layer, Recurrent, bias_for, require_shapes, stacked


@register("ATTENTION")
@dataclass(frozen=True)
class Attention(Recurrent, Indexing):
    """The new key and value go into the caches, (1, slot, head, depth), at the position. A mask hides later slots."""

    arity, state_inputs, data_inputs = (11, 11), (8, 9), (0, 5, 6, 7, 10)

    def shapes(self, x: Operand, *others: Operand) -> list[Shape]:
        *weights, cos, sin, mask, keys, values, position = others
        require_rank(keys, 4)
        _, slots, heads, depth = keys.shape
        require(keys.size and depth % 2 == 0, f"{keys} must have slots and heads, of an even depth")
        require_shapes((1, slots, heads, depth), keys, values)
        require_shape(x, (1, 1, heads * depth))
        require_shapes((heads * depth,) * 2, *weights)
        for operand, size in ((cos, depth), (sin, depth), (mask, slots), (position, 1)):
            require(operand.size == size, f"{operand} must have {size} values")
        for operand in (x, cos, sin, mask, keys, values):
            require_type(operand, {FLOAT32})
        require_type(position, INDICES)
        return [x.shape]

    def layer(self, on: Algebra, node: Operation) -> Layer:
        _, slots, heads, depth = node.operands[8].shape
        inward, outward = ((on.matrix(w), bias_for(w)) for w in map(stacked, (node.inputs[1:4], node.inputs[4:5])))
        numbers = on.constant(np.arange(slots, dtype=INT32).reshape(-1, 1, 1))

        def slot(position: Any) -> Any:
            if isinstance(position, Expr):
                return index_value(self.index(position, slots))
            return self.verified(position, slots)

        def stored(old: Any, new: Any, number: Any, wanted: Any) -> Any:
            return where((number <= wanted) & (number >= wanted), new, old)

        def run(values: Sequence[Value]) -> list[Value]:
            cos, sin = (on.reshape(table, (depth,)) for table in values[5:7])

            def rotated(x: Value) -> Value:
                first, second = split(on, x, 2)
                turned = on.join([on.map(operator.neg, FLOAT32, second), first], 1)
                return on.map(lambda a, b, c, s: a * c + b * s, FLOAT32, x, turned, cos, sin)

            projected = split(on, on.multiply(on.reshape(values[0], (1, heads * depth)), *inward), 3)
            query, key, value = (on.reshape(part, (heads, depth)) for part in projected)
            place = on.map(slot, INT32, on.reshape(values[10], (1,)))
            caches = [
                on.map(stored, FLOAT32, on.reshape(cache, (slots, heads, depth)), new, numbers, place)
                for cache, new in zip(values[8:10], (rotated(key), value))
            ]
            scores = on.sum(on.map(operator.mul, FLOAT32, caches[0], rotated(query)))
            mask = on.reshape(values[7], (slots, 1, 1))
            scores = on.map(lambda score, added: score / math.sqrt(depth) + added, FLOAT32, scores, mask)
            powers = on.map(lambda x, peak: primitive("exp", x - peak), FLOAT32, scores, on.sum(scores, 0, "max"))
            sums = on.sum(on.map(operator.mul, FLOAT32, powers, caches[1]), 0), on.sum(powers, 0)
            mixed = on.reshape(on.map(operator.truediv, FLOAT32, *sums), (1, heads * depth))
            return [on.multiply(mixed, *outward), *caches]

        return run
