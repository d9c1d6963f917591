"""Other shapes than the declared ones: open sizes, batches, empty tensors and shapes that depend on data."""

import gc
import weakref

import numpy as np
import pytest

from onert_py import InputError, OnertError, Session
from onert_py.execution import runner
from small_models import accumulator, classifier, floats, three_steps, traced


def test_another_shape_just_runs(backend):
    session = Session(three_steps((-1, 4)), backends=backend)
    for rows in (2, 5, 0, 2):
        np.testing.assert_array_equal(session.run(floats(rows, 4))[0], -abs(floats(rows, 4) + 1), strict=True)


@pytest.mark.parametrize("rank", range(7))
def test_every_rank(rank):
    x = floats(*[2] * rank)
    np.testing.assert_array_equal(Session(three_steps(x.shape), backends="jit").run(x)[0], -abs(x + 1), strict=True)


def assert_stacked(session, batch):
    singles = [session.run(item[None]) for item in batch]
    for got, parts in zip(session.run(batch), zip(*singles), strict=True):
        np.testing.assert_allclose(got, np.concatenate(parts), rtol=1e-4, atol=1e-5, strict=True)


def test_a_batch_passes_a_constant_reshape(backend):
    assert_stacked(Session(classifier(), backends=backend), floats(3, 5, 5, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x: b.add("SUB", [x, b.add("MEAN", [x, [0, 1]], keep_dims=True)]),
        lambda b, x: b.add("CUMSUM", [x, 0]),
        lambda b, x: b.add("REVERSE_V2", [x, [0]]),
        lambda b, x: b.add("CONCATENATION", [x, b.add("NEG", [x])], axis=0),
        lambda b, x: b.add("SOFTMAX", [b.add("RESHAPE", [x, [3]])], beta=1.0),
        lambda b, x: b.add("RESHAPE", [b.add("TRANSPOSE", [x, [1, 0]]), [1, 3]]),
        lambda b, x: b.add("ADD", [x, floats(3, 3)]),
    ],
)
def test_the_items_of_a_batch_never_mix(function):
    assert_stacked(Session(traced(function, (1, 3)), backends="cpu"), floats(3, 3))


def test_a_batch_cannot_share_state():
    model = accumulator()
    model.graphs[0].inputs[0].shape = (1, 2)
    with pytest.raises(InputError, match="ASSIGN_VARIABLE"):
        Session(model, backends="cpu").run(floats(3, 2))


def test_a_wrong_image_size_is_an_error_even_if_pooling_would_hide_it():
    session = Session(traced(lambda b, x: b.add("MEAN", [x, [1, 2]]), (1, 4, 4, 3)), backends="cpu")
    with pytest.raises(InputError, match=r"'x0'.*\[1, 5, 4, 3\]"):
        session.run(floats(1, 5, 4, 3))


def test_a_shape_that_depends_on_data(backend):
    def function(b, n):
        return b.add("MUL", [b.add("RANGE", [0, b.add("ADD", [n, 1]), 1], b.operand("int32")), 2])

    session = Session(traced(function, np.int32(0)), backends=backend)
    assert [session.run(n)[0].tolist() for n in (2, -1, 0)] == [[0, 2, 4], [], [0]]
    assert session.placement == {0: backend, 1: "cpu", 2: backend}


def test_hundreds_of_stages_keep_their_operators_apart():
    def function(b, x):
        for _ in range(300):
            x = b.add("ADD", [b.add("UNIQUE", [x], [b.operand("float32"), b.operand("int32")])[0], 1.0])
        return b.add("RESHAPE", [x, [2]])

    session = Session(traced(function, (3,)), backends="cpu")
    assert session.run(np.float32([5, 7, 5]))[0].tolist() == [305, 307]
    assert list(session.placement) == list(range(601))
    with pytest.raises(OnertError, match=r"^operator 600 \(RESHAPE\)"):
        session.run(np.float32([5, 6, 7]))


def test_changing_shapes_neither_compile_each_time_nor_pile_up(monkeypatch):
    compiled, alive, compile = [], weakref.WeakSet(), runner.Compiler.compile

    def watched(self, graph, key, provisional):
        alive.add(executor := compile(self, graph, key, provisional))
        compiled.extend([] if provisional else [graph.inputs[0].shape])
        return executor

    monkeypatch.setattr(runner.Compiler, "compile", watched)
    session = Session(three_steps((-1,)), backends="jit")
    for size in [*range(1, 100), *[7] * 5]:
        assert session.run(np.zeros(size, np.float32))[0].tolist() == [-1] * size
    gc.collect()
    assert compiled == [(1,), (2,), (3,), (4,), (7,)] and len(alive) <= runner.KEPT_PLANS
