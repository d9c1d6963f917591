"""Times the `cpu` backend beside the `cpu` backend of onert 0.1.0, on the published models that it runs.

onert ends its process on some models, so each model gets a process of its own.

pip install --no-deps --target build/onert onert==0.1.0
PYTHONPATH=build/onert taskset -c 0 python benchmarks/numpy_speed.py
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from onert import infer

import onert_py
from cpu_speed import MODELS, sample_inputs
from timing import time_in_turns


def measure(path, seconds):
    peer, session = infer.session(str(path), "cpu"), onert_py.Session(path, backends="cpu")
    inputs = sample_inputs(session)
    return time_in_turns({"peer": lambda: peer.infer(inputs), "ours": lambda: session.run(inputs)}, seconds, turns=5)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=0.3, help="per model and contender")
    args = parser.parse_args()
    rows, ratios = ["| Model | onert-py `cpu` ms | onert ms | x onert |", "|---|--:|--:|--:|"], []
    for path in args.models or sorted(MODELS.glob("*.tflite")):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            future = child.submit(measure, path, args.seconds)
        if not future.exception():
            ours, peer = (future.result()[name] * 1e3 for name in ("ours", "peer"))
            ratios.append(peer / ours)
            rows.append(f"| {path.stem} | {ours:.3g} | {peer:.3g} | {ratios[-1]:.2f} |")
    print(*rows, f"| **Geometric mean** | | | **{statistics.geometric_mean(ratios):.2f}** |", sep="\n")


if __name__ == "__main__":
    main()
