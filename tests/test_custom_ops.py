"""Kernels that the user supplies, in Python and for devices."""

import numpy as np
import pytest

from onert_py import ConfigError, CustomOp, OnertError, Session, UnsupportedError
from onert_py.formats import serialize
from small_models import floats, traced

REVERSE = "output[id] = input0[5 - id] * input1[0];"


def reverse(inputs, outputs, user_data):
    outputs[0][...] = inputs[0][::-1] * inputs[1]


def between_builtins(code="Reverse", user_data=b""):
    def function(b, x):
        middle = b.operand("float32")
        middle.shape = x.shape
        b.add_custom(code, [b.add("ADD", [x, 1.0]), [2.0]], [middle], user_data)
        return b.add("NEG", [middle])

    return serialize(traced(function, (6,)))


def test_a_python_kernel_mixes_with_any_backend(backend):
    session = Session(between_builtins(), backends=backend, custom_ops={"Reverse": reverse})
    np.testing.assert_array_equal(session.run(floats(6))[0], -2 * (floats(6) + 1)[::-1])
    assert session.placement == {0: backend, 1: "cpu", 2: backend}


def check_device_kernel(backend):
    for text, factor in ((REVERSE, -2), (lambda shapes, data: f"output[id] = input0[{shapes[0][0] - 1} - id];", -1)):
        kernel = CustomOp(reverse, opencl=text, cuda=text)
        session = Session(between_builtins(), backends=backend, custom_ops={"Reverse": kernel}, fallback=False)
        np.testing.assert_array_equal(session.run(floats(6))[0], factor * (floats(6) + 1)[::-1])


def test_an_opencl_kernel_runs_on_the_device(backends):
    if "opencl" not in backends:
        pytest.skip("needs opencl")
    check_device_kernel("opencl")
    with pytest.raises(OnertError, match="no_such_name"):
        Session(
            between_builtins(), backends="opencl", custom_ops={"Reverse": CustomOp(reverse, opencl="no_such_name;")}
        )


def test_a_cuda_kernel_runs_on_the_device(gpu):
    check_device_kernel("cuda")


def test_the_python_kernel_stands_in_where_there_is_no_text():
    kernel = CustomOp(reverse, opencl=REVERSE)
    assert Session(between_builtins(), backends="jit", custom_ops={"Reverse": kernel}).placement[1] == "cpu"


def test_a_shape_function_follows_the_input():
    kernel = CustomOp(reverse, shapes=lambda shapes, user_data: shapes[:1])
    [result] = Session(between_builtins(), custom_ops={"Reverse": kernel}, backends="cpu").run(floats(6))
    assert result.shape == (6,)
    doubling = CustomOp(lambda x, out, data: np.copyto(out[0], x[0].repeat(len(data))), lambda x, data: [[12]])
    [result] = Session(between_builtins(user_data=b"ab"), custom_ops={"Reverse": doubling}).run(floats(6))
    np.testing.assert_array_equal(result, -(floats(6) + 1).repeat(2))


def test_options_are_decoded_on_request(shared):
    def fill_from(inputs, outputs, user_data):
        outputs[0][:] = inputs[0]
        outputs[0][user_data.options["idx"] :] = user_data.options["val"]

    session = Session(shared / "nnpackages/FillFrom/FillFrom.tflite", custom_ops={"FillFrom": fill_from})
    np.testing.assert_allclose(session.run(np.zeros(10, np.float32))[0], [0] * 3 + [1.1] * 7)


def test_a_kernel_cannot_write_its_inputs_and_its_error_names_it():
    session = Session(between_builtins(), custom_ops={"Reverse": lambda inputs, *_: inputs[0].fill(0)}, backends="cpu")
    with pytest.raises(OnertError, match=r"operator 1 \(Reverse\).*read-only"):
        session.run(floats(6))


def test_missing_kernels_are_named():
    with pytest.raises(UnsupportedError, match=r"'Reverse'.*custom_ops"):
        Session(between_builtins())
    with pytest.raises(ConfigError, match="custom_ops"):
        Session(between_builtins(), custom_ops={"Reverse": 3})


def test_flex_operators_are_all_named_at_load():
    def function(b, x):
        outputs = [b.operand("float32") for _ in range(2)]
        for code, output in zip(("FlexErf", "FlexRoll"), outputs):
            b.add_custom(code, [x], [output])
        return outputs

    with pytest.raises(UnsupportedError, match=r"'FlexErf', 'FlexRoll'.*SELECT_TF_OPS"):
        Session(serialize(traced(function, (2,))))
