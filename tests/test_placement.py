"""Which backend gets which operator, and how they are grouped."""

import numpy as np
import pytest

import onert_py
from onert_py import BackendError, ConfigError, Session, UnsupportedError
from onert_py.scheduling.partitions import group, producers_of
from simulated import Plugin
from small_models import floats, three_steps, traced


def placed(**options):
    session = Session(three_steps(), **options)
    np.testing.assert_array_equal(session.run(floats(2, 3))[0], -abs(floats(2, 3) + 1))
    return " ".join(session.placement.values())


def test_the_four_backends_are_installed():
    assert [status.backend for status in onert_py.devices()][:4] == ["cuda", "opencl", "jit", "cpu"]


def test_without_jit_the_default_is_cpu(plugins):
    plugins["jit"] = Plugin(missing="no")
    plugins["opencl"] = Plugin(missing="no")
    assert placed() == "cpu cpu cpu"


@pytest.mark.parametrize(
    ("variables", "options", "wanted"),
    [
        ({}, {"backends": "opencl"}, "opencl cpu opencl"),
        ({}, {"backends": ["acl_cl", "xnnpack"]}, "opencl jit opencl"),
        ({"BACKENDS": " cpu ; jit;"}, {}, "cpu cpu cpu"),
        ({"BACKENDS": ""}, {}, "jit jit jit"),
        ({"BACKENDS": "cpu"}, {"backends": "jit"}, "jit jit jit"),
        ({"BACKENDS": "jit", "OP_BACKEND_ALLOPS": "opencl"}, {}, "opencl jit opencl"),
        ({"OP_BACKEND_ALLOPS": "cpu", "OP_BACKEND_Add": "jit"}, {}, "jit cpu cpu"),
        ({"OP_BACKEND_ADD": "cpu"}, {}, "cpu jit jit"),
        ({"OP_BACKEND_ElementwiseUnary": "cpu", "OP_BACKEND_Neg": "opencl"}, {}, "jit cpu opencl"),
        ({"OP_BACKEND_BinaryArithmetic": "cpu", "OP_BACKEND_MAP": "0=opencl;1=cpu;9=cpu"}, {}, "opencl cpu jit"),
        ({"OP_BACKEND_MAP": "0=cpu;1=cpu"}, {"op_backends": {"ADD": "opencl"}}, "opencl cpu jit"),
        ({"BACKENDS": "jit"}, {"variables": {"BACKENDS": "cpu", "OP_BACKEND_ABS": "jit"}}, "cpu jit cpu"),
        ({}, {"op_backends": {"NEG": "opencl", 2: "cpu"}}, "jit jit cpu"),
    ],
)
def test_precedence(plugins, monkeypatch, variables, options, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert placed(**options) == wanted


def test_an_unavailable_backend_is_skipped_with_one_warning(plugins, caplog):
    assert placed(backends="cuda;jit") == "jit jit jit"
    assert [record.getMessage() for record in caplog.records] == ["skipping backend cuda: install a driver"]


@pytest.mark.parametrize("options", [{"backends": "cuda"}, {"op_backends": {1: "cuda"}}])
def test_an_unavailable_backend_that_is_needed_says_what_to_install(plugins, options):
    with pytest.raises(BackendError, match="install a driver"):
        placed(**options)


def test_a_device_that_is_asked_for_is_used_or_missed(plugins):
    assert placed(device=0) == "opencl jit opencl"
    plugins["opencl"] = Plugin(missing="no device matches")
    with pytest.raises(BackendError, match=r"device 'H100'.*install a driver.*no device matches"):
        placed(device="H100")


def test_without_fallback_a_refusal_is_an_error(plugins):
    with pytest.raises(UnsupportedError, match=r"operator 1 \(ABS\).*opencl: it is refused"):
        placed(backends="opencl", fallback=False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("BACKENDS", "tpu"),
        ("OP_BACKEND_Conv", "cpu"),
        ("OP_BACKEND_Add", "tpu"),
        ("OP_BACKEND_MAP", "0:cpu"),
        ("NUM_THREADS", "many"),
        ("EXECUTOR", "Quick"),
        ("CPU_MEMORY_PLANNER", "Best"),
        ("GRAPH_DOT_DUMP", "3"),
        ("TRACE_FILEPATH", "no/such/folder"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=name):
        placed()


@pytest.mark.parametrize("options", [{"backends": 3}, {"threads": 0}, {"op_backends": ["cpu"]}, {"signature": "x"}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        placed(**options)


def test_independent_neighbours_share_a_partition():
    def function(b, x):
        left, right = b.add("ABS", [b.add("NEG", [x])]), b.add("ABS", [b.add("NEG", [x])])
        return b.add("ADD", [left, right])

    graph = traced(function, (2,)).graphs[0]
    places = [operation.op.name == "ABS" for operation in graph.operations]
    assert group(producers_of(graph), places) == [[0, 2], [1, 3], [4]]


def test_data_crosses_between_real_backends(backends):
    pins = {k: backends[k % len(backends)] for k in range(3)}
    assert placed(op_backends=pins) == " ".join(pins.values())
