"""inspect, compare, profile, traces, graph dumps and the log."""

import json
import logging
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import onert_py
from onert_cpu.kernel_generator import NumPyFunction
from onert_py import Session
from onert_py.cli import main
from onert_py.execution import measuring
from simulated import Hooked, Plugin
from small_models import accumulator, classifier, floats, three_steps, traced
from test_control_flow import looping

HOSTILE = '<img src=x onerror="alert(1)">\\"];\n\x1b[2J&'


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("ONERT_CACHE_DIR", str(tmp_path / "cache"))  # profiles would steer other tests
    monkeypatch.setattr(measuring, "SECONDS", 0)
    monkeypatch.setattr("onert_py.cli.profile._SECONDS", 0)

    def save(model):
        onert_py.save(model, tmp_path / "model.tflite")
        return tmp_path / "model.tflite"

    return save


def hostile():
    model = three_steps()
    for operand in (*model.graphs[0].inputs, *model.graphs[0].outputs):
        operand.name = HOSTILE
    return model


def test_inspect_says_why_not_elsewhere(plugins, command, saved, monkeypatch):
    monkeypatch.setenv("OP_BACKEND_NEG", "cpu")
    facts = json.loads(command("inspect", saved(three_steps()), "--backends", "opencl,jit", "--json"))
    assert [x["backend"] for x in facts["operators"]] == ["opencl", "jit", "cpu"]
    assert facts["operators"][1]["why_not"] == {
        "cuda": "unavailable: install a driver",
        "opencl": "it is refused",
        "cpu": "it comes later in the list",
    }
    assert facts["operators"][2]["why_not"]["jit"] == "it is pinned to cpu"
    assert facts["inputs"] == [{"name": "x0", "type": "float32[2, 3]"}] and facts["weight_bytes"] == 4
    text = command("inspect", saved(hostile()), "--backends", "opencl,jit")
    assert re.search(r"1  ABS  jit .* not opencl: it is refused", text) and "\x1b" not in text


@pytest.mark.parametrize("model", [accumulator, lambda: looping(lambda b, k, x: [b.add("NEG", [x])], floats(2))])
def test_the_commands_take_state_and_loops(command, saved, model):
    assert "partition on jit" in command("inspect", saved(model()), "--backends", "jit")
    assert "agree on all" in command("compare", saved(model()), "--backends", "cpu,jit")
    assert "as placed" in command("profile", saved(model()), "--backends", "jit", "--html", "page.html")


@pytest.mark.parametrize("needs_fusion", [False, True])
def test_compare_finds_the_first_wrong_operator(plugins, saved, monkeypatch, capsys, needs_fusion):
    def run(self, context):
        function = self.function
        NumPyFunction.run(function, context)
        # An input is spent here unless it is also an output, which stands in for being fused.
        if self.plugin is plugins["jit"] and self.operations == (1,) and (function.spent or not needs_fusion):
            context.values[function.outputs[0]].flat[4] += 1

    monkeypatch.setattr(Hooked, "run", run)
    with pytest.raises(SystemExit) as ended:
        main(["compare", str(saved(three_steps())), "--backends", "cpu,jit"])
    text = capsys.readouterr().out
    assert ended.value.code == 1 and ("fused" in text) == needs_fusion
    assert re.match(r"cpu and jit part at operator 1 \(ABS\).*: 1 of 6 values differ, most at \[1, 1\]", text)


def test_compare_wants_two_backends(command, saved):
    assert "two different backends" in command("compare", saved(three_steps()), "--backends", "cpu,cpu")


def test_profile_measures_every_backend_and_writes_one_page(plugins, command, saved):
    plugins["jit"], plugins["cpu"].delays = Plugin(delays={"ABS": 0.01}), {"ADD": 0.02}
    facts = json.loads(command("profile", saved(hostile()), "--html", "p.html", "--exec-time", "t.json", "--json"))
    assert [facts["placement"][k] for k in "01"] == ["jit", "cpu"] and set(facts["backends"]) == {"jit", "cpu"}
    assert all(x["floor_seconds"] <= x["seconds"] * 1.001 for x in facts["kernels"])
    assert set(json.loads(Path("t.json").read_text())) == {"jit", "cpu"} and not Path("exec_time.json").exists()
    page = Path("p.html").read_text()
    assert not re.search(r"<img|<script|<link|url\(|https?:", page)
    timeline, graph = map(ElementTree.fromstring, re.findall(r"<svg.*?</svg>", page, re.DOTALL))
    assert len(timeline.findall("rect")) == len(facts["timeline"])
    assert len(graph.findall("g")) == 3 and len({rect.get("fill") for rect in graph.iter("rect")}) == 2


def test_a_trace_has_every_kernel_of_every_run(backend, tmp_path):
    x, path = floats(1, 5, 5, 2), tmp_path / "trace"
    with Session(classifier(), backends=backend, variables={"TRACE_FILEPATH": path}) as session:
        for _ in range(2):
            np.testing.assert_array_equal(session.run(x), Session(classifier(), backends=backend).run(x))
    events = json.loads(path.read_text())["traceEvents"]
    assert events == json.loads(path.with_suffix(".chrome.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] != "M"]
    assert [event["ph"] for event in spans] == ["B", "E"] * (len(spans) // 2)
    assert [event["ts"] for event in spans] == sorted(event["ts"] for event in spans)
    times = json.loads(path.read_text())["Execution_Data"][backend]
    assert all(x["Min_Time"] > 0 for name, x in times.items() if "@0 Conv2D" in name)
    assert [event["name"] for event in spans].count("Copy in") == 4 and "FullyConnected" in "".join(times)


def test_a_trace_on_cuda_has_the_same_results(gpu, tmp_path):
    variables, x = {"TRACING_MODE": 1, "WORKSPACE_DIR": tmp_path}, floats(2, 3)
    with Session(three_steps(), backends="cuda", variables=variables) as session:
        np.testing.assert_array_equal(session.run(x)[0], -abs(x + 1))
    assert "| cuda | @0 Add + @1 Abs + @2 Neg |" in (tmp_path / "trace.table.md").read_text()
    assert (tmp_path / "trace.json").exists() and (tmp_path / "trace.chrome.json").exists()


@pytest.mark.parametrize(("level", "operands"), [(1, 4), (2, 5)])
def test_graph_dumps(plugins, level, operands):
    Session(hostile(), backends="opencl", variables={"GRAPH_DOT_DUMP": level})
    before, after = (Path(f"{stage}_lower_subg-0.dot").read_text() for stage in ("before", "after"))
    assert r"1: ABS\ncpu" in after and r"0: ADD\nopencl" in after and "opencl" not in before
    without_labels = re.sub(r'"(\\.|[^"\\\n])*"', "", after)
    assert len(re.findall(r"operand\d \[", without_labels)) == operands and "img" not in without_labels


def test_the_log(plugins, caplog):
    try:
        Session(traced(lambda b, x: b.add("ABS", [x]), (1,)), backends="opencl", variables={"ONERT_LOG_ENABLE": 1})
    finally:
        logging.getLogger("onert_py").setLevel(logging.NOTSET)
    assert "is not placed on opencl: it is refused" in caplog.text and "cpu: 1 operations" in caplog.text
