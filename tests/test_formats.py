"""Reading and writing .tflite and .circle files."""

import numpy as np
import pytest
from circle_schema import circle

import onert_py
from onert_py import ConfigError, ModelBuilder, ModelError, Session, UnsupportedError
from onert_py.formats import serialize
from onert_py.ir.graph import Signature
from oracle import litert
from small_models import classifier, floats, three_steps, traced
from stored_models import block_sparsity, edited, stored_as, table


def read_as(type_name, raw, shape, format="tflite", **fields):
    """The constant that a file with these bytes holds."""
    data = stored_as(traced(lambda b: b.constant(floats(*shape))), type_name, raw, format, **fields)
    return onert_py.load(data).graphs[0].outputs[0].data


@pytest.mark.parametrize("suffix", [".tflite", ".circle"])
def test_what_is_saved_loads_unchanged(tmp_path, suffix):
    model = classifier()
    graph = model.graphs[0]
    model.description, model.metadata = "Größe", {"note": b"\0\1"}
    model.signatures = {"classify": Signature(graph, {"image": graph.inputs[0]}, {"scores": graph.outputs[0]})}
    path = tmp_path / f"model{suffix}"
    onert_py.save(model, path)
    loaded = onert_py.load(path)
    assert (loaded.description, loaded.metadata, list(loaded.signatures)) == ("Größe", model.metadata, ["classify"])
    assert [x.op for x in loaded.graphs[0].operations] == [x.op for x in graph.operations]
    assert serialize(loaded, suffix[1:]) == path.read_bytes()


def test_litert_opens_what_is_saved():
    model, x = classifier(), floats(1, 5, 5, 2)
    np.testing.assert_allclose(litert(model, [x])[0], Session(model, backends="cpu").run(x)[0], rtol=1e-4)


def test_large_weights_are_saved_after_the_flatbuffer(monkeypatch):
    monkeypatch.setattr("onert_py.formats.writer.LARGEST_INSIDE", 100)
    data, x = serialize(classifier()), floats(1, 5, 5, 2)
    assert data.endswith(floats(3).tobytes())
    wanted = Session(classifier(), backends="cpu").run(x)
    np.testing.assert_array_equal(Session(data, backends="cpu").run(x), wanted)
    np.testing.assert_allclose(litert(data, [x]), wanted, rtol=1e-4)


def test_quantization_open_sizes_and_strings_survive():
    b = ModelBuilder()
    x = b.input("x", (-1, 4), "int8", 0.5, -3)
    weights, words = b.constant(np.ones((2, 4), np.int8), [0.25, 0.125]), b.constant(["", "é", b"a\0b"])
    graph = onert_py.load(serialize(b.build([b.add("FULLY_CONNECTED", [x, weights]), words]))).graphs[0]
    [x], (_, weights, bias) = graph.inputs, graph.operations[0].inputs
    assert (x.shape_signature, x.scale, x.zero_point, bias) == ((-1, 4), 0.5, -3, None)
    assert weights.quantization.scales.tolist() == [0.25, 0.125]
    assert graph.outputs[1].data.tolist() == [b"", "é".encode(), b"a\0b"]


def test_old_operator_codes_and_appended_data_are_read():
    def edit(root):
        for code in root.operatorCodes:
            code.builtinCode = 0

    graph = onert_py.load(edited(three_steps(), edit) + b"PK\3\4 labels").graphs[0]
    assert [operation.op.name for operation in graph.operations] == ["ADD", "ABS", "NEG"]


def test_circles_own_operators_need_its_format(tmp_path):
    model = traced(lambda b, x: b.add("GRU", [x, floats(3, 2), None, floats(3, 1), None, floats(1, 1)]), (1, 2, 2))
    assert onert_py.load(serialize(model, "circle")).graphs[0].operations[0].op.name == "GRU"
    with pytest.raises(UnsupportedError, match=r"GRU.*\.circle"):
        onert_py.save(model, tmp_path / "model.tflite")
    with pytest.raises(ConfigError, match="onnx"):
        onert_py.save(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_packed_constants():
    assert read_as("INT4", b"\x8f\x07", (3,)).tolist() == [-1, -8, 7]
    assert read_as("BFLOAT16", b"\xc0\x3f", (1,)).tolist() == [1.5]
    half, levels = np.float16(0.5).tobytes(), np.arange(16, dtype=np.uint8)
    q4 = read_as("GGML_Q4_0", half + (levels | levels[::-1] << 4).tobytes(), (1, 32), "circle")
    assert q4.tolist() == [[(int(level) - 8) / 2 for level in (*levels, *levels[::-1])]]
    q8 = read_as("GGML_Q8_0", half + np.arange(-16, 16, dtype=np.int8).tobytes(), (1, 32), "circle")
    assert q8.tolist() == [[level / 2 for level in range(-16, 16)]]


@pytest.mark.parametrize(("operator", "rows"), [("FULLY_CONNECTED", 1), ("FULLY_CONNECTED", 9), ("GATHER", 2)])
def test_blockwise_weights_stay_narrow(backend, operator, rows):
    levels, scales = np.random.default_rng(0).integers(-128, 128, (5, 2, 32), np.int8), floats(5, 2, 1).astype("f2")
    weights = (levels * scales.astype(np.float32)).reshape(5, 64)
    if operator == "GATHER":
        x = np.int32([4, 1])
        model, wanted = traced(lambda b, x: b.add(operator, [weights, x]), x), weights[x]
    else:
        x, options = floats(rows, 64), {"fused_activation_function": "RELU"}
        model = traced(lambda b, x: b.add(operator, [x, weights, floats(5)], **options), x)
        wanted = np.maximum(x @ weights.T + floats(5), 0)

    def edit(root):
        [tensor] = [tensor for tensor in root.subgraphs[0].tensors if list(tensor.shape) == [5, 64]]
        tensor.type = circle.TensorType.TensorType.GGML_Q8_0
        root.buffers[tensor.buffer].data = np.concatenate([scales.view(np.uint8), levels.view(np.uint8)], 2).ravel()

    loaded = onert_py.load(edited(model, edit, "circle"))
    for source, options in (
        (loaded, {"backends": backend, "fallback": False}),
        (serialize(loaded), {"backends": "cpu"}),
    ):
        np.testing.assert_allclose(Session(source, **options).run(x)[0], wanted, atol=1e-2, strict=True)
    assert any(x.dtype == np.int8 for x in loaded.graphs[0].operations[0].inputs)


@pytest.mark.parametrize(
    ("number", "raw", "wanted"),
    [(21, "38 7e 81 7f", [1, 448, -(2**-9), np.nan]), (22, "3c 7b 81 7c", [1, 57344, -(2**-16), np.inf])],
    ids=["e4m3fn", "e5m2"],
)
def test_eight_bit_floats(number, raw, wanted):
    np.testing.assert_array_equal(read_as("UINT8", bytes.fromhex(raw), (4,), type=number), wanted)


def test_a_computed_bfloat16_is_rounded():
    def edit(root):
        root.subgraphs[0].tensors[1].type = circle.TensorType.TensorType.BFLOAT16

    x = np.float32([*floats(50), 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -np.inf, np.nan])
    data = edited(traced(lambda b, x: b.add("CAST", [b.add("CAST", [x])]), x), edit)
    for source in (data, serialize(onert_py.load(data))):
        np.testing.assert_array_equal(Session(source, backends="cpu").run(x), litert(data, [x]))


def test_early_dynamic_range_weights_are_signed():
    model = traced(lambda b, x: b.add("FULLY_CONNECTED", [x, floats(2, 4), floats(2)]), (1, 4))
    scale = table("QuantizationParameters", scale=[0.01], zeroPoint=[0])
    data = stored_as(model, "UINT8", np.int8([-100, 5, 7, -3, 90, -128, 0, 1]).tobytes(), quantization=scale)
    x = np.float32([[1, -1, 1, 1]])
    np.testing.assert_allclose(Session(data, backends="cpu").run(x), litert(data, [x]), atol=1e-5)


def test_sparse_constants():
    dense = read_as("FLOAT32", np.arange(1, 7, dtype=np.float32).tobytes(), (2, 4), sparsity=block_sparsity())
    assert dense.tolist() == [[0, 0, 1, 2], [3, 4, 5, 6]]


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent.tflite", "absent.tflite.*No such file"), (b"", "empty"), (b"<html></html>", "not a .tflite"), (7, "int")],
)
def test_what_is_no_model_is_named(source, message):
    with pytest.raises(ModelError, match=message):
        Session(source)


def test_an_unknown_builtin_is_named():
    def edit(root):
        root.operatorCodes[0].builtinCode = 9999

    with pytest.raises(UnsupportedError, match="builtin 9999"):
        onert_py.load(edited(three_steps(), edit))


def test_a_truncated_file_is_refused():
    data = serialize(classifier())
    for size in range(8, len(data) - 32, 7):
        with pytest.raises(ModelError):
            Session(data[:size], backends="cpu")
