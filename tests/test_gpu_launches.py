"""How many launches models take on a GPU, and that the rewrites which save some keep the results."""

import numpy as np
import pytest

import onert_py
from gpu_cases import CASES, convolution, single
from kernels_cl.schedule import schedule
from kernels_cl.target import Target, typical_cuda_target
from networks import build_model
from onert_py.dry_run import dry_run
from onert_py.lowering.program import why_not_lowered
from small_models import floats, traced

H100 = typical_cuda_target(90)
TARGETS = {"cuda": H100, "opencl": Target()}


def forms(model, target=H100):
    [partition] = dry_run(model, "cuda", why_not_lowered, fallback=False).partitions
    return [type(kernel).__name__ for kernel in schedule(partition.graph, target)[0].kernels]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_mobilenet_takes_one_launch_per_layer(target, precision):
    assert len(forms(build_model("mobilenet_v2", precision, 1)[0], TARGETS[target])) == 54


@pytest.mark.parametrize("target", TARGETS)
def test_the_published_mobilenet_takes_at_most_56(shared, target):
    assert len(forms(shared / "models" / "mobilenet_v2_1.0_224_int8.tflite", TARGETS[target])) <= 56


@pytest.mark.parametrize("target", TARGETS)
def test_a_transformer_layer_takes_nine(target):
    _embedding, *layer = forms(build_model("bert", "float32", 1, small=True)[0], TARGETS[target])
    attention, feed_forward = ["Contract", "Contract", "Reduce", "Contract", "Contract"], ["Contract", "Contract"]
    assert layer == [*attention, "Reduce", *feed_forward, "Reduce"]


def test_a_concatenation_is_written_by_its_parts():
    def layers(b, x):
        return b.add("CONCATENATION", [b.add("CONV_2D", [x, floats(n, 1, 1, 8), floats(n)]) for n in (4, 12)], axis=3)

    assert forms(traced(layers, (1, 5, 5, 8))) == ["Contract", "Contract"]


def residual_block_as_pytorch_leaves_it(b, x):
    def normalized_convolution(x, seed):
        y = b.add("TRANSPOSE", [b.add("CONV_2D", [x, floats(8, 1, 1, 8, seed=seed), floats(8)]), [0, 3, 1, 2]])
        return b.add("ADD", [b.add("MUL", [y, floats(8, 1, 1, seed=seed)]), floats(8, 1, 1)])

    first = normalized_convolution(x, 1)
    second = normalized_convolution(b.add("TRANSPOSE", [first, [0, 2, 3, 1]]), 2)
    return b.add("TRANSPOSE", [b.add("ADD", [first, second]), [0, 2, 3, 1]])


def test_transposes_around_elementwise_operators_cancel(backend):
    model, x = traced(residual_block_as_pytorch_leaves_it, (1, 3, 5, 8)), floats(1, 3, 5, 8)
    assert forms(model) == ["Contract", "Contract"]
    got, expected = (onert_py.Session(model, backends=id, fallback=False).run(x)[0] for id in (backend, "cpu"))
    np.testing.assert_allclose(got, expected, atol=1e-4)


def test_siblings_are_joined_only_where_that_saves_launches():
    def outputs(b, x):
        return [b.add("FULLY_CONNECTED", [x, floats(8, 8, seed=seed), floats(8)]) for seed in range(3)]

    assert forms(CASES["matmul siblings"]()) == ["Contract"] * 3  # of five products
    assert forms(traced(outputs, (5, 8))) == ["Contract"] * 3  # joined, each output would need a copy


def test_an_image_is_unfolded_only_for_tensor_cores_and_long_sums():
    def stem(dtype, size):
        return convolution(dtype, (1, 16, 16, 3), 32, size, stride=2)

    assert forms(stem("int8", 7)) == forms(stem("float32", 7), typical_cuda_target(90, True)) == ["Map", "Contract"]
    assert forms(stem("int8", 3)) == forms(stem("float32", 7)) == forms(stem("int8", 7), Target()) == ["Contract"]


def test_few_long_rows_are_reduced_in_parts():
    assert forms(single("SUM", (2, 40_000), [1])) == ["Reduce", "Reduce"]
    assert forms(single("SUM", (2000, 40_000), [1])) == forms(single("SUM", (2, 400), [1])) == ["Reduce"]
