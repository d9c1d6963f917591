"""Functions of one element."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import FLOAT32, At, Complex, Expr, Tensor, apply, cast, const, define, select
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import BOOLS, COMPLEX, FLOATS, QUANTIZED, REALS, require_type
from onert_py.ops.fixed_point import inverse_sqrt, multiply, shift_right
from onert_py.ops.scaling import Multiplier, Requantizer, dequantize, is_quantized, limits, require_quantized, scale32
from onert_py.ops.tables import levels, rounded_once, tabulate, through


class Unary(Op):
    """Gives `compute` for arrays and `scalar` for expressions. Quantized, it is a table of all levels."""

    types: ClassVar[frozenset[np.dtype]] = FLOATS  # beside the quantized ones
    quantizes: ClassVar[bool] = True
    function: ClassVar[np.ufunc]  # the default for `compute`
    primitive: ClassVar[str]  # the default for `scalar`
    onert_family: ClassVar[tuple[str, ...]] = ("ElementwiseUnary",)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return self.function(x)

    def scalar(self, x: Expr) -> Expr:
        return apply(self.primitive, x)

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        """The result at each level of `x`; it need not be clamped."""
        return tabulate(rounded_once(self.compute), x, out)

    def _tabulated(self, x: Operand) -> bool:
        return self.quantizes and is_quantized(x)

    def _table(self, x: Operand, out: Operand) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.clip(np.nan_to_num(self.table(x, out)), *limits(out.dtype)).astype(out.dtype)

    def infer(self, x: Operand) -> Shape:
        return x.shape

    def check(self, node: Operation) -> None:
        x = node.operands[0]
        if self._tabulated(x) or (self.quantizes and x.dtype in QUANTIZED - self.types):
            require_quantized(x, node.output)
        else:
            require_type(x, self.types)

    def reference(self, node: Operation) -> Computation:
        source, out = node.operands[0], node.output
        if self._tabulated(source):
            table = self._table(source, out)
            return lambda x: through(table, x, x.dtype)
        work = np.float32 if source.dtype == np.float16 else source.dtype
        return lambda x: np.asarray(self.compute(x.astype(work, copy=False)), out.dtype)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        source, out = node.operands[0], node.output
        if self._tabulated(source):
            table = self._table(source, out)
            return define(x.shape, out.dtype, lambda at: through(table, x[at], x.dtype))
        return define(x.shape, out.dtype, lambda at: cast(self.scalar(x[at]), out.dtype))


def centred(x: Operand) -> np.ndarray:
    return levels(x.dtype) - x.zero_point


@register("ABS", "AbsOptions")
class Abs(Unary):
    types, function, primitive = REALS, np.abs, "abs"

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        return Requantizer(x.scale / out.scale, out)(abs(centred(x)))


@register("NEG", "NegOptions")
class Neg(Unary):
    types, function, primitive = REALS, np.negative, "neg"


@register("SIGN", "SignOptions")
class Sign(Unary):
    types = REALS

    def compute(self, x: np.ndarray) -> np.ndarray:
        return (x > 0).astype(x.dtype) - (x < 0)

    def scalar(self, x: Expr) -> Expr:
        return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@register("SQUARE", "SquareOptions")
class Square(Unary):
    types, function = REALS, np.square

    def scalar(self, x: Expr) -> Expr:
        return x * x


@register("SQRT", onert=["SQRT"])
class Sqrt(Unary):
    function, primitive = np.sqrt, "sqrt"

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        return np.trunc(np.sqrt(dequantize(x, levels(x.dtype)).clip(0)) / scale32(out)) + out.zero_point


@register("RSQRT", onert=["RSQRT"])
class Rsqrt(Unary):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(x)

    def scalar(self, x: Expr) -> Expr:
        return 1 / apply("sqrt", x)

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        if x.dtype.itemsize == 2:
            return tabulate(lambda real: np.where(real > 0, self.compute(real), 32767 * scale32(out)), x, out)
        fraction, shift = inverse_sqrt(centred(x).clip(0))
        roots = multiply(fraction, 1 << (20 - shift))
        gain = Multiplier(1 / np.float64(np.sqrt(scale32(x)) * scale32(out)))
        steps = shift_right(multiply(roots, gain.multipliers), (20 - gain.shifts).clip(0))
        return np.where(centred(x) > 0, steps + out.zero_point, 255)


@register("EXP", "ExpOptions")
class Exp(Unary):
    function, primitive = np.exp, "exp"


@register("LOG")
class Log(Unary):
    function, primitive = np.log, "log"

    def table(self, x: Operand, out: Operand) -> np.ndarray:
        lowest = dequantize(out, levels(out.dtype)[:1])
        return tabulate(lambda real: np.where(real > 0, rounded_once(np.log)(real), lowest), x, out)


@register("SIN")
class Sin(Unary):
    function, primitive = np.sin, "sin"


@register("COS", "CosOptions")
class Cos(Unary):
    function, primitive = np.cos, "cos"


@register("FLOOR")
class Floor(Unary):
    function, primitive = np.floor, "floor"


@register("CEIL")
class Ceil(Unary):
    function = np.ceil

    def scalar(self, x: Expr) -> Expr:
        return -apply("floor", -x)


@register("ROUND")
class Round(Unary):
    function, primitive = np.rint, "rint"


@register("LOGICAL_NOT", "LogicalNotOptions")
class LogicalNot(Unary):
    types, quantizes, function, primitive = BOOLS, False, np.logical_not, "not"


def erfc(x: np.ndarray) -> np.ndarray:
    """NumPy has none. This is formula 7.1.26 of Abramowitz and Stegun, good to 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail *= np.exp(-x * x)
    return np.where(x < 0, 2 - tail, tail)


@register("Erf", custom=True)
class Erf(Unary):
    primitive = "erf"

    def compute(self, x: np.ndarray) -> np.ndarray:
        series = x * (1 - x * x * (1 / 3 - x * x / 10)) * (2 / math.sqrt(math.pi))
        return np.where(np.abs(x) < 0.125, series, 1 - erfc(x))


class ComplexPart(Unary):
    types, quantizes, onert_family = COMPLEX, False, ()

    def result_dtype(self, x: Operand) -> np.dtype:
        return np.empty(0, x.dtype).real.dtype


@register("COMPLEX_ABS")
class ComplexAbs(ComplexPart):
    function = np.abs

    def lower_complex(self, node: Operation, x: Complex) -> Tensor:
        def element(at: At) -> Expr:
            a, b = (abs(part[at]) for part in x.parts)
            # Scaling by a power of two keeps the squares in range.
            size = a + b
            gain = select(size > 2.0**60, const(2.0**-70, FLOAT32), select(size < 2.0**-60, const(2.0**90, FLOAT32), 1))
            return apply("sqrt", (a * gain) * (a * gain) + (b * gain) * (b * gain)) / gain

        return define(x.shape, FLOAT32, element)


@register("REAL")
class Real(ComplexPart):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.real

    def lower_complex(self, node: Operation, x: Complex) -> Tensor:
        return x.parts[0]


@register("IMAG")
class Imag(ComplexPart):
    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.imag

    def lower_complex(self, node: Operation, x: Complex) -> Tensor:
        return x.parts[1]
