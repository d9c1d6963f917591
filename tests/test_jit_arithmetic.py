"""The shortcuts in the jit backend's arithmetic, against what they stand for."""

import math

import numpy as np
import pytest

from jit_cases import checked_on_jit
from onert_py import ModelBuilder, Session
from onert_py.lowering.linear import requantize_line
from onert_py.ops.scaling import Requantizer

SPECIAL = [0.0, -0.0, 1e-30, 1.0, -1.0, 88.7, 88.8, -86.9, -200.0, 3999.0, 1e9, 3e38, np.inf, -np.inf, np.nan]
FUNCTIONS = {"EXP": np.exp, "LOG": np.log, "TANH": np.tanh, "SIN": np.sin, "COS": np.cos}
FUNCTIONS["GELU"] = lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate(name):
    rng, builder = np.random.default_rng(0), ModelBuilder()
    x = np.concatenate([rng.uniform(-86, 88, 3000), rng.normal(0, 2, 3000), SPECIAL]).astype(np.float32)
    model = builder.build([builder.add(name, [builder.input("x", x.shape, "float32")])])
    [got] = Session(model, backends="jit", fallback=False).run(x)
    with np.errstate(all="ignore"):
        wanted = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, wanted, rtol=1e-6, atol={"GELU": 1e-6, "SIN": 2e-7, "COS": 2e-7}.get(name, 0))


@pytest.mark.parametrize("seed", range(8))
def test_requantizing_is_exact_at_every_sum(seed):
    """Each sum takes some 30,000 neighbouring values. Factors include powers of two, whose halves are ties."""
    rng, builder = np.random.default_rng(seed), ModelBuilder()
    factors = 2.0 ** (rng.integers(-12, 2, 16) if seed % 2 else rng.uniform(-40 if seed == 6 else -12, 1, 16))
    x = builder.input("x", (1, 256, 128, 2), "int8", 1, 0)
    weights = builder.constant(np.tile(np.int8([127, 1]), (16, 1, 1, 1)), factors, 0, 0)
    bias = builder.constant((rng.uniform(-100, 100, 16) / factors).clip(-1e9, 1e9).astype(np.int32), factors)
    result, activation = builder.operand("int8", 1, int(rng.integers(-128, 100))), ("NONE", "RELU")[seed // 2 % 2]
    y = builder.add("CONV_2D", [x, weights, bias], result, fused_activation_function=activation)
    checked_on_jit(builder.build([y]), np.moveaxis(np.mgrid[-128:128, -64:64], 0, -1).astype(np.int8)[None].copy())


@pytest.mark.parametrize("seed", range(8))
def test_quantized_sums_are_exact_for_every_pair(seed):
    rng, builder = np.random.default_rng(seed), ModelBuilder()
    scales = 2.0 ** (rng.integers(-6, -3, 3) if seed % 4 == 3 else rng.uniform(-6, -3, 3))
    a, b, result = zip(scales, rng.integers(-128, 128, 3).tolist())
    inputs = [builder.input("a", (256, 1), "int8", *a), builder.input("b", (256,), "int8", *b)]
    y = builder.add(("ADD", "SUB")[seed % 2], inputs, builder.operand("int8", *result))
    values = np.arange(-128, 128, dtype=np.int8)
    checked_on_jit(builder.build([y]), [values[:, None], values])


@pytest.mark.parametrize("shape", [(37, 21, 3), (2, 9, 70), (16, 5, 2), (33, 1, 8)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_transpositions_and_short_axes(shape, dtype):
    builder, quantization = ModelBuilder(), () if dtype == "float32" else (0.5, 3)
    x = builder.input("x", shape, dtype, *quantization)
    outputs = [builder.add("TRANSPOSE", [x, order]) for order in ([2, 1, 0], [0, 2, 1], [1, 2, 0], [2, 0, 1])]
    row = builder.constant(np.arange(shape[2]).astype(dtype), *quantization)
    outputs += [builder.add("MAXIMUM", [x, row]), builder.add("SOFTMAX", [outputs[0]], beta=0.1)] * (dtype == "float32")
    checked_on_jit(builder.build(outputs), np.random.default_rng(0).integers(-99, 99, shape).astype(dtype))


@pytest.mark.parametrize(("name", "operands"), [("TANH", []), ("GATHER", [[1, 0]])])
def test_long_chains_stay_within_the_recursion_limit(name, operands):
    builder = ModelBuilder()
    y = builder.input("x", (2, 8), "float32")
    for _ in range(130):
        y = builder.add(name, [y, *operands])
    checked_on_jit(builder.build([y]), np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8))


def test_an_array_that_is_filled_slot_by_slot_compiles():
    """Each step reads the last on both sides of a guard."""
    builder = ModelBuilder()
    y, row = builder.input("x", (30, 4), "float32"), builder.input("row", (1, 4), "float32")
    for k in range(1, 29):
        before, after = (builder.add("SLICE", [y, [first, 0], [n, 4]]) for first, n in ((0, k), (k + 1, 29 - k)))
        y = builder.add("CONCATENATION", [before, row, after], axis=0)
    checked_on_jit(builder.build([y]), [np.ones((30, 4), np.float32), np.zeros((1, 4), np.float32)])


def test_a_vanishing_factor_gives_the_zero_point_whatever_the_bias():
    builder, factors = ModelBuilder(), np.resize([1e-11, 2.0**-32, 2.0**-31, 1e-30], 16)
    x = builder.input("x", (1, 4, 4, 1), "int8", 1, 0)
    bias = builder.constant(np.repeat(np.int32([2**30, -(2**30), 2**31 - 1, 3 << 29]), 4), factors)
    weights = builder.constant(np.zeros((16, 1, 1, 1), np.int8), factors, 0, 0)
    results = [builder.add("CONV_2D", [x, weights, bias], builder.operand("int8", 1, zero)) for zero in (-128, 0)]
    checked_on_jit(builder.build(results), np.zeros(x.shape, np.int8))


@pytest.mark.parametrize(("zero_point", "exponent"), [(-128, -11), (3, -12)])
def test_lines_are_exact_on_both_sides_of_every_step(zero_point, exponent):
    """Among so many channels, some need a fine slope."""
    rng, builder, channels = np.random.default_rng(0), ModelBuilder(), 900
    factors = 2.0 ** rng.uniform(exponent - 0.5, exponent + 0.5, channels)
    rule = Requantizer(factors, builder.operand("int8", 1, zero_point))
    line = requantize_line(rule.node, np.full(channels, -(2.0**22)), np.full(channels, 2.0**22))
    steps = np.rint((np.arange(-128, 128)[:, None] - zero_point + 0.5) / factors)
    x = (steps + np.arange(-2, 3)[:, None, None]).astype(np.int32)
    offsets = np.where(x < 0, line.offsets if zero_point < 0 else line.offsets_below_zero, line.offsets)
    inner = x * line.fine_slopes.astype(float) + offsets
    nearest = inner.astype(np.float32)
    rounded_down = np.where(nearest > inner, np.nextafter(nearest, np.float32(-1)), nearest)
    levels = np.floor(x * line.slopes.astype(float) + rounded_down) + zero_point
    np.testing.assert_array_equal(levels.clip(-128, 127), rule(x))
