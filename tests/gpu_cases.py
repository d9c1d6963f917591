"""Small models that reach every GPU template, with sizes just off the tiles, and a way to try many tiles on them."""

import random
from collections import defaultdict

import numpy as np

from kernels_cl.schedule import portable_tile, schedule, tiles
from kernels_cl.trial import Trial
from onert_py import ModelBuilder


def _operand(builder, name, shape, dtype, zero_point=5):
    quantization = {} if dtype == "float32" else {"scale": 0.05, "zero_point": zero_point + 128 * (dtype == "uint8")}
    return builder.input(name, shape, dtype, **quantization) if shape else builder.operand(dtype, **quantization)


def _weights(builder, shape, dtype, axis):
    rng, channels = np.random.default_rng(1), shape[axis]
    size = (np.prod(shape) / channels) ** -0.5
    if dtype == "float32":
        return [(rng.standard_normal(part) * size).astype(np.float32) for part in (shape, channels)]
    if dtype == "uint8":
        scale = size / 100
        weights = builder.constant(rng.integers(0, 256, shape, np.uint8), scale, 121)
    else:
        scale = size / rng.uniform(80, 120, channels)
        weights = builder.constant(rng.integers(-127, 128, shape, np.int8), scale, axis=axis)
    return [weights, builder.constant(rng.integers(-999, 999, channels, np.int32), scale * 0.05)]


def convolution(dtype, source, channels, size, stride=1, residual=False):
    builder = ModelBuilder()
    x = _operand(builder, "x", source, dtype)
    options = {"padding": "SAME", "stride_h": stride, "stride_w": stride}
    if channels is None:
        name, weights = "DEPTHWISE_CONV_2D", _weights(builder, (1, size, size, source[3]), dtype, 3)
    else:
        name, weights = "CONV_2D", _weights(builder, (channels, size, size, source[3]), dtype, 0)
    y = builder.add(name, [x, *weights], [_operand(builder, "y", None, dtype, -3)], **options)
    if residual:
        y = builder.add("ADD", [y, _operand(builder, "other", y.shape, dtype)], fused_activation_function="RELU")
    return builder.build([y])


def product(dtype, left, right, **options):
    builder = ModelBuilder()
    operands = [_operand(builder, "a", left, dtype), _operand(builder, "b", right, dtype, -7)]
    result = builder.operand(dtype, **({} if dtype == "float32" else {"scale": 2.0}))
    return builder.build([builder.add("BATCH_MATMUL", operands, [result], **options)])


def single(name, shape, *constants, **options):
    builder = ModelBuilder()
    return builder.build([builder.add(name, [builder.input("x", shape), *constants], **options)])


def siblings():
    builder = ModelBuilder()
    x, rng = builder.input("x", (5, 24)), np.random.default_rng(2)
    layers = [[x, *(rng.standard_normal(shape, np.float32) / 5 for shape in ((8, 24), 8))] for _ in range(3)]
    q, k, v = (builder.add("FULLY_CONNECTED", operands) for operands in layers)
    return builder.build([builder.add("BATCH_MATMUL", [builder.add("BATCH_MATMUL", [q, k], adj_y=True), v])])


# Sizes are tiny, since simulated devices run these too.
CASES = {
    "conv float": lambda: convolution("float32", (1, 5, 7, 8), 20, 3, residual=True),
    "conv float stem": lambda: convolution("float32", (2, 7, 6, 3), 9, 3, stride=2),
    "conv float deep": lambda: convolution("float32", (1, 3, 3, 328), 8, 1),
    "conv int8": lambda: convolution("int8", (1, 9, 8, 48), 40, 1, residual=True),
    "conv int8 deep": lambda: convolution("int8", (1, 3, 3, 80), 17, 3),
    "conv uint8": lambda: convolution("uint8", (1, 5, 5, 24), 12, 3, stride=2),
    "conv uint8 stem": lambda: convolution("uint8", (1, 6, 9, 3), 16, 5, stride=2),
    "matmul float": lambda: product("float32", (2, 9, 24), (2, 24, 10)),
    "matmul int8": lambda: product("int8", (2, 9, 32), (2, 10, 32), adj_y=True),
    "matmul siblings": siblings,
    "depthwise float": lambda: convolution("float32", (1, 5, 12, 8), None, 3, residual=True),
    "depthwise uint8": lambda: convolution("uint8", (1, 7, 7, 16), None, 3, stride=2),
    "depthwise wide": lambda: convolution("int8", (1, 4, 4, 4), None, 9),
    "softmax": lambda: single("SOFTMAX", (3, 140), beta=1.0),
    "mean of columns": lambda: single("MEAN", (1, 7, 7, 12), [1, 2]),
    "mean of long columns": lambda: single("MEAN", (1, 46, 45, 8), [1, 2]),
    "transpose": lambda: single("TRANSPOSE", (3, 4, 8), [1, 0, 2]),
}


def trials(graph, target, per_kind, seed=0):
    """For each kernel, a trial of the portable default and some tiles of every kind, drawn from all that fit."""
    program, setting = schedule(graph, target)
    for kernel in program.kernels:
        kinds = defaultdict(list)
        for tile in tiles(kernel, setting):
            split = getattr(tile, "slices", getattr(tile, "lanes", 1)) > 1
            kinds[type(tile), getattr(tile, "core", ""), getattr(tile, "feed", ""), split].append(tile)
        drawn = [t for kind in kinds.values() for t in random.Random(seed).sample(kind, min(per_kind, len(kind)))]
        yield Trial(kernel, setting, [portable_tile(kernel, setting), *drawn])
