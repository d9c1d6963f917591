"""The LiteRT layer. Each test that takes `make` runs on LiteRT's own Interpreter as well."""

import functools

import numpy as np
import pytest

from onert_py import ModelBuilder, OnertError
from onert_py.compat import litert
from onert_py.formats import serialize
from onert_py.ir.graph import Model, Signature
from small_models import accumulator, classifier, floats, three_steps, traced


def opener(module):
    def make(model, **arguments):
        source = {"model_content": serialize(model)} if isinstance(model, Model) else {"model_path": model}
        return module.Interpreter(
            **source, experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF, **arguments
        )

    return make


@pytest.fixture
def real():
    return opener(pytest.importorskip("ai_edge_litert.interpreter"))


@pytest.fixture(params=["ours", "real"])
def make(request):
    return opener(litert) if request.param == "ours" else request.getfixturevalue("real")


def ends(interpreter):
    return [details["index"] for details in interpreter.get_input_details() + interpreter.get_output_details()]


def invoke(interpreter, value):
    x, y = ends(interpreter)
    interpreter.set_tensor(x, value)
    interpreter.invoke()
    return interpreter.get_tensor(y)


def plain(value):
    """With arrays as lists, and the types that LiteRT gives them."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list):
        return list(map(plain, value))
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else (type(value), value)


def test_tensors_are_copied_in_and_out(make):
    interpreter, value = make(three_steps()), floats(2, 3)
    interpreter.allocate_tensors()
    x, y = ends(interpreter)
    interpreter.set_tensor(x, np.asfortranarray(value))
    interpreter.invoke()
    interpreter.get_tensor(y)[:] = 0
    first = interpreter.get_tensor(y)
    invoke(interpreter, value * 2)
    np.testing.assert_array_equal(first, -abs(value + 1))


def test_mistakes_raise_the_same_classes(make):
    interpreter = make(three_steps())
    x, y = ends(interpreter)
    with pytest.raises(RuntimeError, match="not ready"):
        interpreter.invoke()
    for call in (lambda: interpreter.set_tensor(x, floats(2, 3)), lambda: interpreter.get_tensor(y)):
        with pytest.raises(ValueError, match="allocate_tensors"):
            call()
    interpreter.allocate_tensors()
    for index, value in ((x, np.zeros((2, 3))), (x, floats(3, 2)), (x, floats(3)), (99, floats(2, 3))):
        with pytest.raises(ValueError):
            interpreter.set_tensor(index, value)
    for call in (lambda: make("absent.tflite"), lambda: make(three_steps(), num_threads=0)):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(ValueError):
        interpreter.get_signature_runner()


def test_views(make):
    interpreter = make(three_steps())
    interpreter.allocate_tensors()
    x, y = map(interpreter.tensor, ends(interpreter))
    for value in (1, 2):
        x().fill(value)
        interpreter.invoke()
        assert y().tolist() == [[-1 - value] * 3] * 2
    row = y()[0]
    with pytest.raises(RuntimeError, match="reference to internal data"):
        interpreter.invoke()
    del row
    interpreter.invoke()


def test_resizing(make):
    interpreter = make(traced(lambda b, x: b.add("SUM", [x, [0]]), (-1, 2)))
    x, _ = ends(interpreter)
    with pytest.raises(RuntimeError):
        interpreter.resize_tensor_input(x, [4, 3], strict=True)
    for shape, strict in (([4, 2], True), ([3, 5], False), ([2, 1, 3], False), ([4, 2], False)):
        interpreter.resize_tensor_input(x, shape, strict)
        assert interpreter.get_input_details()[0]["shape"].tolist() == shape
        with pytest.raises(RuntimeError, match="not ready"):
            interpreter.invoke()
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[0]["shape"].tolist() == shape[1:]
        np.testing.assert_allclose(invoke(interpreter, floats(*shape)), floats(*shape).sum(0), atol=1e-6)


def test_preserved_tensors(make):
    interpreter, value = make(three_steps(), experimental_preserve_all_tensors=True), floats(2, 3)
    interpreter.allocate_tensors()
    invoke(interpreter, value)
    operators = interpreter._get_ops_details()
    assert [operator["op_name"] for operator in operators] == ["ADD", "ABS", "NEG"]
    tensors = [interpreter.get_tensor(operator["outputs"][0]) for operator in operators]
    np.testing.assert_array_equal(tensors, [value + 1, abs(value + 1), -abs(value + 1)])
    assert interpreter.get_tensor(operators[0]["inputs"][1]) == 1


def test_recurrent_state(make):
    def layer(b, x):
        inputs = [x, np.float32([[1]]), np.float32([[1]]), np.float32([0]), b.variable((1, 1))]
        return b.add("RNN", inputs, fused_activation_function="RELU")

    interpreter, one = make(traced(layer, (1, 1))), np.float32([[1]])
    interpreter.allocate_tensors()
    state = interpreter._get_ops_details()[0]["inputs"][4]
    assert [invoke(interpreter, one).item() for _ in range(2)] == [1, 2]
    interpreter.allocate_tensors()
    assert interpreter.get_tensor(state) == 2
    interpreter.set_tensor(state, one * 7)
    assert invoke(interpreter, one) == 8
    interpreter.reset_all_variables()
    assert invoke(interpreter, one) == 1


def test_signature_runners(make):
    models = {"add": traced(lambda b, x, y: b.add("SUB", [x, y]), (-1,), (-1,)), "sum": accumulator()}
    graphs = {name: model.graphs[0] for name, model in models.items()}
    signatures = {name: Signature(g, dict(zip("ba", g.inputs)), {"out": g.outputs[0]}) for name, g in graphs.items()}
    interpreter = make(Model(list(graphs.values()), signatures=signatures))
    assert interpreter.get_signature_list()["add"] == {"inputs": ["a", "b"], "outputs": ["out"]}
    total, subtract = (interpreter.get_signature_runner(name) for name in ("sum", "add"))
    assert [total(b=np.float32([1, 2]))["out"].tolist() for _ in range(2)] == [[11, 12], [12, 14]]
    for size in (3, 5):
        np.testing.assert_array_equal(subtract(a=floats(size), b=floats(size) * 2)["out"], floats(size))
        assert subtract.get_output_details()["out"]["shape"].tolist() == [size]
    for call in (lambda: total(z=floats(2)), total, lambda: interpreter.get_signature_runner("absent")):
        with pytest.raises(ValueError):
            call()


def test_strings(make):
    interpreter = make(traced(lambda b, words: b.add("GATHER", [words, [1]]), np.array(["a", "b"])))
    interpreter.allocate_tensors()
    assert interpreter.get_input_details()[0]["dtype"] is np.bytes_
    assert invoke(interpreter, np.array([b"hello", b"world"])).tolist() == [b"world"]


def quantized_layer():
    b = ModelBuilder()
    x, weights = b.input("x", (-1, 2), "int8", 0.5, -3), b.constant(np.int8([[1, 2], [3, 4]]), [0.25, 0.125])
    return b.build(b.add("FULLY_CONNECTED", [x, weights, None], b.operand("int8", 0.75, 1)))


def assert_same_details(model, real):
    ours, theirs = opener(litert)(model), real(model)
    for name in ("get_input_details", "get_output_details", "get_signature_list", "num_subgraphs"):
        assert plain(getattr(ours, name)()) == plain(getattr(theirs, name)())
    for number in range(theirs.num_subgraphs()):
        own = ours.get_tensor_details(number)
        for details in theirs.get_tensor_details(number):
            assert plain(own[details["index"]]) == plain(details)


@pytest.mark.parametrize("model", [classifier, quantized_layer, accumulator])
def test_details_are_the_same(model, real):
    assert_same_details(model(), real)


@pytest.mark.parametrize(
    "name",
    ["mp_face_detection_full_range_sparse", "qwen_fc_blockwise", "lyra_quantizer", "mobilenet_v1_0.25_128_uint8"],
)
def test_details_of_published_models_are_the_same(name, real, shared):
    assert_same_details(shared / f"models/{name}.tflite", real)


def test_constants_cannot_be_changed_through_a_view(shared):
    interpreter = litert.Interpreter(shared / "models/mp_face_detection_full_range_sparse.tflite")
    index = next(details["index"] for details in interpreter.get_tensor_details() if details["sparsity_parameters"])
    assert interpreter.get_tensor(index).flags.writeable and not interpreter.tensor(index)().flags.writeable


def test_what_goes_beyond_litert(caplog):
    make = functools.partial(opener(litert), experimental_disable_delegate_clustering=True, backends="cpu")
    interpreter = make(accumulator(), experimental_delegates=[litert.experimental.load_delegate("libgpu.so")])
    assert "libgpu.so" in caplog.text
    interpreter.allocate_tensors()
    invoke(interpreter, np.float32([1, 2]))
    interpreter.reset_all_variables()
    assert invoke(interpreter, np.float32([1, 2])).tolist() == [11, 12]
    with pytest.raises(OnertError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(interpreter._get_ops_details()[2]["outputs"][0])
    with pytest.raises(TypeError, match="nchw"):
        make(accumulator(), nchw=True)
