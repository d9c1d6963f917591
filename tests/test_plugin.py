"""The example backend, installed as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import numpy as np, onert_py
from small_models import floats, traced

model = traced(lambda b, x: b.add("TANH", [b.add("MUL", [b.add("ABS", [b.add("ADD", [x, 1.0])]), x])]), (2, 3))
session, x = onert_py.Session(model, backends="ufunc"), floats(2, 3)
np.testing.assert_allclose(session.run(x)[0], np.tanh(abs(x + 1) * x), rtol=1e-6)
print(onert_py.devices()[-1].backend, *session.placement.values())
"""


def test_the_example_backend_is_found_by_its_entry_point(tmp_path):
    tests = Path(__file__).parent
    source = shutil.copytree(tests.parent / "examples" / "ufunc_backend", tmp_path / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", tmp_path / "site", source]
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(tests)])}
    words = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True).split()
    assert words == ["ufunc", "ufunc", "ufunc", "ufunc", "cpu"]
