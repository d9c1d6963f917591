"""Cases for operators that work element by element."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, nan

from onert_py.selftest.layers import RELU, RELU6
from onert_py.selftest.sample import Case, data, each, fixed, given

X, POSITIVE, WIDE = data(3, 347), data(3, 347, low=0.1), data(3, 347, low=-30, high=40)
HALVES = [-2.5, -1.5, -0.5, -0.49999997, -0.0, 0.49999997, 0.5, 1.5, 2.5, 8388609.0]
SPECIAL = given([nan, inf, -inf, 0.0, -200.0, 200.0, 1e-3])


def _unary() -> Iterator[Case]:
    yield from each("RELU", "float32 int8 | uint8 int16", X)
    for name in ("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
        yield from each(name, "| float32 int8 uint8", data(3, 347, high=8))
    yield from each("LEAKY_RELU", "float32 | int8 uint8 int16", X, alpha=0.2)
    yield from each("LEAKY_RELU", "| float32 int8", X, alpha=-1.5)
    yield from each("LOGISTIC", "float32 int8 int16 | uint8 float16!", data(3, 347, low=-12, high=12))
    yield from each("TANH", "float32 | int8 uint8 int16", data(3, 347, low=-9, high=6))
    yield from each("HARD_SWISH", "float32 uint8 | int8", data(3, 347, low=-6, high=5))
    yield from each("HARD_SWISH", "| int8", data(3, 347, low=-1, high=1))
    yield from each("ELU", "float32 | int8", X)
    yield from each("GELU", "float32 | int8 uint8 int16", X)
    yield from each("GELU", "float32 | int8 int16", X, approximate=True)
    yield from each("EXP", "float32 | int8 int16", X)
    for name in ("LOG", "SQRT", "RSQRT"):
        yield from each(name, "float32 | int8 int16", POSITIVE)
    for name in ("SIN", "COS", "Erf"):
        yield from each(name, "float32", X if name == "Erf" else WIDE)
    yield from each("ABS", "int32 | float32 int8 int16", WIDE)
    yield from each("NEG", "float32 | int32 int64", WIDE)
    yield from each("SIGN", "| float32 int32", X)
    yield from each("SQUARE", "| float32", X)
    for name in ("FLOOR", "CEIL", "ROUND"):
        yield from each(name, "| float32" if name == "FLOOR" else "float32", given(HALVES))
    for name in ("LOGISTIC", "TANH", "EXP", "LOG"):
        yield from each(name, "float32", SPECIAL)
    yield from each("LOGICAL_NOT", "| bool", X)
    for name in ("REAL", "IMAG", "COMPLEX_ABS"):
        yield from each(name, "| complex64", data(3, 5))


def _binary() -> Iterator[Case]:
    image = data(3, 5, 7, 19)
    yield from each("ADD", "float32 int8 uint8 | int16 int32 int64", image, data(3, 5, 7, 19, low=-9), **RELU6)
    yield from each("SUB", "int8 int16 | float32 uint8 int32 int64", image, fixed(19))
    yield from each("MUL", "float32 int8 | uint8 int16 int32 int64", image, data(3, 1, 1, 19), **RELU)
    yield from each("MUL", "| complex64", data(3, 5), data(5))
    yield from each("DIV", "int32 | float32 int16", WIDE, data(347, low=1, high=9))
    # LiteRT shifts by more than 31 bits, and goes wrong, when an 8-bit numerator is near zero.
    yield from each("DIV", "int8 | uint8 int32", data(3, 347, low=5, high=40), data(347, low=-9, high=-1))
    yield from each("ADD", "float32", data(3, 4, 4), data(1, 1, 4, 4))
    yield from each("ADD", "| float32", data(1, 1, 4, 4), data(3, 4, 4))
    yield from each("ADD", "| float32 int8", data(2, 1, 3, 1, 2, 1), data(3, 1, 2, 1, 3))
    for name in ("MUL", "SUB", "DIV"):  # both sides stretch
        yield from each(name, "float32", data(1, 5, 1), data(6, low=1))
        yield from each(name, "| float32", data(6), data(1, 5, 1, low=1))
        yield from each(name, "| float32", data(1, 5, 1), fixed(6, low=1))
        yield from each(name, "float32" if name == "SUB" else "| float32", fixed(6), data(1, 5, 1, low=1))
    yield from each("MUL", "float32", given([[[[2], [3]]]]), data(1, 1, 2, 5, low=1, high=1))
    yield from each("MUL", "float32", data(), data(3))
    yield from each("MUL", "float32 | int8", data(), fixed())
    yield from each("SQUARED_DIFFERENCE", "int8 | float32 int32", X, data(3, 1))
    yield from each("PRELU", "float32 int8 | uint8", image, fixed(1, 1, 19, low=-0.5, high=1))
    yield from each("PRELU", "| int16", image, fixed(19, low=-1, high=1, kind="int8"))
    yield from each("MAXIMUM", "int64 | float32 int8 uint8 int32", X, data(347, like=0))
    yield from each("MINIMUM", "float32 | int8 int16 int64", X, data(like=0))
    for name in ("FLOOR_DIV", "FLOOR_MOD"):
        yield from each(name, "int32 float32", WIDE, given([[7], [-3], [-1]]))
        yield from each(name, "| float32", given([1.0, -1.0, 0.3, 6.0, 0.9]), given([0.1, 0.1, -0.1, 1.5, 0.3]))
    yield from each("FLOOR_DIV", "int32", data(35, low=-999, high=999), 48)
    yield from each("POW", "float32", POSITIVE, X)
    yield from each("POW", "| float32 int32", X, fixed(low=3, high=3))
    yield from each("POW", "| int32!", X, POSITIVE)
    yield from each("ATAN2", "float32", X, X)
    yield from each("ATAN2", "| float32", given([0.0, -0.0, 0.0, inf, -2, nan]), given([0.0, -0.0, -1, -inf, 2, 1]))
    yield from each("BITWISE_XOR", "| int32 uint32!", POSITIVE, data(347, low=0))
    yield from each("RIGHT_SHIFT", "| int32", data(3, 45, low=-1e9, high=1e9), data(45, high=40))
    yield from each("ADD_N", "| float32 int32", X, X, X)
    yield from each("ADD_N", "| float32", *[data(5)] * 70)


def _logic() -> Iterator[Case]:
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield from each(name, "int8 | int64" if name == "LESS" else "| int8 int32", data(3, 35), data(35))
        yield from each(name, "float32" if "EQUAL" in name else "| float32", given([[nan], [0.0], [inf]]), SPECIAL)
    yield from each("EQUAL", "| bool", X, X)
    yield from each("LOGICAL_AND", "bool", X, data(347))
    yield from each("LOGICAL_OR", "| bool", X, data(3, 1))
    yield from each("SELECT_V2", "float32 | int8 int32 bool", data(3, 1, 5, kind="bool"), data(7, 5), data(like=1))
    yield from each("SELECT", "| float32 int64", data(3, kind="bool"), data(3, 3), data(3, 3))


def _conversions() -> Iterator[Case]:
    for kind in ("int8", "uint8", "int16"):
        yield from each("QUANTIZE", "float32" if kind == "int8" else "| float32", data(3, 1347, low=-5), to=kind)
    yield from each("QUANTIZE", "uint8 int16 | int8", X, to="int8")
    yield from each("QUANTIZE", "| int8 uint8", X, to="uint8")
    yield from each("QUANTIZE", "| int8 int16", X, to="int16")
    yield from each("DEQUANTIZE", "int8 | uint8 int16 float16!", X)
    yield from each("CAST", "uint8 bool | int64 int32 int16 float16! complex64", WIDE, to="float32")
    yield from each("CAST", "float32 | int64 int8 bool", WIDE, to="int32")
    yield from each("CAST", "float32", given([nan, inf, -inf, 3e9, -3e9, -1.9]), to="int32")
    yield from each("CAST", "| float32 int32", data(3, 35, low=-300, high=300), to="uint8")
    yield from each("CAST", "int32 | float32", data(3, 35, low=-300, high=300), to="int8")
    yield from each("CAST", "| float32 int32", X, to="bool")
    yield from each("CAST", "| float32 int32", WIDE, to="int64")
    yield from each("CAST", "| float32", SPECIAL, to="float32", out_data_type="BFLOAT16")
    yield from each("BITCAST", "| float32", X, to="int32")
    yield from each("CAST", "| float32", X, to="complex64")
    yield from each("BITCAST", "| int32!", X, to="uint8")
    yield from each("BITCAST", "| uint32!", data(5, 2, low=0), to="int64")
    yield from each("FAKE_QUANT", "| float32", data(3, 35), min=-1.3, max=3.1, num_bits=6)


def cases() -> Iterator[Case]:
    for family in (_unary, _binary, _logic, _conversions):
        yield from family()
