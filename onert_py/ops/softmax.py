"""Softmax and its logarithm, along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import At, Expr, Tensor, apply, const, define, reduce
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import FLOATS, QUANTIZED, dtypes, require, require_same_type, require_type
from onert_py.ops.fixed_point import (
    ONE,
    Ints,
    clip,
    exp_of_negative,
    leading_zeros,
    logarithm,
    look_up,
    multiply,
    narrow,
    power_of_two,
    reciprocal,
    shift_right,
    wide,
)
from onert_py.ops.scaling import Multiplier, limits, require_quantized, scale32
from onert_py.ops.tables import interpolate, knots


class Rule(NamedTuple):
    """Both functions take an element's distance below the peak of its row."""

    term: Callable[[Ints], Ints]
    result: Callable[[Ints, Ints], Ints]  # also takes the sum of the row's terms


class Exponentials(Op):
    def float_reference(self, below: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def rule(self, x: Operand, out: Operand) -> Rule:
        """For expressions, and for quantized arrays too."""
        raise NotImplementedError

    def infer(self, x: Operand) -> Shape:
        require(x.rank > 0, f"{x} must have an axis")
        require_type(x, FLOATS | QUANTIZED)
        return x.shape

    def result_dtype(self, x: Operand) -> np.dtype | None:
        return x.dtype if x.dtype in FLOATS else None

    def check(self, node: Operation) -> None:
        x = node.operands[0]
        if x.dtype not in FLOATS:
            require_quantized(x, node.output)
            self.rule(x, node.output)

    def reference(self, node: Operation) -> Computation:
        source, dtype = node.operands[0], node.output.dtype
        if source.size == 0:
            return lambda x: x.astype(dtype)
        if dtype in FLOATS:
            return lambda x: self.float_reference(x.astype(np.float32, copy=False) - x.max(-1, keepdims=True)).astype(
                dtype, copy=False
            )
        term, result = self.rule(source, node.output)

        def compute(x: np.ndarray) -> np.ndarray:
            below = x.max(-1, keepdims=True).astype(np.int64) - x
            return result(below, term(below).sum(-1, np.int64, keepdims=True)).astype(dtype)

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        rule, rows, row = self.rule(node.operands[0], node.output), x.shape[:-1], x.shape[-1:]
        peaks = define(rows, x.dtype, lambda at: reduce("max", row, lambda i: x[at + i]))

        def below(at: At) -> Expr:
            return peaks[at[:-1]] - x[at]

        sum_type = rule.term(const(0, x.dtype)).dtype
        totals = define(rows, sum_type, lambda at: reduce("add", row, lambda i: rule.term(below(at + i))))
        return define(x.shape, node.output.dtype, lambda at: rule.result(below(at), totals[at[:-1]]))


def _eight_bit(x: Operand, beta: float) -> tuple[np.ndarray, np.ndarray, Callable[[Ints], Ints]]:
    """By distance, the Q5 exponents that are in reach and all Q0 powers; and the Q12 term."""
    gain = Multiplier(np.clip(beta * x.scale * 2**26, 1, 2**30 - 2))
    exponents = gain(-np.arange(min((31 << 26 >> int(gain.shifts[0])) + 1, 256)))
    powers = np.pad(exp_of_negative(exponents), (0, 256 - len(exponents)))
    # 4096 terms of 1 would overflow Q12.
    terms = shift_right(powers, 12).astype(np.int32 if x.shape[-1] < 4096 else np.int64)
    return exponents, powers.astype(np.int32), lambda below: look_up(terms, below)


@register("SOFTMAX", "SoftmaxOptions")
@dataclass(frozen=True)
class Softmax(Exponentials):
    """As in LiteRT, a quantized result spans [0, 1), whatever its scale says."""

    beta: float = 1.0

    def float_reference(self, below: np.ndarray) -> np.ndarray:
        powers = np.exp(below * self.beta if self.beta != 1 else below)
        powers /= powers.sum(-1, keepdims=True)
        return powers

    def rule(self, x: Operand, out: Operand) -> Rule:
        if x.dtype in FLOATS:
            return Rule(
                lambda below: apply("exp", below * -self.beta),
                lambda below, total: apply("exp", below * -self.beta) * (1 / total),
            )
        require_type(out, {x.dtype} | dtypes("int16"))
        require(self.beta > 0, "its beta must be positive")
        if x.dtype.itemsize == 2:
            return self._sixteen_bit(x)
        (_, powers, term), (low, high) = _eight_bit(x, self.beta), limits(out.dtype)

        def result(below: Ints, total: Ints) -> Ints:
            inverse, zeros = reciprocal(clip(wide(total), 1, ONE))
            share = multiply(wide(look_up(powers, below)), inverse)
            return clip(narrow(((share >> (42 - 8 * out.dtype.itemsize - zeros)) + 1) >> 1) + low, low, high)

        return Rule(term, result)

    def _sixteen_bit(self, x: Operand) -> Rule:
        gain, steps = Multiplier(float(scale32(x) * self.beta) / (10 / 65535)), np.float64(65535)
        powers = knots(np.exp, 10 / steps * -steps, 0 * steps, np.float64(32768))
        inverses = knots(lambda value: 1 / (1 + value), 0 * steps, 1 / steps * steps, np.float64(32768))

        def term(below: Ints) -> Ints:
            return interpolate(powers, clip(gain(-below) + 32767, -32768, 32767))

        def result(below: Ints, total: Ints) -> Ints:
            total = clip(wide(total), 1, ONE)
            zeros = leading_zeros(total)
            fraction = (((total << (zeros - 1)) + (1 << 13)) >> 14) - 3 * 32768
            inverse = wide(interpolate(inverses, narrow(clip(fraction, -32768, 32767))))
            return narrow(clip((wide(term(below)) * inverse + power_of_two(30 - zeros)) >> (31 - zeros), 0, 32767))

        return Rule(term, result)


@register("LOG_SOFTMAX", "LogSoftmaxOptions")
class LogSoftmax(Exponentials):
    def float_reference(self, below: np.ndarray) -> np.ndarray:
        return below - np.log(np.exp(below).sum(-1, keepdims=True))

    def rule(self, x: Operand, out: Operand) -> Rule:
        if x.dtype in FLOATS:
            return Rule(lambda below: apply("exp", -below), lambda below, total: -below - apply("log", total))
        require_type(x, dtypes("int8 uint8"))
        require_same_type(x, out)
        low, high = limits(out.dtype)
        require((out.scale, out.zero_point) == (1 / 16, high), f"{out} must have scale 1/16 and zero point {high}")
        exponents, _, term = _eight_bit(x, 1)
        exponents = np.pad(exponents, (0, 256 - len(exponents)), constant_values=-ONE).astype(np.int32)

        def result(below: Ints, total: Ints) -> Ints:
            logs = wide(look_up(exponents, below)) - logarithm(clip(wide(total), 1, ONE))
            return clip(narrow(shift_right(logs, 22)) + high, low, high)

        return Rule(term, result)
