"""Placement by cost, and the measurements that replace estimates."""

import json
import time
from pathlib import Path

import numpy as np
import pytest

import cuda_standin
from onert_py import ConfigError, Session, UnsupportedError
from onert_py.execution import measuring
from onert_py.formats import read_source
from onert_py.passes.specialize import specialize
from onert_py.scheduling.automatic import Scheduler
from onert_py.scheduling.exec_times import ExecTimes
from onert_py.scheduling.settings import read_settings
from simulated import GPU, Plugin
from small_models import floats, three_steps, traced

SCHEDULED = {"USE_SCHEDULER": 1}


def convolutions(*between):
    """Two large convolutions, with these operators between and after them."""

    def layers(b, x):
        for _ in range(2):
            x = b.add("CONV_2D", [x, floats(64, 3, 3, 64)])
            for name in between:
                x = b.add(name, [x])
        return x

    return traced(layers, (1, 32, 32, 64))


def places(model, **options):
    return " ".join(Session(model, **options).placement.values())


def gpu(events=None, **changes):
    return Plugin(is_gpu=True, speed=GPU, hook=(events if events is not None else []).append, **changes)


def test_a_small_model_starts_no_gpu(plugins):
    plugins["cuda"], plugins["opencl"] = gpu(events := []), gpu(events)
    assert places(three_steps()) == "jit jit jit" and events == []


def test_a_large_model_goes_to_the_first_gpu_and_starts_nothing_else(plugins):
    plugins["opencl"], plugins["jit"] = gpu(), Plugin(hook=(events := []).append)
    assert places(convolutions()) == "opencl opencl"
    plugins["cuda"] = gpu()
    assert places(convolutions()) == "cuda cuda" and events == []


def test_a_gpu_backend_on_a_cpu_is_passed_over(plugins):
    assert places(convolutions()) == "jit jit"


def test_a_slow_gpu_is_started_only_once(plugins):
    plugins["cuda"] = gpu(events := [], speed_once_started=GPU._replace(float_rate=1e9))
    assert [places(convolutions()) for _ in range(2)] == ["jit jit"] * 2 and events == ["start"]


def test_what_the_gpu_lacks_takes_its_cheap_neighbours_along(plugins):
    plugins["cuda"] = gpu(refuses=["ABS"])
    assert places(convolutions("ABS", "NEG", "ABS")) == "cuda jit jit jit cuda jit jit jit"


def test_pins_hold(plugins):
    plugins["cuda"] = gpu()
    assert places(convolutions(), op_backends={1: "cpu"}) == "cuda cpu"


def test_use_scheduler_chooses_among_the_listed_backends(plugins):
    plugins["cuda"] = gpu()
    assert places(three_steps(), backends="cuda;jit") == "cuda cuda cuda"
    assert places(three_steps(), backends="cuda;jit", variables=SCHEDULED) == "jit jit jit"
    assert places(three_steps(), backends="opencl", variables=SCHEDULED) == "opencl cpu opencl"
    with pytest.raises(UnsupportedError, match="ABS"):
        places(three_steps(), backends="opencl", fallback=False, variables=SCHEDULED)


@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize(
    ("name", "wanted"),
    [("mobilenet_v2_1.0_224_int8", "cuda"), ("deeplabv3_257_f32", "cuda"), ("mlperf_tiny_kws_int8", "jit")],
)
def test_published_models_beside_an_h100(shared, standin, monkeypatch, name, wanted, threads):
    standin(cuda_standin.card(90))
    monkeypatch.setattr("onert_jit.config.usable_cores", lambda: threads)
    graph = read_source(shared / "models" / f"{name}.tflite").model.graphs[0]
    scheduler, graph = Scheduler(read_settings()), specialize(graph, [x.shape for x in graph.inputs]).graph
    placed = scheduler.place(graph, name, {})
    assert {backend.id for x, backend in placed.items() if "CONV" in x.op.name} == {wanted}
    assert ("cuda" in scheduler.loaded) == (wanted == "cuda")


def test_one_profiled_run_corrects_the_estimates_for_later_sessions(plugins, monkeypatch):
    monkeypatch.setattr(measuring, "SECONDS", 0)
    plugins["jit"], x = Plugin(delays={"ADD": 0.02}), floats(2, 3)
    session = Session(three_steps(), variables={"PROFILING_MODE": 1})
    assert session.placement[0] == "jit"
    np.testing.assert_array_equal(session.run(x)[0], -abs(x + 1))
    assert session.placement[0] == "cpu"
    times = json.loads(Path("exec_time.json").read_text())
    [(size, microseconds)] = times["jit"]["Add"]["0"]
    assert size == 24 + 4 + 24 and microseconds > 15_000 and set(times["cpu"]) == {"Add", "Abs", "Neg"}
    Path("exec_time.json").unlink()
    assert Session(three_steps()).placement[0] == "cpu"
    assert places(three_steps((4, 4))) == "jit jit jit"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_onerts_times_are_used(plugins, encoding):
    times = {"acl_neon": {"Add": {"0": [[52, 2147483647]]}, "Neg": {"0": [[10, 900], [20, 1000]]}}}
    times["cpu"] = {"Abs": {"0": [[1, 5000]]}}
    Path("exec_time.json").write_text(json.dumps(times), encoding)
    assert places(three_steps(), backends="jit;cpu", variables=SCHEDULED) == "cpu jit cpu"
    assert places(three_steps()) == "jit jit jit"


def test_onerts_times_are_interpolated_averaged_and_kept(tmp_path):
    path, add = tmp_path / "exec_time.json", three_steps().graphs[0].operations[0]  # 52 bytes
    stored = {"a": {"Add": {"0": [[2, 10], [102, 30], [200, 999]]}}, "b": {"Add": {"0": [[100, 50], [110, 500]]}}}
    stored["cpu"] = {"Add": {"0": [[52, 100]], "1": [[7, 7]]}, "a": {"0": [[4000, 2]]}}
    path.write_text(json.dumps(stored))
    times = ExecTimes(path)
    assert [times.interpolated(id, add) for id in "abc"] == [pytest.approx(20e-6), 1e-6, None]
    assert times.transfer_rate("a") == pytest.approx(1e9)
    times.add("cpu", {add: 300e-6})
    times.save()
    stored["cpu"]["Add"]["0"] = [[52, 200]]
    assert json.loads(path.read_text()) == stored


@pytest.mark.parametrize("text", ["{", "[1]", '{"cpu": {"Add": {"0": [[1]]}}}', '{"cpu": {"Add": {"0": [[1, NaN]]}}}'])
def test_a_damaged_file_of_times_is_named_and_left(plugins, text):
    Path("exec_time.json").write_text(text)
    with pytest.raises(ConfigError, match=r"exec_time\.json"):
        Session(three_steps(), variables={"PROFILING_MODE": 1}).run(floats(2, 3))
    assert Path("exec_time.json").read_text() == text


def test_a_warm_start_does_not_search_again(plugins, monkeypatch):
    plugins["cuda"] = gpu(refuses=["ABS"])
    first = places(convolutions("ABS"))
    monkeypatch.setattr(Scheduler, "_search", lambda *_: time.sleep("a search"))
    assert places(convolutions("ABS")) == first == "cuda jit cuda jit"
