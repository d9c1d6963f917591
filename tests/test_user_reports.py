"""Wrong results that users of other runtimes have reported, each in its smallest form, with the answer from NumPy."""

import itertools

import numpy as np
import pytest

from onert_py import ModelBuilder, OnertError, Session
from onert_py.selftest import all_cases, difference
from oracle import litert
from small_models import floats, traced
from test_control_flow import looping


@pytest.fixture
def run(backend):
    """Gives the outputs of `function(builder, *operands)` on these arrays, computed wholly on the backend."""

    def outputs(function, *arrays):
        return Session(traced(function, *arrays), backends=backend, fallback=False).run(list(arrays))

    return outputs


def assert_close(outputs, wanted, tolerance=1e-5):
    for got, one in zip(outputs, wanted, strict=True):
        np.testing.assert_allclose(got, np.asarray(one, got.dtype), rtol=tolerance, atol=tolerance, strict=True)


def test_an_output_that_is_also_read(run):
    """LiteRT 8599"""

    def function(b, x, y):
        total, mixed = b.add("ADD", [x, y]), b.add("CONV_2D", [x, kernel, floats(4)])
        return [total, b.add("SUM", [total, [1, 2, 3]]), mixed, b.add("RELU", [mixed])]

    x, y, kernel = floats(1, 2, 2, 4), floats(1, 2, 2, 4, seed=1), floats(4, 1, 1, 4)
    mixed = x @ kernel[:, 0, 0].T + floats(4)
    assert_close(run(function, x, y), [x + y, [(x + y).sum()], mixed, np.maximum(mixed, 0)])


def test_unequal_ranks_are_aligned_from_the_right(run):
    """LiteRT 8980"""
    x, y = floats(3, 4, 4), floats(1, 1, 4, 4)
    assert_close(run(lambda b, x, y: [b.add("ADD", [x, y]), b.add("ADD", [y, x])], x, y), [x + y] * 2)


def test_both_operands_stretch(run):
    """TensorFlow 60043"""
    column, row = floats(1, 5, 1), floats(6)
    names = {"MUL": np.multiply, "SUB": np.subtract, "DIV": np.divide}

    def function(b, x, y):
        pairs = [(x, y), (x, row), (column, y)]
        return [b.add(name, pair[::order]) for name in names for pair in pairs for order in (1, -1)]

    wanted = [names[name](*(column, row)[::order]) for name in names for _ in range(3) for order in (1, -1)]
    assert_close(run(function, column, row), wanted)


def test_a_broadcast_reaches_every_channel(run):
    """TensorFlow 61594"""
    x, ones = np.float32([[[[2], [3]]]]), np.ones((1, 1, 2, 5), np.float32)
    assert_close(run(lambda b, x, y: b.add("MUL", [x, y]), x, ones), [[[[[2] * 5, [3] * 5]]]])


def test_a_reduction_fused_with_a_broadcast(run):
    """TensorFlow 56983"""

    def variance(b, x):
        return b.add("MEAN", [b.add("SQUARED_DIFFERENCE", [x, b.add("MEAN", [x, [1]], keep_dims=True)]), [1]])

    assert_close(run(variance, floats(3, 8)), [floats(3, 8).var(1)])


def test_matrix_products_heed_their_flags(run):
    """LiteRT 8913"""
    x, y, flags = floats(2, 3, 3), floats(2, 3, 3, seed=1), list(itertools.product([False, True], repeat=2))

    def function(b, left, right):
        return [b.add("BATCH_MATMUL", [left, other], adj_x=p, adj_y=q) for other in (right, y) for p, q in flags]

    assert_close(run(function, x, y), [(x.mT if p else x) @ (y.mT if q else y) for p, q in flags] * 2)


def test_dilations_are_heeded(run):
    """Arm NN 133"""
    x, kernel, options = floats(1, 7, 7, 2), floats(1, 3, 3, 2), {"dilation_h_factor": 2, "dilation_w_factor": 2}
    padded = np.pad(x, [(0, 0), (2, 2), (2, 2), (0, 0)])
    wanted = sum(padded[:, 2 * i : 2 * i + 7, 2 * j : 2 * j + 7] * kernel[0, i, j] for i, j in np.ndindex(3, 3))
    outputs = run(lambda b, x: [b.add(name, [x, kernel], **options) for name in ("DEPTHWISE_CONV_2D", "CONV_2D")], x)
    assert_close(outputs, [wanted, wanted.sum(3, keepdims=True)])


def test_a_transposed_convolution_pads_height_and_width_apart(run):
    """TensorFlow 24151"""
    x, kernel, whole = floats(1, 3, 4, 1), floats(1, 2, 5, 1), np.zeros((1, 6, 11, 1))
    for i, j in np.ndindex(3, 4):
        whole[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 5] += x[0, i, j] * kernel
    outputs = run(lambda b, x: b.add("TRANSPOSE_CONV", [[1, 6, 8, 1], kernel, x], stride_h=2, stride_w=2), x)
    assert_close(outputs, [whole[:, :, 1:9]])


def test_padding_does_not_count_in_an_average(run):
    """OpenCV 10701"""
    ones = np.ones((1, 3, 3, 1), np.float32)
    assert_close(run(lambda b, x: b.add("AVERAGE_POOL_2D", [x], filter_height=3, filter_width=3), ones), [ones])


def test_negative_slice_bounds_count_along_their_own_axis(run):
    """VeriSilicon's delegate, 172"""

    def function(b, x):
        def sliced(*bounds, **masks):
            return b.add("STRIDED_SLICE", [x, *bounds], **masks)

        return [
            sliced([0, -2, 0], [0, 0, -1], [1, 1, 1], begin_mask=5, end_mask=3),
            sliced([0, -1, 0], [0, 0, 0], [1, 1, -1], begin_mask=5, end_mask=5, shrink_axis_mask=2),
            sliced([0, 0, 2], [0, 1, 0], [1, 1, 1], begin_mask=2, end_mask=4, ellipsis_mask=1),
        ]

    x = floats(2, 3, 5)
    assert_close(run(function, x), [x[:, -2:, :-1], x[:, -1, ::-1], x[..., :1, 2:]])


def test_every_operator_gives_a_batch_the_single_results():
    """TensorFlow 56835. The device matrix's cases are cut to one item where they allow it, and then given three."""
    checked = set()
    for case in all_cases():
        model, inputs = case.build()
        if not inputs or not all(x.ndim and x.shape[0] in (1, 3) and x.dtype != object for x in inputs):
            continue
        for operand in model.graphs[0].inputs:
            operand.shape = (1, *operand.shape[1:])
        batch = [x if len(x) == 3 else np.concatenate([np.roll(x, k, -1) for k in range(3)]) for x in inputs]
        try:
            session = Session(model, backends="cpu")
            singles = [session.run([x[k : k + 1] for x in batch]) for k in range(3)]
            outputs = session.run(batch)
        except OnertError:  # its constants are for three, or it keeps state
            continue
        for got, parts in zip(outputs, zip(*singles), strict=True):
            assert not difference(got, np.concatenate(parts) if parts[0].ndim else np.stack(parts)), case
        checked.add(case.group)
    assert len(checked) > 100


def test_a_sum_past_the_range_of_half_precision(run):
    """LiteRT 9249"""
    x = np.full((1, 64, 64, 4), 20, np.float32)
    assert_close(run(lambda b, x: b.add("MUL", [b.add("SUM", [x, [1, 2]]), 1 / 4096]), x), [[[20] * 4]])


def test_squares_past_the_range_of_half_precision(run):
    """LiteRT 7693"""

    def norm(b, x):
        mean = b.add("MEAN", [b.add("MUL", [x, x]), [1]], keep_dims=True)
        return b.add("MUL", [x, b.add("RSQRT", [b.add("ADD", [mean, 1e-6])])])

    assert_close(run(norm, np.full((1, 8), 300, np.float32)), [np.ones((1, 8))])


def test_requantization_rounds_as_the_reference_kernels_do(backend):
    """TensorFlow 25087: 11.4991 is rounded twice in a convolution, and once in a fully connected layer."""
    b, scale = ModelBuilder(), 0.00144027039
    x, bias = b.input("x", (1, 1, 1, 1), "int8", 1.0), b.constant([7984], scale)
    layers = (("CONV_2D", (1, 1, 1, 1)), ("FULLY_CONNECTED", (1, 1)))
    outputs = [b.add(name, [x, b.constant(np.ones(shape, np.int8), scale), bias]) for name, shape in layers]
    session = Session(b.build(outputs), backends=backend, fallback=False)
    assert [y.item() for y in session.run(np.zeros((1, 1, 1, 1), np.int8))] == [12, 11]


def test_full_range_int8_layers_match_one_by_one(backend):
    """OpenVINO 24045"""
    b, rng = ModelBuilder(), np.random.default_rng(0)
    layers, x = [b.input("x", (1, 6, 6, 16), "int8", 0.02, -37)], rng.integers(-128, 128, (1, 6, 6, 16), np.int8)
    for scale, zero_point in ((0.05, 61), (0.2, -90)):
        scales = rng.uniform(0.002, 0.006, 16).astype(np.float32)
        kernel = b.constant(rng.integers(-127, 128, (16, 3, 3, 16), np.int8), scales)
        bias = b.constant(rng.integers(-9999, 9999, 16, np.int32), scales * layers[-1].scale)
        layers.append(b.add("CONV_2D", [layers[-1], kernel, bias], b.operand("int8", scale, zero_point)))
    model = b.build(layers[1:])
    assert_close(Session(model, backends=backend, fallback=False).run(x), litert(model, [x]), 0)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_with_its_condition_on_another_backend(backend, trips):
    """ONE 943"""
    x = floats(3, 2)
    model = looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], x)
    assert_close(Session(model, backends=backend, op_backends={"LESS": "cpu"}).run([trips, x]), [trips, x + trips])
