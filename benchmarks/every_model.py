"""Times every published model through the default Session beside LiteRT, and how long each takes to prepare.

A model meets the target if it is within 1.5x or 10 us of LiteRT, and is prepared in 10 s with an empty cache.

python benchmarks/every_model.py                     all of ONERT_TEST_DATA/models
python benchmarks/every_model.py a.tflite --threads 2
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import onert_py
from cpu_speed import MODELS, litert, sample_inputs
from timing import time_in_turns


def prepared(path, threads):
    """A session, its inputs, and the seconds up to its first result."""
    start = time.perf_counter()
    session = onert_py.Session(path, threads=threads)
    inputs = sample_inputs(session)
    session.run(inputs)
    return session, inputs, time.perf_counter() - start


def measure(path, threads, seconds):
    """Prints the model's row, and returns whether it meets the target."""
    cold = prepared(path, threads)[2]
    session, inputs, warm = prepared(path, threads)
    times = time_in_turns({"ours": lambda: session.run(inputs), "peer": litert(path, threads, inputs)}, seconds)
    ours, peer = times["ours"] * 1e6, times["peer"] * 1e6
    meets = ours <= max(1.5 * peer, peer + 10) and cold <= 10
    figures = f"{cold:.2f} | {warm:.2f} | {ours:.1f} | {peer:.1f} | {peer / ours:.2f}"
    backends = ", ".join(sorted(set(session.placement.values())))
    print(f"| {path.stem} | {backends} | {figures} | {'yes' if meets else 'NO'} |", flush=True)
    return meets


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="per model and contender")
    args = parser.parse_args()

    print("| Model | Backends | Cold s | Warm s | onert-py us | LiteRT us | x LiteRT | Meets the target |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    missed = 0
    with tempfile.TemporaryDirectory() as os.environ["ONERT_CACHE_DIR"]:
        for path in args.models or sorted(MODELS.glob("*.tflite")):
            try:
                missed += not measure(path, args.threads, args.seconds)
            except RuntimeError as error:
                print(f"| {path.stem} | {error} | | | | | | NO |", flush=True)
                missed += 1
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
