"""The cuda backend's host code, on the real GPU or on the stand-in."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import cuda_standin
import onert_py
from cuda_standin import card, machine
from cuda_standin.fixtures import assert_as_on_cpu, contraction, cuda_generator, made_up_inputs, on_archs, session
from gpu_cases import CASES, single
from kernels_cl.tuner import tune
from kernels_cl.winners import Winners
from onert_py import ModelBuilder
from onert_py.errors import BackendError, InputError

# Outputs that kernels write straight to the host, that take one copy, and that are staged in pieces.
SIZES = [5, 5000, (1 << 20) + 12]


@pytest.mark.parametrize("size", SIZES)
def test_outputs_belong_to_the_caller_and_inputs_are_left_alone(gpu, size):
    negate, x = session(single("NEG", (size,))), np.arange(size, dtype=np.float32)
    [first], [second] = negate.run(x), negate.run(x + 1)
    del negate
    gc.collect()
    np.testing.assert_array_equal(x, np.arange(size))
    np.testing.assert_array_equal(first, -x)
    np.testing.assert_array_equal(second, -x - 1)
    assert first.flags.writeable


@on_archs(75, 90)
@pytest.mark.parametrize("width", [3, 3000])
@pytest.mark.parametrize("bad", [4, -5, 2**31 - 1, -(2**31)])
def test_a_bad_index_raises_and_the_session_stays_usable(gpu, width, bad):
    builder, table = ModelBuilder(), np.arange(4 * width, dtype=np.float32).reshape(4, width)
    gather = session(builder.build([builder.add("GATHER", [table, builder.input("ids", (2,), "int32")])]))
    for _ in range(2):
        with pytest.raises(InputError, match="GATHER"):
            gather.run(np.array([1, bad], np.int32))
        np.testing.assert_array_equal(gather.run(np.array([3, 0], np.int32))[0], table[[3, 0]])


def test_threads_share_a_session(gpu):
    model = CASES["conv int8"]()
    shared, inputs = session(model), [made_up_inputs(model, seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for given, outputs in zip(inputs, pool.map(shared.run, inputs)):
            assert_as_on_cpu(outputs, model, given)


def test_threads_make_and_drop_sessions_while_others_run(gpu):
    model = CASES["softmax"]()
    session(model)

    def run(seed):
        inputs = made_up_inputs(model, seed)
        assert_as_on_cpu(session(model).run(inputs), model, inputs)
        gc.collect(0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(12)))


def test_a_warm_start_compiles_nothing(gpu, monkeypatch):
    from cuda.bindings import nvrtc

    model = CASES["conv int8"]()
    inputs = made_up_inputs(model)
    session(model)
    monkeypatch.delattr(nvrtc, "nvrtcCompileProgram")
    assert_as_on_cpu(session(model).run(inputs), model, inputs)


def test_a_kernel_that_spills_is_built_again_and_runs(gpu, monkeypatch):
    from onert_cuda import compiler

    # The first of each batch is taken to spill.
    def compile_batch(sources, arch, options, original=compiler._compile):
        cubin = original(sources, arch, options)
        again.append("-DALL_REGISTERS" in options)
        return cubin._replace(log=f"properties for {cubin.names[0]}\n 8 bytes stack frame, 8 bytes spill stores")

    model, again = CASES["matmul int8"](), []
    inputs = made_up_inputs(model)
    monkeypatch.setattr(compiler, "_compile", compile_batch)
    assert_as_on_cpu(session(model).run(inputs), model, inputs)
    assert set(again) == {False, True}


def test_a_tuned_model_gives_the_same_results(gpu):
    model = CASES["conv int8 deep"]()
    [outcome] = tune(cuda_generator(), model.graphs[0], 2)
    assert 0 < outcome.seconds <= outcome.default_seconds
    assert not outcome.rejected
    inputs = made_up_inputs(model)
    assert_as_on_cpu(session(model).run(inputs), model, inputs)


def test_a_cuda_only_kernel_that_differs_is_dropped_with_a_warning(gpu, plant, monkeypatch, caplog):
    model = CASES["conv int8"]()
    inputs, tile = made_up_inputs(model), contraction(model, cuda_generator().target)[2]["mma", "direct"][0]
    monkeypatch.setattr(Winners, "choose", lambda *_: tile)
    plant('#define BYTE "s8"', '#define BYTE "u8"')
    for _ in range(2):  # the cache holds the replacement, so the second start is right too, and silent
        assert_as_on_cpu(session(model).run(inputs), model, inputs)
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert f"{tile} gives other results" in record.getMessage()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_clear_error_and_the_parent_goes_on(gpu):
    model, x = single("NEG", (5,)), np.ones(5, np.float32)
    negate = session(model)
    negate.run(x)

    def child():
        for action in (lambda: negate.run(x), lambda: negate.run(x), lambda: session(model)):
            with pytest.raises(BackendError, match=r'does not survive a fork.*"spawn"'):
                action()
        np.testing.assert_array_equal(onert_py.Session(model, backends="cuda;cpu").run(x)[0], -x)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    np.testing.assert_array_equal(negate.run(x + 1)[0], -x - 1)


def test_each_partition_is_one_graph_replay(gpu, monkeypatch):
    from cuda.bindings import driver

    builder = ModelBuilder()
    y = builder.input("x", (3, 140))
    for name in ("SOFTMAX", "SOFTMAX", "NEG", "SOFTMAX", "SOFTMAX"):
        y = builder.add(name, [y], **({"beta": 2.0} if name == "SOFTMAX" else {}))
    model, replays = builder.build([y]), []
    monkeypatch.setattr(gpu.cuda.Stream, "end_capture", counting(gpu.cuda.Stream.end_capture, replays))
    chain, inputs = onert_py.Session(model, backends="cuda", op_backends={2: "cpu"}), made_up_inputs(model, 1)
    assert list(chain.placement.values()) == ["cuda", "cuda", "cpu", "cuda", "cuda"]
    chain.run(made_up_inputs(model))
    replays.clear()
    monkeypatch.delattr(driver, "cuLaunchKernelEx")
    assert_as_on_cpu(chain.run(inputs), model, inputs)
    assert len(replays) == len(set(replays)) == 2


def counting(end_capture, replays):
    """An `end_capture` whose graphs note each launch."""

    def end(stream):
        graph = end_capture(stream)
        return SimpleNamespace(launch=lambda on: (replays.append(id(graph)), graph.launch(on)))

    return end


@pytest.mark.parametrize("size", SIZES)
def test_later_runs_allocate_nothing(gpu, monkeypatch, size):
    negate, x = session(single("NEG", (size,))), np.arange(size, dtype=np.float32)
    negate.run(x + 1)
    for owner, name in [(gpu, "empty"), (gpu.cuda, "Memory"), (gpu.cuda, "PinnedMemory"), (machine, "Block")]:
        monkeypatch.delattr(owner, name)
    np.testing.assert_array_equal(negate.run(x)[0], -x)


def test_a_dropped_session_gives_its_memory_back(standin):
    standin(card(90))
    model, before = CASES["conv int8"](), set(machine.live_blocks())
    session(model).run(made_up_inputs(model))
    gc.collect()
    assert set(machine.live_blocks()) <= before


@pytest.mark.parametrize(("device", "chosen"), [(None, 1), (0, 0), ("2", 2), ("SM_75", 0)])
def test_choice_among_gpus(standin, device, chosen):
    standin(card(75), card(90), card(90, units=60))
    cuda_standin.cupy_runtime.setDevice(callers := (chosen + 1) % 3)
    model, before = CASES["conv int8 deep"](), set(machine.live_blocks())
    convolution, inputs = session(model, device=device), made_up_inputs(model)
    with ThreadPoolExecutor(1) as pool:  # a new thread starts on device 0, with no context
        assert_as_on_cpu(pool.submit(convolution.run, inputs).result(), model, inputs)
    assert_as_on_cpu(convolution.run(inputs), model, inputs)
    assert {block.device for block in set(machine.live_blocks()) - before} == {chosen, None}
    assert cuda_standin.cupy_runtime.getDevice() == callers


def test_devices_are_listed_and_a_named_gpu_is_used(standin):
    standin(card(75), card(90))
    [status] = [status for status in onert_py.devices() if status.backend == "cuda"]
    assert [device.name for device in status.devices] == ["Stand-in sm_75", "Stand-in sm_90"]
    assert onert_py.Session(CASES["softmax"](), device=1).placement == {0: "cuda"}


@pytest.mark.parametrize(
    ("cards", "device", "reason"),
    [
        ([], None, "no NVIDIA GPU"),
        ([card(61)], None, "older than sm_75"),
        ([card(130)], None, "cannot build for sm_130"),
        ([card(90)], 1, "no device matches '1'; there are 0: Stand-in sm_90"),
    ],
)
def test_an_unusable_gpu_is_explained(standin, cards, device, reason):
    standin(*cards)
    with pytest.raises(BackendError, match=reason):
        session(CASES["softmax"](), device=device)


def test_running_out_of_memory_is_an_onert_error(standin):
    standin(card(90, memory_bytes=1 << 20))
    with pytest.raises(BackendError, match="out of memory"):
        session(single("NEG", (1 << 20,))).run(np.zeros(1 << 20, np.float32))
