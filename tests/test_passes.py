"""The builder's checks, constant folding and dead-code removal."""

import numpy as np
import pytest

from onert_py import InputError, ModelBuilder, ModelError, Session
from onert_py.passes.specialize import specialize
from small_models import floats, traced


def remaining(model):
    graph = model.graphs[0]
    return [operation.op.name for operation in specialize(graph, [x.shape for x in graph.inputs]).graph.operations]


def test_the_builder_infers_shapes_and_types():
    b = ModelBuilder()
    x = b.input("x", (2, 1, 4))
    less, halves = b.add("LESS", [x, floats(3, 1)]), b.add("SPLIT", [2, x], num_splits=2)
    assert (less.shape, less.dtype, [half.shape for half in halves]) == ((2, 3, 4), bool, [(2, 1, 2)] * 2)


def test_the_builder_copies_constants():
    offsets = np.ones(2, np.float32)
    model = traced(lambda b, x: b.add("ADD", [x, offsets]), (2,))
    offsets[:] = 5
    assert Session(model, backends="cpu").run(np.zeros(2, np.float32))[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("operator", "others", "options", "message"),
    [
        ("PLUS", [1.0], {}, "PLUS: there is no such operator"),
        ("ADD", [], {}, "ADD: it has 1 inputs, but takes 2"),
        ("ADD", [floats(4)], {}, r"ADD: .*\[4\]"),
        ("ADD", [1.0], {"stride": 2}, "ADD: .*stride"),
    ],
)
def test_the_builder_names_mistakes(operator, others, options, message):
    with pytest.raises(ModelError, match=message):
        traced(lambda b, x: b.add(operator, [x, *others], **options), (3,))


def test_constants_and_shapes_fold():
    def function(b, x):
        shape = b.add("REVERSE_V2", [b.add("SHAPE", [x]), [0]])
        return b.add("ADD", [b.add("RESHAPE", [x, shape]), b.add("NEG", [floats(2)])])

    model = traced(function, (2, 3))
    assert remaining(model) == ["RESHAPE", "ADD"]
    session = Session(model, backends="cpu")
    assert list(session.placement) == [2, 4]
    np.testing.assert_array_equal(session.run(floats(2, 3))[0], floats(2, 3).reshape(3, 2) - floats(2))


def test_a_fold_that_would_blow_up_memory_is_left():
    assert remaining(traced(lambda b: b.add("FILL", [[4, 4], 1.0]))) == []
    assert remaining(traced(lambda b: b.add("FILL", [[1 << 15, 1 << 15], 1.0]))) == ["FILL"]


def test_dead_code_goes_with_its_faults():
    def function(b, x):
        b.add("EXP", [b.add("ABS", [x])])
        fault = b.add("GATHER", [floats(2), [5]])
        return b.add("NEG", [x]), fault

    assert remaining(traced(lambda b, x: function(b, x)[0], (2,))) == ["NEG"]
    with pytest.raises(InputError, match="GATHER"):
        Session(traced(function, (2,)), backends="cpu").run(floats(2))


def test_a_session_leaves_its_model_as_it_was():
    model = traced(lambda b, x: b.add("ADD", [x, b.add("NEG", [1.0])]), (-1, 2))
    Session(model, backends="cpu").run(floats(3, 2))
    assert [(x.output.shape, x.output.data) for x in model.graphs[0].operations] == [((), None), ((1, 2), None)]
