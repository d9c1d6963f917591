"""The jit backend's native runtime: threads, the float mode, references, and AArch64 under an emulator."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from jit_cases import Chain, assert_like_cpu, chain, compiled_for
from onert_jit import config, native, runtime, schedule
from onert_jit.target import NEON, NEON_DOT
from onert_py import InputError, ModelBuilder, Session

AARCH64 = "aarch64-unknown-linux-gnu"


@pytest.fixture(scope="module")
def shared_work():
    """(a session whose threads meet, its input, its output)."""
    layers = Chain(5, "int8")
    x = layers.builder.input("x", (1, 40, 40, 32), "int8", 0.03, 0)
    model, data = layers.builder.build([layers.bottleneck(layers.bottleneck(x))]), layers.random(x.shape)
    with mock.patch("onert_jit.config.usable_cores", return_value=3):
        session = Session(model, backends="jit", threads=3)
    assert any(function.stage.is_shared for function in session._executor().steps[0].sequence.functions)
    return session, data, Session(model, backends="cpu").run(data)[0]


def test_callers_share_the_workers(shared_work):
    session, x, wanted = shared_work
    with ThreadPoolExecutor(4) as callers:
        assert all(np.array_equal(got, wanted) for [got] in callers.map(session.run, [x] * 200))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_workers_restart_after_a_fork(shared_work):
    session, x, wanted = shared_work
    session.run(x)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(int(not all(np.array_equal(session.run(x)[0], wanted) for _ in range(20))))
    assert os.waitpid(child, 0)[1] == 0


def test_a_run_leaves_the_float_mode_alone(shared_work):
    session, x, _ = shared_work
    session.run(x)
    one, tiny = np.float32(1), np.float32(1e-38)
    assert one - tiny == one and tiny / 4 > 0


def test_python_goes_on_during_a_run():
    builder, data = ModelBuilder(), np.ones((600, 600), np.float32)
    y = builder.input("x", data.shape, "float32")
    session = Session(builder.build([builder.add("BATCH_MATMUL", [y, y])]), backends="jit", threads=1)
    session.run(data)
    finished, interval = [], sys.getswitchinterval()
    thread = threading.Thread(target=lambda: finished.extend([session.run(data) for _ in range(20)]))
    sys.setswitchinterval(100)  # so this thread resumes early only if the other lets go
    try:
        thread.start()
        was_running = not finished
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running and len(finished) == 20


def test_runs_keep_no_references():
    builder = ModelBuilder()
    y = builder.add("GATHER", [np.float32([5, 6, 7]), builder.input("ids", (2,), "int32")])
    session, good, bad = Session(builder.build([y]), backends="jit"), np.int32([2, 0]), np.int32([1, 3])
    [result], before = session.run(good), sys.getrefcount(good)
    for _ in range(10):
        with pytest.raises(InputError):
            session.run([bad])
        assert session.run([good])[0].tolist() == [7, 5]
    counts = sys.getrefcount(good), sys.getrefcount(result)
    assert counts == (before, before)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 6),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 6),
    ],
)
def test_threads_keep_to_affinity_and_quota(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(config, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    assert config.usable_cores() == cores


@pytest.mark.parametrize("triple", [AARCH64, "arm64-apple-darwin", "x86_64-apple-darwin"])
def test_the_runtime_compiles_for_other_systems(triple):
    assert b"run_table" in native.compile_module(runtime.source(triple), triple)


def run_under_qemu(model, inputs, target, folder):
    executable, graph = compiled_for(model, target, AARCH64, threads=2), model.graphs[0]
    objects = [*executable.code, native.compile_module(runtime.source(AARCH64), AARCH64)]
    for k, code in enumerate(objects):
        (folder / f"{k}.o").write_bytes(code)
    names = ", ".join(f"kernel{k}" for k in range(executable.function_count))
    sources = [Path(__file__).with_name("jit_aarch64.c"), *(f"{k}.o" for k in range(len(objects)))]
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", f"-DKERNELS={names}", *sources, "-lm"], cwd=folder, check=True)

    constants = np.zeros(executable.constant_bytes, np.uint8)
    for offset, data in executable.constants:
        constants[offset : offset + data.nbytes] = data.reshape(-1).view(np.uint8)
    outputs = [np.zeros(operand.shape, operand.dtype) for operand in graph.outputs]
    arena = np.zeros(executable.arena_bytes, np.uint8)
    for k, array in enumerate(
        arrays := [executable.table, executable.function_words, arena, constants, *inputs, *outputs]
    ):
        array.tofile(folder / str(k))
    subprocess.run(["qemu-aarch64", "-cpu", "max", "a.out", *map(str, range(len(arrays)))], cwd=folder, check=True)
    first = len(arrays) - len(outputs)
    return [np.fromfile(folder / str(k), x.dtype).reshape(x.shape) for k, x in enumerate(outputs, first)]


@pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"])),
    reason="needs qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
)
@pytest.mark.parametrize("target", [NEON, NEON_DOT], ids=lambda target: target.name)
@pytest.mark.parametrize("seed", range(6))
def test_aarch64_under_qemu(target, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "SMALLEST_TASK", 100)
    model, x = chain(seed)
    assert_like_cpu(model, x, run_under_qemu(model, [x], target, tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux giving out the highest gap that fits")
def test_code_links_where_free_pages_lie_far_apart():
    """As they come to in a process that has held large arrays."""
    code = """if True:
        import mmap, numpy as np
        from onert_py import ModelBuilder, Session

        def check(size):
            builder = ModelBuilder()
            model = builder.build([builder.add("TANH", [builder.input("x", (size,))])])
            np.testing.assert_allclose(Session(model, backends="jit").run(np.ones(size))[0], np.tanh(1), rtol=1e-5)

        def reserve(nbytes):
            return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE, prot=0)

        check(40)
        plugs = [reserve(mmap.PAGESIZE) for _ in range(30_000)]  # fills the gaps that there are
        pairs = [(reserve((4 << 30) + mmap.PAGESIZE), reserve(mmap.PAGESIZE)) for _ in range(40)]  # too odd to align
        for _, page in pairs:
            page.close()
        check(41)
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
