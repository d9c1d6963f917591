"""The shortcuts in the jit backend's arithmetic, against what they stand for."""

import math

import numpy as np
import pytest

from jit_cases import checked_on_jit
from onert_py import ModelBuilder, Session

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
