"""Times onert-py beside LiteRT (XNNPACK) and OpenVINO, from the Python call to NumPy results.

python benchmarks/cpu_speed.py                      the speed set, at 1 and 2 threads
python benchmarks/cpu_speed.py a.tflite --threads 4 --backend opencl
"""

import argparse
import json
import math
import os
import statistics
import sys
from pathlib import Path

import onert_py
from onert_py.cli.files import made_up_inputs
from timing import time_in_turns

MODELS = Path(os.environ.get("ONERT_TEST_DATA", Path(__file__).parents[2] / "shared")) / "models"
OURS = "onert-py"


def speed_set():
    return [MODELS / name for name in (MODELS / "speed.txt").read_text().split()]


def sample_inputs(session):
    return made_up_inputs(session.inputs)


def litert(path, threads, inputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    feeds = [(detail["index"], array) for detail, array in zip(interpreter.get_input_details(), inputs)]
    results = [detail["index"] for detail in interpreter.get_output_details()]

    def call():
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return call


def openvino(path, threads, inputs):
    sys.modules["openvino_telemetry"] = None  # without this package OpenVINO reports nothing
    from openvino import Core

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = Core().compile_model(str(path), "CPU", {**settings, "ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True)


PEERS = {"LiteRT": litert, "OpenVINO": openvino}


def measure(path, threads, backend, seconds):
    """Seconds by contender. A peer that cannot run the model is left out."""
    with onert_py.Session(path, backends=backend, threads=threads) as session:
        inputs = sample_inputs(session)
        calls = {OURS: lambda: session.run(inputs)}
        for name, prepare in PEERS.items():
            try:
                call = prepare(path, threads, inputs)
                call()
                calls[name] = call
            except RuntimeError:
                print(f"{name} cannot run {path.name}", file=sys.stderr)
        return time_in_turns(calls, seconds, rest=0.02 if threads > 1 else 0)


def speedups(times):
    """Over LiteRT, and over the faster peer."""
    return times["LiteRT"] / times[OURS], min(times[name] for name in PEERS if name in times) / times[OURS]


def chart(table):
    """In Mermaid, which renders in Markdown."""
    names = json.dumps([name.removeprefix("mlperf_").removeprefix("mp_") for name in table])
    bars = [round(speedups(times)[1], 2) for times in table.values()]
    axes = f'x-axis {names}\n  y-axis "x faster peer" 0 --> {math.ceil(max(bars))}'
    return f"```mermaid\nxychart-beta horizontal\n  {axes}\n  bar {bars}\n  line {[1] * len(bars)}\n```"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, help="default: the speed set")
    parser.add_argument("--also", nargs="+", type=Path, default=[], help="models to time after the others")
    parser.add_argument("--backend", default="jit")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=1.0, help="per model and contender")
    parser.add_argument("--json", type=Path, help="where to save the times")
    parser.add_argument("--chart", action="store_true", help="print a chart after each table")
    args = parser.parse_args()

    results = {}
    for threads in args.threads:
        print(f"\n| Model, threads={threads} | {OURS} ms | LiteRT ms | OpenVINO ms | x LiteRT | x faster peer |")
        print("|---|--:|--:|--:|--:|--:|")
        table = results[threads] = {}
        for path in (args.models or speed_set()) + args.also:
            times = table[path.stem] = measure(path, threads, args.backend, args.seconds)
            cells = [f"{times[name] * 1e3:.3g}" if name in times else "fails" for name in (OURS, *PEERS)]
            print("|", " | ".join([path.stem, *cells, *(f"{ratio:.2f}" for ratio in speedups(times))]), "|", flush=True)
        means = [statistics.geometric_mean(column) for column in zip(*map(speedups, table.values()))]
        print(f"| **Geometric mean** | | | | **{means[0]:.2f}** | **{means[1]:.2f}** |")
        if args.chart:
            print("", chart(table), sep="\n")
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
