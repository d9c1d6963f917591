"""A seeded slice of the fuzzer's mutants. Any crash, hang or foreign exception is a finding."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the fuzzer forks, and limits its memory")
def test_no_mutant_is_a_finding(backends):
    shares = [f"--{name}={share * (name in backends)}" for name, share in (("jit", 0.15), ("opencl", 0.01))]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "fuzzing", "--count=5000", *shares]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {stage: int(count) for count, stage in re.findall(r"(\d+) (\w+)", done.stdout)}
    # Mutants must be refused at each stage, and many must reach the end.
    assert counts["mutants"] > counts["loaded"] > counts["prepared"] > counts["cpu"] > 1000
    assert all(counts.get(name) for name in {"jit", "opencl"} & set(backends))
