"""Session: inputs, outputs, threads, state and signatures."""

import numpy as np
import pytest

from onert_py import InputError, ModelBuilder, OnertError, Session
from onert_py.formats import serialize
from onert_py.ir.graph import Model, Signature
from small_models import accumulator, floats, three_steps, traced


def difference():
    return traced(lambda b, x, y: b.add("SUB", [x, y], b.operand("float32", name="out")), (2,), (2,))


def test_lists_give_lists_and_dicts_give_dicts():
    session, x, y = Session(difference(), backends="jit"), floats(2), floats(2, seed=1)
    assert [(info.name, info.shape, info.dtype) for info in session.outputs] == [("out", (2,), np.float32)]
    np.testing.assert_array_equal(session.run([x, y]), [x - y])
    np.testing.assert_array_equal(session.run({"x1": y, "x0": x})["out"], x - y)
    assert session.run(([3, 4], [1.0, 1.0]))[0].tolist() == [2, 3]


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x.repeat(2, 1)[:, ::2]])
def test_any_memory_layout_is_read(layout):
    x = floats(2, 3)
    np.testing.assert_array_equal(Session(three_steps(), backends="jit").run(layout(x))[0], -abs(x + 1))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (floats(2), "takes 2 inputs, but 1"),
        ([floats(2), np.uint8([1, 2])], "'x1'.*uint8"),
        ([floats(2), floats(2, 2)], r"'x1'.*\[2, 2\]"),
        ([floats(2), floats(3)], r"'x1'.*\[3\].*SUB"),
        ([floats(2), "text"], "'x1'"),
        ([floats(2), None], "'x1'"),
        ({"x0": floats(2)}, "missing input 'x1'"),
        ({"x0": floats(2), "x1": floats(2), "z": floats(2)}, "unknown input 'z'"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        Session(difference(), backends="cpu").run(inputs)


def test_outputs_belong_to_the_caller(backend):
    def function(b, x):
        negated = b.add("NEG", [x])
        return [negated, negated, x, b.constant(floats(2)), b.add("RESHAPE", [x, [2]])]

    session, x = Session(traced(function, (2,)), backends=backend), floats(2)
    for output in session.run(x):
        output += 1
    first = session.run(x)
    session.run(x * 2)
    np.testing.assert_array_equal(first, floats(2) * np.array([[-1], [-1], [1], [1], [1]]))
    assert not np.shares_memory(first[0], first[1])


def test_async_runs_keep_their_order_and_their_inputs():
    x, futures = np.ones(2, np.float32), []
    with Session(accumulator(), backends="cpu") as session:
        for _ in range(3):
            futures.append(session.run_async(x))
            x += 1
    assert [future.result()[0][0] for future in futures] == [11, 13, 16]


def test_a_closed_session_says_so():
    with Session(three_steps(), backends="cpu") as session:
        pass
    for call in (lambda: session.run(floats(2, 3)), lambda: session.run_async(floats(2, 3)), session.reset_state):
        with pytest.raises(OnertError, match="closed"):
            call()


def test_float_io():
    b = ModelBuilder()
    x = b.input("x", (2,), "int8", 0.5, 3)
    model, real = b.build(b.add("ADD", [x, x])), np.array([1.1, -4], np.float32)
    assert Session(model, backends="jit", float_io=True).run(real)[0].tolist() == [2, -8]
    with pytest.raises(InputError, match=r"scale 0\.5"):
        Session(model, backends="cpu").run(real)


def test_strings():
    model = traced(lambda b, words, k: b.add("GATHER", [words, k]), np.array(["a", "b"]), np.int32([0]))
    assert Session(model).run([["hello", "wörld"], [1]])[0].tolist() == ["wörld".encode()]


def test_variables_last_until_they_are_reset(backend):
    session, x = Session(serialize(accumulator()), backends=backend, fallback=False), np.float32([1, 2])
    assert [session.run(x)[0].tolist() for _ in range(2)] == [[11, 12], [12, 14]]
    session.run(x)[0][:] = 0
    assert session.run(x)[0].tolist() == [14, 18]
    session.reset_state()
    assert session.run(x)[0].tolist() == [11, 12]


def test_signatures_share_state():
    graphs = {name: accumulator(variable).graphs[0] for name, variable in (("a", "one"), ("b", "one"), ("c", "two"))}
    signatures = {name: Signature(g, {"x": g.inputs[0]}, {"sum": g.outputs[0]}) for name, g in graphs.items()}
    data = serialize(Model(list(graphs.values()), signatures=signatures))
    session, x = Session(data, backends="jit"), {"x": np.float32([1, 1])}
    assert session.signatures == ["a", "b", "c"]
    assert [session.signature(name).run(x)["sum"][0] for name in "abca"] == [11, 12, 11, 13]
    assert session.run(x)["sum"][0] == 14
    assert Session(data, signature="c").run(x)["sum"][0] == 11


def test_state_may_change_its_shape():
    def function(b, x):
        variable, before = b.add("VAR_HANDLE", []), b.operand("float32")
        before.shape = x.shape
        b.add("READ_VARIABLE", [variable], before)
        b.add("ASSIGN_VARIABLE", [variable, x], [])
        return before

    session, inputs = Session(traced(function, (-1,)), backends="jit"), [floats(1), floats(3), floats(1), floats(1)]
    assert [session.run(x)[0].tolist() for x in inputs] == [[0], *(x.tolist() for x in inputs[:-1])]


def test_large_state_stays_on_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr("onert_py.execution.state.LARGE_VARIABLE", 0)
    session, x = Session(accumulator(), backends="cuda"), np.float32([1, 2])
    assert [session.run(x)[0].tolist() for _ in range(2)] == [[11, 12], [12, 14]]
    assert [type(value) for value in session._runtime.state._values] == [gpu.ndarray]
    assert session.run_async(x).result()[0].tolist() == [13, 16]
    session.reset_state()
    assert session.run(x)[0].tolist() == [11, 12]
