"""The emit and tune commands, and the GPU benchmark."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import onert_py
from cuda_standin.fixtures import assert_as_on_cpu, cuda_generator, made_up_inputs, session
from gpu_cases import CASES
from kernels_cl.winners import Winners
from small_models import classifier, traced


def emitted(command, *arguments):
    onert_py.save(classifier(), "model.tflite")
    *launches, last = command("emit", "model.tflite", "-o", "out/kernels", *arguments).splitlines()
    assert last == "launches: 2"
    files = sorted(Path("out/kernels").iterdir())
    assert [file.name for file in files] == sorted(line.split()[0] for line in launches)
    return files


@pytest.mark.parametrize("arguments", [[], ["--arch", "sm_90", "--fp16"]])
def test_emitted_cuda_files_compile_alone(command, arguments):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    for file in emitted(command, "--backends", "cuda", *arguments):
        assert file.suffix == ".cu"
        for arch in [b"-arch=sm_90a"] if arguments else [b"-arch=sm_75", b"-arch=sm_90"]:
            _, program = nvrtc.nvrtcCreateProgram(file.read_bytes(), b"kernel.cu", 0, [], [])
            assert nvrtc.nvrtcCompileProgram(program, 1, [arch]) == (nvrtc.nvrtcResult.NVRTC_SUCCESS,)


@pytest.mark.parametrize("family", ["local", "register"])
def test_emitted_opencl_files_compile_alone(command, backends, family):
    if "opencl" not in backends:
        pytest.skip("needs an OpenCL device")
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    for file in emitted(command, "--backends", "opencl", "--arch", family):
        assert cl.Program(context, file.read_text()).build(["-w"]).kernel_names == file.stem


def test_emit_names_what_it_cannot_do(command):
    onert_py.save(traced(lambda b, x: b.add("WHERE", [b.add("LESS", [x, 0.0])]), (4,)), "where.tflite")
    onert_py.save(traced(lambda b, x: b.add("NEG", [x]), np.zeros(4, np.float64)), "wide.tflite")
    onert_py.save(classifier(), "model.tflite")
    assert "WHERE" in command("emit", "where.tflite", "-o", "out")
    assert "NEG" in command("emit", "wide.tflite", "--backends", "opencl", "-o", "out")
    assert "jit has no kernel sources" in command("emit", "model.tflite", "--backends", "jit", "-o", "out")
    assert "unknown architecture 'sm_1'" in command("emit", "model.tflite", "--arch", "sm_1", "-o", "out")
    assert not Path("out").exists()
    assert "cannot write to model.tflite" in command("emit", "model.tflite", "-o", "model.tflite")


def test_tune_keeps_winners_that_later_sessions_use(gpu, command, monkeypatch):
    model = CASES["conv int8"]()
    onert_py.save(model, "model.tflite")
    assert "Tuned 1 kernels on cuda" in command("tune", "model.tflite", "--candidates", "3")
    [winner], chosen = Winners(cuda_generator().target).tiles.values(), []
    choose = Winners.choose
    monkeypatch.setattr(Winners, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    inputs = made_up_inputs(model)
    assert_as_on_cpu(session("model.tflite").run(inputs), model, inputs)
    assert list(map(repr, chosen)) == [winner]


def test_tune_says_why_it_has_no_backend(command):
    onert_py.save(classifier(), "model.tflite")
    assert "jit: it has no tiles to tune" in command("tune", "model.tflite", "--backends", "jit")


def test_the_gpu_benchmark_runs_and_resumes(backends, tmp_path):
    if "opencl" not in backends:
        pytest.skip("needs an OpenCL device")
    script, results = Path(__file__).parents[1] / "benchmarks" / "gpu_speed.py", tmp_path / "results.json"

    def run(*arguments):
        line = [sys.executable, script, "--small", "--backends", "opencl", "--results", results, *arguments]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    assert "Out of time" in run("--budget", "0")
    run("--only", "mobilenet_v2 int8 1")
    first = json.loads(results.read_text())
    assert first["check mobilenet_v2 int8 batch 1"]["opencl"]["error"] == 0
    for words in ("resnet50 fp16 2", "bert float32 1"):
        report = run("--only", words)
    rows = json.loads(results.read_text())
    assert len(rows) == 5 and all(rows[key] == row for key, row in first.items())
    assert "FAILED" not in report and "| mobilenet_v2 int8 batch 1 |" in report
