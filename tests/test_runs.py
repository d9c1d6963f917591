"""What a long-lived process asks of a session: timeouts, threads, forks, faults, a clean exit and flat memory."""

import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import onert_py
from onert_py import BackendError, ConfigError, ModelBuilder, OnertError, RunTimeoutError, Session
from onert_py.atomic import write_text
from onert_py.locks import once
from simulated import GPU, Plugin
from small_models import accumulator, classifier, floats, three_steps, traced, two_branches
from test_control_flow import looping
from test_executors import PATIENCE, endless
from test_scheduler import convolutions


def growing():
    """An endless loop that the host drives, since a shape in it changes."""
    model = looping(lambda b, k, x: [b.add("SUM", [x, [0]], keep_dims=True)], floats(2))
    return model, [np.int32(2**31 - 1), floats(2)], [np.int32(1), floats(2)]


LOOPS = {"compiled": lambda: (traced(endless, ()), 1.0, np.nan), "driven": growing}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_timeout_and_ctrl_c_stop_an_endless_loop(backend, loop):
    model, forever, brief = LOOPS[loop]()
    session = Session(model, backends=backend)
    expected = session.run(brief)
    with pytest.raises(RunTimeoutError, match=r"timeout of 0\.02 s"):
        session.run(forever, timeout=0.02)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            session.run(forever)
    finally:
        signal.signal(signal.SIGALRM, previous)
    np.testing.assert_equal(session.run(brief, timeout=PATIENCE), expected)


def test_a_timeout_on_cuda(gpu):
    with pytest.raises(RunTimeoutError):
        Session(traced(endless, ()), backends="cuda").run(1.0, timeout=0.02)


@pytest.mark.parametrize("timeout", [0, -1, "1", float("nan")])
def test_a_bad_timeout_is_named(timeout):
    session = Session(three_steps(), backends="cpu")
    for run in (session.run, session.run_async):
        with pytest.raises(ConfigError, match="timeout"):
            run(floats(2, 3), timeout=timeout)


def test_a_timeout_ends_the_wait_for_the_state():
    session = Session(accumulator(), backends="cpu")
    with session._runtime.state._lock, pytest.raises(RunTimeoutError):
        session.run(floats(2), timeout=0.01)


@pytest.mark.parametrize("is_shared", [True, False])
def test_eight_threads(backend, is_shared):
    model, start = classifier(), threading.Barrier(8, timeout=PATIENCE)
    shared, reference = Session(model, backends=backend), Session(model, backends="cpu")

    def work(seed):
        start.wait()
        session = shared if is_shared else Session(model, backends=backend)
        for k in range(25):
            x = floats(1 + k % 2, 5, 5, 2, seed=100 * seed + k)
            np.testing.assert_allclose(session.run(x), reference.run(x), rtol=1e-4, atol=1e-4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_eight_threads_lose_no_update_of_the_state(backend):
    session, one = Session(accumulator(), backends=backend), np.ones(2, np.float32)
    with ThreadPoolExecutor(8) as pool:
        assert sorted(y[0] for [y] in pool.map(session.run, [one] * 200)) == list(range(11, 211))


def test_threads_that_race_for_a_shared_object_get_the_same_one():
    shared = once(lambda: time.sleep(0.01) or object())
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: shared(), range(8)))) == 1


def in_child(function):
    """What the function gives or raises in a forked child, as text."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            try:
                result = function()
            except BaseException as error:
                result = error
            os.write(writing, repr(result).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    assert os.waitpid(child, 0)[1] == 0
    return text


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_works_on_the_cpu_and_is_refused_by_a_driver(backend):
    session, x = Session(two_branches(), backends=backend, op_backends={2: "cpu"}, executor="Parallel"), floats(2, 3)
    stateful, expected = Session(accumulator(), backends=backend), session.run_async(x).result()[0].tolist()

    def again():
        assert stateful.run(np.ones(2, np.float32))[0].tolist() == [11, 11]
        return session.run(x)[0].tolist() == session.run_async(x).result()[0].tolist() == expected

    with stateful._runtime.state._lock:  # as if another thread were running
        results = in_child(again), in_child(lambda: bool(Session(three_steps(), backends=backend).run(x)))
    for result in results:
        assert result == "True" if backend in ("cpu", "jit") else "BackendError" in result and "spawn" in result
    assert session.run(x)[0].tolist() == expected


EXIT = """
import sys, threading, time, numpy as np, onert_py
from small_models import floats, three_steps
loop = onert_py.Session(sys.argv[1], backends="jit")
futures = [loop.run_async(1.0) for _ in range(5)]
sessions = [onert_py.Session(three_steps(), backends=id, threads=2) for id in sys.argv[2:]]
futures += [session.run_async(floats(2, 3)) for session in sessions for _ in range(3)]

def late():
    threading.main_thread().join()
    print(len(sessions[0].run_async(floats(2, 3)).result()))

threading.Thread(target=late).start()
"""


def test_exit_is_clean_with_open_sessions_and_runs_in_flight(backends, tmp_path):
    onert_py.save(traced(endless, ()), tmp_path / "endless.tflite")
    command = [sys.executable, "-c", EXIT, tmp_path / "endless.tflite", *backends]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=6 * PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


def test_a_rewritten_file_changes_no_answer(backend, tmp_path):
    path, x = tmp_path / "model.tflite", floats(2, 5, 5, 2)
    onert_py.save(classifier(), path)
    session, expected = Session(path, backends=backend), Session(classifier(), backends=backend).run(x)
    with path.open("r+b") as file:
        file.write(b"\xff" * path.stat().st_size)
        file.truncate(8)
    np.testing.assert_array_equal(session.run(x), expected)  # a new shape, which is compiled only now


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path, limits = tmp_path / "exec_time.json", resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OnertError, match=r"cannot write .*exec_time\.json"):
            write_text(path, "x" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_write_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_text(link, "new")
    assert link.is_symlink() and path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


FAULTS = {
    "a failed build": ("generate", 0, RuntimeError("the compiler crashed")),
    "out of memory": ("context", 0, BackendError("out of device memory")),
    "a lost device": ("run", 2, BackendError("the device is lost")),  # in the second run
}


def faulty(fault):
    stage, calls_before, error = FAULTS[fault]
    calls = []

    def hook(event):
        calls.append(event)
        if event == stage and calls.count(stage) > calls_before:
            raise type(error)(*error.args)

    return Plugin(is_gpu=True, speed=GPU, hook=hook)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("backends", [None, "cuda;jit"])
def test_after_a_fault_the_next_backend_takes_over(plugins, caplog, fault, backends):
    plugins["cuda"], x = faulty(fault), floats(1, 32, 32, 64)
    session, expected = Session(convolutions(), backends=backends), Session(convolutions(), backends="cpu").run(x)
    for _ in range(3):
        np.testing.assert_array_equal(session.run(x), expected)
    assert set(session.placement.values()) == {"jit"} and len(session.run(x.repeat(2, 0))[0]) == 2
    [warning] = caplog.records
    assert "backend cuda failed" in warning.getMessage() and str(FAULTS[fault][2]) in warning.getMessage()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("options", [{"backends": "cuda"}, {"op_backends": {"CONV_2D": "cuda"}}, {"device": 0}])
def test_a_fault_of_a_pinned_backend_is_an_error(plugins, fault, options):
    plugins["cuda"] = faulty(fault)
    with pytest.raises(BackendError, match=str(FAULTS[fault][2])):
        session = Session(convolutions(), **options)
        for _ in range(2):
            session.run(floats(1, 32, 32, 64))


def test_state_and_loops_survive_a_lost_device(plugins):
    plugins["cuda"] = faulty("a lost device")
    session = Session(accumulator(), backends="cuda;jit")
    assert [session.run(np.ones(2, np.float32))[0][0] for _ in range(3)] == [11, 12, 13]
    plugins["cuda"] = faulty("a lost device")
    session = Session(looping(lambda b, k, x: [b.add("ADD", [x, 1.0])], floats(1)), backends="cuda;jit")
    assert session.run([5, [0.0]])[1] == 5 and session.placement == {0: "jit"}


def test_cuda_out_of_memory(gpu, monkeypatch, caplog):
    def refuse(nbytes):
        raise gpu.cuda.memory.OutOfMemoryError(nbytes, 0)

    session, x = Session(three_steps(), backends="cuda;jit"), floats(2, 3)
    monkeypatch.setattr(gpu.cuda, "Memory", refuse)
    np.testing.assert_array_equal(session.run(x)[0], -abs(x + 1))
    assert "backend cuda failed" in caplog.text


@pytest.mark.parametrize("stage", ["generate", "context", "run"])
def test_the_host_out_of_memory(plugins, stage):
    plugins["jit"] = Plugin(hook=lambda event: event == stage and np.empty(1 << 62, np.uint8))
    with pytest.raises(OnertError, match="out of memory"):
        Session(three_steps(), backends="jit").run(floats(2, 3))


@pytest.mark.parametrize("executor", ["Linear", "Parallel"])
def test_a_custom_kernels_exception_arrives_with_its_traceback(executor):
    def my_kernel(inputs, outputs, user_data):
        raise ZeroDivisionError("in my kernel")

    b = ModelBuilder()
    x, y = b.input("x", (2,)), b.operand("float32")
    b.add_custom("Mine", [x], [y])
    model = b.build([b.add("NEG", [x]), y])
    session = Session(model, backends="jit", executor=executor, custom_ops={"Mine": my_kernel})
    for run in (session.run, lambda x: session.run_async(x).result()):
        with pytest.raises(OnertError, match=r"operator 0 \(Mine\)") as caught:
            run(floats(2))
        assert 'raise ZeroDivisionError("in my kernel")' in "".join(traceback.format_exception(caught.value))


def growth(action, count):
    """The bytes that Python holds after the second `count` actions, beyond those after the first."""
    sizes = []
    tracemalloc.start()
    try:
        for start in (0, count):
            for k in range(start, start + count):
                action(k)
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[1] - sizes[0]


def test_memory_is_flat(backend):
    model, x = three_steps((-1, 3)), floats(1, 3)
    session = Session(model, backends=backend)
    for size in range(1, 6):
        session.run(floats(size, 3))
    assert growth(lambda k: session.run(x), 1000) < 8000
    assert growth(lambda k: session.run_async(x).result(), 200) < 20_000
    assert growth(lambda k: session.run(floats(6 + k, 3)), 40) < 20_000
    assert growth(lambda k: Session(model, backends=backend).run(x), 10) < 20_000


@pytest.mark.parametrize("closes", [True, False])
def test_a_sessions_memory_goes_without_the_collector(backend, closes):
    session = Session(three_steps(), backends=backend)
    session.run(floats(2, 3))
    tensors = weakref.ref(session._executor().steps[0].sequence.tensors)
    gc.disable()
    try:
        session = session.close() or session if closes else None
        assert tensors() is None
    finally:
        gc.enable()


def test_stages_do_not_nest_their_calls():
    def function(b, x, shape):
        for _ in range(60):
            x = b.add("RESHAPE", [x, shape], b.operand("float32"))
        return x

    session, limit = Session(traced(function, (6,), np.int32([1, 1])), backends="cpu"), sys.getrecursionlimit()
    sys.setrecursionlimit(len(traceback.extract_stack()) + 100)
    try:
        [result] = session.run([floats(6), [2, 3]])
    finally:
        sys.setrecursionlimit(limit)
    np.testing.assert_array_equal(result, floats(6).reshape(2, 3))


def test_an_idle_session_uses_no_cpu():
    session = Session(convolutions(), backends="jit", threads=2)
    session.run_async(floats(1, 32, 32, 64)).result()
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.03
