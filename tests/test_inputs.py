"""Inputs as people have them, the conversions at a model's edges, and pickling."""

import pickle

import numpy as np
import pytest
from PIL import Image

from onert_py import ConfigError, InputError, ModelBuilder, Session
from onert_py.formats import serialize
from small_models import accumulator, floats, three_steps, traced


def identity(*tensor, **arguments):
    b = ModelBuilder()
    return Session(b.build(b.input("x", *tensor)), backends="cpu", **arguments)


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        (["float32"], np.float64([[1, 0]])),
        (["float32"], np.array([[1, 0]], ">f8")),
        (["float32"], np.broadcast_to(np.float16([1, 0]), (1, 2))),
        (["float32"], np.int64([[1, 0]])),
        (["float32"], [[1.0, 0]]),
        (["float32"], [[[1.0, 0]]]),
        (["int32"], np.int64([[1, 0]])),
        (["int64"], np.uint8([[1, 0]])),
        (["int32"], np.array([[True, False]])),
        (["bool"], ((1, 0),)),
        (["int8", 0.5], [[1, 0]]),
    ],
)
def test_casts_that_keep_the_meaning(tensor, value):
    [result] = identity((1, 2), *tensor).run(value)
    assert (result.dtype, result.tolist()) == (tensor[0], [[1, 0]])


@pytest.mark.parametrize(
    ("tensor", "value", "message"),
    [
        (["int8", 0.5], np.float32([1, 0]), "float_io"),
        (["uint8", 0.5], [1.0, 0.5], "float_io"),
        (["int8", 0.5], np.uint8([1, 0]), "uint8"),
        (["int8", 0.5], [1, 128], "do not fit"),
        (["int32"], np.int64([1, 2**31]), "do not fit"),
        (["int32"], np.float32([1, 0]), "float32"),
        (["bool"], [1, 2], "do not fit"),
        (["float32"], np.float64([1, 1e300]), "do not fit"),
        (["float32"], np.int16([1, 0]), "int16"),
        (["float32"], np.complex64([1, 0]), "complex64"),
        (["float32"], [[[1], [2, 3]]], "cannot be made"),
    ],
)
def test_casts_that_would_change_it(tensor, value, message):
    with pytest.raises(InputError, match=message):
        identity((2,), *tensor).run(value)


def test_a_tensor_that_records_gradients():
    class Tensor:
        requires_grad = True

        def detach(self):
            return floats(2)

    np.testing.assert_array_equal(identity((2,)).run(Tensor())[0], floats(2))


def test_pillow_images():
    image = Image.new("RGB", (9, 7), (255, 0, 51))
    assert identity((1, 2, 5, 3), "uint8").run(image)[0].tolist() == [[[[255, 0, 51]] * 5] * 2]
    assert identity((1, 2, 5, 3), "int8", nchw=True).run(image)[0][0, :, 1, 4].tolist() == [127, -128, -77]
    assert identity((1, -1, -1, 3), "uint8", nchw=True).run(image)[0].shape == (1, 3, 7, 9)
    assert identity((-1, -1, 3), "uint8").run(image)[0].shape == (7, 9, 3)
    with pytest.raises(InputError, match="how pixels are scaled"):
        identity((1, 2, 5, 3)).run(image)


def quantized_pool():
    b = ModelBuilder()
    x = b.input("x", (1, 4, 6, 3), "int8", 0.25, 3)
    options = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2, "padding": "VALID"}
    return b.build(b.add("MAX_POOL_2D", [x], b.operand("int8", 0.25, 3, "y"), **options))


@pytest.mark.parametrize("count", [1, 2])
def test_float_and_nchw_edges(backend, count):
    session, x = Session(quantized_pool(), backends=backend, float_io=True, nchw=True), floats(count, 3, 4, 6)
    assert [(info.shape, info.dtype) for info in session.outputs] == [((1, 3, 2, 3), np.float32)]
    wanted = np.rint(x * 4).reshape(count, 3, 2, 2, 3, 2).max((3, 5)) / 4
    np.testing.assert_array_equal(session.run(x)[0], wanted)
    assert [step.backend.id for step in session._executor().steps] == [backend]


def test_edges_are_chosen_by_name_or_position():
    session = Session(quantized_pool(), backends="cpu", float_io=["y"], nchw=[0])
    ends = [(info.shape, info.dtype) for info in session.inputs + session.outputs]
    assert ends == [((1, 3, 4, 6), np.int8), ((1, 2, 3, 3), np.float32)]
    with pytest.raises(ConfigError, match="unknown input or output 'z'"):
        Session(quantized_pool(), float_io=["z"])
    with pytest.raises(ConfigError, match="4 dimensions"):
        Session(three_steps(), nchw=["x0"])


def test_other_input_shapes(backend):
    model, x = traced(lambda b, x: b.add("SUM", [x, [0]], keep_dims=True), (1, 2)), np.float32([[1, 2], [3, 4]])
    assert Session(model, backends=backend).run(x)[0].tolist() == x.tolist()
    assert Session(model, backends=backend, check_shapes=False).run(x)[0].tolist() == [[4, 6]]
    assert Session(model, backends=backend, input_shapes=[(2, 2)]).run(x)[0].tolist() == [[4, 6]]
    for shapes in ([2, 2], [(2, -2)], [(2, 2), (2, 2)]):
        with pytest.raises(ConfigError, match="input_shapes"):
            Session(model, input_shapes=shapes)


def test_a_session_pickles_as_its_model_and_arguments(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(serialize(accumulator()))
    for source in (path, accumulator()):
        session = Session(source, backends="cpu")
        session.run([1, 1])
        path.unlink(missing_ok=True)
        copy = pickle.loads(pickle.dumps(session))
        assert copy.run([1, 2])[0].tolist() == [11, 12] and set(copy.placement.values()) == {"cpu"}
