"""WHILE, IF and composites, whether they are unrolled, compiled as loops or driven by the host."""

import signal

import numpy as np
import pytest

from onert_py import InputError, ModelError, Session
from onert_py.backend.contract import Repetition
from onert_py.formats import serialize
from onert_py.ops.control import StablehloWhile
from oracle import litert
from small_models import floats, traced


def looping(body, *values, limit=None):
    """Runs `body(builder, counter, *values)` while a counter is below the first input, or a constant limit."""
    zero = np.int32(0)

    def main(b, n, *xs):
        condition = traced(lambda b, n, k, *_: b.add("LESS", [k, n]), zero, zero, *values)
        step = traced(lambda b, n, k, *xs: [n, b.add("ADD", [k, 1]), *body(b, k, *xs)], zero, zero, *values)
        inputs = [n if limit is None else np.int32(limit), zero, *xs]
        outputs = [b.operand(x.dtype) for x in (zero, zero, *values)]
        return b.add("WHILE", inputs, outputs, cond_subgraph=condition, body_subgraph=step)[1:]

    return traced(main, zero, *values)


def assert_as_litert(session, model, inputs):
    for got, wanted in zip(session.run(inputs), litert(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)


def test_a_loop_runs_any_number_of_trips(backend):
    x = floats(3, 2)
    session = Session(looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], x), backends=backend, fallback=False)
    kept = [(trips, session.run([np.int32(trips), x])) for trips in (0, 1, 2, 3, 16, 17, 101)]
    for trips, (counter, result) in kept:
        assert counter == trips and not np.shares_memory(result, x)
        np.testing.assert_allclose(result, floats(3, 2) + trips, rtol=1e-5)
    assert session.placement == {0: backend}


@pytest.mark.parametrize("trips", [0, 1, 4, 5])
def test_loop_values_may_swap_repeat_go_unread_or_become_constant(backend, trips):
    def body(b, k, first, second, unread, twin, fixed, weights):
        mixed = b.add("TANH", [b.add("FULLY_CONNECTED", [first, weights])])
        return [second, mixed, first, mixed, b.constant(floats(1, 4)), weights]

    values = [*(floats(1, 4, seed=k) for k in range(1, 6)), floats(4, 4)]
    outputs = Session(looping(body, *values), backends=backend).run([np.int32(trips), *values])
    for _ in range(trips):
        mixed = np.tanh(values[0] @ values[5].T)
        values = [values[1], mixed, values[0], mixed, floats(1, 4), values[5]]
    for got, wanted in zip(outputs[1:], values, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_a_body_may_span_backends(backend):
    model = looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], floats(3, 2))
    session = Session(model, backends=backend, op_backends={"LESS": "cpu"})
    for trips in (0, 1, 3):
        assert_as_litert(session, model, [np.array(trips, np.int32), floats(3, 2)])


@pytest.mark.parametrize("limit", [3, 500, 5000])
def test_a_constant_number_of_trips(limit):
    model = looping(lambda b, k, x: [b.add("COS", [x])], floats(3), limit=limit)
    assert_as_litert(Session(model, backends="jit"), model, [np.array(0, np.int32), floats(3)])


def test_a_loop_whose_shapes_grow(backend):
    model = looping(lambda b, k, x: [b.add("CONCATENATION", [x, x], axis=0)], floats(1))
    session = Session(model, backends=backend)
    for trips in (2, 0, 1):
        np.testing.assert_array_equal(session.run([trips, floats(1)])[1], floats(1).repeat(2**trips))


def test_nested_loops():
    inner = looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], floats(2)).graphs[0].operations[0].op

    def body(b, k, x):
        outputs = [b.operand(dtype) for dtype in ("int32", "int32", "float32")]
        return b.add("WHILE", [k, 0, x], outputs, **inner.subgraphs())[2:]

    [_, total] = Session(looping(body, floats(2)), backends="jit").run([5, np.zeros(2, np.float32)])
    assert total.tolist() == [10, 10]


def test_jit_needs_no_host_between_trips(monkeypatch):
    monkeypatch.delattr(Repetition, "drive")
    session = Session(looping(lambda b, k, x: [b.add("NEG", [x])], floats(2)), backends="jit")
    np.testing.assert_array_equal(session.run([100_001, floats(2)])[1], -floats(2))


def test_an_endless_loop_can_be_interrupted():
    def interrupt(*_):
        raise KeyboardInterrupt

    def main(b, x):
        condition, body = traced(lambda b, x: b.add("EQUAL", [x, x]), ()), traced(lambda b, x: b.add("NEG", [x]), ())
        return b.add("WHILE", [x], b.operand("float32"), cond_subgraph=condition, body_subgraph=body)

    session, previous = Session(traced(main, ()), backends="jit"), signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            session.run(1.0)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert np.isnan(session.run(np.nan)[0])


def test_a_bad_index_in_a_body_raises(backend):
    model = looping(lambda b, k, x: [b.add("ADD", [x, b.add("GATHER", [floats(3), k])])], np.float32(0))
    session = Session(model, backends=backend)
    with pytest.raises(InputError):
        session.run([5, 0.0])
    np.testing.assert_allclose(session.run([3, 0.0])[1], floats(3).sum(), rtol=1e-5)


def branching(then, otherwise):
    def main(b, flag, x):
        sides = {"then_subgraph": traced(then, x.shape), "else_subgraph": traced(otherwise, x.shape)}
        return b.add("IF", [flag, x], b.operand("float32"), **sides)

    return traced(main, np.array(True), (2, 3))


@pytest.mark.parametrize("otherwise", [lambda b, x: b.add("NEG", [x]), lambda b, x: b.add("SUM", [x, [0]])])
def test_branches(backend, otherwise):
    model = branching(lambda b, x: b.add("MUL", [x, 2.0]), otherwise)
    session = Session(model, backends=backend, fallback=False)
    for flag in (True, False):
        assert_as_litert(session, model, [np.array(flag), floats(2, 3)])


def test_a_subgraph_of_other_types_is_named():
    model = branching(lambda b, x: x, lambda b, x: b.add("LESS", [x, 0.0]))
    with pytest.raises(ModelError, match=r"operator 0 \(IF\).*else_subgraph's outputs"):
        Session(model)


def test_a_composite_runs_its_decomposition(backend):
    square = traced(lambda b, x: b.add("MUL", [x, x]), (3,))
    model = traced(
        lambda b, x: b.add("STABLEHLO_COMPOSITE", [x], b.operand("float32"), decomposition_subgraph=square), (3,)
    )
    session = Session(model, backends=backend, fallback=False)
    np.testing.assert_array_equal(session.run(floats(3))[0], floats(3) ** 2)


def test_a_case_takes_its_last_branch_for_any_other_index():
    branches = [traced(lambda b, x, k=k: b.add("ADD", [x, float(k)]), (2,)) for k in range(3)]
    model = traced(
        lambda b, k, x: b.add("STABLEHLO_CASE", [k, x], b.operand("float32"), branch_subgraphs=branches),
        np.int32(0),
        (2,),
    )
    session = Session(serialize(model), backends="jit")
    assert [session.run([k, np.zeros(2, np.float32)])[0][0] for k in range(-1, 5)] == [2, 0, 1, 2, 2, 2]


def test_stablehlos_while():
    model = looping(lambda b, k, x: [b.add("NEG", [x])], floats(2))
    [loop] = model.graphs[0].operations
    loop.op = StablehloWhile(**loop.op.subgraphs())
    np.testing.assert_array_equal(Session(serialize(model), backends="cpu").run([3, floats(2)])[1], -floats(2))


def test_call_runs_its_subgraph():
    negated = traced(lambda b, x: b.add("NEG", [x]), (3,))
    model = traced(lambda b, x: b.add("CALL", [x], b.operand("float32"), decomposition_subgraph=negated), (3,))
    np.testing.assert_array_equal(Session(serialize(model, "circle"), backends="cpu").run(floats(3)), [-floats(3)])
