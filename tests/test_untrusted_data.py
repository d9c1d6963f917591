"""Indices that a run supplies, and names that a model does, never become addresses or code."""

import llvmlite.binding
import numpy as np
import pytest

import onert_py
from onert_py import InputError, Session
from onert_py.ir.graph import Signature
from small_models import accumulator, classifier, floats, traced

TABLE, ONES = floats(5, 4), np.ones((2, 4), np.float32)
# Each takes two int32 or int64 positions, of which the second must lie in [0, 5), or in [-5, 5) where it says so.
INDEXED = {
    "GATHER": lambda b, x, ids: b.add("GATHER", [x, ids]),
    "GATHER-constant": lambda b, x, ids: b.add("GATHER", [TABLE, ids]),
    "GATHER-partly-read": lambda b, x, ids: b.add("SLICE", [b.add("GATHER", [x, ids]), [0, 0], [1, 4]]),
    "GATHER-not-chosen": lambda b, x, ids: b.add("SELECT_V2", [[[True], [False]], b.add("GATHER", [x, ids]), 0.0]),
    "GATHER-into-a-product": lambda b, x, ids: b.add("FULLY_CONNECTED", [b.add("GATHER", [x, ids]), TABLE]),
    "GATHER_ND": lambda b, x, ids: b.add("GATHER_ND", [x, b.add("RESHAPE", [ids, [2, 1]])]),
    "EMBEDDING_LOOKUP": lambda b, x, ids: b.add("EMBEDDING_LOOKUP", [ids, x], b.operand("float32")),
    "SCATTER_ND": lambda b, x, ids: b.add("SCATTER_ND", [b.add("RESHAPE", [ids, [2, 1]]), ONES, [5, 4]]),
    "SPARSE_TO_DENSE": lambda b, x, ids: b.add("SPARSE_TO_DENSE", [ids, [5], 1.0, 0.0]),
    "REVERSE_SEQUENCE": lambda b, x, ids: b.add("REVERSE_SEQUENCE", [floats(2, 4), ids], seq_dim=1),
    "SLICE": lambda b, x, ids: b.add("SLICE", [b.add("TRANSPOSE", [x, [1, 0]]), ids, [1, 1]]),
    "STRIDED_SLICE-negative": lambda b, x, ids: b.add(
        "STRIDED_SLICE", [b.add("TRANSPOSE", [x, [1, 0]]), ids, ids, [1, 1]], shrink_axis_mask=3
    ),
    "UNSORTED_SEGMENT_SUM-dropped": lambda b, x, ids: b.add("UNSORTED_SEGMENT_SUM", [ONES, ids, 5]),
}


def wild(dtype):
    """With int64, some look right in their low 32 bits."""
    info = np.iinfo(dtype)
    return [5, 6, -6, info.max, info.min, *([2**32 + 1, -(2**32)] if dtype == "int64" else [])]


def outcome(session, *inputs):
    try:
        return [array.tolist() for array in session.run(list(inputs))]
    except InputError as error:
        return str(error).rpartition(": ")[2]  # cpu puts the operator's number in front


@pytest.mark.parametrize(("name", "dtype"), [*((name, "int64") for name in INDEXED), ("GATHER", "int32")])
def test_an_index_out_of_range_is_the_same_error_everywhere(backend, name, dtype):
    good = np.array([1, 3], dtype)
    model = traced(INDEXED[name], TABLE, good)
    session, plain = Session(model, backends=backend, fallback=False), Session(model, backends="cpu")
    before = outcome(session, TABLE, good)
    for index in wild(dtype) + [-1] * ("negative" not in name):
        ids = np.array([1, index], dtype)
        got = outcome(session, TABLE, ids)
        assert got == outcome(plain, TABLE, ids)
        assert isinstance(got, str) == (index > 0 or "dropped" not in name)
    assert outcome(session, TABLE, good) == before and not isinstance(before, str)


def test_starts_that_are_defined_to_be_moved_are_moved_everywhere(backend):
    def function(b, x, start):
        return b.add("DYNAMIC_UPDATE_SLICE", [x, ONES, start])

    session = Session(traced(function, TABLE, np.int64([0, 0])), backends=backend, fallback=False)
    for index in wild("int64"):
        wanted = np.vstack([TABLE[:3], ONES] if index > 0 else [ONES, TABLE[2:]])
        np.testing.assert_array_equal(session.run([TABLE, np.int64([index, index])])[0], wanted)


def named(name):
    """Models in which all text is `name`."""
    for model in (classifier(), accumulator(name)):
        graph = model.graphs[0]
        for operand in filter(None, (x for step in graph.operations for x in (*step.inputs, *step.outputs))):
            operand.name = name
        graph.name = model.description = name
        model.signatures = {name: Signature(graph, {name: graph.inputs[0]}, {name: graph.outputs[0]})}
        yield model


AWKWARD = '"); */ \n#error MARK %0 {x} \\'


def test_names_never_reach_llvm(monkeypatch):
    texts, parse = [], llvmlite.binding.parse_assembly
    monkeypatch.setattr(llvmlite.binding, "parse_assembly", lambda text, *a: texts.append(text) or parse(text, *a))
    for model in named(AWKWARD):
        count = len(texts)
        Session(model, backends="jit")
        assert len(texts) > count
    assert "MARK" not in "".join(texts)


@pytest.mark.parametrize("backend", ["cuda", "opencl"])
def test_names_never_reach_gpu_source(command, tmp_path, backend):
    def sources(name):
        for number, model in enumerate(named(name)):
            onert_py.save(model, "model.tflite")
            folder = tmp_path / f"{len(name)}-{number}"
            command("emit", "model.tflite", "--backends", backend, "-o", folder)
            yield {path.name: path.read_text() for path in folder.iterdir()}

    plain = list(sources("x"))
    assert all(plain) and list(sources(AWKWARD)) == plain
