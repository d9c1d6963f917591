"""Published models with state, control flow or unusual storage, against LiteRT."""

import numpy as np
import pytest

import onert_py
from onert_py import Session, UnsupportedError
from onert_py.cli.files import made_up_inputs
from onert_py.ops.scaling import dequantize
from onert_py.selftest.run import difference
from oracle import litert


@pytest.mark.parametrize(
    "name",
    [
        "models/mww_okay_nabu_v2",
        "models/one_if_dynamic",
        "models/one_while_dynamic",
        "models/sdpa_composite",
        "models/tflm_keyword_scrambled",
        "models/tflm_micro_speech_lstm_int8",
        "small/aeq_channel_i4rangedvalues_fc",
        "small/tfl_add_quantized_int8",
        "small/tfl_custom_lstm",
        "small/tfl_multi_subgraphs_while",
    ],
)
def test_as_litert(shared, name):
    data = (shared / f"{name}.tflite").read_bytes()
    session = Session(data, backends="jit")
    inputs, tolerance = made_up_inputs(session.inputs), 5e-2 if "i4" in name else 1e-4  # LiteRT quantizes that input
    for got, wanted in zip(session.run(inputs), litert(data, inputs), strict=True):
        assert difference(got, wanted, tolerance) is None


@pytest.mark.parametrize("name", ["q_einsum", "attn_vec_einsum"])
def test_int16_products_use_each_channels_scale(shared, name):
    """LiteRT takes a scale per channel for one scale of 0, so the real product is the oracle here."""
    path = shared / f"small/litert_static_w8_a16_quantized_{name}.tflite"
    model = onert_py.load(path)
    [product] = (x for x in model.graphs[0].operations if x.op.name == "BATCH_MATMUL")
    (source, weights), out = product.inputs, product.output
    session = Session(model, backends="jit")
    x = np.random.default_rng(0).integers(-9999, 9999, session.inputs[0].shape, np.int16)
    real = x.reshape(source.shape) * source.scale @ dequantize(weights, weights.data)
    [got] = session.run(x)
    assert abs(got.ravel() - np.clip(real / out.scale, -32768, 32767).ravel()).max() < 1.5
    assert got.any() and not litert(path.read_bytes(), [x])[0].any()


def test_blockwise_weights(shared):
    data = (shared / "models/qwen_fc_blockwise.tflite").read_bytes()
    session = Session(data, backends="cpu")
    inputs = made_up_inputs(session.inputs)
    [wanted] = litert(data, inputs, "AUTO")
    assert difference(session.run(inputs)[0], wanted, 2e-2) is None  # LiteRT quantizes the input


@pytest.mark.parametrize("name", ["tflm_person_detect_int8.tflite", "one_test_onnx.circle", "one_while_000.circle"])
def test_odd_files_run(shared, name):
    fast, plain = (Session(shared / "odd" / name, backends=backend) for backend in ("jit", "cpu"))
    inputs = made_up_inputs(fast.inputs)
    for got, wanted in zip(fast.run(inputs), plain.run(inputs), strict=True):
        assert np.isfinite(got).all() and difference(got, wanted) is None


def test_flex_operators_are_refused_by_name(shared):
    with pytest.raises(UnsupportedError, match="FlexMultinomial"):
        Session(shared / "odd/planestrike_tf_agents.tflite")
