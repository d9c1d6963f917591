"""Operators for which LiteRT gives no answer, against their definitions. The device matrix takes it from there."""

import math

import numpy as np
import pytest

from onert_py import ModelBuilder, Session
from small_models import floats, traced
from test_matrix import GROUPS, NO_ORACLE

X, GAIN, OFFSET = floats(2, 3, 4, 6), floats(6), floats(6, seed=1)
SIN, COS = np.sin(floats(4, 6)), np.cos(floats(4, 6))


def windowed_squares(x):
    return np.stack([(x[..., max(c - 2, 0) : c + 3] ** 2).sum(3) for c in range(6)], 3)


def standardized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def convolved(x):
    """Of (batch, channel, y, x) with two rows of padding above, and steps of 2 along x."""
    padded = np.pad(x, [(0, 0), (0, 0), (2, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3))[:, :, :, ::2]
    return np.einsum("ncyxij,ocij->noyx", windows, floats(5, 3, 2, 2))


LAYOUT = {f"{side}_spatial_dimensions": [2, 3] for side in ("input", "kernel", "output")}
LAYOUT |= {f"{side}_feature_dimension": 1 for side in ("input", "kernel_input", "output")}
# The operator, its inputs, its options, and its result.
DEFINITIONS = [
    ("Erf", [X], {}, np.vectorize(math.erf)(X)),
    ("DENSIFY", [X], {}, X),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [X],
        {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75},
        X / (1.5 + 0.3 * windowed_squares(X)) ** 0.75,
    ),
    ("RMS_NORM", [X, GAIN], {"epsilon": 0.1}, X / np.sqrt((X**2).mean(3, keepdims=True) + 0.1) * GAIN),
    ("INSTANCE_NORM", [X, GAIN, OFFSET], {"epsilon": 0.1}, standardized(X, (1, 2), 0.1) * GAIN + OFFSET),
    (
        "FusedBatchNormV3",
        [X, GAIN, OFFSET, GAIN, GAIN**2],
        {"epsilon": 0.1},
        (X - GAIN) / np.sqrt(GAIN**2 + 0.1) * GAIN + OFFSET,
    ),
    (
        "FusedBatchNormV3",
        [X, GAIN, OFFSET, GAIN, GAIN],
        {"epsilon": 0.1, "is_training": True},
        standardized(X, (0, 1, 2), 0.1) * GAIN + OFFSET,
    ),
    ("ROPE", [X, SIN, COS], {}, X * COS + np.concatenate([-X[..., 3:], X[..., :3]], 3) * SIN),
    ("ROPE", [X, SIN, COS], {"mode": "GPT_J"}, X * COS + X[..., [1, 0, 3, 2, 5, 4]] * ([-1, 1] * 3) * SIN),
    ("AddV2", [X, GAIN], {}, X + GAIN),
    ("All", [X > -1, np.int32([3])], {}, (X > -1).all(3)),
    ("STABLEHLO_OR", [np.int32([12, -8]), np.int32([10, 1])], {}, np.int32([14, -7])),
    (
        "STABLEHLO_CONVOLUTION",
        [X, floats(5, 3, 2, 2)],
        LAYOUT | {"padding": [2, 0, 0, 0], "window_strides": [1, 2]},
        convolved(X),
    ),
    ("BatchMatMulV2", [X, SIN], {"adj_y": True}, X @ SIN.T),
    ("BroadcastTo", [GAIN, [2, 6]], {}, np.stack([GAIN, GAIN])),
    ("MatrixBandPart", [X, 1, 2], {}, np.triu(np.tril(X, 2), -1)),
    ("Einsum", [X, SIN], {"equation": "abcd,ed->ebc"}, (X @ SIN.T).sum(0).transpose(2, 0, 1)),
]


def run(function, x):
    return Session(traced(function, x), backends="cpu").run(x)


@pytest.mark.parametrize(("name", "inputs", "options", "wanted"), DEFINITIONS, ids=[row[0] for row in DEFINITIONS])
def test_as_defined(name, inputs, options, wanted):
    [got] = run(lambda b, x: b.add(name, [x, *inputs[1:]], **options), inputs[0])
    np.testing.assert_allclose(got, wanted.astype(inputs[0].dtype), rtol=1e-5, atol=1e-5, strict=True)


def test_unpooling_puts_each_maximum_back():
    window = {"filter_height": 3, "filter_width": 2, "stride_h": 3, "stride_w": 2}

    def function(b, x):
        peaks, places = b.add("MaxPoolingWithArgmax2D", [x], **window)
        return [peaks, b.add("MaxUnpooling2D", [peaks, places], **window)]

    peaks, restored = run(function, X)
    np.testing.assert_array_equal(peaks, X.reshape(2, 1, 3, 2, 2, 6).max((2, 4)))
    np.testing.assert_array_equal(restored, X * (peaks.repeat(3, 1).repeat(2, 2) == X))


def test_stateless_random_numbers_depend_on_their_seed_alone():
    def drawn(*seed):
        return run(lambda b, seed: b.add("StatelessRandomUniform", [[4000], seed]), np.int32(seed))[0]

    assert (drawn(1, 2) == drawn(1, 2)).all() and (drawn(1, 2) != drawn(2, 1)).all()
    np.testing.assert_allclose(np.sort(drawn(1, 2)), np.linspace(0, 1, 4000), atol=0.03)


def test_no_operator_goes_unchecked():
    above = {"MaxPoolingWithArgmax2D", "MaxUnpooling2D", "StatelessRandomUniform", *(row[0] for row in DEFINITIONS)}
    recurrent = {name for name in GROUPS if name.endswith(("LSTM", "RNN", "GRU", "SVDF", "ATTENTION"))}
    assert set(filter(NO_ORACLE.fullmatch, GROUPS)) == above | recurrent


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_sum_with_a_far_finer_output_saturates(backend, dtype):
    b, info = ModelBuilder(), np.iinfo(dtype)
    x, y = (b.input(name, (5,), dtype, 0.4) for name in "xy")
    session = Session(b.build(b.add("SUB", [x, y], b.operand(dtype, 1e-8))), backends=backend, fallback=False)
    [got] = session.run([np.array(values, dtype) for values in ([info.min, -1, 7, 1, info.max], [99, 0, 7, 0, -99])])
    assert got.tolist() == [info.min, info.min, 0, info.max, info.max]
