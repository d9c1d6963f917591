"""Cases of several operators, which backends fuse, and the wrong results that users of other runtimes have met."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onert_py.ir.operand import Operand
from onert_py.selftest.layers import RELU, RELU6, VALID, strides, window
from onert_py.selftest.sample import BIAS, Case, Sample, data, fixed, given, in_kinds, positions, weights

Make = Callable[[Sample], Any]
_CASES: list[Case] = []


def chain(kinds: str) -> Callable[[Make], Make]:
    def add(make: Make) -> Make:
        _CASES.extend(in_kinds(make.__name__, kinds, "", make))
        return make

    return add


def cases() -> Iterator[Case]:
    return iter(_CASES)


def conv(s: Sample, x: Operand, channels: int, size: int = 1, **options: Any) -> Operand:
    return s.op("CONV_2D", x, weights(channels, size, size, x.shape[3]), BIAS, **options)


def depthwise(s: Sample, x: Operand, **options: Any) -> Operand:
    return s.op("DEPTHWISE_CONV_2D", x, weights(1, 3, 3, x.shape[3], axis=3), BIAS, **options)


def dense(s: Sample, x: Operand, units: int, **options: Any) -> Operand:
    return s.op("FULLY_CONNECTED", x, weights(units, x.shape[-1]), BIAS, keep_num_dims=True, **options)


@chain("float32 int8 | uint8 half int16")
def inverted_residual(s: Sample) -> Operand:
    x = conv(s, s.tensor(data(1, 9, 10, 3)), 24, 3)
    return s.op("ADD", conv(s, depthwise(s, conv(s, x, 72, **RELU6), **RELU6), 24), x)


@chain("float32 int8")
def padded_convolutions(s: Sample) -> Operand:
    widths = [[0, 0], [0, 1], [2, 1], [0, 0]]
    x = conv(s, s.op("PAD", data(3, 8, 7, 5), widths), 16, 3, **VALID, **strides(2, 2))
    return depthwise(s, s.op("PAD", x, widths))


@chain("float32 uint8")
def joined_convolutions(s: Sample) -> Operand:
    x = s.tensor(data(3, 5, 6, 8))
    return s.op("CONCATENATION", conv(s, x, 16, **RELU), conv(s, x, 7, 3), axis=3)


@chain("float32")
def detection_heads(s: Sample) -> Operand:
    x = s.tensor(data(1, 6, 6, 16))
    heads = (s.op("RESHAPE", conv(s, x, 6, **strides(step, step)), [1, -1, 3]) for step in (1, 2))
    return s.op("CONCATENATION", *heads, axis=1)


@chain("float32")
def pooled_shortcut(s: Sample) -> Operand:
    x = s.op("PRELU", conv(s, s.tensor(data(1, 8, 8, 3)), 24), fixed(1, 1, 24, low=0, high=1))
    shortcut = s.op("PAD", s.op("MAX_POOL_2D", x, **window(2, 2), **strides(2, 2)), [[0, 0]] * 3 + [[0, 4]])
    return s.op("RELU", s.op("ADD", conv(s, depthwise(s, x, **strides(2, 2)), 28), shortcut))


@chain("float32 | int8")
def squeeze_and_excite(s: Sample) -> Operand:
    x = s.op("HARD_SWISH", conv(s, s.tensor(data(3, 6, 5, 8)), 16))
    gate = s.op("LOGISTIC", conv(s, s.op("MEAN", x, [1, 2], keep_dims=True), 16))
    return s.op("MUL", x, gate)


@chain("int8 | float32")
def upsampled_sum(s: Sample) -> Operand:
    coarse = s.op("RESIZE_BILINEAR", conv(s, s.tensor(data(1, 3, 3, 8)), 24), [6, 6], half_pixel_centers=True)
    return s.op("ADD", conv(s, s.tensor(data(1, 6, 6, 8)), 24), coarse)


@chain("int8")
def quantized_classifier(s: Sample) -> Operand:
    x = conv(s, s.op("QUANTIZE", data(3, 6, 6, 3, kind="float32"), to="int8"), 20, 3, **RELU)
    return s.op("DEQUANTIZE", s.op("SOFTMAX", dense(s, s.op("MEAN", x, [1, 2]), 10)))


@chain("float32")
def channels_first(s: Sample) -> Operand:
    return s.op("TRANSPOSE", conv(s, s.op("TRANSPOSE", data(3, 5, 6, 7), [0, 2, 3, 1]), 9, 3), [0, 3, 1, 2])


@chain("float32 | int8")
def layer_norm(s: Sample) -> Operand:
    x = s.op("ADD", data(3, 5, 100), data(100))
    mean = s.op("MEAN", x, [-1], keep_dims=True)
    variance = s.op("MEAN", s.op("SQUARED_DIFFERENCE", x, mean), [-1], keep_dims=True)
    gain = s.op("RSQRT", s.op("ADD", variance, fixed(low=0.1, high=0.1)))
    return s.op("ADD", s.op("MUL", s.op("MUL", s.op("SUB", x, mean), gain), fixed(100)), fixed(100))


@chain("float32 | int8")
def attention(s: Sample) -> Operand:
    x = s.op("GATHER", fixed(30, 24, low=-1, high=1), positions(3, 11, below=30))
    q, k, v = (s.op("TRANSPOSE", s.op("RESHAPE", dense(s, x, 24), [3, 11, 2, 12]), [0, 2, 1, 3]) for _ in range(3))
    scores = s.op("ADD", s.op("BATCH_MATMUL", q, k, adj_y=True), data(3, 1, 1, 11))
    mixed = s.op("TRANSPOSE", s.op("BATCH_MATMUL", s.op("SOFTMAX", scores), v), [0, 2, 1, 3])
    return s.op("GELU", dense(s, s.op("RESHAPE", mixed, [3, 11, 24]), 40))


@chain("| hybrid int4")
def dequantized_weights(s: Sample) -> list[Operand]:
    """Only the storage is quantized, so the arithmetic is float32."""
    table = s.op("DEQUANTIZE", weights(1030, 256))
    rows = [s.op("GATHER", table, positions(count, below=1030)) for count in (2, 9)]
    return [s.op("FULLY_CONNECTED", x, table, None) for x in rows]


@chain("float32")
def recurrent_cell(s: Sample) -> list[Operand]:
    gates = s.op("ADD", dense(s, s.tensor(data(1, 21)), 36), dense(s, s.tensor(data(1, 12)), 36))
    keep, new, show = s.op("SPLIT", 1, gates, num_splits=3)
    cell = s.op("ADD", s.op("MUL", s.op("LOGISTIC", keep), data(1, 12)), s.op("TANH", new))
    return [cell, s.op("MUL", s.op("LOGISTIC", show), s.op("TANH", cell))]


@chain("| int8 float32")
def long_chain(s: Sample) -> Operand:
    """Fused whole, it would be deeper than Python lets a code generator recurse."""
    x = first = dense(s, s.tensor(data(1, 5)), 19)
    for _ in range(75):
        x = s.op("ADD", x, first) if s.kind == "int8" else s.op("TANH", s.op("NEG", x))
    return x


@chain("float32")
def sum_that_is_also_read(s: Sample) -> list[Operand]:
    total = s.op("ADD", data(1, 2, 2, 4), data(1, 2, 2, 4))
    return [total, s.op("SUM", total, [1, 2, 3])]


@chain("float32 | int8")
def convolution_that_is_also_read(s: Sample) -> list[Operand]:
    x = conv(s, s.tensor(data(1, 2, 2, 4)), 4)
    return [x, s.op("RELU", x)]


@chain("float32")
def broadcast_between_sums(s: Sample) -> Operand:
    spread = s.op("BROADCAST_TO", s.op("ADD", data(1, 2, 1, 4), data(4)), [1, 2, 3, 4])
    return s.op("ADD", spread, data(1, 2, 3, 4))


@chain("float32")
def variance(s: Sample) -> Operand:
    x = s.tensor(data(3, 8))
    return s.op("MEAN", s.op("SQUARED_DIFFERENCE", x, s.op("MEAN", x, [1], keep_dims=True)), [1])


@chain("float32")
def sum_beyond_half_precision(s: Sample) -> Operand:
    return s.op("MUL", s.op("SUM", data(1, 64, 64, 4, low=20, high=20), [1, 2]), 1 / 4096)


@chain("float32")
def norm_beyond_half_precision(s: Sample) -> Operand:
    x = s.tensor(data(1, 8, low=300, high=300))
    return s.op("MUL", x, s.op("RSQRT", s.op("ADD", s.op("MEAN", s.op("MUL", x, x), [1], keep_dims=True), 1e-6)))


def _unit_scale(s: Sample, values: Any) -> Operand:
    return s.tensor(given(values), like=s.builder.operand("int8", 1.0))


@chain("int8")
def rounding_once_or_twice(s: Sample) -> list[Operand]:
    """11.4991 becomes 12 in a convolution, and 11 in a fully connected layer."""
    x, scale = _unit_scale(s, [[[[0]]]]), 0.00144027039
    bias = s.builder.constant([7984], scale)
    return [
        s.op(name, x, s.builder.constant(np.ones(shape, np.int8), scale), bias, to=s.builder.operand("int8", 1.0))
        for name, shape in (("CONV_2D", (1, 1, 1, 1)), ("FULLY_CONNECTED", (1, 1)))
    ]


@chain("int8")
def rounding_exact_halves(s: Sample) -> list[Operand]:
    """With multipliers that are powers of two, nearly so, above one, and too small to hold."""
    x, scales = _unit_scale(s, np.arange(-128, 128).reshape(1, 16, 16, 1)), [0.5, 0.25, 0.1, 1 / 6, 0.75, 1e-11]
    return [
        s.op(name, x, s.builder.constant(np.ones(shape, np.int8), gains), np.zeros(6, np.int32), to=out)
        for gains in (scales, [1.5, *scales[1:]])
        for name, shape in (("CONV_2D", (6, 1, 1, 1)), ("FULLY_CONNECTED", (6, 1)))
        for out in [s.builder.operand("int8", 1.0)]
    ]


@chain("uint8")
def saturating_sum_of_bytes(s: Sample) -> Operand:
    """LLVM 14 takes a sum of 16 bytes for one of 8, and drops the clamp after it."""
    x = s.tensor(given(np.arange(256).reshape(16, 16) - 109), like=s.builder.operand("uint8", 1.0, 109))
    return s.op("SUM", x, [1], to=s.builder.operand("uint8", 5.12, 75))


@chain("| int8")
def sums_that_wrap(s: Sample) -> Operand:
    x, bias = _unit_scale(s, np.arange(-8, 8).reshape(1, 4, 4, 1)), np.array([2**31 - 1, -(2**31)], np.int32)
    kernel = s.builder.constant(np.ones((2, 1, 1, 1), np.int8), 2**-26)
    return s.op("CONV_2D", x, kernel, s.builder.constant(bias, 2**-26), to=s.builder.operand("int8", 1.0))


@chain("float32")
def quantizing_exact_halves(s: Sample) -> list[Operand]:
    halves = np.arange(-130, 130) + 0.5
    return [s.op("QUANTIZE", given(halves * scale), to=s.builder.operand("int8", scale, 3)) for scale in (0.25, 0.3)]
