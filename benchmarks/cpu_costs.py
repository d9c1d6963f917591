"""What the `jit` backend costs besides the time of a run: start-up, peak memory, and time per item in a batch.

python benchmarks/cpu_costs.py model.tflite...
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import onert_py
from cpu_speed import sample_inputs
from timing import time_in_turns

BATCH = 16
OURS = """
session = __import__("onert_py").Session(sys.argv[1])
session.run([numpy.ones(x.shape, x.dtype) for x in session.inputs])
"""
LITERT = """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1], num_threads=os.cpu_count())
interpreter.allocate_tensors()
interpreter.invoke()
"""
# Unlike getrusage, this does not count what the process was before it started Python.
REPORT = "print(time.time(), open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


def first_result(script, path, cache):
    """(seconds from the start of a new process, its peak megabytes)."""
    command = [sys.executable, "-c", f"import os, sys, time, numpy\n{script}\n{REPORT}", path]
    environment, start = {**os.environ, "ONERT_CACHE_DIR": cache}, time.time()
    end, kilobytes = subprocess.run(command, env=environment, capture_output=True, check=True).stdout.split()
    return float(end) - start, int(kilobytes) / 1024


def cold_warm_and_peer(path):
    with tempfile.TemporaryDirectory() as cache:
        return [first_result(script, path, cache) for script in (OURS, OURS, LITERT)]


def batch_ratio(path, threads):
    """Time per item in a batch, over that of one item."""
    with onert_py.Session(path, threads=threads) as session:
        single = sample_inputs(session)
        batch = [np.concatenate([x] * BATCH) for x in single]
        times = time_in_turns({1: lambda: session.run(single), BATCH: lambda: session.run(batch)}, turns=5)
    return times[BATCH] / BATCH / times[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(
        f"| Model | Cold s | Warm s | LiteRT s | Cold MB | Warm MB | LiteRT MB | Batch {BATCH}, 1 thread | 2 threads |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for path in args.models:
        starts = zip(*(cold_warm_and_peer(path) for _ in range(args.repeats)))
        seconds, megabytes = zip(*(map(statistics.median, zip(*samples)) for samples in starts))
        cells = [*(f"{x:.2f}" for x in seconds), *(f"{x:.0f}" for x in megabytes)]
        print("|", " | ".join([path.stem, *cells, *(f"{batch_ratio(path, n):.2f}" for n in (1, 2))]), "|", flush=True)


if __name__ == "__main__":
    main()
