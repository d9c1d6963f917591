"""The valid models that mutants start from."""

import pickle
from typing import NamedTuple

import numpy as np
from circle_schema import circle

import test_recurrent
from onert_py import UnsupportedError
from onert_py.formats import serialize
from onert_py.ir.graph import Signature
from onert_py.selftest import all_cases
from small_models import accumulator, classifier, floats, traced
from stored_models import stored_seeds
from test_control_flow import looping

LARGEST_SEED = 40_000  # bytes


class Seed(NamedTuple):
    name: str
    data: bytes
    tables: bytes  # the schema's objects, pickled: that copies them faster than reading the file again
    inputs: list

    def unpacked(self):
        return pickle.loads(self.tables)


def _seed(name, model, inputs=()):
    try:
        data = model if isinstance(model, bytes) else serialize(model)
    except UnsupportedError:
        data = serialize(model, "circle")
    return Seed(name, data, pickle.dumps(circle.Model.ModelT.InitFromPackedBuf(data, 0)), list(inputs))


def _branching(b, flag, x):
    sides = [traced(lambda b, x, name=name: b.add(name, [x]), (2, 3)) for name in ("NEG", "SOFTMAX")]
    chosen = b.add("IF", [flag, x], b.operand("float32"), then_subgraph=sides[0], else_subgraph=sides[1])
    inner = b.add("STABLEHLO_COMPOSITE", [chosen], b.operand("float32"), decomposition_subgraph=sides[0])
    return b.add("STABLEHLO_CASE", [1, inner], b.operand("float32"), branch_subgraphs=sides)


def _table(b, queries):
    table = b.add("HASHTABLE", [], table_id=1)
    b.add("HASHTABLE_IMPORT", [table, np.int64([0, 1]), ["no", "yes"]], [])
    return [b.add("HASHTABLE_FIND", [table, queries, ["?"]], b.operand("S")), b.add("HASHTABLE_SIZE", [table])]


def _structured():
    signed = classifier()
    graph = signed.graphs[0]
    signed.signatures = {"classify": Signature(graph, {"image": graph.inputs[0]}, {"scores": graph.outputs[0]})}
    signed.metadata = {"note": b"text"}
    yield _seed("signature", signed)
    yield _seed("variables", accumulator())
    yield _seed("branches", traced(_branching, np.array(True), (2, 3)))
    yield _seed("table", traced(_table, np.int64([1, 5])))
    yield _seed("loop", looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], floats(3, 2)))
    yield _seed("growing loop", looping(lambda b, k, x: [b.add("CONCATENATION", [x, x])], floats(1), limit=3))
    for name, make in (test_recurrent.ON_ALL_BACKENDS | test_recurrent.OTHERS).items():
        yield _seed(name, *make())
    for name, data in stored_seeds().items():
        yield _seed(name, data)


def from_files(paths):
    return [_seed(path.name, path.read_bytes()) for path in paths if path.stat().st_size <= LARGEST_SEED]


def built_in():
    """Those with subgraphs, state or unusual storage are few, so they are listed several times."""
    cases = (_seed(str(case), *case.build()) for case in all_cases() if case.kind != "blockwise")
    return [*(seed for seed in cases if len(seed.data) <= LARGEST_SEED), *list(_structured()) * 4]
