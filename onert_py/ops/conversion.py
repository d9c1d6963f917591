"""From one number type to another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from onert_py.errors import UnsupportedError
from onert_py.ir.graph import Operation
from onert_py.ir.operand import Operand, Shape
from onert_py.lowering import (
    FLOAT32,
    INT32,
    Complex,
    Expr,
    Tensor,
    apply,
    bitcast,
    broadcast_load,
    cast,
    clamp,
    const,
    constant,
    define,
    maximum,
    minimum,
    select,
)
from onert_py.lowering.expr import value_type
from onert_py.ops.base import Computation, Op, register
from onert_py.ops.checks import BOOLS, COMPLEX, FLOATS, QUANTIZED, REALS, require, require_type
from onert_py.ops.fixed_point import Ints, where
from onert_py.ops.scaling import (
    Requantizer,
    dequantize,
    limits,
    parameters,
    require_quantized,
    require_scales,
    round_away,
)
from onert_py.ops.stored import dequantized
from onert_py.ops.tables import levels, through
from onert_py.ops.unary import Unary

JUST_UNDER_HALF = float(np.nextafter(np.float32(0.5), 0))


def nudged(x: Expr) -> Expr:
    """A value whose truncation is `x` rounded, with halves away from zero."""
    return select(x < 0, x - JUST_UNDER_HALF, x + JUST_UNDER_HALF)


class Conversion(Op):
    onert_family = ("ElementwiseUnary",)

    def infer(self, x: Operand) -> Shape:
        return x.shape

    def result_dtype(self, x: Operand) -> np.dtype | None:
        return None


@register("QUANTIZE", "QuantizeOptions")
class Quantize(Conversion):
    """From float, where NaN becomes the lowest level, or from other levels."""

    def check(self, node: Operation) -> None:
        x, out = node.operands[0], node.output
        require_type(x, FLOATS | QUANTIZED | {INT32})
        require_type(out, QUANTIZED if x.dtype in FLOATS else QUANTIZED | {INT32})
        require_scales(out)
        if x.dtype not in FLOATS:
            require_quantized(x, out)
            self._requantize(x, out)

    @staticmethod
    def _requantize(x: Operand, out: Operand) -> Any:
        finish = Requantizer(x.scale / out.scale, out)
        if x.dtype.itemsize > 1:
            return lambda values: finish(values - np.int32(x.zero_point))
        table = finish(levels(x.dtype) - x.zero_point).astype(out.dtype)
        return lambda values: through(table, values, x.dtype)

    def reference(self, node: Operation) -> Computation:
        source, out = node.operands[0], node.output
        if source.dtype not in FLOATS:
            requantize = self._requantize(source, out)
            return lambda x: requantize(x.reshape(-1)).astype(out.dtype, copy=False).reshape(x.shape)
        (scales, zero_points), (low, high) = parameters(out), limits(out.dtype)
        offsets = zero_points.astype(np.float32)
        return lambda x: np.minimum(np.fmax(round_away(x / scales) + offsets, low), high).astype(out.dtype)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        source, out = node.operands[0], node.output
        if x.dtype != FLOAT32:
            requantize = self._requantize(source, out)
            return define(x.shape, out.dtype, lambda at: requantize(x[at]))
        scales, zero_points = parameters(out)
        bounds = [(limit - zero_points).astype(np.float32) for limit in limits(out.dtype)]
        columns = [constant(column) for column in (scales, zero_points, *bounds)]

        def element(at: Any) -> Expr:
            scale, zero_point, low, high = (broadcast_load(column, at) for column in columns)
            return cast(minimum(maximum(low, nudged(x[at] / scale)), high), INT32) + zero_point

        return define(x.shape, out.dtype, element)


@register("DEQUANTIZE", "DequantizeOptions")
class Dequantize(Conversion):
    def infer(self, x: Operand) -> Shape:
        require_type(x, FLOATS | QUANTIZED | {INT32})
        if x.dtype not in FLOATS:
            require_scales(x)
        return x.shape

    def result_dtype(self, x: Operand) -> np.dtype:
        return FLOAT32

    def reference(self, node: Operation) -> Computation:
        source = node.operands[0]
        return lambda x: dequantize(source, x)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        return dequantized(node.operands[0], x)


def _float_limits(source: np.dtype, target: np.dtype) -> tuple[np.floating, np.floating]:
    """The least and greatest floats that an integer type holds."""
    low, high = limits(target)
    return source.type(low), source.type(high) if int(source.type(high)) == high else np.nextafter(source.type(high), 0)


def _upper_half(bits: Ints) -> Ints:
    """Of a float32, rounded to the nearest even. A NaN stays one."""
    return where(bits & 0x7FFFFFFF > 0x7F800000, bits | 0x400000, bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000


@register("CAST", "CastOptions")
@dataclass(frozen=True)
class Cast(Conversion):
    """Integers wrap. Floats are truncated and saturate; NaN becomes the greatest integer, as in LiteRT.

    The tensors tell the types, except that a float32 result is rounded as `out_data_type` BFLOAT16 asks.
    """

    in_data_type: str = "FLOAT32"
    out_data_type: str = "FLOAT32"

    def check(self, node: Operation) -> None:
        for operand in (node.operands[0], node.output):
            require_type(operand, REALS | BOOLS | COMPLEX)

    def _rounds(self, node: Operation) -> bool:
        return self.out_data_type == "BFLOAT16" and node.output.dtype == FLOAT32

    def reference(self, node: Operation) -> Computation:
        dtype = node.output.dtype
        if self._rounds(node):
            return lambda x: _upper_half(x.real.astype(FLOAT32).view(INT32)).view(FLOAT32)

        def compute(x: np.ndarray) -> np.ndarray:
            x = x if dtype.kind == "c" else x.real
            if x.dtype.kind != "f" or dtype.kind not in "iu":
                return x.astype(dtype, copy=False)
            x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
            low, high = _float_limits(x.dtype, dtype)
            return np.where(x <= high, np.clip(x, low, high).astype(dtype), dtype.type(limits(dtype)[1]))

        return compute

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        dtype = node.output.dtype
        if x.data is not None:
            return constant(np.asarray(self.reference(node)(x.data)))
        if self._rounds(node):
            return define(x.shape, dtype, lambda at: bitcast(_upper_half(bitcast(cast(x[at], dtype), INT32)), dtype))
        if x.dtype != FLOAT32 or dtype.kind not in "iu":
            return define(x.shape, dtype, lambda at: cast(x[at], dtype))
        low, high = map(float, _float_limits(x.dtype, dtype))

        def element(at: Any) -> Expr:
            value = cast(maximum(minimum(high, x[at]), low), value_type(dtype))
            return select(x[at] <= high, value, limits(dtype)[1])

        return define(x.shape, dtype, element)

    def lower_complex(self, node: Operation, x: Tensor) -> Tensor:
        if isinstance(x, Complex):
            return x if node.output.dtype == x.dtype else self.lower(node, x.parts[0])
        real = define(x.shape, FLOAT32, lambda at: cast(x[at], FLOAT32))
        return Complex.of(real, define(x.shape, FLOAT32, lambda at: const(0, FLOAT32)))


@register("BITCAST", "BitcastOptions")
class Bitcast(Op):
    """Between types of different sizes, the last axis of the narrower side holds the parts of one element."""

    arity = (1, 1)

    def infer(self, x: Operand) -> Shape:
        require_type(x, REALS)
        return x.shape

    def output_shapes(self, node: Operation) -> Shape:
        x = node.operands[0]
        shape, size = self.infer(x), node.outputs[0].dtype.itemsize if node.outputs else 1
        if x.dtype.itemsize >= size:
            return shape if x.dtype.itemsize == size else (*shape, x.dtype.itemsize // size)
        require(shape[-1:] == (size // x.dtype.itemsize,), f"the last axis of {x} does not make one element")
        return shape[:-1]

    def result_dtype(self, x: Operand) -> None:
        return None

    def check(self, node: Operation) -> None:
        require_type(node.output, REALS)

    def reference(self, node: Operation) -> Computation:
        out = node.output
        return lambda x: x.ravel().view(out.dtype).reshape(out.shape)

    def lower(self, node: Operation, x: Tensor) -> Tensor:
        dtype = node.output.dtype
        if dtype.itemsize != x.dtype.itemsize:
            raise UnsupportedError("generated code casts bits only between types of one size")
        convert = bitcast if FLOAT32 in (x.dtype, dtype) else cast
        return define(x.shape, dtype, lambda at: convert(x[at], dtype))


@register("FAKE_QUANT", "FakeQuantOptions")
@dataclass(frozen=True)
class FakeQuant(Unary):
    quantizes, onert_family = False, ()
    min: float = 0.0
    max: float = 0.0
    num_bits: int = 8
    narrow_range: bool = False

    def infer(self, x: Operand) -> Shape:
        require(self.min < self.max and 2 <= self.num_bits <= 16, "it needs a min below its max, and 2 to 16 bits")
        return x.shape

    def _grid(self) -> tuple[float, float, float]:
        """The ends and the step of the range, moved so that zero is one of its levels."""
        steps = 2**self.num_bits - 1 - self.narrow_range
        step = (np.float32(self.max) - np.float32(self.min)) / steps
        zero = np.clip(round_away(np.asarray(-self.min / step)), 0, steps)
        return float(-zero * step), float((steps - zero) * step), float(step)

    def compute(self, x: np.ndarray) -> np.ndarray:
        low, high, step = self._grid()
        return round_away((np.clip(x, low, high) - low) * (1 / np.float32(step))) * step + low

    def scalar(self, x: Expr) -> Expr:
        low, high, step = self._grid()
        return apply("trunc", nudged((clamp(x, low, high) - low) * (1 / np.float32(step)))) * step + low
