"""The three executors and planners, overlapping branches, and requests in flight."""

import itertools
import random
import threading

import numpy as np
import pytest

from onert_py import BackendError, ModelBuilder, OnertError, RunTimeoutError, Session
from onert_py.backend.planner import PLANNERS
from onert_py.scheduling.settings import EXECUTORS
from simulated import Plugin
from small_models import accumulator, floats, three_steps, traced, two_branches
from test_control_flow import branching, looping

PATIENCE = 20  # seconds; only a failing test waits so long


def integer_branches():
    b, rng = ModelBuilder(), np.random.default_rng(0)

    def convolution(x, size):
        weights = b.constant(rng.integers(-127, 128, (4, size, size, 4), np.int8), 0.002)
        return b.add("CONV_2D", [x, weights, b.constant(np.zeros(4, np.int32), 0.0002)], b.operand("int8", 0.1, 3))

    stem = convolution(b.input("x", (1, 6, 6, 4), "int8", 0.1, 3), 1)
    left, right = b.add("ADD", [convolution(stem, 3), stem]), convolution(stem, 1)
    return b.build([b.add("CONCATENATION", [left, right], axis=3), right]), [
        rng.integers(-128, 128, (1, 6, 6, 4), np.int8)
    ]


CASES = {
    "integers": integer_branches,
    "floats": lambda: (two_branches(), [floats(2, 3)]),
    "loop": lambda: (looping(lambda b, k, x: [b.add("TANH", [x])], floats(3)), [np.int32(5), floats(3)]),
    "branch": lambda: (
        branching(lambda b, x: b.add("NEG", [x]), lambda b, x: b.add("SUM", [x, [0]])),
        [np.array(False), floats(2, 3)],
    ),
    "state": lambda: (accumulator(), [floats(2)]),
}


@pytest.mark.parametrize("case", CASES)
def test_any_placement_executor_and_planner_give_the_same_results(backends, case):
    (model, inputs), rng = CASES[case](), random.Random(case)
    reference = Session(model, backends="cpu")
    expected = [reference.run(inputs) for _ in range(2)]
    # Pins by name reach into subgraphs. Each placement is compiled by a device's driver only once.
    names = ["LESS", "TANH"] if case == "loop" else range(len(model.graphs[0].operations))
    placements = [{name: rng.choice(backends) for name in names} for _ in range(2)]
    for k, (executor, planner) in enumerate(itertools.product(EXECUTORS, PLANNERS)):
        options = {"op_backends": placements[k % 2], "variables": {"CPU_MEMORY_PLANNER": planner}}
        session = Session(model, backends="jit", executor=executor, **options)
        for got, wanted in (pair for run in expected for pair in zip(session.run(inputs), run, strict=True)):
            slack = 1e-5 if wanted.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, wanted, rtol=slack, atol=slack, strict=True)


def test_the_planner_reaches_the_backends(backends):
    model = traced(lambda b, x: [x := b.add("FULLY_CONNECTED", [x, floats(64, 64)]) for _ in range(5)][-1], (8, 64))
    for backend in set(backends) - {"cpu"}:
        sessions = (Session(model, backends=backend, variables={"CPU_MEMORY_PLANNER": name}) for name in PLANNERS)
        wic, first_fit, bump = (session._executor().steps[0].sequence.tensors.arena_bytes for session in sessions)
        assert wic <= first_fit < bump


def test_concatenation_and_split_take_no_kernels_of_their_own(backends):
    def function(b, x):
        halves = b.add("SPLIT", [np.int32(0), x], [b.operand("float32"), b.operand("float32")], num_splits=2)
        parts = [b.add("FULLY_CONNECTED", [half, floats(16, 16, seed=k)]) for k, half in enumerate(halves)]
        return b.add("CONCATENATION", parts, axis=1)

    for backend in backends:
        [step] = Session(traced(function, (8, 16)), backends=backend)._executor().steps
        if step.backend.config.supports_sub_tensors:
            assert all({1, 2} & set(function.operations) for function in step.sequence.functions)


def on_run(action):
    return Plugin(hook=lambda event: action() if event == "run" else None)


def test_parallel_branches_overlap(plugins):
    meeting, runs, x = threading.Barrier(2, timeout=PATIENCE), itertools.count(), floats(2, 3)
    # jit runs the stem, a branch and the join. Only its branch meets the other one.
    plugins["jit"], plugins["opencl"] = on_run(lambda: next(runs) % 3 == 1 and meeting.wait()), on_run(meeting.wait)
    session = Session(two_branches(), backends="jit", op_backends={2: "opencl"}, executor="Parallel")
    for _ in range(3):
        np.testing.assert_array_equal(session.run(x)[0], -(x + 1) * abs(x + 1))


def test_dataflow_takes_the_longest_way_first(plugins):
    order = []
    plugins["jit"], plugins["opencl"] = on_run(lambda: order.append("short")), on_run(lambda: order.append("long"))
    model = traced(lambda b, x: [b.add("NEG", [x]), b.add("FULLY_CONNECTED", [x, floats(512, 512)])], (1, 512))
    for executor in ("Linear", "Dataflow"):
        Session(model, backends="jit", op_backends={1: "opencl"}, executor=executor).run(floats(1, 512))
    assert order == ["short", "long", "long", "short"]


@pytest.mark.parametrize("failing", ["jit", "opencl"])
def test_an_error_in_one_branch_ends_the_run_and_the_next_one_works(plugins, failing):
    faults = [BackendError("lost")]

    def fail():
        if faults:
            raise faults.pop()

    plugins["opencl"], plugins[failing], x = Plugin(), on_run(fail), floats(2, 3)
    session = Session(two_branches(), backends="jit", op_backends={2: "opencl"}, executor="Parallel")
    with pytest.raises(BackendError, match="lost"):
        session.run(x)
    np.testing.assert_array_equal(session.run(x)[0], -(x + 1) * abs(x + 1))


def endless(b, x):
    """It ends only on NaN."""
    condition, body = traced(lambda b, x: b.add("EQUAL", [x, x]), ()), traced(lambda b, x: b.add("NEG", [x]), ())
    return b.add("WHILE", [x], b.operand("float32"), cond_subgraph=condition, body_subgraph=body)


def test_an_error_in_one_branch_stops_a_loop_in_another():
    model = traced(lambda b, x, k: [endless(b, x), b.add("GATHER", [floats(3), k])], (), np.int32(0))
    session = Session(model, backends="jit", op_backends={"GATHER": "cpu"}, executor="Parallel")
    with pytest.raises(OnertError, match="GATHER"):
        session.run([1.0, 7], timeout=PATIENCE)
    with pytest.raises(RunTimeoutError):
        session.run([1.0, 0], timeout=0.02)


def test_requests_are_in_flight_together(plugins):
    plugins["jit"], inputs = (
        on_run(threading.Barrier(3, timeout=PATIENCE).wait),
        [floats(2, 3, seed=k) for k in range(3)],
    )
    session = Session(three_steps(), backends="jit")
    for x, future in zip(inputs, list(map(session.run_async, inputs))):
        np.testing.assert_array_equal(future.result()[0], -abs(x + 1))


def test_a_request_gives_its_error_and_its_callback_may_close_the_session():
    session, closed = Session(traced(endless, ()), backends="jit"), threading.Event()
    future = session.run_async(1.0, timeout=0.05)
    future.add_done_callback(lambda _: (session.close(), closed.set()))
    assert isinstance(future.exception(PATIENCE), RunTimeoutError) and closed.wait(PATIENCE)
