"""Every OpenCL template on Oclgrind, which finds the races and stray accesses that pass unseen on PoCL."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")

OPTIONS = [
    *("--data-races", "--check-api", "--num-threads", "1", "--max-errors", "20"),
    *("--local-mem-size", "16384", "--max-wgsize", "256"),
    *("--build-options", "-Drestrict="),  # inlining such a pointer leaves an intrinsic that Oclgrind does not know
]
TEMPLATES = {path.name for path in (resources.files("kernels_cl") / "templates").iterdir() if path.suffix == ".cl"}
REGISTER = {"prelude.cl", "vectors.cl", "register_contract.cl"}
VECTOR_KINDS = {"vector_depthwise", "vector_direct", "vector_map", "vector_rows"}


def simulate(*arguments):
    """What the child reports, and Oclgrind's log. Its exit status says nothing of errors."""
    with tempfile.TemporaryDirectory() as folder:
        log, script = Path(folder, "log"), Path(__file__).with_name("oclgrind_child.py")
        command = ["oclgrind", *OPTIONS, "--log", log, sys.executable, script, *arguments]
        environment = {**os.environ, "PYOPENCL_NO_CACHE": "1", "ONERT_CACHE_DIR": folder}
        child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert child.returncode == 0, child.stderr[-3000:]
        return json.loads(child.stdout), log.read_text()


@pytest.mark.parametrize(
    ("device", "templates", "kinds"),
    [
        ("local", TEMPLATES - REGISTER, {"depthwise", "map", "reduce", "scalar_direct", "scalar_local"}),
        ("register-gpu", REGISTER, VECTOR_KINDS),
        ("register-cpu", REGISTER, VECTOR_KINDS | {"vector_panel"}),
    ],
    ids=["local", "register-gpu", "register-cpu"],
)
def test_templates_have_no_races_or_stray_accesses(device, templates, kinds):
    report, log = simulate(device)
    assert not log, log
    assert not report["wrong"]
    assert templates <= set(report["templates"])
    assert kinds <= set(report["kinds"])


@pytest.mark.parametrize(
    ("device", "text", "replacement", "complaint"),
    [
        ("local", "barrier(CLK_LOCAL_MEM_FENCE)", "", "data race at local memory"),
        ("register-gpu", "_finish(ARGUMENTS, row0 + i", "_finish(ARGUMENTS, i", "data race at global"),
        ("register-gpu", "_finish(ARGUMENTS, row0 + i", "_finish(ARGUMENTS, row0 + i + 1", "Invalid write"),
    ],
    ids=["missing barrier", "shared output", "overrun"],
)
def test_a_planted_fault_is_caught(device, text, replacement, complaint):
    _, log = simulate(device, text, replacement)
    assert complaint in log
