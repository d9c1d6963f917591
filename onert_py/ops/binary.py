"""Arithmetic on pairs of elements, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from onert_py.errors import InputError, UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    INT32,
    Complex,
    Expr,
    QuantizedAdd,
    Tensor,
    apply,
    bitcast,
    broadcast_load,
    cast,
    check,
    clamp,
    define,
    maximum,
    minimum,
    select,
)
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import COMPLEX, FLOATS, INTEGERS, REALS, broadcast, require, require_same_type, require_type
from onert_py.ops.fixed_point import Ints, clip, leading_zeros, multiply, narrow, reciprocal, shift_right, where, wide
from onert_py.ops.scaling import (
    Multiplier,
    Requantizer,
    activate,
    bounds_of,
    is_quantized,
    require_quantized,
)

IntegerRule = Callable[[Ints, Ints], Ints]
TERMS_PER_TENSOR = 32  # keeps the expression of a long sum shallow
DIVISION_BY_ZERO = "an integer was divided by zero"


class Binary(Op):
    """Gives `compute` for arrays, `scalar` for expressions, and `quantized` where scales matter."""

    arity = (2, 2)
    types: ClassVar[frozenset[np.dtype]] = REALS
    function: ClassVar[np.ufunc]  # the default for `compute`
    primitive: ClassVar[str]  # the default for `scalar`
    onert_family: ClassVar[tuple[str, ...]] = ("ElementwiseBinary",)

    @property
    def activation(self) -> str:
        return "NONE"

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.function(a, b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return apply(self.primitive, a, b)

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule | None:
        """The operator on int32 levels, as arrays or expressions. None if it treats levels as plain numbers."""
        return None

    def _rule(self, node: Operation) -> IntegerRule | None:
        a, b = node.operands
        if not is_quantized(a):
            return None
        require_quantized(a, b, *(out for out in node.outputs if out.dtype.kind != "b"))
        return self.quantized(a, b, node.output)

    def infer(self, a: Operand, b: Operand) -> Shape:
        require_type(a, self.types)
        require_same_type(a, b)
        return broadcast(a.shape, b.shape)

    def check(self, node: Operation) -> None:
        bounds_of(self.activation)
        require(self.activation == "NONE" or node.output.dtype.kind != "c", "complex numbers have no activation")
        self._rule(node)

    def reference(self, node: Operation) -> Computation:
        shape, dtype, activation = node.output.shape, node.output.dtype, self.activation
        if rule := self._rule(node):
            return lambda a, b: rule(*(np.array(x, np.int32, ndmin=1) for x in (a, b))).astype(dtype).reshape(shape)
        if activation == "NONE":
            return lambda a, b: np.asarray(self.compute(a, b), dtype)
        return lambda a, b: np.asarray(activate(self.compute(a, b), activation), dtype)

    def lower(self, node: Operation, a: Tensor, b: Tensor) -> Tensor:
        out = node.output

        def plain(x: Expr, y: Expr) -> Expr:
            return activate(cast(self.scalar(x, y), out.dtype), self.activation)

        rule = self._rule(node) or plain
        return define(out.shape, out.dtype, lambda at: rule(broadcast_load(a, at), broadcast_load(b, at)))


@dataclass(frozen=True)
class Arithmetic(Binary):
    types = REALS | COMPLEX
    onert_family = ("BinaryArithmetic",)
    fused_activation_function: str = "NONE"

    @property
    def activation(self) -> str:
        return self.fused_activation_function


def _common_scale(a: Operand, b: Operand) -> tuple[float, Multiplier, Multiplier]:
    """Twice the larger scale, and what brings each operand to it."""
    scale = 2 * max(a.scale, b.scale)
    return scale, Multiplier(a.scale / scale), Multiplier(b.scale / scale)


@register("ADD", "AddOptions")
@dataclass(frozen=True)
class Add(Arithmetic):
    partwise = True
    function: ClassVar[np.ufunc] = np.add
    primitive = "add"
    pot_scale_int16: bool = True

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        subtracts, bounds = self.primitive == "sub", bounds_of(self.activation)
        exponents = np.log2([a.scale, b.scale, out.scale])
        shifts = np.rint(exponents[2] - exponents[:2]).astype(int).tolist()
        powers_of_two = (abs(exponents - np.rint(exponents)) < 1e-3).all() and min(shifts) == 0 and max(shifts) < 31
        if a.dtype.itemsize == 2 and self.pot_scale_int16 and powers_of_two and not (a.zero_point or b.zero_point):
            finish = Requantizer(1, out, bounds)
            return lambda x, y: finish(shift_right(x, shifts[0]) + shift_right(y, shifts[1]) * (-1 if subtracts else 1))
        left = 20 if a.dtype.itemsize == 1 else 15
        scale, first, second = _common_scale(a, b)
        finish = Requantizer(scale / (out.scale * 2**left), out, bounds)
        gain_bits = int(finish.multiplier.shifts[0])

        def rule(x: Ints, y: Ints) -> Ints:
            if isinstance(x, Expr) and finish.node and gain_bits <= 0:
                rescales = (first.rescale, second.rescale)
                return QuantizedAdd(a.dtype, (a.zero_point, b.zero_point), left, rescales, subtracts, finish.node).of(
                    x, y
                )
            x, y = first((x - a.zero_point) << left), second((y - b.zero_point) << left)
            total = x - y if subtracts else x + y
            # A much finer output would overflow, where it should saturate.
            return finish(clip(total, -(2**30 >> gain_bits), 2**30 >> gain_bits) if gain_bits > 0 else total)

        return rule


@register("SUB", "SubOptions")
class Sub(Add):
    function, primitive = np.subtract, "sub"


@register("MUL", "MulOptions")
class Mul(Arithmetic):
    function, primitive = np.multiply, "mul"

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        finish = Requantizer(a.scale * b.scale / out.scale, out, bounds_of(self.activation))
        return lambda x, y: finish((x - a.zero_point) * (y - b.zero_point))

    def lower_complex(self, node: Operation, a: Complex, b: Complex) -> Tensor:
        def part(combine: Callable[..., Expr]) -> Tensor:
            factors = (*a.parts, *b.parts)
            return define(node.output.shape, FLOAT32, lambda at: combine(*(broadcast_load(x, at) for x in factors)))

        return Complex.of(part(lambda p, q, r, s: p * r - q * s), part(lambda p, q, r, s: p * s + q * r))


def _nonzero(divisor: Any) -> Any:
    if isinstance(divisor, Expr):
        return check(divisor.ne(0), divisor, 1, DIVISION_BY_ZERO)
    if not divisor.all():
        raise InputError(DIVISION_BY_ZERO)
    return divisor


def _divide(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The truncated quotient of integers, and the remainder. The lowest integer over -1 would trap, so it wraps."""
    quotient = select(b.eq(-1), -a, a / select(b.eq(-1), 1, _nonzero(b)))
    return quotient, a - quotient * b


def _opposed(remainder: Expr, divisor: Expr) -> Expr:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


@register("DIV", "DivOptions")
class Div(Arithmetic):
    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a / b if a.dtype.kind in "fc" else (a - np.fmod(a, _nonzero(b))) // b

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return a / b if a.dtype == FLOAT32 else _divide(a, b)[0]

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        finish = Requantizer(a.scale / (b.scale * out.scale), out, bounds_of(self.activation))
        gain, shift = int(finish.multiplier.multipliers[0]), int(finish.multiplier.shifts[0])

        def rule(x: Ints, y: Ints) -> Ints:
            x, y = wide(x - a.zero_point), wide(_nonzero(y - b.zero_point))
            x = where(y < 0, -x, x)
            inverse, zeros = reciprocal(abs(y))
            headroom = leading_zeros(where(x < 0, -x - 1, x)) - 1
            quotient = multiply(multiply(x << headroom, inverse), gain)
            right = (31 - shift) - zeros + headroom
            steps = shift_right(quotient << clip(-right, 0, 30), clip(right, 0, 62))
            return narrow(clip(steps + out.zero_point, finish.low, finish.high))

        return rule


@register("FLOOR_DIV", "FloorDivOptions")
class FloorDiv(Binary):
    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.floor(a.astype(np.float64) / b) if a.dtype.kind == "f" else a // _nonzero(b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        if a.dtype != FLOAT32:
            quotient, remainder = _divide(a, b)
            return quotient - cast(_opposed(remainder, b), a.dtype)
        # A quotient just below a whole number can round up to it; the exact remainder tells.
        quotient, remainder = a / b, abs(apply("rem", a, b))
        short = quotient.eq(apply("floor", quotient)) & remainder.ne(0) & (abs(quotient) < 2**23) & (abs(b) < math.inf)
        rounded_up = short & (((a < 0) ^ (b < 0)) ^ (remainder > abs(b) * 0.5))
        return apply("floor", quotient) - cast(rounded_up, FLOAT32)


@register("FLOOR_MOD", "FloorModOptions")
class FloorMod(Binary):
    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.mod(a, b if a.dtype.kind == "f" else _nonzero(b))

    def scalar(self, a: Expr, b: Expr) -> Expr:
        remainder = apply("rem", a, b) if a.dtype == FLOAT32 else _divide(a, b)[1]
        return select(_opposed(remainder, b), remainder + b, remainder)


@register("MAXIMUM", "MaximumMinimumOptions", onert=["Max"])
class Maximum(Binary):
    """Where either operand is NaN, the result is the second, as in LiteRT."""

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a > b, a, b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return maximum(b, a)


@register("MINIMUM", "MaximumMinimumOptions", onert=["Min"])
class Minimum(Binary):
    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.where(a < b, a, b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return minimum(b, a)


@register("SQUARED_DIFFERENCE", "SquaredDifferenceOptions")
class SquaredDifference(Binary):
    onert_family = ()

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.square(a - b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return (a - b) * (a - b)

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        left = 7 if a.dtype.itemsize == 1 else 0
        scale, first, second = _common_scale(a, b)
        finish = Requantizer(scale * scale / (out.scale * 4**left), out)

        def rule(x: Ints, y: Ints) -> Ints:
            difference = first((x - a.zero_point) << left) - second((y - b.zero_point) << left)
            return finish(difference * difference)

        return rule


@register("POW", "PowOptions")
class Pow(Binary):
    onert_family = ()

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind != "f" and (b < 0).any():
            raise InputError("an integer was raised to a negative power")
        return np.power(a, b)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        if b.op == "const" and b.attr in (1, 2, 3, 4):
            return functools.reduce(Expr.__mul__, [a] * int(b.attr))
        if a.dtype != FLOAT32:
            raise UnsupportedError("generated code raises integers only to small constant powers")
        return apply("pow", a, b)


@register("ATAN2", "ATan2Options")
class Atan2(Binary):
    types, function, onert_family = FLOATS, np.arctan2, ()

    def scalar(self, a: Expr, b: Expr) -> Expr:
        # The angle is brought into [-pi/8, pi/8], where a short Taylor series is enough.
        y, x = abs(a), abs(b)
        ratio = select(x.eq(y), cast(x.ne(0), FLOAT32), select(y > x, x / y, y / x))
        far = ratio > math.tan(math.pi / 8)
        t = select(far, (ratio - 1) / (ratio + 1), ratio)
        series: Any = 0.0
        for power in range(15, 0, -2):
            series = 1 / power - t * t * series
        angle = t * series + cast(far, FLOAT32) * (math.pi / 4)
        angle = select(y > x, math.pi / 2 - angle, angle)
        angle = select(bitcast(b, INT32) < 0, math.pi - angle, angle)
        return select(bitcast(a, INT32) < 0, -angle, angle)


@register("PRELU")
class PReLU(Binary):
    onert_family = ()

    def infer(self, x: Operand, alpha: Operand) -> Shape:
        require_type(x, self.types)
        if not (is_quantized(x) and is_quantized(alpha)):
            require_same_type(x, alpha)
        require(broadcast(x.shape, alpha.shape) == x.shape, f"{alpha} does not broadcast to {x}")
        return x.shape

    def compute(self, x: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        return np.minimum(x, 0) * alpha + np.maximum(x, 0)

    def scalar(self, x: Expr, alpha: Expr) -> Expr:
        return select(x < 0, x * alpha, x)

    def quantized(self, a: Operand, b: Operand, out: Operand) -> IntegerRule:
        above, below = (Requantizer(a.scale * gain / out.scale, out) for gain in (1, b.scale))
        return lambda x, alpha: where(
            x < a.zero_point, below((x - a.zero_point) * (alpha - b.zero_point)), above(x - a.zero_point)
        )


@register("BITWISE_XOR", "BitwiseXorOptions")
class BitwiseXor(Binary):
    types, function, primitive, onert_family = INTEGERS, np.bitwise_xor, "xor", ()


@register("RIGHT_SHIFT", "RightShiftOptions")
class RightShift(Binary):
    types, onert_family = INTEGERS, ()

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a >> np.clip(b, 0, 8 * a.itemsize - 1)

    def scalar(self, a: Expr, b: Expr) -> Expr:
        return a >> clamp(b, 0, 8 * a.dtype.itemsize - 1)


@register("ADD_N", "AddNOptions")
class AddN(Op):
    arity = (1, None)

    def infer(self, *parts: Operand) -> Shape:
        require_type(parts[0], REALS)
        require_same_type(*parts)
        require(all(part.shape == parts[0].shape for part in parts), "its inputs must have one shape")
        if is_quantized(parts[0]):
            raise UnsupportedError("it cannot add quantized tensors")
        return parts[0].shape

    def reference(self, node: Operation) -> Computation:
        return lambda *parts: functools.reduce(np.add, parts)

    def lower(self, node: Operation, *parts: Tensor) -> Tensor:
        shape, dtype = parts[0].shape, parts[0].dtype

        def total(group: Sequence[Tensor]) -> Tensor:
            return define(shape, dtype, lambda at: cast(functools.reduce(Expr.__add__, (x[at] for x in group)), dtype))

        result = total(parts[:TERMS_PER_TENSOR])
        for start in range(TERMS_PER_TENSOR, len(parts), TERMS_PER_TENSOR):
            result = total([result, *parts[start : start + TERMS_PER_TENSOR]])
        return result
