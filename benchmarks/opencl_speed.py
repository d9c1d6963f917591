"""Times the opencl backend on a CPU device beside LiteRT (XNNPACK), from the Python call to NumPy results.

python benchmarks/opencl_speed.py                      the speed set at 2 threads; fails if the target is missed
python benchmarks/opencl_speed.py a.tflite --threads 4
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import onert_py
from cpu_speed import litert, sample_inputs, speed_set
from timing import time_in_turns

TARGET = 2.0  # our time over LiteRT's, as a geometric mean
SHORTEST = 1e-3  # seconds that LiteRT must take for a model to count: below that, launches are all that is timed


def measure(path, device, threads, seconds):
    """Seconds to the first result, and for a run by us and by LiteRT."""
    start = time.perf_counter()
    with onert_py.Session(path, backends="opencl", device=device, threads=threads) as session:
        inputs = sample_inputs(session)
        session.run(inputs)
        first = time.perf_counter() - start
        calls = {"ours": lambda: session.run(inputs), "LiteRT": litert(path, threads, inputs)}
        return first, *time_in_turns(calls, seconds, rest=0.02).values()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="default: the speed set")
    parser.add_argument("--device", help="an index or part of a name")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1.0, help="per model and contender")
    args = parser.parse_args()

    print("| Model | First result s | opencl ms | LiteRT ms | opencl / LiteRT |\n|---|--:|--:|--:|--:|")
    ratios = []
    for path in args.models or speed_set():
        first, ours, theirs = measure(path, args.device, args.threads, args.seconds)
        print(
            f"| {path.stem} | {first:.2f} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {ours / theirs:.2f} |", flush=True
        )
        if theirs > SHORTEST:
            ratios.append(ours / theirs)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"| **Geometric mean of the {len(ratios)} above 1 ms** | | | | **{mean:.2f}** |")
        if mean > TARGET:
            sys.exit(f"the target is {TARGET}")


if __name__ == "__main__":
    main()
