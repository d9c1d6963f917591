"""The onert layer: its Python interface, and the calls and states of its C API."""

import json

import numpy as np
import pytest

from onert_py import InputError, ModelBuilder, UnsupportedError
from onert_py.compat import onert
from onert_py.compat.onert.native.libnnfw_api_pybind import exception, prepare_config
from onert_py.formats import serialize
from onert_py.ir.graph import Model, Signature
from small_models import accumulator, floats, three_steps, traced


def load(model, backends=None):
    return onert.infer.session(serialize(model), backends)


def doubler(shape, dtype="int8", scale=0.5):
    b = ModelBuilder()
    x = b.input("x", shape, dtype, scale)
    return b.build(b.add("ADD", [x, x], b.operand(dtype, scale, name="y")))


def test_infer():
    session = load(three_steps((-1, 3)))
    [info] = session.get_inputs_tensorinfo()
    assert (info.dtype, info.rank, info.dims, info.dtype.itemsize) == ("float32", 2, [-1, 3], 4)
    [first], metrics = session.infer([np.zeros((2, 3), info.dtype)], measure=True)
    assert list(metrics) == ["prepare_time_ms", "input_time_ms", "run_time_ms", "output_time_ms"]
    for value in (np.uint8([[1, 2, 3]]), np.ones((2, 2, 2)), floats(3, 2).T, [4, 5]):
        outputs, metrics = session.infer([value], measure=True)
        np.testing.assert_array_equal(outputs, [-abs(np.float32(value) + 1)])
        assert session.outputs is outputs and "prepare_time_ms" not in metrics
        shapes = [infos[0].shape for infos in (session.get_inputs_tensorinfo(), session.get_outputs_tensorinfo())]
        assert shapes == [np.shape(value)] * 2 and session.inputs[0].dtype == np.float32
    assert first.tolist() == [[-1] * 3] * 2 and not first.flags.writeable


def test_bad_inputs():
    session = load(doubler((2,)))
    with pytest.raises(ValueError, match="Expected 1 input"):
        session.infer([])
    for value, message in ((np.float32([0.5, 1]), "float_io.*set_input_type"), (np.uint8([200, 1]), "uint8")):
        with pytest.raises(InputError, match=message):
            session.infer([value])
        assert session.get_last_error_message().startswith("input 'x'")
    with pytest.warns(UserWarning, match=r"\(3,\)"):
        assert session.infer([np.float64([1, 2, 3])])[0].tolist() == [2, 4, 6]


def test_the_older_interface(capsys):
    session = load(traced(lambda b, x, y: b.add("SUB", [x, y]), (2, 2), (2, 2)))
    session.set_inputs(session.input_size(), [[1, 2, 3, 4]])
    session.set_outputs(session.output_size())
    assert session.inference()[0].tolist() == [1, 2, 3, 4] and "filled with 0" in capsys.readouterr().out
    assert session.session.output_tensorinfo(0).dims == [2, 2]


def test_states():
    session, x = onert.infer.session(), floats(2, 3)
    steps = [
        lambda: session.load_circle_from_buffer(serialize(three_steps(), "circle")),
        session.prepare,
        lambda: (session.set_input(0, x), session.run_async()),
        session.wait,
        session.close_session,
    ]
    refused = [
        [session.input_size, session.prepare, session.run],
        [session.run, lambda: session.set_input(0, x), lambda: session.set_workspace("."), steps[0]],
        [session.prepare, lambda: session.get_output(0), lambda: session.set_available_backends("cpu")],
        [session.run, session.run_async, lambda: session.infer([x]), lambda: session.get_output(0)],
        [session.prepare, lambda: session.set_config("EXECUTOR", "Linear")],
    ]
    for step, calls in zip(steps, refused):
        for call in calls:
            with pytest.raises(exception.OnertInvalidStateError, match=session.state):
                call()
        if step == session.close_session:
            np.testing.assert_array_equal(session.get_output(0), -abs(x + 1))
            with pytest.raises(exception.OnertError, match="run_async"):
                session.await_()
        step()
    with pytest.raises(onert.OnertInvalidStateError):
        session.run()


def test_buffers_stay_bound():
    session = load(three_steps((-1, 3)))
    info = onert.tensorinfo()
    info.rank = 2
    info.dims[:] = 2, 3
    session.set_input_tensorinfo(0, info)
    session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    session.prepare()
    assert session.output_tensorinfo(0).dims == [2, 3]
    with pytest.raises(InputError, match="has not been set"):
        session.run()
    raw, result = bytearray(40), np.zeros(7, np.float32)
    session.set_output(0, result)
    for arguments in ([np.zeros(9, np.float32)], [np.zeros(12)[::2]], [onert.NNFW_TYPE.FLOAT32, raw, 36]):
        session.set_input(0, *arguments)
        for value in (1, 2):
            (arguments[0] if len(arguments) == 1 else np.frombuffer(raw, np.float32))[:] = value
            session.run()
            assert result.tolist() == [-1 - value] * 6 + [0]
    for dims, error in (([3, 3], onert.OnertInsufficientOutputError), ([4, 3], InputError)):
        session.set_input_tensorinfo(0, onert.tensorinfo("float32", dims))
        with pytest.raises(error, match="buffer holds"):
            session.run()
    with pytest.raises(onert.OnertUnexpectedNullError):
        session.set_input(0, None)
    with pytest.raises(ValueError, match="contiguous"):
        session.set_output(0, np.zeros(20, np.float32)[::2])


@pytest.mark.parametrize("is_prepared", [False, True])
def test_layouts_and_types(is_prepared):
    session, x = load(doubler((1, 2, 4, 3))), np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4) / 2
    session.set_input_type(0, "NNFW_TYPE_TENSOR_FLOAT32")
    if is_prepared:
        session.prepare()
    session.set_input_layout(0, "NCHW")
    assert session.input_tensorinfo(0) == onert.tensorinfo(onert.float32, [1, 3, 2, 4])
    np.testing.assert_array_equal(session.infer([x])[0], x.transpose(0, 2, 3, 1) * 4)
    session.set_output_layout(0, onert.NNFW_LAYOUT.CHANNELS_FIRST)
    assert session.infer([x])[0].tolist() == (x * 4).tolist() and session.output_tensorinfo(0).dtype == onert.qint8


def test_names_and_indices():
    session = load(doubler((2,)))
    assert (session.input_tensorindex("x"), session.output_tensorindex("y"), session.query_info_u32(0) >> 24) == (
        0,
        0,
        1,
    )
    calls = {
        "input_tensorindex": ["y"],
        "input_tensorinfo": [1],
        "output_tensorinfo": [-1],
        "set_input_layout": [0, "NCHW"],
        "set_output_type": [0, onert.NNFW_TYPE.INT32],
        "set_input_tensorinfo": [0, onert.tensorinfo(dims=[-1])],
        "set_config": ["COLOR", "red"],
        "set_op_backend": ["NO_SUCH", "cpu"],
        "configure_signature": ["absent"],
    }
    for name, arguments in calls.items():
        with pytest.raises(onert.OnertError):
            getattr(session, name)(*arguments)
    with pytest.raises(onert.OnertDeprecatedApiError):
        session.prepare_pipeline()
    with pytest.raises(UnsupportedError, match="train"):
        session.train_prepare()


def test_backends(monkeypatch, caplog):
    monkeypatch.setenv("BACKENDS", "opencl")
    session = load(three_steps(), "npu;cpu")
    session.set_op_backend("ABS", "cpu")
    session.set_backends_per_operation("2=cpu")
    session.set_config("EXECUTOR", "Dataflow")
    session.prepare()
    assert session._session.placement == {0: "jit", 1: "cpu", 2: "cpu"} and "'npu'" in caplog.text
    assert (session.get_config("BACKENDS"), session.get_config("EXECUTOR")) == ("jit;cpu", "Dataflow")
    with pytest.raises(onert.OnertError, match="npu"):
        load(three_steps(), "npu").prepare()


def test_a_trace_goes_to_the_workspace(tmp_path):
    session = onert.infer.session()
    session.set_workspace(tmp_path)
    session.load_model_from_file(serialize(accumulator()))
    session.prepare()
    session.set_execute_config("NNFW_RUN_CONFIG_TRACE")
    session.infer([[1, 2]])
    with pytest.raises(onert.OnertInvalidStateError, match="lose the model's state"):
        session.reset_execute_config()
    session.close_session()
    assert json.loads((tmp_path / "trace.chrome.json").read_text())["traceEvents"]


def test_signatures():
    graphs = {"steps": three_steps().graphs[0], "sum": accumulator().graphs[0]}
    signatures = {name: Signature(g, {"x": g.inputs[0]}, {"y": g.outputs[0]}) for name, g in graphs.items()}
    session = load(Model(list(graphs.values()), signatures=signatures))
    session.configure_signature("sum")
    assert session.infer([[1, 2]])[0].tolist() == [11, 12]
    session.set_signature_run("steps")
    assert session.input_tensorinfo(0).dims == [2, 3] and session.infer([np.ones((2, 3))])[0].min() == -2
    session.set_signature_run("sum")
    assert session.infer([[1, 2]])[0].tolist() == [12, 14]


def test_custom_operators():
    def layer(b, x):
        y = b.operand("float32")
        y.shape = x.shape
        b.add_custom("Shift", [x], [y], b"abc")
        return y

    def shift(params, userdata, userdata_size):
        assert (params.ninputs, params.noutputs, params.inputs[0].type.dims, userdata) == (1, 1, [2], b"abc")
        params.outputs[0].allocation[:] = params.inputs[0].allocation + userdata_size

    session = load(traced(layer, (2,)))
    with pytest.raises(UnsupportedError, match="Shift"):
        session.prepare()
    session.register_custom_op_info("Shift", shift)
    assert session.infer([[1, 2]])[0].tolist() == [4, 5]
