"""Random small graphs, against LiteRT and across backends. ONERT_TEST_GRAPHS multiplies their number."""

import os

import numpy as np
import pytest

from onert_py import Session
from onert_py.passes.dead_code import live_operations
from onert_py.selftest import batches, difference, run_cases
from oracle import litert
from program_evaluator import run_lowered
from random_graphs import random_cases

pytestmark = pytest.mark.parametrize("kind", ["float32", "int8", "uint8", "int16"])
TIMES = int(os.environ.get("ONERT_TEST_GRAPHS", 1))
COUNTS = {"cpu": 20, "jit": 30, "opencl": 5, "cuda": 10}


def assert_as_cpu(cases, run):
    results = [result for batch in batches(cases, 5) for result in run_cases(batch, run)]
    assert not [f"{x.case}: {x.detail}" for x in results if x.status != "passed"]


def test_cpu_matches_litert(kind):
    wrong = []
    for case in random_cases(kind, range(100 * TIMES)):
        model, inputs = case.build()
        graph = model.graphs[0]
        graph.operations = live_operations(graph.operations, graph.outputs)
        pairs = zip(Session(model, backends="cpu").run(inputs), litert(model, inputs), strict=True)
        wrong += [f"{case}: {problem}" for pair in pairs if (problem := difference(*pair))]
    assert not wrong


def test_lowering_matches_cpu(kind):
    assert_as_cpu(random_cases(kind, range(100, 100 + 30 * TIMES)), run_lowered)


def test_backend_matches_cpu_whatever_its_memory_held(backend, kind, monkeypatch):
    def all_ones(*arguments, **options):
        array = np.zeros(*arguments, **options)
        if array.dtype != object:
            array.reshape(-1).view(np.uint8)[:] = 255  # NaN, as a float
        return array

    def run(model, inputs):
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", all_ones)
            session = Session(model, backends=backend, fallback=False)
            session.run([x * np.nan if x.dtype.kind == "f" else x for x in inputs])  # which fills a device's memory
            return session.run(inputs)

    assert_as_cpu(random_cases(kind, range(10_000, 10_000 + COUNTS.get(backend, 10) * TIMES)), run)
