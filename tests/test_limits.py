"""Models past the stated limits, and small files that ask for endless work. Each must be refused before the work."""

import cProfile
import dataclasses
import itertools
import re
import subprocess
import sys
import tracemalloc

import flatbuffers
import numpy as np
import pytest

import onert_py
from onert_py import ModelBuilder, ModelError, Session
from onert_py.formats import schema, serialize
from onert_py.ir import limits
from onert_py.ir.graph import Graph, Model, Operation
from onert_py.lowering.program import why_not_lowered
from onert_py.ops import control
from scale import many_operators
from small_models import classifier, floats, three_steps, traced
from stored_models import block_sparsity, edited, stored_as


def with_input_shape(*shape):
    return edited(three_steps(), lambda root: setattr(root.subgraphs[0].tensors[0], "shape", shape))


def with_constant(model, values):
    return stored_as(model, "INT32", np.int32(values).tobytes())


def nested(depth, calls=1):
    """Each graph calls the one below it."""
    graph = three_steps().graphs[0]
    for _ in range(depth):
        chain = [dataclasses.replace(graph.inputs[0]) for _ in range(calls + 1)]
        operations = [Operation(control.Composite(graph), [x], [y]) for x, y in itertools.pairwise(chain)]
        graph = Graph(chain[:1], chain[-1:], operations)
    return Model([graph])


def calling_itself(root):
    root.subgraphs[1].operators[0].builtinOptions2.decompositionSubgraphIndex = 1


class Shared:
    """A table that is written once, however often it is listed."""

    def __init__(self, table):
        self.table, self.offset = table, None

    def Pack(self, builder: flatbuffers.Builder):
        self.offset = self.offset or self.table.Pack(builder)
        return self.offset


def repeated(operators, tensors, graphs):
    def edit(root):
        [graph] = root.subgraphs
        graph.operators = [Shared(graph.operators[0])] * operators
        graph.tensors[-1].name = "x" * 100_000
        graph.tensors += [Shared(graph.tensors[-1])] * tensors
        root.subgraphs = [Shared(graph)] * graphs

    return edited(three_steps(), edit)


def sparse(*shape):
    model = traced(lambda b: b.constant(floats(2, 4)))
    return stored_as(model, "FLOAT32", floats(6).tobytes(), sparsity=block_sparsity(), shape=shape)


REFUSED = {
    "input": (lambda: with_input_shape(2**16, 2**16 + 1), "16 GiB"),
    "overflow": (lambda: with_input_shape(*[2**31 - 1] * 4), "16 GiB"),
    "empty": (lambda: with_input_shape(0, *[2**31 - 1] * 4), "16 GiB"),
    "result": (
        lambda: with_constant(traced(lambda b, x: b.add("TILE", [x, [1, 1]]), (2, 3)), [2**30] * 2),
        "TILE.*16 GiB",
    ),
    "rank": (lambda: with_input_shape(*[1] * 17), "rank 17"),
    "operators": (lambda: repeated(1000, 0, 1000), "250000 operators"),
    "calls": (lambda: serialize(nested(30, calls=2)), "250000 operators"),
    "nesting": (lambda: serialize(nested(2000)), "nested past the limit of 32"),
    "recursion": (lambda: edited(nested(2), calling_itself), "calls itself"),
    "names": (lambda: repeated(1, 1000, 1000), "expands past"),
    "sparse": (lambda: sparse(2, 2**30), "expands past"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_refusals_take_little_time_and_memory(tmp_path):
    for name, (make, _) in REFUSED.items():
        (tmp_path / name).write_bytes(make())
    script = """if True:
        import resource, sys, onert_py
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in sys.argv[1:]:
            try:
                onert_py.Session(path, backends="jit")
            except onert_py.ModelError as error:
                print(error)
    """
    done = subprocess.run([sys.executable, "-c", script, *REFUSED], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, (_, message) in zip(done.stdout.splitlines(), REFUSED.values(), strict=True):
        assert re.search(message, line)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
@pytest.mark.parametrize("backend", ["cpu", "jit"])
def test_a_tensor_within_the_limit_but_past_the_memory_is_our_error(tmp_path, backend):
    onert_py.save(traced(lambda b, x: b.add("TILE", [x, [2**15, 2**15]]), (1, 1)), tmp_path / "large.tflite")
    script = f"""if True:
        import resource, numpy, onert_py
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        try:
            onert_py.Session("large.tflite", backends="{backend}").run(numpy.ones((1, 1), "float32"))
        except onert_py.OnertError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "memory" in done.stdout, done.stderr


def test_built_models_have_the_same_limits():
    with pytest.raises(ModelError, match="nested"):
        Session(nested(limits.DEEPEST_NESTING + 1))
    with pytest.raises(ModelError, match="rank 17"):
        three_steps((1,) * 17)


def test_a_model_at_the_limits_runs(backend):
    x = floats(*[2, 1] * (limits.HIGHEST_RANK // 2))
    turned = traced(lambda b, x: b.add("TRANSPOSE", [x, list(range(x.rank))[::-1]]), x)
    np.testing.assert_array_equal(Session(turned, backends=backend).run(x)[0], x.T)
    deep = Session(serialize(nested(limits.DEEPEST_NESTING)), backends=backend)
    np.testing.assert_array_equal(deep.run(floats(2, 3))[0], -abs(floats(2, 3) + 1))


def test_a_cycle_is_refused():
    def edit(root):
        first, _, last = root.subgraphs[0].operators
        first.inputs = [last.outputs[0], first.inputs[1]]

    with pytest.raises(ModelError, match="no earlier operator computes it"):
        Session(edited(three_steps(), edit))


def test_the_shapes_of_computed_tensors_are_never_trusted(backend):
    def edit(root):
        graph = root.subgraphs[0]
        for operator in graph.operators:
            graph.tensors[operator.outputs[0]].shape = [1]

    x = floats(1, 5, 5, 2)
    [got], [wanted] = (Session(m, backends=backend).run(x) for m in (edited(classifier(), edit), classifier()))
    np.testing.assert_array_equal(got, wanted, strict=True)


def test_scales_must_fit_their_tensor():
    b = ModelBuilder()
    x, weights = b.input("x", (1, 4), "int8", 0.5), b.constant(np.ones((3, 4), np.int8), [0.5, 0.25])
    for name, inputs in (("FULLY_CONNECTED", [x, weights]), ("DEQUANTIZE", [weights])):
        with pytest.raises(ModelError, match="cannot have 2 scales along axis 0"):
            b.add(name, inputs)


def test_tensors_that_overflow_32_bit_positions_are_left_to_cpu():
    def refusal(rows):
        model = traced(lambda b, x: b.add("NEG", [x]), (rows, 2**16))
        return why_not_lowered(model.graphs[0].operations[0])

    assert refusal(2**14) is None and "elements" in refusal(2**15)


def test_weights_that_tensors_share_are_unpacked_once():
    def edit(root):
        root.subgraphs[0].tensors[0].type = schema.values("TensorType")["INT4"]
        root.subgraphs[0].tensors *= 100

    data = edited(traced(lambda b: b.constant(np.ones(2**20, np.int8))), edit)
    tracemalloc.start()
    onert_py.load(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 << 20


@pytest.mark.parametrize("backend", ["cpu", "jit"])
def test_preparing_does_work_in_proportion_to_the_operators(backend):
    """Counted in calls, which unlike seconds are the same in each run. benchmarks/scale.py has the seconds."""

    def calls(count):
        data, profile = serialize(many_operators(count)), cProfile.Profile()
        profile.runcall(Session, data, backends=backend, threads=1)
        return sum(entry.callcount for entry in profile.getstats())

    calls(6)  # imports
    assert calls(1200) < 4.4 * calls(300)
